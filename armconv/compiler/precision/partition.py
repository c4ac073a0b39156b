"""Splits a network into low-precision layers and Float32 ones, with the fewest conversions between them."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable

from armconv.compiler.precision.predicates import is_activation
from armconv.ir.graph import Layer, Network

# The flow that each edge can still take, by its start and its end.
_Capacities = dict[Hashable, dict[Hashable, float]]


def choose_low_precision(network: Network, allowed: Collection[Layer], required: Collection[Layer]) -> set[Layer]:
    """The layers to run in low precision: all that are `required`, and only ones that are `allowed`.

    Of all such sets it is the largest whose boundary crosses the fewest tensors, found as a minimum cut.
    """
    capacities = _flow_graph(network)
    starts = [layer for layer in network if layer not in allowed]
    float_side: set[Hashable] = set(starts)
    for start in starts:
        while _augment(capacities, start, required, float_side):
            pass
    return {layer for layer in allowed if layer not in float_side}


def _flow_graph(network: Network) -> _Capacities:
    """The graph to cut. All readers of a tensor share one conversion, and so one edge of capacity 1."""
    capacities: _Capacities = defaultdict(dict)
    for tensor in (slot for layer in network for slot in layer.outputs if is_activation(slot)):
        entry = (tensor, "in")
        leaving = (tensor, "out")
        capacities[entry][leaving] = 1
        for layer in (tensor.owner, *(reader.owner for reader in tensor.connections)):
            capacities[layer][entry] = math.inf
            capacities[leaving][layer] = math.inf
    return capacities


def _augment(capacities: _Capacities, start: Layer, ends: Collection[Layer], float_side: set[Hashable]) -> bool:
    """Send one unit of flow from `start` to any of `ends`, and return whether there was a path.

    If there was none, every node that the search reached joins `float_side`.
    """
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
        for after, capacity in capacities[node].items():
            if capacity and after not in came_from and after not in float_side:
                came_from[after] = node
                queue.append(after)
    float_side.update(came_from)
    return False
