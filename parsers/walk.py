"""Builds a network from a source model, or lists everything that stands in the way."""

from __future__ import annotations

import dataclasses
import shlex

import numpy as np

from armconv import layers
from armconv.errors import MALFORMED, Blocker, ConversionError, require
from armconv.graph import DataType, Network, SourceOperator, TensorInfo, names
from armconv.lowering import Builder, Tensor
from armconv.lowering.tensor import narrow
from armconv.parsers.cutting import check_name, needed_nodes, producers_of
from armconv.parsers.shapes import given_shapes, pin_shape
from armconv.parsers.source import Node, ParseOptions, SourceModel


# A model may hold infinities and NaNs, and computing with them is no cause for a warning.
@np.errstate(all="ignore")
def build_network(model: SourceModel, options: ParseOptions) -> Network:
    try:
        return _Walk(model, options).build()
    except MALFORMED as error:
        raise ConversionError(f"{model.files[0]} is damaged ({error})") from error


class _Walk:
    def __init__(self, model: SourceModel, options: ParseOptions) -> None:
        self._model = model
        self._options = options
        self._builder = Builder()
        self._producers = producers_of(model.nodes)
        self._tensors: dict[str, Tensor] = {}
        self._blockers: list[Blocker] = []
        # Tensors that a blocker, or something after it, would have made.
        self._lost: set[str] = set()
        for name in (*options.input_names, *options.output_names):
            check_name(model.resolve(name), self._producers.keys() | model.inputs, "tensor")
        chosen = {name: model.resolve_output(name) for name in options.output_names}
        self._outputs = chosen or {name: model.resolve(name) for name in model.outputs}
        require(self._outputs, "the model has no outputs")
        cuts = {model.resolve(name): name for name in options.input_names}
        self._nodes = needed_nodes(self._producers, list(self._outputs.values()), cuts.keys() | model.inputs)
        read = {*self._outputs.values(), *(name for node in self._nodes for name in node.inputs)}
        offered = cuts | {name: name for name in model.inputs if name not in cuts}
        self._inputs = {tensor: name for tensor, name in offered.items() if tensor in read}
        self._unread = [name for tensor, name in offered.items() if tensor not in read and (tensor in cuts or not cuts)]
        given = given_shapes(options, list(self._inputs))
        self._shapes = {model.resolve(name): shape for name, shape in given.items()}
        for name in self._shapes:
            check_name(name, offered, "input")

    def build(self) -> Network:
        network = self._builder.network
        self._add_inputs()
        for node in self._nodes:
            self._visit(node)
        if self._blockers:
            count = f"{len(self._blockers)} operator{'s' * (len(self._blockers) > 1)}"
            raise ConversionError(f"{count} cannot be converted:", self._blockers, self._way_out())
        self._add_outputs()
        network.remove_unread()
        self._number_inputs()
        return network

    def _named_dimensions(self) -> dict[str, int]:
        """From --dim, and from --input-shape for another input that has the same dimension."""
        dims: dict[str, int] = {}
        known: set[str] = set()
        for name in self._model.inputs:
            declared = self._model.declared(name) if name in self._inputs else None
            sizes = declared.shape or () if declared else ()
            known |= {size for size in sizes if isinstance(size, str)}
            pairs = zip(sizes, self._shapes.get(name, ()), strict=False)
            dims |= {size: given for size, given in pairs if isinstance(size, str)}
        for name in self._options.dims if not self._options.input_names else ():
            check_name(name, known, "dynamic dimension")
        return dims | dict(self._options.dims)

    def _add_inputs(self) -> None:
        dims, problems = self._named_dimensions(), []
        for position, (tensor, name) in enumerate(self._inputs.items()):
            self._builder.source = SourceOperator("Input", name)
            try:
                info = self._input_info(tensor, dims)
                bound = self._builder.input(self._model.binding_name(name, True), info, position)
            except ConversionError as error:
                problems.append(Blocker("Input", name, str(error)))
            else:
                self._tensors[tensor] = self._model.enter(tensor, bound)
        if problems:
            obstacles = [(node, self._model.obstacle(node)) for node in self._nodes]
            problems += [Blocker(node.operator, node.name, reason) for node, reason in obstacles if reason]
            raise ConversionError("the model cannot be converted:", problems)

    def _input_info(self, name: str, dims: dict[str, int]) -> TensorInfo:
        declared, given = self._model.declared(name), self._shapes.get(name)
        if name not in self._model.inputs and (inferred := self._infer_by_lowering(name)):
            return inferred.with_shape(given or inferred.shape)
        shape = pin_shape(name, declared.shape if declared else None, given, dims, self._builder.network)
        if declared is None:
            return TensorInfo(shape)
        self._note_replaced_type(name, declared.replaced_type, declared.encoding.dtype)
        declared.encoding.with_shape(shape).check()
        return declared.encoding.with_shape(shape)

    def _infer_by_lowering(self, name: str) -> TensorInfo | None:
        """The type of a tensor inside the graph, if the part before it can be converted."""
        shapes = {key: shape for key, shape in self._shapes.items() if key in self._model.inputs}
        options = dataclasses.replace(self._options, input_shapes=shapes, input_names=(), output_names=[name])
        try:
            return build_network(self._model, options).outputs[0].bound_info
        except ConversionError:
            return None

    def _note_replaced_type(self, name: str, source_type: str, dtype: DataType) -> None:
        if source_type:
            self._builder.note(f"{name!r} is {source_type} in the source and {dtype.numpy} here.")

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            constant = self._model.constant(name, self._builder)
            if constant is None:
                maker = self._producers.get(name)
                reason = f"is an output of {maker.operator} that Arm NN cannot give" if maker else "is not defined"
                raise ConversionError(f"the tensor {name!r} {reason}")
            self._keep(name, constant)
        return self._tensors[name]

    def _keep(self, name: str, tensor: Tensor) -> None:
        self._tensors[name] = tensor
        layer = tensor.layer
        if len(layer.outputs) == 1 and names.is_step(layer.name) and not isinstance(layer.kind, layers.Input):
            layer.name = name

    def _visit(self, node: Node) -> None:
        self._builder.source, self._builder.created = SourceOperator(node.operator, node.name), []
        try:
            if reason := self._model.obstacle(node):
                raise ConversionError(reason)
            if self._lost.isdisjoint(node.inputs):
                inputs = [self._tensor(name) if name else None for name in node.inputs]
                for name, result in zip(node.outputs, self._model.lower(node, inputs, self._builder), strict=False):
                    if name and result is not None and name not in self._inputs:
                        self._keep(name, result)
                return
        except ConversionError as error:
            self._blockers.append(Blocker(node.operator, node.name, str(error)))
        except MALFORMED as error:
            reason = f"its inputs or attributes are malformed ({type(error).__name__}: {error})"
            self._blockers.append(Blocker(node.operator, node.name, reason))
        self._lost.update(filter(None, node.outputs))

    def _way_out(self) -> str:
        """The flags that keep everything before the blockers."""
        stuck = [node for node in self._nodes if not self._lost.isdisjoint(node.outputs)]
        wanted = [*self._outputs.values(), *(name for node in stuck for name in node.inputs)]
        computed = (name for name in dict.fromkeys(wanted) if name in self._tensors and name not in self._inputs)
        if cut := [name for name in computed if not self._tensors[name].is_constant]:
            flags = " ".join(f"--output-name {shlex.quote(name)}" for name in cut)
            return f"To convert the part before, and do the rest in your application, pass: {flags}"
        read = {name for node in stuck for name in node.inputs}
        if len(self._blockers) == 1 and (after := [name for name in stuck[0].outputs if name in read]):
            return "To convert the part after, pass: " + " ".join(f"--input-name {shlex.quote(name)}" for name in after)
        return ""

    def _add_outputs(self) -> None:
        for position, (name, tensor) in enumerate(self._outputs.items()):
            self._builder.source = SourceOperator("Output", name)
            result = narrow(self._model.leave(tensor, self._tensor(tensor)))
            require(
                result.size, f"the output {name!r} has the shape {list(result.shape)}, and Arm NN has no empty tensors"
            )
            if declared := self._model.declared(tensor):
                self._note_replaced_type(name, declared.replaced_type, result.dtype)
            binding_id = self._binding_id(tensor, position, False)
            self._builder.network.add_output(self._model.binding_name(name, False), result.slot, binding_id)

    def _number_inputs(self) -> None:
        network, position = self._builder.network, 0
        for (tensor, name), layer in zip(self._inputs.items(), network.inputs, strict=True):
            if layer.consumers:
                layer.kind = layers.Input(self._binding_id(tensor, position, True))
                position += 1
            else:
                self._unread.append(name)
                network.remove(layer)
        for name in self._unread:
            network.note_unread_input(name)

    def _binding_id(self, tensor: str, position: int, is_input: bool) -> int:
        return self._model.legacy_binding_id(tensor, position, is_input) if self._options.legacy_bindings else position
