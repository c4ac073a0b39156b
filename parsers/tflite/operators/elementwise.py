"""Arithmetic, activations, comparisons and selection."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
import tflite

from armconv.base.errors import require
from armconv.ir.graph import Array, DataType
from armconv.ir.layers import ActivationFunction, ComparisonOperation, MathOperation
from armconv.ir.lowering import Tensor, arithmetic, indexing, logic, reduction, shaping
from armconv.ir.lowering.value_ranges import ordinary_range
from armconv.parsers.tflite.op import Reading, TfliteOp, operator

# LiteRT's int16 LOGISTIC and TANH first rescale their input to this many steps for each unit.
_TABLE_STEPS = 3 * 4096
# The largest power of two that Signed32 holds.
MAX_SHIFT = 30
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "ABS": arithmetic.absolute,
    "CEIL": arithmetic.ceil,
    "COS": arithmetic.cos,
    "ELU": lambda x: arithmetic.activation(x, ActivationFunction.Elu, 1),
    "EXP": arithmetic.exp,
    "FLOOR": arithmetic.floor,
    "HARD_SWISH": lambda x: arithmetic.activation(x, ActivationFunction.HardSwish),
    "LOG": arithmetic.log,
    "LOGICAL_NOT": logic.logical_not,
    "NEG": lambda x: -x if x.dtype.is_integer else arithmetic.linear(x, -1),
    "RELU": arithmetic.relu,
    "RELU6": lambda x: arithmetic.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: arithmetic.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: arithmetic.clip(x, -1, 1),
    "ROUND": arithmetic.round_half_even,
    "RSQRT": arithmetic.rsqrt,
    "SIGN": arithmetic.sign,
    "SIN": arithmetic.sin,
    "SQRT": arithmetic.sqrt,
    "SQUARE": arithmetic.square,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "LOGICAL_AND": logic.logical_and,
    "LOGICAL_OR": logic.logical_or,
    "POW": arithmetic.power,
    "PRELU": arithmetic.prelu,
    "SQUARED_DIFFERENCE": arithmetic.squared_difference,
    "STABLEHLO_ADD": Tensor.__add__,
    "STABLEHLO_MULTIPLY": Tensor.__mul__,
}
_WITH_ACTIVATION: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], object]] = {
    "ADD": (Tensor.__add__, tflite.AddOptions),
    "SUB": (Tensor.__sub__, tflite.SubOptions),
    "MUL": (Tensor.__mul__, tflite.MulOptions),
    "DIV": (Tensor.__truediv__, tflite.DivOptions),
}
_COMPARISONS = {
    "EQUAL": ComparisonOperation.Equal,
    "NOT_EQUAL": ComparisonOperation.NotEqual,
    "GREATER": ComparisonOperation.Greater,
    "GREATER_EQUAL": ComparisonOperation.GreaterOrEqual,
    "LESS": ComparisonOperation.Less,
    "LESS_EQUAL": ComparisonOperation.LessOrEqual,
}


@operator(*_UNARY)
def unary(op: TfliteOp) -> Tensor:
    """An elementwise function of one tensor."""
    return _UNARY[op.type](op[0])


@operator("LOGISTIC", "TANH")
def sigmoid_or_tanh(op: TfliteOp) -> Tensor:
    """The sigmoid or tanh. For int16 inputs with a huge scale, it overflows as LiteRT does."""
    x = op[0]
    stored = op.stored(0).info
    multiplier = int(stored.quantization.scale * _TABLE_STEPS)
    if stored.dtype is DataType.QSymmS16 and multiplier > 2**16:
        op.builder.note(
            "The input scale of an int16 LOGISTIC or TANH is so large that LiteRT's 32-bit arithmetic wraps round "
            f"beyond {2**31 // _TABLE_STEPS:,}. The converted model does the same."
        )
        turns = arithmetic.linear(x, multiplier / stored.quantization.scale / 2**32)
        x = arithmetic.linear(turns - arithmetic.floor(arithmetic.linear(turns, 1, 0.5)), 2**32 / _TABLE_STEPS)
    return arithmetic.sigmoid(x) if op.type == "LOGISTIC" else arithmetic.tanh(x)


@operator(*_BINARY)
def binary(op: TfliteOp) -> Tensor:
    """An elementwise function of two tensors, with broadcasting."""
    return _BINARY[op.type](op[0], op[1])


@operator(*_WITH_ACTIVATION)
def binary_with_activation(op: TfliteOp) -> Tensor:
    """Arithmetic on two tensors, followed by the fused activation."""
    function, schema = _WITH_ACTIVATION[op.type]
    output = op.record.outputs[0]
    if output.encoding.dtype.is_quantized and output.scaling is None:
        # Plain narrow integers overflow, where quantized ones saturate.
        result = arithmetic.wrap_around(function(op.indices(0), op.indices(1)), output.encoding.dtype.numpy)
    else:
        result = function(op[0], op[1])
    return _clamp_constant_infinities(op.activate(result, op.options(schema)))


def _clamp_constant_infinities(x: Tensor) -> Tensor:
    """Keep a result finite as LiteRT's built-in arithmetic does, where the model's constants can make it infinite.

    A wholly masked row of attention scores depends on that. Clamping every result would cost a layer for each.
    """
    if not x.dtype.is_float:
        return x
    values = ordinary_range(x.slot)
    if values.has_constant_infinity and values.low == -math.inf:
        x = arithmetic.maximum(x, -arithmetic.FLOAT_MAX)
    if values.has_constant_infinity and values.high == math.inf:
        x = arithmetic.minimum(x, arithmetic.FLOAT_MAX)
    return x


@operator("MAXIMUM", "STABLEHLO_MAXIMUM", reading=Reading.COPIED)
def maximum(op: TfliteOp) -> Tensor:
    """The larger of each pair of stored values."""
    return arithmetic.maximum(op[0], op[1])


@operator("MINIMUM", "STABLEHLO_MINIMUM", reading=Reading.COPIED)
def minimum(op: TfliteOp) -> Tensor:
    """The smaller of each pair of stored values."""
    return arithmetic.minimum(op[0], op[1])


@operator("FLOOR_DIV", reading=Reading.STORED)
def floor_div(op: TfliteOp) -> Tensor:
    """a / b, rounded toward minus infinity."""
    return arithmetic.floor_divide(op[0], op[1])


@operator("FLOOR_MOD", reading=Reading.STORED)
def floor_mod(op: TfliteOp) -> Tensor:
    """The remainder with the divisor's sign."""
    return arithmetic.floor_mod(op[0], op[1])


def _check_shift(bits: Array) -> None:
    outside = bits[(bits < 0) | (bits > MAX_SHIFT)]
    require(not outside.size, f"it must shift by 0 to {MAX_SHIFT} bits, not {outside[:1].tolist()}")


@operator("RIGHT_SHIFT", reading=Reading.STORED)
def right_shift(op: TfliteOp) -> Tensor:
    """Shift integers right by a constant number of bits, as a division."""
    bits = op.indices(1).value
    _check_shift(bits)
    return arithmetic.floor_divide(op[0], 1 << bits)


def _power_of_two(bits: Tensor, most: int = MAX_SHIFT) -> Tensor:
    """2 ** bits, up to 2 ** most, from a table."""
    if bits.has_value:
        _check_shift(bits.value)
    powers = bits.builder.constant(1 << np.arange(most + 1, dtype=np.int32))
    return indexing.gather(powers, arithmetic.clip(bits, 0, most))


@operator("STABLEHLO_SHIFT_LEFT", reading=Reading.STORED)
def shift_left(op: TfliteOp) -> Tensor:
    """Shift integers left, as a product. Narrow ones lose the bits that leave them."""
    dtype = op.stored(0).dtype
    if not dtype.is_quantized:
        return op.indices(0) * _power_of_two(op.indices(1))
    return arithmetic.wrap_around(op.indices(0) * _power_of_two(op.indices(1), 8 * dtype.numpy.itemsize), dtype.numpy)


@operator("STABLEHLO_AND", reading=Reading.STORED)
def bitwise_and(op: TfliteOp) -> Tensor:
    """Where both Booleans are true, or the low bits of integers that a constant mask keeps."""
    if op.stored(0).dtype is DataType.Boolean:
        return logic.logical_and(op[0], op[1])
    x, mask = sorted((op.indices(0), op.indices(1)), key=lambda each: each.has_value)
    require(mask.has_value, "Arm NN has no operations on bits, so one operand must be a constant mask")
    periods = mask.value.astype(np.int64) + 1
    keeps_low_bits = (periods > 0) & (periods <= 1 << MAX_SHIFT) & (periods & (periods - 1) == 0)
    require(keeps_low_bits.all(), "Arm NN has no operations on bits, so its mask must keep just the low bits")
    return arithmetic.floor_mod(x, periods)


@operator("ADD_N")
def add_n(op: TfliteOp) -> Tensor:
    """The sum of all inputs."""
    return functools.reduce(Tensor.__add__, op.all())


@operator("LEAKY_RELU")
def leaky_relu(op: TfliteOp) -> Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    return arithmetic.activation(op[0], ActivationFunction.LeakyReLu, op.options(tflite.LeakyReluOptions).Alpha())


@operator("GELU")
def gelu(op: TfliteOp) -> Tensor:
    """The Gaussian error linear unit, or its tanh approximation."""
    return arithmetic.gelu(op[0], op.options(tflite.GeluOptions).Approximate())


@operator(*_COMPARISONS)
def compare(op: TfliteOp) -> Tensor:
    """Compare each pair of real values."""
    return logic.compare(op[0], _COMPARISONS[op.type], op[1])


@operator("SELECT", "SELECT_V2", reading=Reading.COPIED)
def select(op: TfliteOp) -> Tensor:
    """`a` where the condition holds and `b` elsewhere. In the first version, a vector chooses whole rows."""
    condition, a, b = op[0], op[1], op[2]
    return logic.select_rows(condition, a, b) if op.type == "SELECT" else logic.select(condition, a, b)


@operator("BUCKETIZE")
def bucketize(op: TfliteOp) -> Tensor:
    """How many of the boundaries each value has reached."""
    x = arithmetic.to_float(op[0])
    options = op.options(tflite.BucketizeOptions)
    if not options.BoundariesLength():
        return op.builder.full(x.shape, 0)
    reached = logic.compare(shaping.unsqueeze(x, [-1]), ComparisonOperation.GreaterOrEqual, options.BoundariesAsNumpy())
    return arithmetic.cast(reduction.reduce_sum(arithmetic.to_float(reached), [-1], False), DataType.Signed32)


@operator("ATAN2")
def atan2(op: TfliteOp) -> Tensor:
    """The angle of each point (x, y): its angle within the first eighth of the circle, mirrored into its own."""
    y, x = op[0], op[1]
    up = arithmetic.absolute(y)
    across = arithmetic.absolute(x)
    longer = arithmetic.maximum(arithmetic.maximum(up, across), arithmetic.FLOAT_TINY)
    angle = arithmetic.math_function(arithmetic.minimum(up, across) / longer, MathOperation.Atan)
    # Where the first is the larger, the angle becomes the third minus the angle.
    mirrors = [(up, across, math.pi / 2), (x.constant_like(0), x, math.pi), (y.constant_like(0), y, 0)]
    for larger, smaller, mirror in mirrors:
        flipped = arithmetic.to_float(logic.compare(larger, ComparisonOperation.Greater, smaller))
        angle = angle + flipped * arithmetic.linear(angle, -2, mirror)
    return angle
