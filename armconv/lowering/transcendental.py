"""Inverse trigonometric and hyperbolic functions. Identities stand in for case distinctions, which would be slow."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from armconv.lowering.arithmetic import absolute, clip, exp, linear, log, sign, sqrt, square, tanh
from armconv.lowering.tensor import Tensor

# Beyond it, 1 + x * x is x * x in float32.
_LARGE = 1e8
# Up to it, three terms of a series give log1p to float32's precision.
_SMALL = 0.125


def _odd_polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The coefficients are those of x, x**3, x**5 and so on."""
    *lower, second, highest = coefficients
    squared = square(x)
    total = linear(squared, highest, second)
    for coefficient in reversed(lower):
        total = linear(total * squared, 1, coefficient)
    return total * x


@functools.cache
def _atan_coefficients() -> list[float]:
    """Within 2e-8 on [-1, 1]."""
    fit = np.polynomial.Chebyshev.interpolate(lambda u: np.arctan(np.sqrt(u)) / np.sqrt(u), 8, domain=[0, 1])
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def _multiple_of_atan(tangent: Tensor, factor: int) -> Tensor:
    """The tangent must be within [-1, 1]."""
    return _odd_polynomial(tangent, [factor * coefficient for coefficient in _atan_coefficients()])


def _half_tangent(x: Tensor) -> Tensor:
    """tan(atan(x) / 2)."""
    x = clip(x, -_LARGE, _LARGE)
    return x / linear(sqrt(linear(square(x), 1, 1)), 1, 1)


def atan(x: Tensor) -> Tensor:
    return _multiple_of_atan(_half_tangent(x), 2)


def asin(x: Tensor) -> Tensor:
    return _multiple_of_atan(x / linear(sqrt(linear(x, -1, 1) * linear(x, 1, 1)), 1, 1), 2)


def acos(x: Tensor) -> Tensor:
    return _multiple_of_atan(sqrt(linear(x, -1, 1)) / linear(sqrt(linear(x, 1, 1)), 1, math.sqrt(2)), 4)


def expm1(x: Tensor) -> Tensor:
    return tanh(linear(x, 0.5)) * linear(exp(x), 1, 1)


def log1p(x: Tensor) -> Tensor:
    """For a small x the two logarithms cancel exactly, and leave the series."""
    small = clip(x, -_SMALL, _SMALL)
    series = _odd_polynomial(small / linear(small, 1, 2), (2, 2 / 3, 2 / 5))
    return log(linear(x, 1, 1)) - log(linear(small, 1, 1)) + series


def cosh(x: Tensor) -> Tensor:
    return exp(linear(x, 1, -math.log(2))) + exp(linear(x, -1, -math.log(2)))


def sinh(x: Tensor) -> Tensor:
    return tanh(x) * cosh(x)


def asinh(x: Tensor) -> Tensor:
    size = absolute(x)
    return sign(x) * log1p(size * linear(_half_tangent(size), 1, 1))


def acosh(x: Tensor) -> Tensor:
    above = linear(x, 1, -1)
    return log1p(above + sqrt(above) * sqrt(linear(x, 1, 1)))


def atanh(x: Tensor) -> Tensor:
    return linear(log1p(x) - log1p(linear(x, -1)), 0.5)
