"""Operators that combine the elements along an axis, and so must leave out its padding."""

from __future__ import annotations

from typing import Any

from armconv.base.errors import require
from armconv.ir.layers import ReduceOperation
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.lowering.padded import Size, data_of, reduction, sizes, sizes_of
from armconv.ir.lowering.padded.tensor import NEEDS_FIXED_SIZES, filled, variable_axes, with_sizes
from armconv.ir.lowering.padded.tracking import sizes_in
from armconv.parsers.onnx.op import OnnxOp
from armconv.parsers.onnx.padded.rules import Ints, ordinary, refuse_8_bit, rule

_REDUCTIONS = {
    "ReduceMax": ReduceOperation.Max,
    "ReduceMean": ReduceOperation.Mean,
    "ReduceMin": ReduceOperation.Min,
    "ReduceProd": ReduceOperation.Prod,
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"), ReduceOperation.Sum),
}


@rule(*_REDUCTIONS)
def reduce(
    op: OnnxOp,
    x: Tensor,
    axes_input: Tensor | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    """Reduce x over the axes, without its padding."""
    refuse_8_bit(x)
    listed = axes if axes_input is None else axes_input.ints()
    reduced = listed if listed or noop_with_empty_axes else range(data_of(x).rank)
    operation = _REDUCTIONS[op.type]
    if operation is ReduceOperation.Mean:
        return reduction.reduce(x, operation, reduced, bool(keepdims))

    def compute(data: Tensor) -> Tensor:
        return ordinary(op, data, axes=listed, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)[0]

    return reduction.reduce_with(compute, x, reduced, reduction.neutral_element(x, operation), bool(keepdims))


@rule("ArgMax", "ArgMin")
def arg_extreme(op: OnnxOp, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    """The index of the maximum or minimum along an axis."""
    refuse_8_bit(x)
    is_variable = data_of(x).axis(axis) in variable_axes(x)
    require(not (select_last_index and is_variable), f"with select_last_index, {NEEDS_FIXED_SIZES}")

    def compute(data: Tensor) -> Tensor:
        return ordinary(op, data, axis=axis, keepdims=keepdims, select_last_index=select_last_index)[0]

    neutral = reduction.neutral_element(x, ReduceOperation[op.type.removeprefix("Arg")])
    return reduction.reduce_with(compute, x, [axis], neutral, bool(keepdims))


@rule("TopK", shaped_by=[1], by_data=True)
def top_k(
    op: OnnxOp, x: Tensor, count: Tensor | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest values along an axis, and their indices."""
    refuse_8_bit(x)
    (size,) = [Size(k)] if count is None else sizes_in(count)
    if size.is_from_data:
        size = sizes.minimum(size, sizes_of(x)[axis])
    return reduction.top_k(x, size, axis, bool(largest))


@rule("CumSum")
def cumsum(op: OnnxOp, x: Tensor, axis: Tensor, **attributes: Any) -> Tensor:
    """Running sums along an axis."""
    refuse_8_bit(x)
    return with_sizes(ordinary(op, filled(x, 0, axis.ints()), axis, **attributes)[0], sizes_of(x))


@rule("LogSoftmax", "Softmax")
def softmax(op: OnnxOp, x: Tensor, **attributes: Any) -> Tensor:
    """Softmax or LogSoftmax, in which the padding has no weight."""
    return with_sizes(ordinary(op, filled(x, -arithmetic.FLOAT_MAX), **attributes)[0], sizes_of(x))
