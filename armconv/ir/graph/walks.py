"""Walks along the connections between layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from armconv.ir.graph.layer import Layer

Neighbours = Callable[[Layer], Iterable[Layer]]


def reachable(starts: Iterable[Layer], neighbours: Neighbours) -> list[Layer]:
    """The `starts`, and all layers that `neighbours` leads to from them, the nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    # The list grows while it is read.
    for layer in found:
        for neighbour in neighbours(layer):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def with_descendants(starts: Iterable[Layer]) -> set[Layer]:
    """The `starts` and all layers after them."""
    return set(reachable(starts, lambda layer: layer.consumers))


def with_ancestors(starts: Iterable[Layer]) -> set[Layer]:
    """The `starts` and all layers before them."""
    return set(reachable(starts, lambda layer: layer.producers))


def adjacent(layer: Layer) -> list[Layer]:
    """The layer's producers and consumers."""
    return layer.producers + layer.consumers


def connected_groups(members: Iterable[Layer], neighbours: Neighbours = adjacent) -> Iterator[list[Layer]]:
    """The groups of `members` that lead to each other through members, in the order of their first ones."""
    ungrouped = dict.fromkeys(members)
    for first in list(ungrouped):
        if first not in ungrouped:
            continue
        group = reachable([first], lambda layer: [each for each in neighbours(layer) if each in ungrouped])
        for layer in group:
            del ungrouped[layer]
        yield group
