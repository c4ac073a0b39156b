"""Splits a network into narrow layers and float32 ones, with the fewest conversions between them."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable

from armconv import layers
from armconv.graph import DataType, InputSlot, Layer, Network, OutputSlot

_Capacities = dict[Hashable, dict[Hashable, float]]


def is_activation(tensor: OutputSlot) -> bool:
    """Whether it is a Float32 tensor that the network computes or is given."""
    return tensor.info.dtype is DataType.Float32 and not isinstance(tensor.owner.kind, layers.Constant)


def float_inputs(layer: Layer) -> list[InputSlot]:
    return [slot for slot in layer.inputs if slot.source.info.dtype is DataType.Float32]


def gains_most(layer: Layer) -> bool:
    """Whether narrowing it is worth conversions: it multiplies matrices, or looks rows up in a table."""
    if isinstance(layer.kind, layers.Gather):
        return isinstance(layer.producers[0].kind, layers.Constant)
    return bool(layer.outputs) and layer.kind.multiply_accumulates(layer.input_infos, layer.output.info) > 0


def choose_narrow(network: Network, allowed: Collection[Layer], required: Collection[Layer]) -> set[Layer]:
    """The largest set between `required` and `allowed` whose boundary crosses the fewest tensors: a minimum cut."""
    capacities = _flow_graph(network)
    starts = [layer for layer in network if layer not in allowed]
    wide: set[Hashable] = set(starts)
    for start in starts:
        while _augment(capacities, start, required, wide):
            pass
    return {layer for layer in allowed if layer not in wide}


def _flow_graph(network: Network) -> _Capacities:
    """One conversion serves all readers of a tensor, so all paths through a tensor share one edge of capacity 1."""
    capacities: _Capacities = defaultdict(dict)
    for tensor in (slot for layer in network for slot in layer.outputs if is_activation(slot)):
        entry, leaving = (tensor, "in"), (tensor, "out")
        capacities[entry][leaving] = 1
        for layer in (tensor.owner, *(reader.owner for reader in tensor.connections)):
            capacities[layer][entry] = capacities[leaving][layer] = math.inf
    return capacities


def _augment(capacities: _Capacities, start: Layer, ends: Collection[Layer], wide: set[Hashable]) -> bool:
    """Send one unit from `start` to any of `ends`. If there is no way, all that it reaches joins `wide`."""
    came_from: dict[Hashable, Hashable] = {}
    queue: deque[Hashable] = deque([start])
    while queue:
        node = queue.popleft()
        if node in ends:
            while node is not start:
                before = came_from[node]
                capacities[before][node] -= 1
                capacities[node][before] = capacities[node].get(before, 0) + 1
                node = before
            return True
        for after, room in capacities[node].items():
            if room and after not in came_from and after not in wide:
                came_from[after] = node
                queue.append(after)
    wide.update(came_from)
    return False
