"""Reductions, running totals, ranking, and the Softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ArgMinMaxFunction, ReduceOperation
from armconv.ir.lowering import Tensor, arithmetic, indexing, reduction, shaping
from armconv.parsers.onnx.integers import apply_widened, widen
from armconv.parsers.onnx.op import OnnxOp, operator

Axes = Sequence[int]


def _mean(x: Tensor, axes: Axes) -> Tensor:
    return reduction.mean(x, axes) if x.dtype.is_float else reduction.integer_mean(x, axes)


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    # A finite shift, since inf - inf is NaN.
    peak = reduction.reduce(x, ReduceOperation.Max, axes, True)
    peak = arithmetic.minimum(arithmetic.maximum(peak, -arithmetic.FLOAT_MAX), arithmetic.FLOAT_MAX)
    return arithmetic.log(reduction.reduce_sum(arithmetic.exp(x - peak), axes)) + peak


def _in_floats(function: Callable[[Tensor, Axes], Tensor]) -> Callable[[Tensor, Axes], Tensor]:
    def checked(x: Tensor, axes: Axes) -> Tensor:
        require(x.dtype.is_float, f"it is only supported for floats, not {x.dtype.numpy}")
        return function(x, axes)

    return checked


# Each keeps the reduced axes.
_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceL1": lambda x, axes: reduction.reduce_sum(arithmetic.absolute(x), axes),
    "ReduceL2": _in_floats(lambda x, axes: arithmetic.sqrt(reduction.reduce_sum(arithmetic.square(x), axes))),
    "ReduceLogSum": _in_floats(lambda x, axes: arithmetic.log(reduction.reduce_sum(x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": lambda x, axes: reduction.reduce(x, ReduceOperation.Max, axes, True),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: reduction.reduce(x, ReduceOperation.Min, axes, True),
    "ReduceProd": lambda x, axes: reduction.reduce(x, ReduceOperation.Prod, axes, True),
    "ReduceSum": reduction.reduce_sum,
    "ReduceSumSquare": lambda x, axes: reduction.reduce_sum(arithmetic.square(x), axes),
}


@operator(*_REDUCTIONS)
def reduce(
    op: OnnxOp,
    x: Tensor,
    axes_input: Tensor | None = None,
    *,
    axes: Axes = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    """Reduce x over the axes, which are an input in newer opsets and an attribute in older ones."""
    listed = axes if axes_input is None else axes_input.ints()
    reduced = sorted(set(map(x.axis, listed))) if listed or noop_with_empty_axes else range(x.rank)
    overflows = op.type not in ("ReduceMax", "ReduceMin")
    result = apply_widened(lambda numbers: _REDUCTIONS[op.type](numbers, reduced), x, overflows=overflows)
    return result if keepdims else shaping.squeeze(result, reduced)


@operator("ArgMax", "ArgMin")
def arg_extreme(op: OnnxOp, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    """The index of the first or the last maximum or minimum along an axis."""
    function = ArgMinMaxFunction[op.type.removeprefix("Arg")]
    found = reduction.arg_extreme(shaping.flip(x, [axis]) if select_last_index else x, function, axis, bool(keepdims))
    return x.shape[axis] - 1 - found if select_last_index else found


@operator("TopK")
def top_k(
    op: OnnxOp, x: Tensor, count: Tensor | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest values along an axis, and their indices. They are sorted even if they need not be."""
    values, indices = indexing.top_k(widen(x), k if count is None else int(count.item()), axis, bool(largest))
    return arithmetic.cast(values, x.dtype), indices


@operator("CumSum")
def cumsum(op: OnnxOp, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Running sums along an axis."""
    return reduction.cumsum(x, int(axis.item()), bool(exclusive), bool(reverse))


@operator("CumProd")
def cumprod(op: OnnxOp, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Running products along an axis."""
    return reduction.scan(x, int(axis.item()), Tensor.__mul__, 1, bool(exclusive), bool(reverse))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    winners = reduction.arg_extreme(x, ArgMinMaxFunction.Max, axis)
    mask = indexing.one_hot(winners, x.shape[axis], x.builder.constant(1), x.builder.constant(0), axis)
    return arithmetic.cast(mask, DataType.Float32)


_SOFTMAXES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": reduction.log_softmax,
    "Softmax": reduction.softmax,
}


@operator(*_SOFTMAXES, since=13)
def softmax(op: OnnxOp, x: Tensor, *, axis: int = -1) -> Tensor:
    """Along one axis. Before opset 13, all axes from `axis` on count as one."""
    return _SOFTMAXES[op.type](x, x.axis(axis))


@operator(*_SOFTMAXES)
def softmax_of_trailing_axes(op: OnnxOp, x: Tensor, *, axis: int = 1) -> Tensor:
    """The same before opset 13, where all axes from `axis` on count as one."""
    first = x.axis(axis)
    return softmax(op, x.reshape([*x.shape[:first], math.prod(x.shape[first:])])).reshape(x.shape)
