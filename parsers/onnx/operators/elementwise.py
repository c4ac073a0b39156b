"""Arithmetic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from armconv.base.errors import require
from armconv.ir.layers import ActivationFunction, MathOperation
from armconv.ir.lowering import Tensor, arithmetic
from armconv.parsers.onnx.integers import apply_widened
from armconv.parsers.onnx.op import OnnxOp, operator

_OF_FLOATS: dict[str, Callable[[Tensor], Tensor]] = {
    "Ceil": arithmetic.ceil,
    "Exp": arithmetic.exp,
    "Floor": arithmetic.floor,
    "HardSwish": lambda x: arithmetic.activation(x, ActivationFunction.HardSwish),
    "Log": arithmetic.log,
    "Reciprocal": lambda x: 1 / x,
    "Sigmoid": arithmetic.sigmoid,
    "Sin": arithmetic.sin,
    "Sqrt": arithmetic.sqrt,
    "Tanh": arithmetic.tanh,
}
_OF_NUMBERS: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": arithmetic.absolute,
    "Neg": Tensor.__neg__,
    "Relu": arithmetic.relu,
    "Sign": arithmetic.sign,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": Tensor.__add__,
    "Div": Tensor.__truediv__,
    "Mul": Tensor.__mul__,
    "Sub": Tensor.__sub__,
}


def _floats(x: Tensor) -> Tensor:
    require(x.dtype.is_float, f"it takes floats, not {x.dtype.numpy}")
    return x


@operator(*_OF_FLOATS)
def function_of_floats(op: OnnxOp, x: Tensor) -> Tensor:
    """An elementwise function of floats."""
    return _OF_FLOATS[op.type](_floats(x))


@operator(
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cos",
    "Cosh",
    "Erf",
    "Expm1",
    "Log1p",
    "Round",
    "Sinh",
    "Softplus",
    "Softsign",
    "Tan",
)
def math_function(op: OnnxOp, x: Tensor) -> Tensor:
    """An elementwise function of floats, built from several layers."""
    return arithmetic.math_function(_floats(x), MathOperation[op.type])


@operator(*_OF_NUMBERS)
def function_of_numbers(op: OnnxOp, x: Tensor) -> Tensor:
    """An elementwise function of floats or integers."""
    return apply_widened(_OF_NUMBERS[op.type], x, overflows=op.type in ("Abs", "Neg"))


@operator(*_BINARY)
def binary(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """Arithmetic on two tensors, with broadcasting."""
    return apply_widened(_BINARY[op.type], a, b, overflows=True)


@operator("Max", "Min")
def extreme(op: OnnxOp, first: Tensor, *others: Tensor) -> Tensor:
    """The elementwise maximum or minimum of all inputs."""
    choose = arithmetic.maximum if op.type == "Max" else arithmetic.minimum
    return apply_widened(lambda *operands: functools.reduce(choose, operands), first, *others)


@operator("Sum")
def add_all(op: OnnxOp, first: Tensor, *others: Tensor) -> Tensor:
    """The elementwise sum of all inputs."""
    return sum(others, _floats(first))


@operator("Mean")
def mean(op: OnnxOp, first: Tensor, *others: Tensor) -> Tensor:
    """The elementwise mean of all inputs."""
    return arithmetic.linear(add_all(op, first, *others), 1 / (1 + len(others)))


@operator("Mod")
def mod(op: OnnxOp, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder, with the dividend's sign if `fmod` is set, and otherwise with the divisor's."""
    require(not b.has_value or np.isfinite(b.value).all(), "its divisor holds an infinity or a NaN, and must be finite")
    return apply_widened(arithmetic.truncated_mod if fmod else arithmetic.floor_mod, a, b)


@operator("Pow")
def power(op: OnnxOp, x: Tensor, exponent: Tensor) -> Tensor:
    """x ** exponent, in x's type."""
    if x.dtype.is_float:
        return arithmetic.power(x, arithmetic.cast(exponent, x.dtype))
    require(x.dtype.is_integer, f"it does not take {x.dtype.numpy}")
    if x.has_value and exponent.has_value and not exponent.dtype.is_float:
        return arithmetic.power(x, arithmetic.cast(exponent, x.dtype))
    values = exponent.value
    # Arm NN's Power works in floats, and its rounding would show after truncation.
    largest = arithmetic.MAX_WHOLE_EXPONENT
    is_small_and_whole = values.size == 1 and values.item() in range(largest + 1)
    require(
        is_small_and_whole,
        f"an integer can only be raised to one constant whole power from 0 to {largest}, not {values}",
    )
    return arithmetic.power(x, values.astype(np.int32))


@operator("Clip")
def clip(
    op: OnnxOp,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Tensor:
    """Limit x to a range, which is in inputs from opset 11 and in attributes before."""
    if all(bound is None or bound.has_value for bound in (low, high)):
        bounds = (min if low is None else low.item(), max if high is None else high.item())
        return apply_widened(lambda numbers: arithmetic.clip(numbers, *bounds), x)
    for choose, bound in ((arithmetic.maximum, low), (arithmetic.minimum, high)):
        x = x if bound is None else apply_widened(choose, x, bound.reshape([]))
    return x


@operator("PRelu", since=7)
def prelu(op: OnnxOp, x: Tensor, slope: Tensor) -> Tensor:
    """x where it is positive, and slope * x elsewhere."""
    return arithmetic.prelu(_floats(x), slope)


@operator("LeakyRelu")
def leaky_relu(op: OnnxOp, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    return arithmetic.activation(_floats(x), ActivationFunction.LeakyReLu, alpha)


@operator("Elu")
def elu(op: OnnxOp, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return arithmetic.activation(_floats(x), ActivationFunction.Elu, alpha)


@operator("Selu", since=6)
def selu(
    op: OnnxOp, x: Tensor, *, alpha: float = arithmetic.SELU_ALPHA, gamma: float = arithmetic.SELU_SCALE
) -> Tensor:
    """gamma * elu(x, alpha)."""
    return arithmetic.selu(_floats(x), alpha, gamma)


@operator("HardSigmoid")
def hard_sigmoid(op: OnnxOp, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """alpha * x + beta, limited to the range from 0 to 1."""
    return arithmetic.hard_sigmoid(_floats(x), alpha, beta)


@operator("Gelu")
def gelu(op: OnnxOp, x: Tensor, *, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit, or its tanh approximation."""
    require(approximate in ("none", "tanh"), f"the approximation {approximate!r} is not supported")
    return arithmetic.gelu(_floats(x), approximate == "tanh")
