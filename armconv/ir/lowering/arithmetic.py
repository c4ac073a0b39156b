"""Elementwise functions of numbers, and conversions between types."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from armconv.ir import layers
from armconv.ir.graph import DataType, Quantization, TensorInfo
from armconv.ir.layers import ActivationFunction as Function
from armconv.ir.layers import BinaryOperation, MathOperation, UnaryOperation
from armconv.ir.lowering.tensor import Operand, Tensor
from armconv.ir.lowering.value_ranges import value_range

FLOAT_MAX = float(np.finfo(np.float32).max)
# The smallest positive normal float32.
FLOAT_TINY = float(np.finfo(np.float32).tiny)
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805
# Up to this constant exponent, a power is made of multiplications.
MAX_WHOLE_EXPONENT = 64


def cast(x: Tensor, dtype: DataType) -> Tensor:
    """Convert the stored values to another type, as C does. A computed tensor cast to Signed64 becomes Signed32."""
    if dtype is DataType.Signed64 and not x.has_value:
        dtype = DataType.Signed32
    if dtype.is_quantized and x.dtype.is_float:
        # The backends disagree on how to round to 8 bits, but both truncate to Signed32.
        x = cast(x, DataType.Signed32)
    return x if x.dtype is dtype else x.apply(layers.Cast(), output=TensorInfo((), dtype))


def wrap_around(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Wrap 32-bit integers into the range of an 8- or 16-bit type, as overflow does. The result stays 32-bit."""
    limits = np.iinfo(np.dtype(dtype).name)
    period = 1 << limits.bits
    if not limits.min:
        return floor_mod(x, period)
    may_overflow = value_range(x.slot).high > np.iinfo(np.int32).max + limits.min
    return floor_mod((floor_mod(x, period) if may_overflow else x) - limits.min, period) + limits.min


def to_float(x: Tensor) -> Tensor:
    """The real values, as Float32."""
    return dequantize(x) if x.info.is_scaled else cast(x, DataType.Float32)


def quantize(x: Tensor, dtype: DataType, quantization: Quantization) -> Tensor:
    """Quantize real values to this type and quantization."""
    info = x.info.with_type(dtype, quantization)
    info.check()
    return x.apply(layers.Quantize(), output=info)


def dequantize(x: Tensor) -> Tensor:
    """The real values of a quantized tensor."""
    return x.apply(layers.Dequantize())


def convert_to(real: Tensor, info: TensorInfo) -> Tensor:
    """Undo `to_float`: encode real values as `info` says."""
    return quantize(real, info.dtype, info.quantization) if info.is_scaled else cast(real, info.dtype)


def activation(x: Tensor, function: Function, a: float = 0.0, b: float = 0.0) -> Tensor:
    """Add an Activation layer, whose parameters `a` and `b` mean what they do in Arm NN."""
    return x.apply(layers.Activation(function, float(a), float(b)))


def unary(x: Tensor, operation: UnaryOperation) -> Tensor:
    """Add an ElementwiseUnary layer."""
    return x.apply(layers.ElementwiseUnary(operation))


def linear(x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """x * scale + shift, as one Activation layer or none."""
    return x if (scale, shift) == (1, 0) else activation(x, Function.Linear, scale, shift)


def maximum(a: Tensor, b: Operand) -> Tensor:
    """The larger of each pair of elements."""
    return a.combine(layers.Maximum(), b)


def minimum(a: Tensor, b: Operand) -> Tensor:
    """The smaller of each pair of elements."""
    return a.combine(layers.Minimum(), b)


def clip(x: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
    """Limit x to the range from `low` to `high`. If the bounds cross, `high` wins."""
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
    """max(x, 0)."""
    return clip(x, 0)


def prelu(x: Tensor, alpha: Operand) -> Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    return x.combine(layers.Prelu(), alpha)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return activation(x, Function.Sigmoid)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return activation(x, Function.TanH, 1, 1)


def hard_sigmoid(x: Tensor, slope: float, shift: float) -> Tensor:
    """x * slope + shift, limited to the range from 0 to 1."""
    return clip(linear(x, slope, shift), 0, 1)


def selu(x: Tensor, alpha: float, scale: float) -> Tensor:
    """scale * elu(x, alpha)."""
    return linear(activation(x, Function.Elu, alpha), scale)


def math_function(x: Tensor, operation: MathOperation) -> Tensor:
    """Apply a function of floats that Arm NN has no layer for. Legalization expands it."""
    return x.apply(layers.MathFunction(operation))


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return math_function(x, MathOperation.Softplus)


def softsign(x: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return math_function(x, MathOperation.Softsign)


def erf(x: Tensor) -> Tensor:
    """The Gauss error function."""
    return math_function(x, MathOperation.Erf)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """The Gaussian error linear unit, or its tanh approximation."""
    return math_function(x, MathOperation.GeluTanh) if approximate else activation(x, Function.Gelu)


def absolute(x: Tensor) -> Tensor:
    """|x|."""
    return maximum(x, -x) if x.dtype.is_integer else activation(x, Function.Abs)


def square(x: Tensor) -> Tensor:
    """x * x."""
    return x * x if x.dtype.is_integer else activation(x, Function.Square)


def sqrt(x: Tensor) -> Tensor:
    """The square root."""
    return unary(x, UnaryOperation.Sqrt)


def rsqrt(x: Tensor) -> Tensor:
    """1 / sqrt(x)."""
    return unary(x, UnaryOperation.Rsqrt)


def exp(x: Tensor) -> Tensor:
    """e to the power of x."""
    return unary(x, UnaryOperation.Exp)


def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    return unary(x, UnaryOperation.Log)


def sin(x: Tensor) -> Tensor:
    """The sine of radians."""
    return unary(x, UnaryOperation.Sin)


def cos(x: Tensor) -> Tensor:
    """The cosine of radians."""
    return math_function(x, MathOperation.Cos)


def power(x: Tensor, exponent: Operand) -> Tensor:
    """x ** exponent.

    Common constant exponents take cheaper layers, which also accept a negative base on every backend.
    """
    y = x.constant_like(exponent)
    if y.has_value and np.isinf(y.value).any():
        # The largest float gives the same powers, and the workarounds can compute with it.
        y = y.constant_like(np.clip(y.value, -FLOAT_MAX, FLOAT_MAX))
    if y.has_value and y.size == 1 and not x.has_value:
        x = x.with_rank(max(x.rank, y.rank))
        number = y.item()
        if number == 0:
            return x.constant_like(np.ones(x.shape))
        if x.dtype.is_float and number == 0.5:
            return sqrt(x)
        if x.dtype.is_float and number == -0.5:
            return rsqrt(x)
        is_small_and_whole = float(number).is_integer() and abs(number) <= MAX_WHOLE_EXPONENT
        if is_small_and_whole and number > 0:
            return _whole_power(x, int(number))
        if is_small_and_whole and x.dtype.is_float:
            return 1 / _whole_power(x, int(-number))
    return x.combine(layers.ElementwiseBinary(BinaryOperation.Power), y)


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    """A positive whole power, by repeated squaring."""
    if exponent == 1:
        return x
    if exponent % 2:
        return _whole_power(x, exponent - 1) * x
    return square(_whole_power(x, exponent // 2))


def squared_difference(a: Tensor, b: Operand) -> Tensor:
    """(a - b) ** 2."""
    if a.dtype.is_integer:
        return square(a - b)
    return a.combine(layers.ElementwiseBinary(BinaryOperation.SqDiff), b)


def floor(x: Tensor) -> Tensor:
    """Round toward minus infinity."""
    return x if x.dtype.is_integer else x.apply(layers.Floor())


def ceil(x: Tensor) -> Tensor:
    """Round toward plus infinity, as -floor(-x)."""
    return x if x.dtype.is_integer else linear(floor(linear(x, -1)), -1)


def truncate(x: Tensor) -> Tensor:
    """Round toward zero."""
    return x if x.dtype.is_integer else sign(x) * floor(absolute(x))


def is_positive(x: Tensor) -> Tensor:
    """1 where x > 0 and otherwise 0, as numbers of x's type."""
    return ceil(clip(x, 0, 1))


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, as numbers of x's type."""
    return clip(x, -1, 1) if x.dtype.is_integer else math_function(x, MathOperation.Sign)


def round_half_even(x: Tensor) -> Tensor:
    """Round to the nearest whole number, and halves to the even one."""
    return x if x.dtype.is_integer else math_function(x, MathOperation.Round)


def floor_divide(a: Tensor, b: Operand) -> Tensor:
    """a / b, rounded toward minus infinity."""
    return a.combine(layers.ElementwiseBinary(BinaryOperation.FloorDiv), b)


def floor_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder with the divisor's sign."""
    return a.combine(layers.Remainder(floored=True), b)


def truncated_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder with the dividend's sign."""
    return a.combine(layers.Remainder(floored=False), b)
