"""Reductions and normalizations."""

from __future__ import annotations

from collections.abc import Sequence

import tflite

from armconv.ir import layers
from armconv.ir.layers import ArgMinMaxFunction, ReduceOperation
from armconv.ir.lowering import Tensor, arithmetic, indexing, reduction
from armconv.parsers.tflite.op import Reading, TfliteOp, operator

_COMBINING = {"SUM": ReduceOperation.Sum, "REDUCE_PROD": ReduceOperation.Prod}
_PICKING = {
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), ReduceOperation.Max),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), ReduceOperation.Min),
}
# LiteRT divides by a norm of at least 1e-6.
_SQUARED_NORM_FLOOR = 1e-12


def _axes(op: TfliteOp, x: Tensor) -> list[int]:
    return op.ints(1) if x.rank else []


@operator(*_COMBINING)
@operator(*_PICKING, reading=Reading.COPIED)
def reduce(op: TfliteOp) -> Tensor:
    """Reduce the input over constant axes."""
    x = op[0]
    operation = (_COMBINING | _PICKING)[op.type]
    return reduction.reduce(x, operation, _axes(op, x), op.options(tflite.ReducerOptions).KeepDims())


@operator("MEAN")
def mean(op: TfliteOp) -> Tensor:
    """The mean over constant axes. That of integers is rounded toward zero."""
    x = op[0]
    function = reduction.mean if x.dtype.is_float else reduction.integer_mean
    return function(x, _axes(op, x), op.options(tflite.ReducerOptions).KeepDims())


@operator("ARG_MAX", "ARG_MIN")
def arg_extreme(op: TfliteOp) -> Tensor:
    """The index of the first maximum or minimum along an axis."""
    x = op[0]
    function = ArgMinMaxFunction.Max if op.type == "ARG_MAX" else ArgMinMaxFunction.Min
    return reduction.arg_extreme(x if x.dtype.is_integer else arithmetic.to_float(x), function, op.integer(1))


@operator("TOPK_V2", reading=Reading.COPIED)
def top_k(op: TfliteOp) -> Sequence[Tensor]:
    """The k largest values along the last axis, and their indices."""
    return indexing.top_k(op[0], op.integer(1))


@operator("CUMSUM")
def cumsum(op: TfliteOp) -> Tensor:
    """Running sums along an axis."""
    options = op.options(tflite.CumsumOptions)
    return reduction.cumsum(op[0], op.integer(1), options.Exclusive(), options.Reverse())


@operator("SOFTMAX")
def softmax(op: TfliteOp) -> Tensor:
    """The softmax of beta * x along the last axis."""
    return reduction.softmax(op[0], -1, op.options(tflite.SoftmaxOptions).Beta())


@operator("LOG_SOFTMAX")
def log_softmax(op: TfliteOp) -> Tensor:
    """The logarithm of the softmax along the last axis."""
    return reduction.log_softmax(op[0])


@operator("L2_NORMALIZATION")
def l2_normalization(op: TfliteOp) -> Tensor:
    """Divide the input by its L2 norm along the last axis."""
    x = op[0]
    rows = x if 2 <= x.rank <= 4 else x.reshape([-1, x.shape[-1]])
    normalized = rows.apply(layers.L2Normalization(_SQUARED_NORM_FLOOR)).reshape(x.shape)
    return op.activate(normalized, op.options(tflite.L2NormOptions))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(op: TfliteOp) -> Tensor:
    """Normalize across neighbouring channels."""
    options = op.options(tflite.LocalResponseNormalizationOptions)
    return op[0].apply(layers.Normalization(2 * options.Radius() + 1, options.Alpha(), options.Beta(), options.Bias()))
