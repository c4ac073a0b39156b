"""Elementwise functions of numbers, and conversions between types."""

from __future__ import annotations

import math

import numpy as np

from armconv import layers
from armconv.graph import DataType, Quantization, TensorInfo
from armconv.layers import ActivationFunction as Function
from armconv.layers import BinaryOperation, MathOperation, UnaryOperation
from armconv.lowering.tensor import Operand, Tensor
from armconv.lowering.value_ranges import ordinary_range

FLOAT_MAX = float(np.finfo(np.float32).max)


def cast(x: Tensor, dtype: DataType) -> Tensor:
    """As C casts, of stored values. A computed tensor that is cast to Signed64 becomes Signed32."""
    if dtype is DataType.Signed64 and not x.is_constant:
        dtype = DataType.Signed32
    if dtype.is_quantized and x.dtype.is_float:
        # The backends disagree on how to round to 8 bits, but both truncate to Signed32.
        x = cast(x, DataType.Signed32)
    return x if x.dtype is dtype else x.apply(layers.Cast(), output=TensorInfo((), dtype))


def to_float(x: Tensor) -> Tensor:
    """The real values, as Float32."""
    return dequantize(x) if x.info.is_scaled else cast(x, DataType.Float32)


def quantize(x: Tensor, dtype: DataType, quantization: Quantization) -> Tensor:
    info = x.info.with_type(dtype, quantization)
    info.check()
    return x.apply(layers.Quantize(), output=info)


def dequantize(x: Tensor) -> Tensor:
    return x.apply(layers.Dequantize())


def convert_to(real: Tensor, info: TensorInfo) -> Tensor:
    """Undo `to_float`: encode real values as `info` says."""
    return quantize(real, info.dtype, info.quantization) if info.is_scaled else cast(real, info.dtype)


def activation(x: Tensor, function: Function, a: float = 0.0, b: float = 0.0) -> Tensor:
    return x.apply(layers.Activation(function, float(a), float(b)))


def unary(x: Tensor, operation: UnaryOperation) -> Tensor:
    return x.apply(layers.ElementwiseUnary(operation))


def linear(x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    return x if (scale, shift) == (1, 0) else activation(x, Function.Linear, scale, shift)


def maximum(a: Tensor, b: Operand) -> Tensor:
    return a.combine(layers.Maximum(), b)


def minimum(a: Tensor, b: Operand) -> Tensor:
    return a.combine(layers.Minimum(), b)


def clip(x: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
    """If the bounds cross, `high` wins."""
    if x.dtype.is_integer:
        limits = np.iinfo(x.dtype.numpy)
        x = maximum(x, low) if low > limits.min else x
        return minimum(x, high) if high < limits.max else x
    if low <= -FLOAT_MAX and high >= FLOAT_MAX:
        return x
    if low == 0 and high >= FLOAT_MAX:
        return activation(x, Function.ReLu)
    return activation(x, Function.BoundedReLu, min(high, FLOAT_MAX), max(min(low, high), -FLOAT_MAX))


def relu(x: Tensor) -> Tensor:
    return clip(x, 0)


def prelu(x: Tensor, alpha: Operand) -> Tensor:
    return x.combine(layers.Prelu(), alpha)


def sigmoid(x: Tensor) -> Tensor:
    return activation(x, Function.Sigmoid)


def tanh(x: Tensor) -> Tensor:
    return activation(x, Function.TanH, 1, 1)


def hard_sigmoid(x: Tensor, slope: float, shift: float) -> Tensor:
    return clip(linear(x, slope, shift), 0, 1)


def selu(x: Tensor, alpha: float, scale: float) -> Tensor:
    return linear(activation(x, Function.Elu, alpha), scale)


def math_function(x: Tensor, operation: MathOperation) -> Tensor:
    """A function of floats that Arm NN has no layer for."""
    return x.apply(layers.MathFunction(operation))


def softplus(x: Tensor) -> Tensor:
    return math_function(x, MathOperation.Softplus)


def softsign(x: Tensor) -> Tensor:
    return math_function(x, MathOperation.Softsign)


def erf(x: Tensor) -> Tensor:
    return math_function(x, MathOperation.Erf)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    return math_function(x, MathOperation.GeluTanh) if approximate else activation(x, Function.Gelu)


def absolute(x: Tensor) -> Tensor:
    return maximum(x, -x) if x.dtype.is_integer else activation(x, Function.Abs)


def square(x: Tensor) -> Tensor:
    return x * x if x.dtype.is_integer else activation(x, Function.Square)


def sqrt(x: Tensor) -> Tensor:
    return unary(x, UnaryOperation.Sqrt)


def rsqrt(x: Tensor) -> Tensor:
    return unary(x, UnaryOperation.Rsqrt)


def exp(x: Tensor) -> Tensor:
    return unary(x, UnaryOperation.Exp)


def log(x: Tensor) -> Tensor:
    return unary(x, UnaryOperation.Log)


def sin(x: Tensor) -> Tensor:
    return unary(x, UnaryOperation.Sin)


def cos(x: Tensor) -> Tensor:
    return math_function(x, MathOperation.Cos)


def power(x: Tensor, exponent: Operand) -> Tensor:
    """Common constant exponents take cheaper layers, which also accept a negative base on every backend."""
    y = x.constant_like(exponent)
    if y.is_constant and y.size == 1 and not x.is_constant:
        x, number = x.with_rank(max(x.rank, y.rank)), y.item()
        if number == 0:
            return x.constant_like(np.ones(x.shape))
        if x.dtype.is_float and number == 0.5:
            return sqrt(x)
        if x.dtype.is_float and number == -0.5:
            # CpuAcc's Rsqrt of zero is NaN.
            return 1 / sqrt(x) if ordinary_range(x.slot).includes(0) else rsqrt(x)
        if float(number).is_integer() and abs(number) <= 64 and (number > 0 or x.dtype.is_float):
            return _whole_power(x, int(number)) if number > 0 else 1 / _whole_power(x, int(-number))
    return x.combine(layers.ElementwiseBinary(BinaryOperation.Power), y)


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    return _whole_power(x, exponent - 1) * x if exponent % 2 else square(_whole_power(x, exponent // 2))


def squared_difference(a: Tensor, b: Operand) -> Tensor:
    return a.combine(layers.ElementwiseBinary(BinaryOperation.SqDiff), b)


def floor(x: Tensor) -> Tensor:
    return x if x.dtype.is_integer else x.apply(layers.Floor())


def ceil(x: Tensor) -> Tensor:
    return x if x.dtype.is_integer else linear(floor(linear(x, -1)), -1)


def truncate(x: Tensor) -> Tensor:
    return x if x.dtype.is_integer else sign(x) * floor(absolute(x))


def is_positive(x: Tensor) -> Tensor:
    """1 where x > 0 and otherwise 0, as numbers of x's type."""
    return ceil(clip(x, 0, 1))


def sign(x: Tensor) -> Tensor:
    return clip(x, -1, 1) if x.dtype.is_integer else math_function(x, MathOperation.Sign)


def round_half_even(x: Tensor) -> Tensor:
    return x if x.dtype.is_integer else math_function(x, MathOperation.Round)


def floor_divide(a: Tensor, b: Operand) -> Tensor:
    return a.combine(layers.ElementwiseBinary(BinaryOperation.FloorDiv), b)


def floor_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder with the divisor's sign."""
    if a.dtype.is_float:
        return a.combine(layers.Remainder(floored=True), b)
    return a - floor_divide(a, b) * b


def truncated_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder with the dividend's sign."""
    if a.dtype.is_float:
        return a.combine(layers.Remainder(floored=False), b)
    return a - a / b * b
