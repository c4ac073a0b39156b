"""A Caffe net as a source model, in which every write to a blob is a tensor of its own."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from armconv.errors import ConversionError, require
from armconv.lowering import Builder, Tensor
from armconv.parsers.caffe.definition import Definition, find_files, read_layers
from armconv.parsers.caffe.inputs import FEEDERS, is_constant_feeder, top_shape
from armconv.parsers.caffe.layer import LAYERS, Layer
from armconv.parsers.source import Declared, Node, ParseOptions, SourceModel

_REASONS = {
    "DetectionOutput": "how many boxes it gives depends on the data, and Arm NN needs static shapes",
    "Filter": "how many items it gives depends on the data, and Arm NN needs static shapes",
    "Python": "it runs Python code",
}


def read(files: Sequence[Path], options: ParseOptions) -> SourceModel:
    # ArmnnConverter took the graph from a caffemodel, whatever lay beside it.
    graph, *weights = find_files(files, prefer_merged=options.legacy_bindings)
    return CaffeModel([graph, *weights], read_layers(graph, weights[0] if weights else None), options.legacy_bindings)


def _name_unknown_fields(fields: Sequence[str]) -> str:
    way_out = "pass a prototxt" if "number " in fields[0] else "remove it if it does not"
    return f"the unknown field {', '.join(fields[:8])} may change what it computes; {way_out}"


class CaffeModel(SourceModel):
    """The last write to a blob has the blob's name, and an earlier one is `BLOB/before_LAYER`.

    An input keeps its name even if it is overwritten; the last write is then `BLOB/after_LAYER`.
    """

    def __init__(self, files: Sequence[Path], layers: Sequence[Definition], legacy_names: bool) -> None:
        self.files = files
        self._legacy_names = legacy_names
        has_input = any(layer.params.type == "Input" for layer in layers)
        feeders = [
            layer
            for layer in layers
            if layer.params.type in FEEDERS and not (has_input and is_constant_feeder(layer.params))
        ]
        feeding = set(map(id, feeders))
        running = [layer for layer in layers if layer.in_test_phase and id(layer) not in feeding]
        # A caffemodel from training has data layers for that phase only.
        feeders = [layer for layer in feeders if layer.in_test_phase] or feeders
        self._feeders: dict[str, tuple[Any, int]] = {
            name: (layer.params, top) for layer in feeders for top, name in enumerate(layer.params.top)
        }
        self._unknown_at_inputs = {
            name: layer.unknown_fields for layer in feeders if layer.params.type == "Input" for name in layer.params.top
        }
        self.inputs = list(self._feeders)
        self._blob_of: dict[str, str] = {}
        self._connect(running)
        self._by_layer = {node.name: node.outputs[0] for node in self.nodes if len(node.outputs) == 1}
        self._by_layer |= {params.name: name for name, (params, top) in self._feeders.items() if not top}

    def _connect(self, layers: Sequence[Definition]) -> None:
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

    def _name_writes(self, layers: Sequence[Definition]) -> list[list[str]]:
        taken = {*self.inputs, *(blob for layer in layers for blob in layer.params.top)}
        next_writer: dict[str, str] = {}
        names: list[list[str]] = []
        for layer in reversed(layers):
            names.append([])
            for blob in layer.params.top:
                name, last = blob, blob not in next_writer
                if not last or blob in self._feeders:
                    name = f"{blob}/after_{layer.params.name}" if last else f"{blob}/before_{next_writer[blob]}"
                    while name in taken:
                        name += f"_{len(taken)}"
                    taken.add(name)
                if last:
                    self._blob_of[name] = blob
                next_writer[blob] = layer.params.name
                names[-1].append(name)
        return names[::-1]

    def declared(self, name: str) -> Declared | None:
        if unknown := self._unknown_at_inputs.get(name):
            raise ConversionError(_name_unknown_fields(unknown))
        return Declared(top_shape(*self._feeders[name])) if name in self._feeders else None

    def constant(self, name: str, builder: Builder) -> Tensor | None:
        return None

    def obstacle(self, node: Node) -> str | None:
        if node.operator == "Accuracy" or node.operator.endswith("Loss"):
            return "it is for training; convert the deploy prototxt"
        if node.operator not in LAYERS:
            return _REASONS.get(node.operator, "armconv does not know this type of layer")
        return _name_unknown_fields(node.record.unknown_fields) if node.record.unknown_fields else None

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        require(None not in inputs, "one of its bottoms has no name")
        return LAYERS.lower(node.operator, Layer(node.record.params, node.record.blobs, builder), inputs)

    def resolve(self, name: str) -> str:
        """A layer's name stands for its top, unless a blob has that name."""
        return name if name in self._last_writes or name in self._feeders else self._by_layer.get(name, name)

    def resolve_output(self, name: str) -> str:
        return self._last_writes.get(name) or self.resolve(name)

    def binding_name(self, name: str, is_input: bool) -> str:
        if is_input and self._legacy_names and name in self._feeders:
            params, _ = self._feeders[name]
            return str(params.name) if params.type == "Input" and params.name and len(params.top) == 1 else name
        return self._blob_of.get(name, name)

    def enter(self, name: str, bound: Tensor) -> Tensor:
        if name in self._feeders and self._feeders[name][0].HasField("transform_param"):
            bound.builder.note(f"The transform_param of {name!r} (mean, scale, crop) is left to your application.")
        return bound
