"""Counting and searching in lists of whole numbers, which float32 holds exactly up to 2**24."""

from __future__ import annotations

import numpy as np

from armconv.ir.graph import DataType
from armconv.ir.lowering import Tensor, arithmetic, indexing, reduction, shaping

# A running total is a product with a triangular matrix of this size for each block.
_BLOCK = 64
# Each level of a search compares with this many entries.
_BRANCHES = 16


def as_indices(numbers: Tensor, highest: int) -> Tensor:
    """Whole numbers from 0 to `highest` as Signed32. The clamp shows legalization that the Cast needs no care."""
    return arithmetic.cast(arithmetic.clip(numbers, 0, highest), DataType.Signed32)


def first_ones(count: Tensor, length: int) -> Tensor:
    """A vector of this length with `count` ones, and then zeros."""
    return arithmetic.clip(count - np.arange(length), 0, 1)


def running_total(x: Tensor) -> Tensor:
    """The cumulative sums of a finite vector, in a few layers for each factor of _BLOCK in its length."""
    if x.size <= _BLOCK:
        return reduction.cumsum(x, 0)
    within_blocks = reduction.cumsum(_in_rows(x, _BLOCK, 0), 1)
    block_sums = shaping.along(within_blocks, 1, -1)
    before_blocks = running_total(block_sums) - block_sums
    return shaping.along((within_blocks + before_blocks.reshape([-1, 1])).reshape([-1]), 0, slice(x.size))


def _in_rows(x: Tensor, width: int, fill: float) -> Tensor:
    return shaping.pad(x, [(0, -x.size % width)], fill).reshape([-1, width])


def first_reaching(totals: Tensor, targets: Tensor) -> Tensor:
    """For each target, the first position at which a rising vector reaches it, which it must do somewhere."""
    length = totals.size
    levels = [_in_rows(totals, min(_BRANCHES, length), length)]
    while levels[-1].shape[0] > 1:
        levels.append(_in_rows(shaping.along(levels[-1], 1, -1), _BRANCHES, length))
    column = targets.reshape([-1, 1])

    def entries_below(rows: Tensor) -> Tensor:
        return reduction.reduce_sum(arithmetic.clip(column - rows, 0, 1), [1], keep_dims=False)

    found = entries_below(levels.pop())
    for level in reversed(levels):
        rows = indexing.gather(level, as_indices(found, level.shape[0] - 1))
        found = arithmetic.linear(found, _BRANCHES) + entries_below(rows)
    return found
