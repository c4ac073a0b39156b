"""A fully masked row makes Softmax give NaN, which models then replace with Where. Here no NaN arises to begin with."""

from __future__ import annotations

import math

from armconv import layers as kinds
from armconv.graph import DataType
from armconv.layers import ComparisonOperation, ReduceOperation
from armconv.layers.rules import broadcast_shapes
from armconv.lowering import Tensor, arithmetic, logic, reduction


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Where. The usual guards, which give zeros for a fully masked row, take one multiplication."""
    if condition.is_filled_with(0) or condition.is_filled_with(1):
        return logic.select(condition, a, b)
    if isinstance(b.kind, kinds.Softmax) and a.is_filled_with(0) and broadcast_shapes(a.shape, b.shape) == b.shape:
        if _is_nan_test(condition, b):
            finite, alive = _without_nan(b)
            return finite if alive is None else finite * alive
        axis = b.kind.axis - b.rank
        if tested := _tested_mask(condition, axis):
            return _without_nan(b)[0] * _unmasked_rows(tested, axis)
    return logic.select(condition, _without_nan(a)[0], _without_nan(b)[0])


def _without_nan(x: Tensor) -> tuple[Tensor, Tensor | None]:
    """A Softmax whose fully masked rows are finite, and a factor that is 0 for those rows, if there can be any."""
    if not isinstance(kind := x.kind, kinds.Softmax):
        return x, None
    product, mask = _split_scores(x.operands[0])
    if mask is None or (alive := _unmasked_rows(mask, kind.axis)).is_filled_with(1):
        return x, None
    # Zero for a dead row, which makes it finite, and -inf for the others, which changes nothing.
    floor = arithmetic.minimum(arithmetic.linear(alive, -2, 1) * math.inf, 0)
    lifted = arithmetic.maximum(mask, floor)
    return (lifted if product is None else product + lifted).then(kind), alive


def _split_scores(scores: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """Into a term that is finite, and one that may hold -inf. That is often smaller, and shared between layers."""
    if _is_product(scores):
        return scores, None
    if isinstance(scores.kind, kinds.Addition):
        for product, mask in (scores.operands, scores.operands[::-1]):
            if _is_product(product):
                return product, mask
    return None, scores


def _is_product(x: Tensor) -> bool:
    while isinstance(x.kind, kinds.Reshape | kinds.Transpose) or _is_scaling(x):
        x = x.operands[0]
    return isinstance(x.kind, kinds.BatchMatMul)


def _is_scaling(x: Tensor) -> bool:
    if not isinstance(x.kind, kinds.Multiplication | kinds.Division):
        return False
    factor = x.operands[1]
    return factor.is_constant and factor.size == 1 and 1e-6 < abs(factor.item()) < 1e6


def _is_nan_test(condition: Tensor, x: Tensor) -> bool:
    is_inequality = condition.kind == kinds.Comparison(ComparisonOperation.NotEqual)
    return is_inequality and all(operand.slot is x.slot for operand in condition.operands)


def _tested_mask(condition: Tensor, axis: int) -> Tensor | None:
    """The mask, if the condition is `max(mask, axis) == -inf`, as in the definition of Attention."""
    if condition.kind != kinds.Comparison(ComparisonOperation.Equal) or condition.rank < -axis:
        return None
    peak, bound = condition.operands
    is_row_maximum = peak.kind == kinds.Reduce(ReduceOperation.Max, (peak.axis(axis),), True)
    return peak.operands[0] if is_row_maximum and bound.is_filled_with(-math.inf) else None


def _unmasked_rows(mask: Tensor, axis: int) -> Tensor:
    is_open = arithmetic.cast(logic.compare(mask, ComparisonOperation.Greater, -math.inf), DataType.Float32)
    return reduction.reduce(is_open, ReduceOperation.Max, [axis], keep_dims=True)
