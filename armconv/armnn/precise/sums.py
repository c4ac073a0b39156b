"""Long sums in stages. A backend adds term after term, so its error grows with their count."""

from __future__ import annotations

import math
from collections.abc import Sequence

from armconv.ir.layers import ReduceOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, reduction, shaping

# A reduction in blocks of fewer terms is slow.
_SHORTEST_BLOCK = 16


def in_stages(x: Tensor, operation: ReduceOperation, axes: Sequence[int]) -> Tensor:
    """A Sum or a Mean as several shorter ones, with the axes kept."""
    *others, axis = sorted(axes, key=lambda axis: x.shape[axis])
    if math.prod(x.shape[other] for other in others) > 1:
        return reduction.reduce(reduction.reduce(x, operation, [axis], True), operation, others, True)
    length = x.shape[axis]
    root = math.isqrt(length)
    blocks = next((count for count in range(root, _SHORTEST_BLOCK - 1, -1) if length % count == 0), None)
    if blocks is None:
        head, tail = shaping.split(x, axis, [root * root, length - root * root])
        total = reduction.reduce_sum(head, [axis]) + reduction.reduce_sum(tail, [axis])
        return total if operation is ReduceOperation.Sum else total / length
    if math.prod(x.shape[axis + 1 :]) == 1:
        # Along columns of one value, no kernel would fill its vectors.
        partial = reduction.reduce(x.reshape([-1, length // blocks]), operation, [1], True).reshape([-1, blocks])
        return reduction.reduce(partial, operation, [1], True).reshape(replace_at(x.shape, axis, 1))
    in_blocks = x.reshape([math.prod(x.shape[:axis]), blocks, length // blocks, -1])
    partial = reduction.reduce(in_blocks, operation, [1], True)
    return reduction.reduce(partial, operation, [2], True).reshape(replace_at(x.shape, axis, 1))
