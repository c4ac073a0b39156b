"""What is known of one fault: a sentence, a detector and a route round it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from armconv import layers as kinds
from armconv.backends.support.rule import Facts
from armconv.graph import Kind, Layer
from armconv.lowering import Tensor
from armconv.lowering.rewriting import Replacement, Rule, Site
from armconv.targets import BACKENDS

Route = Callable[[Site[Any]], Replacement]
# GpuAcc was never run. It is built on the same library as CpuAcc, so it is taken to have the same faults.
ACCELERATED = ("CpuAcc", "GpuAcc")


@dataclass(frozen=True)
class Fault:
    name: str
    sentence: str
    kinds: tuple[type[Kind], ...]
    detect: Callable[[Facts], object]
    route: Route
    backends: Sequence[str]
    # The first release that is known to be free of it.
    fixed_in: str | None
    # The route adds layers that change nothing, so it must come after the last tidying.
    late: bool

    def concerns(self, backends: Sequence[str], release: str) -> bool:
        return any(backend in self.backends for backend in backends) and release < (self.fixed_in or "~")

    def affects(self, layer: Layer) -> bool:
        return isinstance(layer.kind, self.kinds) and bool(self.detect(Facts(layer)))

    def as_rule(self) -> Rule:
        return Rule(
            f"avoid_{self.name}", self.kinds, lambda site: self.route(site) if self.affects(site.layer) else None
        )


def fault(
    sentence: str,
    *roots: type[Kind],
    when: Callable[[Facts], object] = lambda it: True,
    backends: Sequence[str] = BACKENDS,
    fixed_in: str | None = None,
    late: bool = False,
) -> Callable[[Route], Fault]:
    """Declare a fault of layers of these kinds. The decorated function is the route round it, and names it."""
    return lambda route: Fault(route.__name__, sentence, roots, when, route, backends, fixed_in, late)


def producer(it: Facts, slot: int = 0) -> Layer:
    return it.layer.inputs[slot].source.owner


def has_unconnected_output(it: Facts) -> bool:
    return not all(slot.connection_count for slot in it.layer.outputs)


def behind_reshape(x: Tensor) -> Tensor:
    """The same tensor from a Reshape layer, which Optimize's patterns do not look through, and which costs nothing."""
    return x.builder.place(kinds.Reshape(x.shape), x)[0]


def copy_of(x: Tensor) -> Tensor:
    """The same values in memory of their own."""
    return x.builder.place(kinds.Slice((0,) * x.rank, x.shape), x)[0]
