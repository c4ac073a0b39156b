"""Runs a network on samples, to see the values of its float tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from armconv.compiler.precision.predicates import is_activation
from armconv.frontend.samples import Feeds
from armconv.ir.graph import Array, Network, OutputSlot
from armconv.ir.runtime import Execution


def activations(network: Network, samples: Iterable[Feeds]) -> Iterator[tuple[OutputSlot, Array]]:
    """Each computed Float32 tensor with its values, for one sample after another."""
    for feeds in samples:
        execution = Execution(network, feeds)
        for layer in execution:
            for tensor in filter(is_activation, layer.outputs):
                yield tensor, execution.values[tensor]
