"""Arithmetic, activations, comparisons and selection."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import tflite

from armconv.errors import require
from armconv.graph import DataType
from armconv.layers import ActivationFunction, ComparisonOperation
from armconv.lowering import Tensor, arithmetic, logic, reduction, shaping
from armconv.lowering.value_ranges import ordinary_range
from armconv.parsers.tflite.call import Call, Reading, operator
from armconv.parsers.tflite.encoding import wrap_round

# LiteRT's int16 LOGISTIC and TANH first rescale their input to this many steps for each unit.
_TABLE_STEPS = 3 * 4096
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
def unary(op: Call) -> Tensor:
    return _UNARY[op.name](op[0])


@operator("LOGISTIC", "TANH")
def squash(op: Call) -> Tensor:
    x, stored = op[0], op.stored(0).info
    multiplier = int(stored.quantization.scale * _TABLE_STEPS)
    if stored.dtype is DataType.QSymmS16 and multiplier > 2**16:
        op.builder.note(
            "The input scale of an int16 LOGISTIC or TANH is so large that LiteRT's 32-bit arithmetic wraps round "
            f"beyond {2**31 // _TABLE_STEPS:,}. The converted model does the same."
        )
        turns = arithmetic.linear(x, multiplier / stored.quantization.scale / 2**32)
        x = arithmetic.linear(turns - arithmetic.floor(arithmetic.linear(turns, 1, 0.5)), 2**32 / _TABLE_STEPS)
    return arithmetic.sigmoid(x) if op.name == "LOGISTIC" else arithmetic.tanh(x)


@operator(*_BINARY)
def binary(op: Call) -> Tensor:
    return _BINARY[op.name](op[0], op[1])


@operator(*_WITH_ACTIVATION)
def binary_with_activation(op: Call) -> Tensor:
    function, schema = _WITH_ACTIVATION[op.name]
    output = op.record.outputs[0]
    if output.encoding.dtype.is_quantized and output.scaling is None:
        # Plain narrow integers overflow, where quantized ones saturate.
        result = wrap_round(function(op.indices(0), op.indices(1)), output.encoding.dtype)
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
def maximum(op: Call) -> Tensor:
    return arithmetic.maximum(op[0], op[1])


@operator("MINIMUM", "STABLEHLO_MINIMUM", reading=Reading.COPIED)
def minimum(op: Call) -> Tensor:
    return arithmetic.minimum(op[0], op[1])


@operator("FLOOR_DIV", reading=Reading.STORED)
def floor_div(op: Call) -> Tensor:
    return arithmetic.floor_divide(op[0], op[1])


@operator("FLOOR_MOD", reading=Reading.STORED)
def floor_mod(op: Call) -> Tensor:
    return arithmetic.floor_mod(op[0], op[1])


@operator("RIGHT_SHIFT", reading=Reading.STORED)
def right_shift(op: Call) -> Tensor:
    x, bits = op[0], op.indices(1).value
    require(((bits >= 0) & (bits < 31)).all(), "it must shift by 0 to 30 bits")
    return arithmetic.floor_divide(x, 1 << bits)


@operator("ADD_N")
def add_n(op: Call) -> Tensor:
    return functools.reduce(Tensor.__add__, op.all())


@operator("LEAKY_RELU")
def leaky_relu(op: Call) -> Tensor:
    return arithmetic.activation(op[0], ActivationFunction.LeakyReLu, op.options(tflite.LeakyReluOptions).Alpha())


@operator("GELU")
def gelu(op: Call) -> Tensor:
    return arithmetic.gelu(op[0], op.options(tflite.GeluOptions).Approximate())


@operator(*_COMPARISONS)
def compare(op: Call) -> Tensor:
    return logic.compare(op[0], _COMPARISONS[op.name], op[1])


@operator("SELECT", "SELECT_V2", reading=Reading.COPIED)
def select(op: Call) -> Tensor:
    condition, a, b = op[0], op[1], op[2]
    if op.name == "SELECT" and condition.rank == 1:
        # In the first version, a vector chooses whole rows.
        condition = condition.reshape([-1, *[1] * (a.rank - 1)] if a.rank else [])
    return logic.select(condition, a, b)


@operator("BUCKETIZE")
def bucketize(op: Call) -> Tensor:
    x, options = arithmetic.to_float(op[0]), op.options(tflite.BucketizeOptions)
    if not options.BoundariesLength():
        return op.builder.full(x.shape, 0)
    reached = logic.compare(shaping.unsqueeze(x, [-1]), ComparisonOperation.GreaterOrEqual, options.BoundariesAsNumpy())
    return arithmetic.cast(reduction.reduce_sum(arithmetic.to_float(reached), [-1], False), DataType.Signed32)
