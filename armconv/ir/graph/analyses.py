"""Runs an analysis as far as a question needs it, without recursion, and caches its results on the layers."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from armconv.ir.graph.layer import Layer
from armconv.ir.graph.walks import Neighbours

T = TypeVar("T")


def forward(layer: Layer, key: object, infer: Callable[[Layer], T]) -> T:
    """The result of `infer` for the layer, which is called once all of a layer's producers have theirs."""
    return _solve(layer, key, infer, attrgetter("analyses"), attrgetter("producers"))


def backward(layer: Layer, key: object, infer: Callable[[Layer], T], depends_on: Neighbours) -> T:
    """The result of `infer` for the layer, which is called once the readers that it `depends_on` have theirs."""
    return _solve(layer, key, infer, attrgetter("backward_analyses"), depends_on)


def _solve(
    wanted: Layer,
    key: object,
    infer: Callable[[Layer], T],
    results_of: Callable[[Layer], dict[object, Any]],
    depends_on: Neighbours,
) -> T:
    pending = [wanted]
    while pending:
        layer = pending.pop()
        if key in results_of(layer):
            continue
        waiting = [other for other in depends_on(layer) if key not in results_of(other)]
        if waiting:
            pending += [layer, *waiting]
        else:
            results_of(layer)[key] = infer(layer)
    result: T = results_of(wanted)[key]
    return result
