"""One signature of a TFLite file, as the common walk sees a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from armconv.base.files import read_file
from armconv.ir.graph import DataType
from armconv.ir.graph.record import State as RecordedState
from armconv.ir.lowering import Builder, Tensor
from armconv.parsers.custom_operators import CustomOperator
from armconv.parsers.cutting import check_name
from armconv.parsers.source import Declared, Dimension, Node, ParseOptions, SourceModel
from armconv.parsers.tflite.encoding import initial_state, stored_constant
from armconv.parsers.tflite.reader import OperatorRecord, Signature, TfliteFile
from armconv.parsers.tflite.ssa import SsaGraph, State
from armconv.parsers.tflite.state import Resources, check_called_subgraphs
from armconv.parsers.tflite.subgraphs import Inliner
from armconv.parsers.tflite.unsupported import unsupported_reason


class TfliteModel(SourceModel):
    """The subgraph of one signature, with its state either reset on every call or exposed."""

    def __init__(self, path: Path, options: ParseOptions) -> None:
        self.files = [path]
        data = options.mapped_files.read(path) if options.mapped_files else read_file(path)
        self._file = TfliteFile(data, options.custom_operators)
        self._notes: list[str] = []
        signature = self._choose_signature(options.signature)
        self.subgraph = self._file.subgraph(signature.subgraph)
        check_called_subgraphs(self._file, self.subgraph)
        graph = SsaGraph(self.subgraph)
        self._graph = graph
        named_inputs, named_outputs = (
            {alias: graph.names[self.subgraph.tensors[index]] for alias, index in side.items()}
            for side in (signature.inputs, signature.outputs)
        )
        self._aliases = named_outputs | named_inputs
        self._resources = Resources(self._file, self.subgraph)
        self._states = {state.first: state for state in graph.states.values()}
        self._inliner: Inliner | None = None
        self.inputs = list(graph.inputs)
        self.outputs = list(graph.outputs)
        self._bindings = {True: self._own_names(graph.inputs), False: self._own_names(graph.outputs)}
        if options.binds_signature_names:
            for is_input, named in ((True, named_inputs), (False, named_outputs)):
                self._bindings[is_input] |= {tensor: alias for alias, tensor in named.items()}
        self._carried: list[State] = []
        if options.expose_state:
            self._expose_state()
        graph.drop_unread_states({*self.outputs, *options.output_names})
        self.nodes = graph.nodes

    def _choose_signature(self, key: str | None) -> Signature:
        signatures = self._file.signatures
        if key is not None:
            check_name(key, signatures, "signature")
            return signatures[key]
        key = next((key for key, signature in signatures.items() if signature.subgraph == 0), None)
        others = ", ".join(repr(other) for other in signatures if other != key)
        if others:
            converted = "The first subgraph" if key is None else f"The signature {key!r}"
            self._notes.append(f"{converted} was converted; --signature chooses another: {others}.")
        return Signature(0, {}, {}) if key is None else signatures[key]

    def _own_names(self, tensors: Sequence[str]) -> dict[str, str]:
        """The file's name for each input, or each output, where that tells it apart. An input may share an output's."""
        names = {tensor: self._graph.records[tensor].name for tensor in tensors}
        counts = Counter(names.values())
        own = {tensor: name for tensor, name in names.items() if name and counts[name] == 1}
        renamed = [tensor for tensor in names if own.get(tensor, tensor) != names[tensor]]
        if renamed:
            listed = ", ".join(map(repr, renamed))
            self._notes.append(f"Tensors with an empty or repeated name were named by their index: {listed}.")
        return own

    def _expose_state(self) -> None:
        changed = [state for state in self._states.values() if self._resources.is_changed(state)]
        self.inputs = list(dict.fromkeys([*self.inputs, *(state.first for state in changed)]))
        self._carried = [state for state in changed if state.last != state.first]
        self.outputs = list(dict.fromkeys([*self.outputs, *(state.last for state in self._carried)]))

    def states(self) -> dict[str, RecordedState]:
        return {
            self.binding_name(state.first, True): RecordedState(
                self.binding_name(state.last, False), self._resources.initial_numbers(state)
            )
            for state in self._carried
        }

    def _inliner_for(self, builder: Builder) -> Inliner:
        if self._inliner is None or self._inliner.builder is not builder:
            self._inliner = Inliner(self._file, builder)
        return self._inliner

    def tensor_index(self, name: str) -> int:
        """Where the tensor is in `subgraph`."""
        return self._graph.records[name].index

    def declared(self, name: str) -> Declared | None:
        record = self._graph.records.get(name)
        return record.declared() if record else None

    def constant(self, name: str, builder: Builder) -> Tensor | None:
        record = self._graph.records[name]
        state = self._states.get(name)
        if state is None:
            return stored_constant(record, builder) if record.is_stored else None
        if self._resources.is_changed(state):
            builder.note(
                "The model keeps state between calls, which Arm NN cannot: every call starts from the initial state. "
                "--expose-state makes the state inputs and outputs."
            )
        if state.key is None:
            return initial_state(record, builder)
        return self._resources.initial_value(state, self._inliner_for(builder))

    def declared_result(self, name: str) -> tuple[Sequence[Dimension] | None, DataType | None]:
        shape, dtype = super().declared_result(name)
        if name in self.inputs:
            # A custom operator's output often has no dynamic sizes, and so goes with the inputs' stored shapes.
            shape = self._graph.records[name].shape
        # Converters write no sizes both for a scalar and for a shape that they do not know.
        return shape or None, dtype

    def custom_operator(self, node: Node) -> CustomOperator | None:
        record: OperatorRecord = node.record.operator
        return record.custom_operator

    def unsupported_reason(self, node: Node) -> str | None:
        return unsupported_reason(node.record.operator)

    def inner_reasons(self, node: Node, builder: Builder) -> Iterator[str]:
        return self._inliner_for(builder).inner_reasons(node)

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        return self._inliner_for(builder).lower(node, inputs)

    def resolve(self, name: str) -> str:
        return name if name in self._graph.records else self._aliases.get(name, name)

    def binding_name(self, name: str, is_input: bool) -> str:
        return self._bindings[is_input].get(name, name)

    def legacy_binding_id(self, name: str, position: int, is_input: bool) -> int:
        return (self.tensor_index(name) << 8) + self.subgraph.index

    def adapt_output(self, name: str, result: Tensor) -> Tensor:
        for note in self._notes:
            result.builder.note(note)
        return super().adapt_output(name, result)
