"""Expansions of Select: by arithmetic where the value ranges prove that exact, and otherwise by Gather."""

from __future__ import annotations

import math

import numpy as np

from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Shape
from armconv.ir.layers import (
    ArgMinMaxFunction,
    BinaryOperation,
    ComparisonOperation,
    ReduceOperation,
)
from armconv.ir.lowering import Tensor, arithmetic, attention, idioms, indexing, logic, matching, reduction, shaping
from armconv.ir.lowering.value_ranges import value_range
from armconv.ir.rewrite import MatchContext, Replacement, rule


@rule(layers.Select)
def expand_select(context: MatchContext[layers.Select]) -> Replacement:
    """The cheapest form that passes on the selected side unchanged."""
    condition, a, b = (x.with_rank(context.info.rank) for x in context.inputs)
    if a.dtype.is_integer:
        chosen = arithmetic.cast(condition, DataType.Signed32)
        return chosen * a + (1 - chosen) * b
    if mask := _mask_of_zero_and_number(condition, a, b):
        return mask
    if value_range(a.slot).may_be_nan or value_range(b.slot).may_be_nan:
        return _select_by_gather(condition, a, b, context.info.shape, context.target)
    # A gate of +inf lets a value through Minimum; one of -inf makes it lose in Maximum.
    gate = arithmetic.linear(arithmetic.cast(condition, a.dtype), 2, -1) * math.inf
    if _is_minus_infinity(b):
        return arithmetic.minimum(a, gate)
    return arithmetic.maximum(arithmetic.minimum(a, gate), arithmetic.minimum(b, -gate))


def _is_minus_infinity(x: Tensor) -> bool:
    return x.size == 1 and x.is_filled_with(-math.inf)


def _mask_of_zero_and_number(condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """A choice between 0 and a finite number, as an attention mask is, by one exact Linear."""
    if not all(side.has_value and side.size == 1 and math.isfinite(side.item()) for side in (a, b)):
        return None
    if a.item() and b.item():
        return None
    return arithmetic.linear(arithmetic.cast(condition, a.dtype), a.item() - b.item(), b.item())


def _select_by_gather(condition: Tensor, a: Tensor, b: Tensor, shape: Shape, target: Target) -> Tensor:
    """Join the two sides and pick from them, so that nothing computes with the value that is not chosen.

    There is one index for each position in the axes that the condition spans. The axes around those move as blocks.
    """
    varying = [axis for axis, size in enumerate(condition.shape) if size > 1]
    start = varying[0] if varying else 0
    stop = varying[-1] + 1 if varying else 0
    outer = [math.prod(shape[:start])] if math.prod(shape[:start]) > 1 else []
    inner = [math.prod(shape[stop:])] if math.prod(shape[stop:]) > 1 else []

    def as_blocks(side: Tensor) -> Tensor:
        spread = shaping.broadcast_to(side, (*shape[:start], *side.shape[start:stop], *shape[stop:]))
        return spread.reshape([*outer, -1, *inner])

    in_a = _positions(a.shape[start:stop], 0)
    in_b = _positions(b.shape[start:stop], in_a.size)
    distance = in_a - in_b
    if (distance == distance.flat[0]).all():
        distance = distance.flat[0]
    chosen = _as_index(condition.reshape(condition.shape[start:stop]), target)
    indices = shaping.broadcast_to(chosen * distance + in_b, shape[start:stop])
    both = shaping.concat([as_blocks(a), as_blocks(b)], len(outer))
    return indexing.gather(both, indices.reshape([-1]), len(outer)).reshape(shape)


def _positions(shape: Shape, first: int) -> Array:
    return np.arange(first, first + math.prod(shape), dtype=np.int32).reshape(shape)


def _as_index(condition: Tensor, target: Target) -> Tensor:
    """1 or 0 as Signed32. Indices are never floats, which an application may have Arm NN reduce to float16."""
    if condition.has_value or target.has(layers.Cast):
        return arithmetic.cast(condition, DataType.Signed32)
    number = arithmetic.cast(condition, DataType.Float32).reshape([-1, 1])
    pairs = shaping.pad(number, [(0, 0), (1, 0)])
    # Of two zeros the first wins.
    return reduction.arg_extreme(pairs, ArgMinMaxFunction.Max, 1).reshape(condition.shape)


@rule(layers.Select)
def expand_nan_guard(context: MatchContext[layers.Select]) -> Replacement:
    """Expand Where(IsNaN(x), fill, x), which exporters put after attention's Softmax for its wholly masked rows."""
    condition, fill, x = context.inputs
    if idioms.tested_for_nan(condition.slot) is not x.slot or x.shape != context.info.shape:
        return None
    if not value_range(x.slot).may_be_nan:
        return x
    softmax = x.kind
    if not isinstance(softmax, layers.Softmax):
        return None
    scores = x.operands[0]
    score_range = value_range(scores.slot)
    gives_zeros = fill.is_filled_with(0) and softmax.beta > 0
    if gives_zeros and not score_range.may_be_nan and score_range.high < math.inf:
        return _softmax_with_zero_rows(scores, softmax)
    if gives_zeros and _hides_no_nan(context, scores):
        return x
    if gives_zeros and not context.target.has(layers.Reinterpret):
        context.builder.note(
            "A guard against NaN after a Softmax covers only wholly masked rows, "
            f"as a test for NaN needs Arm NN {layers.Reinterpret.since}."
        )
        is_unmasked = isinstance(scores.kind, layers.BatchMatMul)
        return x if is_unmasked else _softmax_with_zero_rows(scores, softmax)
    # A row is divided by its sum, so it is NaN throughout or nowhere.
    is_nan = logic.is_nan(shaping.along(x, softmax.axis, slice(1)))
    return _select_by_gather(is_nan, fill.with_rank(x.rank), x, x.shape, context.target)


def _hides_no_nan(guard: MatchContext[layers.Select], scores: Tensor) -> bool:
    """Whether this is self-attention with finite masks on normalized tokens.

    Its scores are NaN only where a token is. That token's value is NaN too, and 0 * NaN spoils the same outputs.
    """
    readers = guard.layer.consumers
    if len(readers) != 1 or not isinstance(readers[0].kind, layers.BatchMatMul):
        return False
    product = _before_constant_arithmetic(scores)
    if not isinstance(product.kind, layers.BatchMatMul) or not value_range(scores.slot).magnitude < math.inf:
        return False
    values = Tensor(guard.builder, readers[0].inputs[1].source)
    tokens = [_before_constant_arithmetic(x) for x in (*product.operands, values)]
    return isinstance(tokens[0].kind, layers.Standardize) and all(x.slot is tokens[0].slot for x in tokens)


def _before_constant_arithmetic(x: Tensor) -> Tensor:
    """The tensor that x is computed from by rearranging, and by sums and products with constants."""
    while matching.moves_values(x.kind) or isinstance(x.kind, layers.FullyConnected) or matching.affine(x.slot):
        computed = [operand for operand in x.operands if not operand.has_value]
        if len(computed) != 1 or x.kind.index_inputs:
            break
        (x,) = computed
    return x


def _softmax_with_zero_rows(scores: Tensor, softmax: layers.Softmax) -> Tensor:
    """Softmax of scores that are finite or -inf, with zeros for a row of nothing but -inf. No NaN arises."""
    return attention.softmax_with_zero_rows(*_split_scores(scores), softmax)


def _split_scores(scores: Tensor) -> tuple[Tensor | None, Tensor]:
    """The scores' finite term, if there is one, and their mask, which is often smaller and shared between layers."""
    if isinstance(scores.kind, layers.ElementwiseBinary) and scores.kind.operation is BinaryOperation.Add:
        for product, mask in (scores.operands, scores.operands[::-1]):
            if value_range(product.slot).magnitude < idioms.MODERATE:
                return product, mask.with_rank(scores.rank)
    return None, scores


@rule(layers.Select)
def find_closed_rows_by_element(context: MatchContext[layers.Select]) -> Replacement:
    """Restate max(mask) == -inf, which ONNX's Attention has once it is inlined. CpuRef's maximum never reaches -inf."""
    condition, a, b = context.inputs
    while isinstance(condition.kind, layers.Reshape):
        condition = condition.operands[0]
    if condition.kind != layers.Comparison(ComparisonOperation.Equal):
        return None
    peak, bound = condition.operands
    maximum = peak.kind
    is_maximum = isinstance(maximum, layers.Reduce) and maximum.operation is ReduceOperation.Max
    if not is_maximum or not _is_minus_infinity(bound):
        return None
    is_open = logic.compare(peak.operands[0], ComparisonOperation.NotEqual, -math.inf)
    row_is_open = arithmetic.cast(is_open, DataType.Float32).apply(maximum)
    row_is_closed = logic.compare(row_is_open, ComparisonOperation.Equal, 0)
    return context.rebuild(row_is_closed.reshape(context.x.shape), a, b)
