"""32-bit integers as two 16-bit halves, each of which float32 holds exactly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from armconv.ir.graph import Kind
from armconv.ir.lowering import arithmetic
from armconv.ir.lowering.tensor import Tensor

HALF = 2**16


class Halves(NamedTuple):
    """The number high * HALF + low."""

    high: Tensor
    low: Tensor


def split(x: Tensor) -> Halves:
    """The signed upper half, and the lower one from 0 to HALF - 1."""
    high = arithmetic.floor_divide(x, HALF)
    # The clamp changes nothing, but shows the range to the value-range analysis.
    return Halves(high, arithmetic.clip(x - high * HALF, 0, HALF - 1))


def split_operands(kind: Kind, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs of a layer for the upper halves, and of one for the lower halves. Indices go to both as they are."""
    pairs = [(x, x) if index in kind.index_inputs else split(x) for index, x in enumerate(inputs)]
    return [high for high, _ in pairs], [low for _, low in pairs]


def join(halves: Halves) -> Tensor:
    """Undo `split`."""
    return halves.high * HALF + halves.low


def carried(sums: Halves) -> Halves:
    """The same numbers, with a lower half from 0 to HALF - 1 again."""
    carry, low = split(sums.low)
    return Halves(sums.high + carry, low)


def join_wrapping(sums: Halves) -> Tensor:
    """Join halves of any size, and wrap round at 32 bits. Only a product overflows, which wraps on every backend."""
    return join(carried(sums))
