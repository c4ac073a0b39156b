"""The Where that turns the NaN of a fully masked Softmax row into zeros, lowered so that no NaN arises."""

from __future__ import annotations

import math

from armconv import layers as kinds
from armconv.graph import DataType
from armconv.layers import ComparisonOperation, ReduceOperation
from armconv.layers.rules import broadcast_shapes
from armconv.lowering import Tensor, arithmetic, logic, reduction


def guarded_softmax(condition: Tensor, fill: Tensor, softmax: Tensor) -> Tensor | None:
    """None if this Where is no such guard."""
    kind = softmax.kind
    if not (isinstance(kind, kinds.Softmax) and fill.is_filled_with(0)):
        return None
    if broadcast_shapes(condition.shape, fill.shape, softmax.shape) != softmax.shape:
        return None
    (scores,) = softmax.operands
    product, mask = _split_scores(scores)
    axis = kind.axis - softmax.rank
    if _is_nan_test(condition, softmax):
        if mask is None:
            return softmax
        alive = _unmasked_rows(mask, axis)
    elif condition.with_rank(softmax.rank).shape[axis] == 1:
        tested = _tested_mask(condition, axis)
        alive = _ones_where(logic.logical_not(condition)) if tested is None else _unmasked_rows(tested, axis)
    else:
        return None
    if alive.is_filled_with(1):
        return softmax
    # Zero for a dead row, which makes it finite, and -inf for the others, which changes nothing.
    floor = arithmetic.minimum(arithmetic.linear(alive, -2, 1) * math.inf, 0)
    if product is None or mask is None:
        return arithmetic.maximum(scores, floor).then(kind) * alive
    return (product + arithmetic.maximum(mask, floor)).then(kind) * alive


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
    is_open = _ones_where(logic.compare(mask, ComparisonOperation.Greater, -math.inf))
    return reduction.reduce(is_open, ReduceOperation.Max, [axis], keep_dims=True)


def _ones_where(condition: Tensor) -> Tensor:
    return arithmetic.cast(condition, DataType.Float32)
