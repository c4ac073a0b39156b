"""Activations, arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from armconv.errors import require
from armconv.graph import DataType
from armconv.kernels.special import round_half_away
from armconv.layers import ActivationFunction, ComparisonOperation, MathOperation
from armconv.lowering import Tensor, arithmetic, logic, reduction
from armconv.parsers.tensorflow.op import Op, converts, converts_any_type, data_type

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": arithmetic.absolute,
    "Ceil": arithmetic.ceil,
    "Cos": arithmetic.cos,
    "Elu": lambda x: arithmetic.activation(x, ActivationFunction.Elu, 1),
    "Erf": arithmetic.erf,
    "Erfc": lambda x: arithmetic.math_function(x, MathOperation.Erfc),
    "Exp": arithmetic.exp,
    "Floor": arithmetic.floor,
    "Inv": lambda x: 1 / x,
    "IsNan": logic.is_nan,
    "Log": arithmetic.log,
    "Log1p": lambda x: arithmetic.math_function(x, MathOperation.Log1p),
    "LogicalNot": logic.logical_not,
    "Neg": Tensor.__neg__,
    "Reciprocal": lambda x: 1 / x,
    "Relu": arithmetic.relu,
    "Relu6": lambda x: arithmetic.clip(x, 0, 6),
    "Rint": arithmetic.round_half_even,
    "Round": arithmetic.round_half_even,
    "Rsqrt": arithmetic.rsqrt,
    "Selu": lambda x: arithmetic.selu(x, 1.6732632423543772, 1.0507009873554805),
    "Sigmoid": arithmetic.sigmoid,
    "Sign": arithmetic.sign,
    "Sin": arithmetic.sin,
    "Softplus": arithmetic.softplus,
    "Softsign": arithmetic.softsign,
    "Sqrt": arithmetic.sqrt,
    "Square": arithmetic.square,
    "Tanh": arithmetic.tanh,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": Tensor.__add__,
    "AddV2": Tensor.__add__,
    "Div": Tensor.__truediv__,
    "DivNoNan": lambda a, b: logic.select(logic.compare(b, ComparisonOperation.Equal, 0), a.constant_like(0), a / b),
    "FloorDiv": arithmetic.floor_divide,
    "FloorMod": arithmetic.floor_mod,
    "LogicalAnd": logic.logical_and,
    "LogicalOr": logic.logical_or,
    "Maximum": arithmetic.maximum,
    "Minimum": arithmetic.minimum,
    "Mul": Tensor.__mul__,
    "Pow": arithmetic.power,
    "RealDiv": Tensor.__truediv__,
    "SquaredDifference": arithmetic.squared_difference,
    "Sub": Tensor.__sub__,
}
_COMPARISONS = {
    "Equal": ComparisonOperation.Equal,
    "NotEqual": ComparisonOperation.NotEqual,
    "Greater": ComparisonOperation.Greater,
    "GreaterEqual": ComparisonOperation.GreaterOrEqual,
    "Less": ComparisonOperation.Less,
    "LessEqual": ComparisonOperation.LessOrEqual,
}
# The operators whose result is Boolean, whatever their T.
PREDICATES = (*_COMPARISONS, "IsNan", "LogicalAnd", "LogicalNot", "LogicalOr", "All", "Any")


@converts(*_UNARY)
def unary(op: Op, x: Tensor) -> Tensor:
    return _UNARY[op.type](x)


@converts(*_BINARY)
def binary(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return _BINARY[op.type](a, b)


@converts_any_type(*_COMPARISONS)
def compare(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return logic.compare(a, _COMPARISONS[op.type], b)


@converts("LeakyRelu")
def leaky_relu(op: Op, x: Tensor) -> Tensor:
    return arithmetic.activation(x, ActivationFunction.LeakyReLu, op.get("alpha", 0.2))


@converts("AddN")
def add_n(_: Op, first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(Tensor.__add__, others, first)


@converts("BiasAdd", "BiasAddV1")
def bias_add(op: Op, x: Tensor, bias: Tensor) -> Tensor:
    return reduction.scale_channels(x, 1 if op.channels_first() else -1, None, bias)


@converts("ClipByValue")
def clip(_: Op, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """If the bounds cross, `low` wins."""
    if all(bound.is_constant and not bound.rank for bound in (low, high)):
        return arithmetic.clip(x, low.item(), max(low.item(), high.item()))
    return arithmetic.maximum(arithmetic.minimum(x, high), low)


@converts("Select", "SelectV2")
def select(op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """In the first version, a vector chooses along the first axis."""
    if op.type == "Select":
        condition = condition.reshape(condition.shape + (1,) * (a.rank - condition.rank))
    return logic.select(condition, a, b)


@converts_any_type("Cast")
def cast(op: Op, x: Tensor) -> Tensor:
    target, truncates = op.get("DstT"), op.get("Truncate", False)
    dtype = data_type(target)
    if target in ("half", "bfloat16"):
        require(not truncates, "Truncate is not supported")
        op.builder.note(f"What the model casts to {target} is computed in float32.")
    if dtype is DataType.Boolean and x.dtype is not dtype:
        return logic.compare(x, ComparisonOperation.NotEqual, 0)
    if dtype.numpy.itemsize == 1 and x.dtype is not dtype and x.dtype.numpy.kind in "iu":
        low = np.iinfo(dtype.numpy).min
        x = arithmetic.floor_mod(arithmetic.cast(x, DataType.Signed32) - low, 256) + low
    return arithmetic.cast(x, dtype)


@converts("FakeQuantWithMinMaxArgs")
def fake_quantize_by_attributes(op: Op, x: Tensor) -> Tensor:
    return fake_quantize(op, x, x.constant_like(op.get("min", -6.0)), x.constant_like(op.get("max", 6.0)))


@converts("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(op: Op, x: Tensor, minimum: Tensor, maximum: Tensor) -> Tensor:
    """Rounds in float, on a grid that is nudged to hold zero."""
    bits, low, high = op.get("num_bits", 8), minimum.value, maximum.value
    require(2 <= bits <= 16, f"its num_bits must be from 2 to 16, not {bits}")
    if op.type == "FakeQuantWithMinMaxVars" and low == high == 0:
        return x * 0
    require((low < high).all(), "its min must be less than its max")
    steps = np.float32(2**bits - 1 - op.get("narrow_range", False))
    with np.errstate(all="ignore"):
        scale, inverse = (high - low) / steps, steps / (high - low)
    require(np.isfinite([scale, inverse]).all(), "its range is too wide or too narrow for float32")
    zero = np.clip(np.floor(-low / scale + np.float32(0.5)), 0, steps)
    bounded = arithmetic.minimum(arithmetic.maximum(x, -zero * scale), (steps - zero) * scale)
    return arithmetic.floor(bounded * inverse + 0.5) * x.constant_like(scale)


@converts_any_type("Dequantize")
def dequantize(op: Op, x: Tensor, minimum: Tensor, maximum: Tensor) -> Tensor:
    """As the graph transform quantize_weights writes it. MIN_FIRST nudges the grid to hold zero."""
    op.choice("T", "quint8")
    require(op.get("axis", -1) == -1 and not op.get("narrow_range", False), "it may have no axis or narrow_range")
    low, step = minimum.item(), (maximum.item() - minimum.item()) / 255
    if op.choice("mode", "MIN_COMBINED", "MIN_FIRST") == "MIN_FIRST" and step:
        low = float(round_half_away(np.array(np.float32(low) / np.float32(step)))) * step
    return arithmetic.linear(arithmetic.to_float(x), step, low)
