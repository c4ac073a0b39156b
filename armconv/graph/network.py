"""A network: a set of layers, and the operations on it as a whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from armconv.errors import ValidationError
from armconv.graph import names, validation
from armconv.graph.kind import Constant, Input, Kind, Output
from armconv.graph.layer import Layer, OutputSlot, SourceOperator
from armconv.graph.tensor_info import DataType, TensorInfo


class Network:
    def __init__(self) -> None:
        self._layers: dict[Layer, None] = {}
        self._layers_made = 0
        self._notes: dict[str, None] = {}
        # Bytes that folding has added to the source's constants, which a small file could make endless.
        self.folded_bytes = 0
        # Names of the layers that stay float even between quantized ones.
        self.kept_float: set[str] = set()

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __contains__(self, layer: object) -> bool:
        return layer in self._layers

    @property
    def layers(self) -> list[Layer]:
        """Every layer, in the order of creation."""
        return list(self._layers)

    @property
    def inputs(self) -> list[Layer]:
        return [layer for layer in self._layers if isinstance(layer.kind, Input)]

    @property
    def outputs(self) -> list[Layer]:
        return [layer for layer in self._layers if isinstance(layer.kind, Output)]

    @property
    def notes(self) -> list[str]:
        """What the user should know about how this network differs from its source."""
        return list(self._notes)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def note_unread_input(self, name: str) -> None:
        self.note(f"No output depends on the input {name!r}, so it was dropped: Arm NN would refuse to be fed it.")

    def step_name(self, near: str) -> str:
        """A fresh name for a layer that holds no tensor of the source."""
        return names.step_name(near, self._layers_made)

    def add(
        self,
        kind: Kind,
        *inputs: OutputSlot,
        name: str | None = None,
        info: TensorInfo | None = None,
        source: SourceOperator | None = None,
    ) -> Layer:
        """Add a layer. Given its inputs, it is connected and its outputs are inferred; `info` sets output 0."""
        layer = Layer(self, kind, self.step_name(kind.name) if name is None else name, source)
        if inputs and len(inputs) != len(layer.inputs):
            raise ValidationError(f"{layer}: it takes the inputs {list(kind.input_names)}, but got {len(inputs)}")
        self._layers[layer] = None
        self._layers_made += 1
        for producer, slot in zip(inputs, layer.inputs, strict=False):
            producer.connect(slot)
        if info is not None:
            layer.output.info = info
        if (inputs or isinstance(kind, Constant)) and all(slot.is_info_set for slot in inputs):
            try:
                _infer_unset(layer)
            except ValidationError:
                self.remove(layer)
                raise
        return layer

    def add_input(self, name: str, info: TensorInfo, binding_id: int | None = None) -> OutputSlot:
        kind = Input(len(self.inputs) if binding_id is None else binding_id)
        return self.add(kind, name=name, info=info).output

    def add_output(self, name: str, tensor: OutputSlot, binding_id: int | None = None) -> Layer:
        return self.add(Output(len(self.outputs) if binding_id is None else binding_id), tensor, name=name)

    def add_constant(self, value: ArrayLike, info: TensorInfo | None = None, name: str | None = None) -> OutputSlot:
        """Add stored values. Without `info` their NumPy type decides, and float64 becomes Float32."""
        array = np.asarray(value)
        info = info or TensorInfo(array.shape, DataType.Float32 if array.dtype == float else DataType.of(array.dtype))
        return self.add(Constant(array.astype(info.dtype.numpy, copy=False), info), name=name).output

    def remove(self, layer: Layer) -> None:
        for slot in layer.inputs:
            if slot.connection is not None:
                slot.connection.disconnect(slot)
        for output in layer.outputs:
            for reader in output.connections:
                output.disconnect(reader)
        del self._layers[layer]

    def remove_unread(self, candidates: Iterable[Layer] | None = None) -> list[Layer]:
        """Remove the candidates that nothing reads, then what only they read. Inputs and outputs stay.

        Returns the layers that lost a reader and remain.
        """
        pending = list(self._layers if candidates is None else candidates)
        lost_a_reader = []
        while pending:
            layer = pending.pop()
            unread = not any(slot.connection_count for slot in layer.outputs)
            if unread and layer in self._layers and not isinstance(layer.kind, Input | Output):
                pending += layer.producers
                lost_a_reader += layer.producers
                self.remove(layer)
        return [layer for layer in lost_a_reader if layer in self._layers]

    def substitute(self, replacements: Mapping[OutputSlot, OutputSlot]) -> list[Layer]:
        """Replace a subgraph: the readers of each key read its value instead, and what is left unread goes.

        Returns the layers that lost a reader and remain.
        """
        for old, new in replacements.items():
            if old.info != new.info:
                raise ValidationError(f"{old.owner}: it gives {old.info}, but its substitute gives {new.info}")
        for old, new in replacements.items():
            old.move_connections(new)
        return self.remove_unread(old.owner for old in replacements)

    def topological_order(self) -> list[Layer]:
        """Inputs first, outputs last, and between them each layer as late as its first reader allows."""
        placed = dict.fromkeys(self.inputs)
        outputs = self.outputs
        for root in [*(producer for output in outputs for producer in output.producers), *self._layers]:
            if root not in placed and not isinstance(root.kind, Output):
                _place_with_producers(root, placed)
        return [*placed, *outputs]

    def infer_tensor_infos(self) -> None:
        """Give every output slot that has no tensor info the one that its layer's shape rule proposes."""
        for layer in self.topological_order():
            _infer_unset(layer)

    def validate(self) -> None:
        """Raise ValidationError, naming the layer and the rule, unless the network is well formed."""
        validation.check_bindings(self.inputs, self.outputs)
        for layer in self.topological_order():
            if layer not in self._layers:
                raise ValidationError(f"{layer}: it is connected to this network, but belongs to another")
            validation.check_layer(layer)

    def copy(self) -> Network:
        """The same graph with layers of its own. Kinds and weights are immutable, and shared."""
        twin = Network()
        twin._notes, twin._layers_made = dict(self._notes), self._layers_made
        twin.kept_float = set(self.kept_float)
        twins = {layer: Layer(twin, layer.kind, layer.name, layer.source) for layer in self._layers}
        twin._layers = dict.fromkeys(twins.values())
        for layer, copied in twins.items():
            for slot in layer.outputs:
                if slot.is_info_set:
                    copied.outputs[slot.index].info = slot.info
                for reader in slot.connections:
                    copied.outputs[slot.index].connect(twins[reader.owner].inputs[reader.index])
        return twin


def _infer_unset(layer: Layer) -> None:
    for slot, inferred in zip(layer.outputs, layer.infer(), strict=True):
        if not slot.is_info_set:
            slot.info = inferred


def _place_with_producers(root: Layer, placed: dict[Layer, None]) -> None:
    path = {root: iter(root.producers)}
    stack = [root]
    while stack:
        producer = next(path[stack[-1]], None)
        if producer is None:
            placed[stack.pop()] = None
        elif producer not in placed:
            if producer in path:
                raise ValidationError(f"{producer}: it is part of a cycle")
            path[producer] = iter(producer.producers)
            stack.append(producer)
