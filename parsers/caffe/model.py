"""A Caffe net as a source model, in which every write to a blob is a tensor of its own."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from armconv.base.errors import ConversionError, require
from armconv.ir.lowering import Builder, Tensor
from armconv.parsers.caffe.inputs import INPUT_LAYERS, is_constant_data, top_shape
from armconv.parsers.caffe.op import OPERATORS, CaffeOp
from armconv.parsers.caffe.reader import CaffeLayer, find_files, parameters_in_message, parameters_in_text, read_layers
from armconv.parsers.custom_operators import PLUGIN_HINT, CustomCall, CustomOperator
from armconv.parsers.messages import is_text
from armconv.parsers.source import Declared, Node, ParseOptions, SourceModel

_MAX_FIELDS_NAMED = 8
_REASONS = {
    "Filter": "how many items it gives depends on the data, and Arm NN needs static shapes",
    "Python": f"it runs Python code; {PLUGIN_HINT}",
}


def read(files: Sequence[Path], options: ParseOptions) -> SourceModel:
    """Read a net from its prototxt and its caffemodel, or from one file that has both."""
    # ArmnnConverter took the graph from a caffemodel, whatever lay beside it.
    graph, *weights = find_files(files, prefer_merged=options.legacy_bindings)
    return CaffeModel([graph, *weights], read_layers(graph, weights[0] if weights else None), options)


def _unique_name(name: str, taken: set[str]) -> str:
    """The name, with a suffix if it is taken. The result is added to `taken`."""
    while name in taken:
        name += f"_{len(taken)}"
    taken.add(name)
    return name


class CaffeModel(SourceModel):
    """A Caffe net in its TEST phase.

    The last write to a blob has the blob's name, and an earlier one is `BLOB/before_LAYER`.
    An input keeps its name even if it is overwritten; the last write is then `BLOB/after_LAYER`.
    """

    def __init__(self, files: Sequence[Path], layers: Sequence[CaffeLayer], options: ParseOptions) -> None:
        self.files = files
        self._legacy_names = options.legacy_bindings
        self._custom_operators = options.custom_operators
        has_input = any(layer.params.type == "Input" for layer in layers)
        input_layers = [
            layer
            for layer in layers
            if layer.params.type in INPUT_LAYERS and not (has_input and is_constant_data(layer.params))
        ]
        input_ids = set(map(id, input_layers))
        running = [layer for layer in layers if layer.in_test_phase and id(layer) not in input_ids]
        # A caffemodel from training has data layers for that phase only.
        input_layers = [layer for layer in input_layers if layer.in_test_phase] or input_layers
        # For each input, its layer's message and which of the tops it is.
        self._input_tops: dict[str, tuple[Any, int]] = {
            name: (layer.params, top) for layer in input_layers for top, name in enumerate(layer.params.top)
        }
        self._unknown_at_inputs = {
            name: layer.unknown_fields
            for layer in input_layers
            if layer.params.type == "Input"
            for name in layer.params.top
        }
        self.inputs = list(self._input_tops)
        self._blob_of: dict[str, str] = {}
        self._connect(running)
        self._by_layer = {node.name: node.outputs[0] for node in self.nodes if len(node.outputs) == 1}
        self._by_layer |= {params.name: name for name, (params, top) in self._input_tops.items() if top == 0}

    def _connect(self, layers: Sequence[CaffeLayer]) -> None:
        """Make the nodes, each reading the latest write to its bottoms, and find the outputs."""
        current: dict[str, str] = {}
        unread: set[str] = set()
        nodes = []
        for layer, outputs in zip(layers, self._name_writes(layers), strict=True):
            params = layer.params
            inputs = [current.get(blob, blob) for blob in params.bottom]
            nodes.append(Node(params.type, params.name or "".join(outputs[:1]), inputs, outputs, layer))
            current.update(zip(params.top, outputs, strict=True))
            unread.difference_update(params.bottom)
            unread.update(params.top)
        self.nodes = nodes
        self._last_writes = current
        # Caffe lists a net's outputs by name.
        self.outputs = [current[blob] for blob in sorted(unread)]

    def _name_writes(self, layers: Sequence[CaffeLayer]) -> list[list[str]]:
        """For each layer, the names of the tensors that it writes to its tops."""
        taken = {*self.inputs, *(blob for layer in layers for blob in layer.params.top)}
        next_writer: dict[str, str] = {}
        names: list[list[str]] = []
        for layer in reversed(layers):
            names.append([])
            for blob in layer.params.top:
                is_last_write = blob not in next_writer
                if not is_last_write:
                    name = _unique_name(f"{blob}/before_{next_writer[blob]}", taken)
                elif blob in self._input_tops:
                    name = _unique_name(f"{blob}/after_{layer.params.name}", taken)
                else:
                    name = blob
                if is_last_write:
                    self._blob_of[name] = blob
                next_writer[blob] = layer.params.name
                names[-1].append(name)
        return names[::-1]

    def _unknown_fields_reason(self, fields: Sequence[str]) -> str:
        way_out = "remove it if it does not" if is_text(self.files[0]) else "pass a prototxt"
        return f"the unknown field {', '.join(fields[:_MAX_FIELDS_NAMED])} may change what it computes; {way_out}"

    def declared(self, name: str) -> Declared | None:
        if unknown := self._unknown_at_inputs.get(name):
            raise ConversionError(self._unknown_fields_reason(unknown))
        return Declared(top_shape(*self._input_tops[name])) if name in self._input_tops else None

    def constant(self, name: str, builder: Builder) -> Tensor | None:
        return None

    def custom_operator(self, node: Node) -> CustomOperator | None:
        return self._custom_operators.get(("caffe", "", node.operator))

    def unsupported_reason(self, node: Node) -> str | None:
        unknown_fields = node.record.unknown_fields
        if self.custom_operator(node):
            # In a binary file an unknown field has only a number, so it cannot become an attribute.
            if is_text(self.files[0]):
                return None
        elif node.operator == "Accuracy" or node.operator.endswith("Loss"):
            return "it is for training; convert the deploy prototxt"
        elif OPERATORS.find(node.operator) is None:
            return _REASONS.get(node.operator, f"armconv does not know this type of layer; {PLUGIN_HINT}")
        return self._unknown_fields_reason(unknown_fields) if unknown_fields else None

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        require(None not in inputs, "one of its bottoms has no name")
        record: CaffeLayer = node.record
        handler = OPERATORS.find(node.operator)
        if custom := self.custom_operator(node):
            call = CustomCall(
                builder,
                node.operator,
                node.name,
                inputs,
                attributes=self._parameters_of(record),
                output_count=len(node.outputs),
                replaces_builtin=handler is not None,
                blobs=[blob.as_array() for blob in record.blobs],
            )
            return custom.lower(call)
        assert handler is not None
        return handler(CaffeOp(builder, node.operator, record.params, record.blobs), inputs, {})

    def _parameters_of(self, record: CaffeLayer) -> dict[str, Any]:
        if not is_text(self.files[0]):
            return parameters_in_message(record.params)
        # A copy, since the user's function may change the dicts in it.
        return copy.deepcopy(self._parameters_in_text[record.position])

    @functools.cached_property
    def _parameters_in_text(self) -> list[dict[str, Any]]:
        return parameters_in_text(self.files[0])

    def resolve(self, name: str) -> str:
        """The blob of this name, or else the top of the layer of this name."""
        return name if name in self._last_writes or name in self._input_tops else self._by_layer.get(name, name)

    def resolve_output(self, name: str) -> str:
        return self._last_writes.get(name) or self.resolve(name)

    def binding_name(self, name: str, is_input: bool) -> str:
        if is_input and self._legacy_names and name in self._input_tops:
            params, _ = self._input_tops[name]
            # ArmnnConverter bound an input under its layer's name.
            has_own_layer = params.type == "Input" and params.name and len(params.top) == 1
            return str(params.name) if has_own_layer else name
        return self._blob_of.get(name, name)

    def adapt_input(self, name: str, bound: Tensor) -> Tensor:
        if name in self._input_tops and self._input_tops[name][0].HasField("transform_param"):
            bound.builder.note(f"The transform_param of {name!r} (mean, scale, crop) is left to your application.")
        return bound
