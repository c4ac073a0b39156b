"""Pairs the tensors that a file and its original both hold, by the names of their layers.

Such a tensor is a *checkpoint*. The layers that lead to one from the checkpoints before it are its *segment*.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, Holding, Layer, Network, OutputSlot, Shape, TensorInfo


@dataclass(frozen=True, eq=False)
class Location:
    """Where one network holds a tensor. `axes` transpose it into the source's layout."""

    layer: Layer
    axes: Shape | None = None

    @property
    def slot(self) -> OutputSlot:
        """The slot that holds the tensor: the layer's output or, for an Output layer, what it reads."""
        return self.layer.output if self.layer.outputs else self.layer.inputs[0].source

    @property
    def info(self) -> TensorInfo:
        return self.slot.info

    @property
    def source_shape(self) -> Shape:
        """The tensor's shape in the source's layout."""
        return tuple(self.info.shape[axis] for axis in self.axes) if self.axes else self.info.shape

    def to_source(self, values: Array) -> Array:
        """Rearrange values from this network's layout into the source's."""
        return values.transpose(self.axes) if self.axes else np.atleast_1d(values)

    def from_source(self, values: Array) -> Array:
        """Rearrange values from the source's layout into this network's."""
        shaped = values.reshape(self.source_shape)
        return shaped.transpose(np.argsort(self.axes)) if self.axes else shaped


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A tensor that both networks hold, and where each holds it."""

    name: str
    written: Location
    original: Location

    @property
    def is_output(self) -> bool:
        """Whether it is an output of the network, and not an inner tensor."""
        return not self.written.layer.outputs

    @property
    def operator(self) -> str:
        """The type of the source's operator that gives the tensor, or else the kind of its layer."""
        producer = self.original.slot.owner
        # The results of a layer that has several are checkpoints only as outputs of the network.
        layer = producer if len(producer.outputs) > 1 else self.original.layer
        return layer.source.type if layer.source else layer.kind.name


def pair_outputs(original: Network, written: Network) -> list[Checkpoint]:
    """A checkpoint for each output of the file."""
    originals = {layer.name: layer for layer in original.outputs}
    return [Checkpoint(layer.name, Location(layer), Location(originals[layer.name])) for layer in written.outputs]


def pair_tensors(original: Network, written: Network, trusted: Callable[[Layer], bool]) -> list[Checkpoint]:
    """The inner checkpoints, in the order in which the file computes them.

    `trusted` says whether the name of one of the original's layers may be relied on.
    """
    originals = [(name, location) for name, location in _named_locations(original) if trusted(location.layer)]
    by_tensor = dict(reversed(originals))
    # In an original that armconv did not write, "y" and "y@1,0" need not be one tensor.
    by_layer_name = {location.layer.name: location for _, location in originals}
    checkpoints = []
    for name, location in _named_locations(written):
        partner = by_layer_name.get(location.layer.name) or by_tensor.get(name)
        if partner and partner.info.size == location.info.size:
            checkpoints.append(Checkpoint(name, location, partner))
    return checkpoints


def _named_locations(network: Network) -> list[tuple[str, Location]]:
    """The tensors that depend on an input, with their names. A name that two layers share is left out."""
    computed = dict.fromkeys(network.inputs)
    for layer in network.topological_order():
        if layer.outputs and any(producer in computed for producer in layer.producers):
            computed[layer] = None
    candidates = [layer for layer in computed if len(layer.outputs) == 1 and not isinstance(layer.kind, layers.Input)]
    name_counts = Counter(layer.name for layer in candidates)
    locations = []
    for layer in candidates:
        # By name on both sides, since a file reads a source's name such as "y@1,0" as a layout.
        holds = Holding.from_name(layer.name)
        axes = holds.axes
        axes_fit = axes is None or sorted(axes) == list(range(layer.output.info.rank))
        if name_counts[layer.name] == 1 and axes_fit:
            locations.append((holds.name_in_any_layout, Location(layer, axes)))
    return locations
