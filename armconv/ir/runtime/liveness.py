"""Liveness analysis: when each tensor is needed for the last time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from operator import attrgetter

from armconv.ir.graph import InputSlot, Layer, OutputSlot


def last_uses(
    order: Sequence[Layer],
    keep: Container[OutputSlot] = (),
    tensor_of: Callable[[InputSlot], OutputSlot] = attrgetter("source"),
) -> Iterator[tuple[Layer, list[OutputSlot]]]:
    """Yield each layer with the tensors that can be freed once it has run.

    A tensor that no layer of `order` reads is freed right after its producer. Those in `keep` are never freed.
    `tensor_of` gives the tensor that an input slot reads.
    """
    last_user: dict[OutputSlot, Layer] = {}
    for layer in order:
        for tensor in (*map(tensor_of, layer.inputs), *layer.outputs):
            last_user[tensor] = layer
    freed_after = defaultdict(list)
    for tensor, layer in last_user.items():
        if tensor not in keep:
            freed_after[layer].append(tensor)
    for layer in order:
        yield layer, freed_after[layer]
