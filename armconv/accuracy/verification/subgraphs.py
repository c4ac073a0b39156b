"""Cuts some layers out of a file's network, as a network that runs by itself."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.frontend.samples import Feeds
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network, OutputSlot, TensorInfo
from armconv.ir.layers.conversion import producing_slot
from armconv.ir.runtime import Execution


@dataclass(frozen=True)
class Subgraph:
    """A network, and for each of its inputs and outputs the tensor of the whole that it stands for."""

    network: Network
    inputs: dict[str, OutputSlot]
    outputs: dict[str, OutputSlot]

    def feeds(self, whole: Network, sample: Feeds) -> Feeds:
        """The values that the subgraph's inputs have when the whole runs a sample on the reference runtime."""
        names = {slot: name for name, slot in self.inputs.items()}
        feeds = {}
        execution = Execution(whole, sample)
        for layer in execution:
            feeds.update({names[slot]: execution.values[slot] for slot in layer.outputs if slot in names})
            if len(feeds) == len(names):
                break
        return feeds


def computing_layers(network: Network) -> list[Layer]:
    """The layers that can be cut between, in topological order. Constants and overrides go with their readers."""
    variable = set(network.inputs)
    for layer in (order := network.topological_order()):
        if any(producer in variable for producer in layer.producers):
            variable.add(layer)
    edges = layers.Input | layers.Output | layers.Reinterpret
    return [layer for layer in order if layer in variable and not isinstance(layer.kind, edges)]


def cut(whole: Network, kept: Collection[Layer], expose_all: bool = False) -> Subgraph:
    """The `kept` computing layers. What they read from others becomes an input, and what others read an output.

    So each tensor keeps as many readers as decide how Arm NN stores it. `expose_all` makes every tensor an output.
    """
    included = _with_attached_layers(whole, kept)
    subgraph = Subgraph(Network(), {}, {})
    copies: dict[OutputSlot, OutputSlot] = {}
    order = [layer for layer in whole.topological_order() if layer in included]
    for layer in order:
        for source in (slot.source for slot in layer.inputs):
            if source not in copies:
                name = f"input_{len(subgraph.inputs)}"
                subgraph.inputs[name] = source
                copies[source] = subgraph.network.add_input(name, source.info)
        copy = subgraph.network.add(layer.kind, name=layer.name)
        for slot, copied_slot in zip(layer.inputs, copy.inputs, strict=True):
            copies[slot.source].connect(copied_slot)
        for output, copied_output in zip(layer.outputs, copy.outputs, strict=True):
            copied_output.info = output.info
            copies[output] = copied_output
    for output in (output for layer in order if layer in kept for output in layer.outputs):
        if any(expose_all or reader.owner not in included for reader in output.connections):
            name = f"output_{len(subgraph.outputs)}"
            subgraph.outputs[name] = output
            subgraph.network.add_output(name, copies[output])
    return subgraph


def _with_attached_layers(whole: Network, kept: Collection[Layer]) -> set[Layer]:
    boundary = {*whole.inputs, *computing_layers(whole)}
    included = set(kept)
    pending = list(kept)
    while pending:
        attached = [layer for layer in pending.pop().producers if layer not in boundary and layer not in included]
        included.update(attached)
        pending += attached
    return included


def nearest_first(candidates: Sequence[Layer], centre: Layer) -> list[Layer]:
    """The candidates, by the number of connections between each and `centre`."""
    neighbours: dict[Layer, list[Layer]] = {layer: [] for layer in candidates}
    for layer in candidates:
        for producer in (producing_slot(slot).owner for slot in layer.inputs):
            if producer in neighbours:
                neighbours[layer].append(producer)
                neighbours[producer].append(layer)
    found = {centre: None}
    pending = deque([centre])
    while pending:
        for neighbour in neighbours[pending.popleft()]:
            if neighbour not in found:
                found[neighbour] = None
                pending.append(neighbour)
    return list(dict.fromkeys([*found, *reversed(candidates)]))


def with_random_values(network: Network, samples: Sequence[Feeds]) -> tuple[Network, list[Feeds]]:
    """The same layers and samples, with random values of a like size in place of all real ones. Indices stay."""
    generator = np.random.default_rng(0)
    copy = network.copy()
    for layer in copy:
        if isinstance(layer.kind, layers.Constant):
            info = layer.kind.info
            layer.kind = layers.Constant(_random_like(layer.kind.value, info, generator), info)
    infos = {layer.name: layer.bound_info for layer in copy.inputs}
    return copy, [{name: _random_like(feeds[name], infos[name], generator) for name in infos} for feeds in samples]


def _random_like(stored: Array, info: TensorInfo, generator: np.random.Generator) -> Array:
    if not (info.dtype.is_float or info.is_scaled):
        return stored
    finite = stored[np.isfinite(stored)].astype(np.float64)
    if not finite.size:
        return stored
    low, high = finite.min(), finite.max()
    if low == high:
        # A single value would come out as itself.
        low, high = sorted((low / 2, high))
    return generator.uniform(low, high, stored.shape).astype(stored.dtype)
