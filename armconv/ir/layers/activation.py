"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from armconv.base.frozen import frozen
from armconv.ir.graph import Array, TensorInfo
from armconv.ir.kernels.special import erf, sigmoid
from armconv.ir.layers.elementwise import Broadcasting, Elementwise
from armconv.ir.layers.rules import expect_numbers, expect_real


class ActivationFunction(IntEnum):
    """The functions of `Activation`, whose fields `a` and `b` are their parameters.

    Sigmoid      1 / (1 + exp(-x))
    TanH         a * tanh(b * x), so the plain one needs a = b = 1
    Linear       a * x + b
    ReLu         max(x, 0)
    BoundedReLu  min(a, max(b, x))
    SoftReLu     log(1 + exp(x))
    LeakyReLu    x if x > 0, else a * x
    Abs          |x|
    Sqrt         sqrt(x)
    Square       x * x
    Elu          x if x > 0, else a * (exp(x) - 1)
    HardSwish    x * min(6, max(0, x + 3)) / 6
    Gelu         x * (1 + erf(x / sqrt(2))) / 2
    """

    Sigmoid = 0
    TanH = 1
    Linear = 2
    ReLu = 3
    BoundedReLu = 4
    SoftReLu = 5
    LeakyReLu = 6
    Abs = 7
    Sqrt = 8
    Square = 9
    Elu = 10
    HardSwish = 11
    Gelu = 12


_ACTIVATIONS: dict[ActivationFunction, Callable[[Array, float, float], Array]] = {
    ActivationFunction.Sigmoid: lambda x, a, b: sigmoid(x),
    ActivationFunction.TanH: lambda x, a, b: np.tanh(x) if a == b == 1 else a * np.tanh(b * x),
    ActivationFunction.Linear: lambda x, a, b: x + b if a == 1 else a * x + b,
    # NumPy's maximum is twice as fast with rows of zeros as with one zero.
    ActivationFunction.ReLu: lambda x, a, b: np.maximum(x, np.zeros(x.shape[-2:], x.dtype)),
    ActivationFunction.BoundedReLu: lambda x, a, b: np.clip(x, b, a),
    ActivationFunction.SoftReLu: lambda x, a, b: np.logaddexp(x, 0),
    ActivationFunction.LeakyReLu: lambda x, a, b: np.maximum(x, 0) + a * np.minimum(x, 0),
    ActivationFunction.Abs: lambda x, a, b: np.abs(x),
    ActivationFunction.Sqrt: lambda x, a, b: np.sqrt(x),
    ActivationFunction.Square: lambda x, a, b: x * x,
    ActivationFunction.Elu: lambda x, a, b: np.maximum(x, 0) + a * np.expm1(np.minimum(x, 0)),
    ActivationFunction.HardSwish: lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    ActivationFunction.Gelu: lambda x, a, b: 0.5 * x * (1 + erf(x * 0.5**0.5)),
}
_DEFINED_FOR_INTEGERS = {
    ActivationFunction.Linear,
    ActivationFunction.ReLu,
    ActivationFunction.BoundedReLu,
    ActivationFunction.Abs,
    ActivationFunction.Square,
}


@frozen
class Activation(Elementwise):
    """Applies `function` to each element. `ActivationFunction` says what `a` and `b` mean for each."""

    function: ActivationFunction
    a: float = 0.0
    b: float = 0.0
    since = "20.08"

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and the highest value, if the function only clamps."""
        if self.function is ActivationFunction.BoundedReLu:
            return self.b, self.a
        return (0.0, np.inf) if self.function is ActivationFunction.ReLu else None

    def infer(self, x: TensorInfo) -> TensorInfo:
        if self.function in _DEFINED_FOR_INTEGERS:
            expect_numbers(x)
        else:
            expect_real(x)
        return x

    def compute(self, x: Array) -> Array:
        return _ACTIVATIONS[self.function](x, float(self.a), float(self.b))


@frozen
class Prelu(Broadcasting):
    """A leaky ReLU whose slope is a tensor: x if x > 0, else alpha * x. The two inputs broadcast."""

    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "alpha")

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        expect_numbers(a)
        return super().infer(a, b)

    def compute(self, x: Array, alpha: Array) -> Array:
        return np.asarray(np.maximum(x, 0) + alpha * np.minimum(x, 0))
