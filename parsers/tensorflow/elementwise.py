"""Activations, arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.kernels.special import round_half_away
from armconv.ir.layers import ActivationFunction, ComparisonOperation, MathOperation
from armconv.ir.lowering import Tensor, arithmetic, logic, reduction
from armconv.parsers.tensorflow.op import TensorflowOp, check_choice, data_type, is_channels_first, operator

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
    "Selu": lambda x: arithmetic.selu(x, arithmetic.SELU_ALPHA, arithmetic.SELU_SCALE),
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


@operator(*_UNARY)
def unary(op: TensorflowOp, x: Tensor) -> Tensor:
    """An elementwise function of one tensor."""
    return _UNARY[op.type](x)


@operator(*_BINARY)
def binary(op: TensorflowOp, a: Tensor, b: Tensor) -> Tensor:
    """An elementwise function of two tensors, with broadcasting."""
    return _BINARY[op.type](a, b)


@operator(*_COMPARISONS, takes_8_bit=True)
def compare(op: TensorflowOp, a: Tensor, b: Tensor) -> Tensor:
    """Compare each pair of elements."""
    return logic.compare(a, _COMPARISONS[op.type], b)


@operator("LeakyRelu")
def leaky_relu(op: TensorflowOp, x: Tensor, *, alpha: float = 0.2) -> Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    return arithmetic.activation(x, ActivationFunction.LeakyReLu, alpha)


@operator("AddN")
def add_n(op: TensorflowOp, first: Tensor, *others: Tensor) -> Tensor:
    """The sum of all inputs."""
    return functools.reduce(Tensor.__add__, others, first)


@operator("BiasAdd", "BiasAddV1")
def bias_add(op: TensorflowOp, x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    """Add a value to each channel."""
    return reduction.scale_channels(x, 1 if is_channels_first(data_format) else -1, None, bias)


@operator("ClipByValue")
def clip(op: TensorflowOp, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Limit x to a range. If the bounds cross, `low` wins."""
    if all(bound.has_value and not bound.rank for bound in (low, high)):
        return arithmetic.clip(x, low.item(), max(low.item(), high.item()))
    return arithmetic.maximum(arithmetic.minimum(x, high), low)


@operator("Select", "SelectV2")
def select(op: TensorflowOp, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a` where the condition holds and `b` elsewhere. In the first version, a vector chooses along the first axis."""
    return logic.select_rows(condition, a, b) if op.type == "Select" else logic.select(condition, a, b)


@operator("Cast", takes_8_bit=True)
def cast(op: TensorflowOp, x: Tensor, *, DstT: str, Truncate: bool = False) -> Tensor:
    """Convert x to another type. Integers wrap around into 8 bits."""
    dtype = data_type(DstT)
    if DstT in ("half", "bfloat16"):
        require(not Truncate, f"it truncates to {DstT}, and Truncate is not supported")
        op.builder.note(f"What the model casts to {DstT} is computed in float32.")
    if x.dtype is dtype:
        return x
    if dtype is DataType.Boolean:
        return logic.compare(x, ComparisonOperation.NotEqual, 0)
    if dtype.is_quantized and x.dtype.numpy.kind in "iu":
        x = arithmetic.wrap_around(arithmetic.cast(x, DataType.Signed32), dtype.numpy)
    return arithmetic.cast(x, dtype)


@operator("FakeQuantWithMinMaxArgs")
def fake_quantize_by_attributes(
    op: TensorflowOp, x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Round x, in float, to a grid over the range in its attributes."""
    return fake_quantize(
        op, x, x.constant_like(min), x.constant_like(max), num_bits=num_bits, narrow_range=narrow_range
    )


@operator("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    op: TensorflowOp, x: Tensor, minimum: Tensor, maximum: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Round x, in float, to a grid over the range that is nudged to hold zero."""
    low = minimum.value
    high = maximum.value
    require(2 <= num_bits <= 16, f"its num_bits must be from 2 to 16, not {num_bits}")
    if op.type == "FakeQuantWithMinMaxVars" and low == high == 0:
        return x * 0
    require((low < high).all(), f"its min {low} must be less than its max {high}")
    steps = np.float32(2**num_bits - (2 if narrow_range else 1))
    with np.errstate(all="ignore"):
        scale = (high - low) / steps
        inverse = steps / (high - low)
    require(np.isfinite([scale, inverse]).all(), "its range is too wide or too narrow for float32")
    zero = np.clip(np.floor(-low / scale + np.float32(0.5)), 0, steps)
    bounded = arithmetic.minimum(arithmetic.maximum(x, -zero * scale), (steps - zero) * scale)
    return arithmetic.floor(bounded * inverse + 0.5) * x.constant_like(scale)


@operator("Dequantize", takes_8_bit=True)
def dequantize(
    op: TensorflowOp,
    x: Tensor,
    minimum: Tensor,
    maximum: Tensor,
    *,
    T: str = "quint8",
    axis: int = -1,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
) -> Tensor:
    """The real values of 8-bit weights, as the graph transform quantize_weights writes them."""
    check_choice("T", T, "quint8")
    check_choice("mode", mode, "MIN_COMBINED", "MIN_FIRST")
    require(axis == -1, f"it is quantized along axis {axis}, which is not supported")
    require(not narrow_range, "it has narrow_range set, which is not supported")
    low = minimum.item()
    step = (maximum.item() - low) / np.iinfo(np.uint8).max
    if mode == "MIN_FIRST" and step:
        # This mode nudges the grid to hold zero.
        low = float(round_half_away(np.array(np.float32(low) / np.float32(step)))) * step
    return arithmetic.linear(arithmetic.to_float(x), step, low)
