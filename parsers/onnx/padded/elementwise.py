"""Operators that compute each element, or each row, by itself."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import Size, data_of, sizes_of
from armconv.ir.lowering.padded.tensor import (
    NEEDS_FIXED_SIZES,
    elementwise,
    filled,
    is_constant,
    variable_axes,
    with_sizes,
)
from armconv.parsers.onnx.op import OnnxOp
from armconv.parsers.onnx.padded.rules import ordinary, rule

# Elementwise operators that take any finite values.
_TOTAL = """Abs Add And Atan Ceil Clip Cos Elu Equal Erf Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf
    IsNaN LeakyRelu Less LessOrEqual Max Mean Min Mul Neg Not Or PRelu Relu Round Selu Sigmoid Sign Sin Softplus
    Softsign Sub Sum Tanh Where Xor""".split()  # noqa: SIM905
# For the others, a value that each is defined on.
_HARMLESS = {
    **dict.fromkeys(("Acos", "Asin", "Asinh", "Atanh", "Cosh", "Exp", "Sinh", "Tan"), 0),
    **dict.fromkeys(("Acosh", "Log", "Mod", "Pow", "Reciprocal", "Sqrt"), 1),
}


@rule(*_TOTAL, *_HARMLESS)
def function_of_elements(op: OnnxOp, x: Tensor, *others: Tensor, **attributes: Any) -> Tensor:
    """An elementwise operator, on the padding too."""
    is_whole_power = op.type == "Pow" and is_constant(others[0]) and np.isin(others[0].value, (1, 2, 3, 4)).all()
    padding = None if is_whole_power else _HARMLESS.get(op.type)
    return elementwise(lambda *data: ordinary(op, *data, **attributes)[0], x, *others, padding=padding)


@rule("Clip", since=11)
def clip(op: OnnxOp, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """Limit x to a range."""
    return with_sizes(ordinary(op, data_of(x), low, high)[0], sizes_of(x))


@rule("Div")
def divide(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """a / b, with ones as the divisor's padding."""
    return elementwise(lambda *data: ordinary(op, *data)[0], a, b, padding=None if is_constant(b) else 1)


@rule("Cast", "CastLike")
def cast(op: OnnxOp, x: Tensor, like: Tensor | None = None, **attributes: Any) -> Tensor:
    """Convert x to another type."""
    return with_sizes(ordinary(op, data_of(x), like and data_of(like), **attributes)[0], sizes_of(x))


@rule("QuantizeLinear", "DequantizeLinear")
def requantize(op: OnnxOp, x: Tensor, scale: Tensor, zero_point: Tensor | None = None, **attributes: Any) -> Tensor:
    """Quantize or dequantize with one scale. CpuRef aborts on quantizing NaN, which the padding may hold."""
    require(scale.size == 1, NEEDS_FIXED_SIZES)
    data = filled(x, 0) if op.type == "QuantizeLinear" else data_of(x)
    return with_sizes(ordinary(op, data, scale, zero_point, **attributes)[0], sizes_of(x))


@rule("Gemm")
def gemm(op: OnnxOp, a: Tensor, b: Tensor, c: Tensor | None = None, *, transA: int = 0, **attributes: Any) -> Tensor:
    """A fully connected layer on rows whose number depends on the data."""
    require(variable_axes(a) == [0] and not transA and (c is None or math.prod(c.shape[:-1]) == 1), NEEDS_FIXED_SIZES)
    (product,) = ordinary(op, filled(a, 0), b, c, **attributes)
    return with_sizes(product, [sizes_of(a)[0], Size(product.shape[1])])
