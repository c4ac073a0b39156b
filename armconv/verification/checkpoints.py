"""The tensors that a file and the graph it came from both hold, found by the names of their layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from armconv import layers
from armconv.graph import Array, Layer, Network, OutputSlot, Shape, TensorInfo, names
from armconv.verification.limits import Precision, coarsest


@dataclass(frozen=True, eq=False)
class Place:
    """Where one network holds a tensor. `axes` transpose it into the source's layout."""

    layer: Layer
    axes: Shape | None = None

    @property
    def slot(self) -> OutputSlot:
        return self.layer.output if self.layer.outputs else self.layer.inputs[0].source

    @property
    def info(self) -> TensorInfo:
        return self.slot.info

    @property
    def source_shape(self) -> Shape:
        return tuple(self.info.shape[axis] for axis in self.axes) if self.axes else self.info.shape

    def to_source(self, values: Array) -> Array:
        return values.transpose(self.axes) if self.axes else np.atleast_1d(values)

    def from_source(self, values: Array) -> Array:
        shaped = values.reshape(self.source_shape)
        return shaped.transpose(np.argsort(self.axes)) if self.axes else shaped


@dataclass(frozen=True, eq=False)
class Checkpoint:
    name: str
    written: Place
    original: Place

    @property
    def is_output(self) -> bool:
        return not self.written.layer.outputs

    @property
    def operator(self) -> str:
        """The source's, if it is known. The results of a layer that has several are named only as outputs."""
        producer = self.original.slot.owner
        layer = producer if len(producer.outputs) > 1 else self.original.layer
        return layer.source.type if layer.source else layer.kind.name


def pair_outputs(original: Network, written: Network) -> list[Checkpoint]:
    twins = {layer.name: layer for layer in original.outputs}
    return [Checkpoint(layer.name, Place(layer), Place(twins[layer.name])) for layer in written.outputs]


def pair_tensors(original: Network, written: Network, trusted: Callable[[Layer], bool]) -> list[Checkpoint]:
    """In the order in which the file computes them. `trusted` says of the original's layers whose names count."""
    twins = {name: place for name, place in reversed(_named_places(original)) if trusted(place.layer)}
    return [
        Checkpoint(name, place, twins[name])
        for name, place in _named_places(written)
        if name in twins and twins[name].info.size == place.info.size
    ]


def _named_places(network: Network) -> list[tuple[str, Place]]:
    """Of the tensors that depend on an input. A name that two layers bear, as a person may give them, is no use."""
    computed = dict.fromkeys(network.inputs)
    for layer in network.topological_order():
        if layer.outputs and any(producer in computed for producer in layer.producers):
            computed[layer] = None
    candidates = [layer for layer in computed if len(layer.outputs) == 1 and not isinstance(layer.kind, layers.Input)]
    bearers = Counter(layer.name for layer in candidates)
    places = []
    for layer in candidates:
        name, axes = names.split_transposed(layer.name)
        if bearers[layer.name] == 1 and (axes is None or sorted(axes) == list(range(layer.output.info.rank))):
            places.append((name, Place(layer, axes)))
    return places


def stretch_precisions(
    checkpoints: list[Checkpoint],
    original: tuple[Network, Callable[[Layer], Precision]],
    written: tuple[Network, Callable[[Layer], Precision]],
) -> Mapping[Checkpoint, Precision]:
    """For each checkpoint, the coarsest precision that either side has since the checkpoints before it."""
    before = coarsest(*original, {point.original.layer for point in checkpoints})
    after = coarsest(*written, {point.written.layer for point in checkpoints})
    return {point: max(before[point.original.layer], after[point.written.layer]) for point in checkpoints}
