"""Arithmetic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from armconv.errors import require
from armconv.layers import ActivationFunction, MathOperation
from armconv.lowering import Tensor, arithmetic
from armconv.parsers.onnx.integers import on_numbers
from armconv.parsers.onnx.registry import Op, operator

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
def function_of_floats(op: Op, x: Tensor) -> Tensor:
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
def math_function(op: Op, x: Tensor) -> Tensor:
    return arithmetic.math_function(_floats(x), MathOperation[op.type])


@operator(*_OF_NUMBERS)
def function_of_numbers(op: Op, x: Tensor) -> Tensor:
    return on_numbers(_OF_NUMBERS[op.type], x, overflows=op.type in ("Abs", "Neg"))


@operator(*_BINARY)
def binary(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return on_numbers(_BINARY[op.type], a, b, overflows=True)


@operator("Max", "Min")
def extreme(op: Op, first: Tensor, *others: Tensor) -> Tensor:
    choose = arithmetic.maximum if op.type == "Max" else arithmetic.minimum
    return on_numbers(lambda *operands: functools.reduce(choose, operands), first, *others)


@operator("Sum")
def total(op: Op, first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, _floats(first))


@operator("Mean")
def mean(op: Op, first: Tensor, *others: Tensor) -> Tensor:
    return arithmetic.linear(total(op, first, *others), 1 / (1 + len(others)))


@operator("Mod")
def mod(op: Op, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    require(not b.is_constant or np.isfinite(b.value).all(), "the divisor must be finite")
    return on_numbers(arithmetic.truncated_mod if fmod else arithmetic.floor_mod, a, b)


@operator("Pow")
def power(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.is_float:
        return arithmetic.power(x, arithmetic.cast(exponent, x.dtype))
    require(x.dtype.is_integer, f"it does not take {x.dtype.numpy}")
    if x.is_constant and exponent.is_constant and not exponent.dtype.is_float:
        return arithmetic.power(x, arithmetic.cast(exponent, x.dtype))
    values = exponent.value
    # Arm NN's Power works in floats, and its rounding would show after truncation.
    is_small_and_whole = values.size == 1 and values.item() in range(65)
    require(is_small_and_whole, "an integer can only be raised to one constant whole power from 0 to 64")
    return arithmetic.power(x, values.astype(np.int32))


@operator("Clip")
def clip(
    op: Op,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Tensor:
    if all(bound is None or bound.is_constant for bound in (low, high)):
        bounds = (min if low is None else low.item(), max if high is None else high.item())
        return on_numbers(lambda numbers: arithmetic.clip(numbers, *bounds), x)
    for choose, bound in ((arithmetic.maximum, low), (arithmetic.minimum, high)):
        x = x if bound is None else on_numbers(choose, x, bound.reshape([]))
    return x


@operator("PRelu", since=7)
def prelu(op: Op, x: Tensor, slope: Tensor) -> Tensor:
    return arithmetic.prelu(_floats(x), slope)


@operator("LeakyRelu")
def leaky_relu(op: Op, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return arithmetic.activation(_floats(x), ActivationFunction.LeakyReLu, alpha)


@operator("Elu")
def elu(op: Op, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return arithmetic.activation(_floats(x), ActivationFunction.Elu, alpha)


@operator("Selu", since=6)
def selu(op: Op, x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return arithmetic.selu(_floats(x), alpha, gamma)


@operator("HardSigmoid")
def hard_sigmoid(op: Op, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return arithmetic.hard_sigmoid(_floats(x), alpha, beta)


@operator("Gelu")
def gelu(op: Op, x: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), f"the approximation {approximate!r} is not supported")
    return arithmetic.gelu(_floats(x), approximate == "tanh")
