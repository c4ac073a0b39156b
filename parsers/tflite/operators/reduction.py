"""Reductions and normalizations."""

from __future__ import annotations

from collections.abc import Sequence

import tflite

from armconv import layers
from armconv.layers import ArgMinMaxFunction, ReduceOperation
from armconv.lowering import Tensor, arithmetic, indexing, reduction
from armconv.parsers.tflite.call import Call, Reading, operator

_COMBINING = {"SUM": ReduceOperation.Sum, "REDUCE_PROD": ReduceOperation.Prod}
_PICKING = {
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), ReduceOperation.Max),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), ReduceOperation.Min),
}
# LiteRT divides by a norm of at least 1e-6.
_SQUARED_NORM_FLOOR = 1e-12


def _reduce(op: Call, x: Tensor, operation: ReduceOperation) -> Tensor:
    return reduction.reduce(x, operation, op.ints(1) if x.rank else [], op.options(tflite.ReducerOptions).KeepDims())


@operator(*_COMBINING)
@operator(*_PICKING, reading=Reading.COPIED)
def reduce(op: Call) -> Tensor:
    return _reduce(op, op[0], (_COMBINING | _PICKING)[op.name])


@operator("MEAN")
def mean(op: Call) -> Tensor:
    x = op[0]
    if x.dtype.is_float:
        return _reduce(op, x, ReduceOperation.Mean)
    total = _reduce(op, x, ReduceOperation.Sum)
    return total / (x.size // total.size)


@operator("ARG_MAX", "ARG_MIN")
def arg_extreme(op: Call) -> Tensor:
    x, function = op[0], ArgMinMaxFunction.Max if op.name == "ARG_MAX" else ArgMinMaxFunction.Min
    return reduction.arg_extreme(x if x.dtype.is_integer else arithmetic.to_float(x), function, op.integer(1))


@operator("TOPK_V2", reading=Reading.COPIED)
def top_k(op: Call) -> Sequence[Tensor]:
    return indexing.top_k(op[0], op.integer(1))


@operator("CUMSUM")
def cumsum(op: Call) -> Tensor:
    options = op.options(tflite.CumsumOptions)
    return reduction.cumsum(op[0], op.integer(1), options.Exclusive(), options.Reverse())


@operator("SOFTMAX")
def softmax(op: Call) -> Tensor:
    return reduction.softmax(op[0], -1, op.options(tflite.SoftmaxOptions).Beta())


@operator("LOG_SOFTMAX")
def log_softmax(op: Call) -> Tensor:
    return reduction.log_softmax(op[0])


@operator("L2_NORMALIZATION")
def l2_normalization(op: Call) -> Tensor:
    x = op[0]
    rows = x if 2 <= x.rank <= 4 else x.reshape([-1, x.shape[-1]])
    normalized = rows.apply(layers.L2Normalization(_SQUARED_NORM_FLOOR)).reshape(x.shape)
    return op.activate(normalized, op.options(tflite.L2NormOptions))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(op: Call) -> Tensor:
    options = op.options(tflite.LocalResponseNormalizationOptions)
    return op[0].apply(layers.Normalization(2 * options.Radius() + 1, options.Alpha(), options.Beta(), options.Bias()))
