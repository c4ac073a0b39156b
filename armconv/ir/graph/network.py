"""A network: a set of layers, and the operations on it as a whole."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from armconv.base.errors import ValidationError
from armconv.ir.graph import validation
from armconv.ir.graph.kind import Constant, Input, Kind, Output
from armconv.ir.graph.layer import Layer, OutputSlot, SourceOperator
from armconv.ir.graph.names import Holding
from armconv.ir.graph.record import Record
from armconv.ir.graph.tensor_info import DataType, TensorInfo


class Network:
    """A graph of layers from Input layers to Output layers, as Arm NN's INetwork."""

    def __init__(self) -> None:
        self._layers: dict[Layer, None] = {}
        # The Input and Output layers again, so that finding them takes no search.
        self._bindings: dict[Layer, None] = {}
        self._layers_made = 0
        self._order: list[Layer] | None = None
        self._notes: dict[str, None] = {}
        self.record = Record()

    def __repr__(self) -> str:
        inputs = [layer.name for layer in self.inputs]
        outputs = [layer.name for layer in self.outputs]
        return f"<Network of {len(self)} layers, from {inputs} to {outputs}>"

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
        """The Input layers, in the order of creation."""
        return [layer for layer in self._bindings if isinstance(layer.kind, Input)]

    @property
    def outputs(self) -> list[Layer]:
        """The Output layers, in the order of creation."""
        return [layer for layer in self._bindings if isinstance(layer.kind, Output)]

    @property
    def notes(self) -> list[str]:
        """What the user should know about how this network differs from its source."""
        return list(self._notes)

    def note(self, text: str) -> None:
        """Add a note for the user, unless the network has it already."""
        self._notes[text] = None

    def note_unread_input(self, name: str) -> None:
        """Add the note that an input was dropped."""
        self.note(f"No output depends on the input {name!r}, so it was dropped: Arm NN would refuse to be fed it.")

    def intermediate(self, near: str) -> Holding:
        """A fresh intermediate tensor on the way to the source's tensor `near`."""
        return Holding(near, self._layers_made)

    def add(
        self,
        kind: Kind,
        *inputs: OutputSlot,
        name: str | None = None,
        info: TensorInfo | None = None,
        source: SourceOperator | None = None,
    ) -> Layer:
        """Add a layer. Given its inputs, it is connected and its outputs are inferred; `info` sets output 0."""
        _check_arguments(kind, inputs)
        layer = Layer(self, kind, self.intermediate(kind.name) if name is None else Holding.from_name(name), source)
        if inputs:
            _check_input_count(layer, len(inputs))
        if info is not None and not layer.outputs:
            raise ValidationError(f"{layer}: it has no output for the tensor info {info}")
        self._enter(layer)
        # An intermediate from a file keeps the number that an earlier run gave it, which no new one may get.
        self._layers_made = max(self._layers_made, layer.holds.number or 0) + 1
        for producer, slot in zip(inputs, layer.inputs, strict=False):
            producer.connect(slot)
        if info is not None:
            layer.output.info = info
        if (inputs or isinstance(kind, Constant)) and all(slot.is_info_set for slot in inputs):
            try:
                _infer_unset(layer)
            except Exception:
                self.remove(layer)
                raise
        return layer

    def add_near(self, near: Layer, kind: Kind, *inputs: OutputSlot, info: TensorInfo | None = None) -> Layer:
        """Add a layer as `add` does, with an intermediate tensor and the source operator of the layer `near`."""
        return self.add(kind, *inputs, name=self.intermediate(near.holds.tensor).name, info=info, source=near.source)

    def add_inferred(
        self,
        kind: Kind,
        inputs: Sequence[OutputSlot],
        outputs: Sequence[TensorInfo],
        near: str,
        source: SourceOperator | None,
    ) -> Layer:
        """Add a layer on the way to the tensor `near`, for a caller that has already applied the kind's shape rule."""
        layer = Layer(self, kind, self.intermediate(near), source)
        _check_input_count(layer, len(inputs))
        self._enter(layer)
        self._layers_made += 1
        for producer, slot in zip(inputs, layer.inputs, strict=True):
            producer.connect(slot)
        for output, info in zip(layer.outputs, outputs, strict=True):
            output.info = info
        return layer

    def _enter(self, layer: Layer) -> None:
        self._layers[layer] = None
        if isinstance(layer.kind, (Input, Output)):
            self._bindings[layer] = None
        self._order = None

    def add_input(self, name: str, info: TensorInfo, binding_id: int | None = None) -> OutputSlot:
        """Add an Input layer, and return its tensor. By default it gets the next free binding id."""
        kind = Input(_unused_binding_id(self.inputs) if binding_id is None else binding_id)
        return self.add(kind, name=name, info=info).output

    def add_output(self, name: str, tensor: OutputSlot, binding_id: int | None = None) -> Layer:
        """Add an Output layer that reads the tensor. By default it gets the next free binding id."""
        kind = Output(_unused_binding_id(self.outputs) if binding_id is None else binding_id)
        return self.add(kind, tensor, name=name)

    def add_constant(self, value: ArrayLike, info: TensorInfo | None = None, name: str | None = None) -> OutputSlot:
        """Add stored values. Without `info` their NumPy type decides, and float64 becomes Float32."""
        array = np.asarray(value)
        if info is None:
            dtype = DataType.Float32 if array.dtype == np.float64 else DataType.of(array.dtype)
            info = TensorInfo(array.shape, dtype)
        return self.add(Constant(array.astype(info.dtype.numpy, copy=False), info), name=name).output

    def insert_after(
        self,
        tensor: OutputSlot,
        kind: Kind,
        *other_inputs: OutputSlot,
        name: str | None = None,
        info: TensorInfo | None = None,
    ) -> Layer:
        """Add a layer that reads `tensor`, and let the tensor's present readers read that layer instead."""
        readers = tensor.connections
        layer = self.add(kind, tensor, *other_inputs, name=name, info=info)
        # What the new layer is computed from cannot read it.
        upstream = _upstream(other_inputs, stop_at=tensor)
        for reader in readers:
            if reader.owner not in upstream:
                reader.reconnect(layer.output)
        return layer

    def remove(self, layer: Layer) -> None:
        """Remove a layer. Its readers are left unconnected."""
        for slot in layer.inputs:
            if slot.connection is not None:
                slot.connection.disconnect(slot)
        for output in layer.outputs:
            for reader in output.connections:
                output.disconnect(reader)
        del self._layers[layer]
        self._bindings.pop(layer, None)
        self._order = None

    def remove_unread(self, candidates: Iterable[Layer] | None = None) -> list[Layer]:
        """Remove the candidates that nothing reads, then what only they read. Inputs and outputs stay.

        Returns the layers that lost a reader and remain.
        """
        pending = list(self._layers if candidates is None else candidates)
        lost_a_reader = []
        while pending:
            layer = pending.pop()
            if layer not in self._layers or layer in self._bindings:
                continue
            for slot in layer.outputs:
                if slot.connection_count:
                    break
            else:
                producers = layer.producers
                pending += producers
                lost_a_reader += producers
                self.remove(layer)
        return [layer for layer in lost_a_reader if layer in self._layers]

    def substitute(self, replacements: Mapping[OutputSlot, OutputSlot]) -> list[Layer]:
        """Replace a subgraph: the readers of each key read its value instead, and what is left unread goes.

        A value may be computed from its key: the layers that compute it keep reading the key.
        Returns the layers that lost a reader and remain.
        """
        _check_same_infos(replacements)
        for old, new in replacements.items():
            upstream = _upstream([new], stop_at=old)
            for reader in old.connections:
                if reader.owner not in upstream:
                    reader.reconnect(new)
        return self.remove_unread(old.owner for old in replacements)

    def replace_all_uses(self, replacements: Mapping[OutputSlot, OutputSlot]) -> list[Layer]:
        """Like `substitute`, for values that are not computed from their keys. It need not search the network."""
        _check_same_infos(replacements)
        for old, new in replacements.items():
            old.move_connections(new)
        return self.remove_unread(old.owner for old in replacements)

    def topological_order(self) -> list[Layer]:
        """Inputs first, outputs last, and between them each layer as late as its first reader allows."""
        if self._order is None:
            self._order = self._sort()
        return list(self._order)

    def forget_order(self) -> None:
        """Drop the cached topological order. Slots call this when they are linked or unlinked."""
        self._order = None

    def _sort(self) -> list[Layer]:
        placed = dict.fromkeys(self.inputs)
        outputs = self.outputs
        results = [producer for output in outputs for producer in output.producers]
        for root in [*results, *self._layers]:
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
        network = Network()
        network._notes = dict(self._notes)
        network.record = self.record
        network._layers_made = self._layers_made
        copies = {layer: Layer(network, layer.kind, layer.holds, layer.source) for layer in self._layers}
        network._layers = dict.fromkeys(copies.values())
        network._bindings = {copies[layer]: None for layer in self._bindings}
        for layer, copied in copies.items():
            copied.marks = layer.marks
            copied.integer_type = layer.integer_type
            for slot, copied_slot in zip(layer.outputs, copied.outputs, strict=True):
                if slot.is_info_set:
                    copied_slot.info = slot.info
                for reader in slot.connections:
                    copied_slot.connect(copies[reader.owner].inputs[reader.index])
        return network


def _check_arguments(kind: object, inputs: Sequence[object]) -> None:
    if not isinstance(kind, Kind):
        raise ValidationError(f"a layer needs an instance of a kind, such as layers.Softmax(), but got {kind!r}")
    for position, given in enumerate(inputs):
        if not isinstance(given, OutputSlot):
            hint = "; pass its .output" if isinstance(given, Layer) else ""
            raise ValidationError(f"input {position} of a {kind.name} layer is {given!r}, not an output slot{hint}")


def _check_input_count(layer: Layer, count: int) -> None:
    if count != len(layer.inputs):
        raise ValidationError(f"{layer}: it takes the inputs {list(layer.kind.input_names)}, but got {count}")


def _check_same_infos(replacements: Mapping[OutputSlot, OutputSlot]) -> None:
    for old, new in replacements.items():
        if old.info is not new.info and old.info != new.info:
            raise ValidationError(f"{old.owner}: it gives {old.info}, but its substitute gives {new.info}")


def _unused_binding_id(bound: Sequence[Layer]) -> int:
    """The position of the next binding or, if a binding has that id, the first free id above it."""
    taken = {layer.binding_id for layer in bound}
    return next(number for number in itertools.count(len(bound)) if number not in taken)


def _upstream(tensors: Iterable[OutputSlot], stop_at: OutputSlot) -> set[Layer]:
    """The layers that compute these tensors, without looking behind `stop_at`."""
    found: set[Layer] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if tensor is not stop_at and tensor.owner not in found:
            found.add(tensor.owner)
            pending += [slot.connection for slot in tensor.owner.inputs if slot.connection is not None]
    return found


def _infer_unset(layer: Layer) -> None:
    for slot, inferred in zip(layer.outputs, layer.infer(), strict=True):
        if not slot.is_info_set:
            slot.info = inferred


def _place_with_producers(root: Layer, placed: dict[Layer, None]) -> None:
    """Append `root` to `placed`, after all that it depends on. A depth-first search without recursion."""
    path = {root}
    stack = [(root, iter(root.inputs))]
    while stack:
        layer, remaining_slots = stack[-1]
        for slot in remaining_slots:
            if slot.connection is None or slot.connection.owner in placed:
                continue
            producer = slot.connection.owner
            if producer in path:
                raise ValidationError(f"{producer}: it is part of a cycle")
            path.add(producer)
            stack.append((producer, iter(producer.inputs)))
            break
        else:
            placed[layer] = None
            stack.pop()
