"""Expansions of the mathematical functions. Identities stand in for case distinctions, which would be slow."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from armconv import layers
from armconv.kernels.special import ERF_POLYNOMIAL
from armconv.layers import ActivationFunction, MathOperation
from armconv.layers.composites import GELU_CUBIC, GELU_SLOPE
from armconv.lowering import Tensor, arithmetic
from armconv.lowering.arithmetic import absolute, clip, exp, floor, linear, log, sigmoid, sin, sqrt, square, tanh
from armconv.lowering.idioms import WHOLE_FLOATS
from armconv.lowering.value_ranges import value_range
from armconv.rewrite import MatchContext, Replacement, rule

# Up to it, adding pi / 2 rounds an angle by less than 1e-6.
_SMALL_ANGLE = 16
# Beyond it, 1 + x * x is x * x in float32.
_LARGE = 1e8
# Up to it, three terms of a series give log1p to float32's precision.
_SMALL = 0.125
# GELU is x * sigmoid(g(x)). These minimax fits of g are within 9e-7 and 1.6e-4 of the result's peak.
# Each grows without bound, so the sigmoid stays at 0 and 1 beyond the range that was fitted.
_GELU_FRACTION = (10.7781471, -8.20262581, -1.63904415, 0.161179387)
_COARSE_GELU_POLYNOMIAL = (1.59718372, 7.07573678e-2)


def _odd_polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The coefficients are those of x, x**3, x**5 and so on.

    The inner steps take ratios of neighbours, as the small coefficients themselves would vanish in float16.
    """
    first, *others = coefficients
    squared = square(x)
    term = squared
    for lower, higher in reversed(list(itertools.pairwise(others))):
        term = linear(term, higher / lower, 1) * squared
    return linear(term, others[0], first) * x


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


def _atan(x: Tensor) -> Tensor:
    return _multiple_of_atan(_half_tangent(x), 2)


def _asin(x: Tensor) -> Tensor:
    return _multiple_of_atan(x / linear(sqrt(linear(x, -1, 1) * linear(x, 1, 1)), 1, 1), 2)


def _acos(x: Tensor) -> Tensor:
    return _multiple_of_atan(sqrt(linear(x, -1, 1)) / linear(sqrt(linear(x, 1, 1)), 1, math.sqrt(2)), 4)


def _expm1(x: Tensor) -> Tensor:
    return tanh(linear(x, 0.5)) * linear(exp(x), 1, 1)


def _log1p_in_domain(x: Tensor) -> Tensor:
    """For a small x the two logarithms cancel exactly, and leave the series."""
    small = clip(x, -_SMALL, _SMALL)
    series = _odd_polynomial(small / linear(small, 1, 2), (2, 2 / 3, 2 / 5))
    return log(linear(x, 1, 1)) - log(linear(small, 1, 1)) + series


def _beyond_domain_of_log(x: Tensor) -> Tensor:
    """0 for a positive x, -inf for 0, and NaN for a negative x. CpuAcc's own Log is finite for those two."""
    infinite_unless_positive = linear(1 / arithmetic.is_positive(x), -1, 1)
    nan_if_negative = sqrt(clip(x, high=0))
    return infinite_unless_positive + nan_if_negative


def _log1p(x: Tensor) -> Tensor:
    if value_range(x.slot).low > -1:
        return _log1p_in_domain(x)
    return _log1p_in_domain(x) + _beyond_domain_of_log(linear(x, 1, 1))


def _cosh(x: Tensor) -> Tensor:
    return exp(linear(x, 1, -math.log(2))) + exp(linear(x, -1, -math.log(2)))


def _sinh(x: Tensor) -> Tensor:
    return tanh(x) * _cosh(x)


def _asinh(x: Tensor) -> Tensor:
    size = absolute(x)
    return _sign(x) * _log1p_in_domain(size * linear(_half_tangent(size), 1, 1))


def _acosh(x: Tensor) -> Tensor:
    above = linear(x, 1, -1)
    return _log1p_in_domain(above + sqrt(above) * sqrt(linear(x, 1, 1)))


def _atanh(x: Tensor) -> Tensor:
    return linear(_log1p(x) - _log1p(linear(x, -1)), 0.5)


def _cos(x: Tensor) -> Tensor:
    if value_range(x.slot).magnitude <= _SMALL_ANGLE:
        return sin(linear(x, 1, math.pi / 2))
    # Halving is exact, however large the angle.
    rough = linear(square(sin(linear(x, 0.5))), -2, 1)
    # Near -1 that has four times the error of CpuAcc's Sin. One Newton step towards cos² + sin² = 1 removes it.
    return rough * linear(square(rough) + square(sin(x)), -0.5, 1.5)


def _tan(x: Tensor) -> Tensor:
    return sin(x) / _cos(x)


def _erf(x: Tensor) -> Tensor:
    """The polynomial rises everywhere, so x needs no clipping, which would lose a NaN."""
    return tanh(_odd_polynomial(x, ERF_POLYNOMIAL))


def _erfc(x: Tensor) -> Tensor:
    return linear(_erf(x), -1, 1)


def spelled_out_gelu(x: Tensor, coarse: bool = False) -> Tensor:
    """The erf form of GELU, for releases without that activation. A `coarse` one is for float16 and 8 bits."""
    # A Sigmoid costs a third of a TanH, and only it reaches zero on GpuAcc, which a large negative x needs.
    return x * sigmoid(_odd_polynomial(x, _COARSE_GELU_POLYNOMIAL) if coarse else _logit_of_phi(x))


def _logit_of_phi(x: Tensor) -> Tensor:
    """x over a quadratic in 1 / (x * x + pole). Between -3 and 3, HardSwish is a quadratic in a single layer."""
    pole, numerator, slope, shift = _GELU_FRACTION
    fraction = numerator / linear(square(x), 1, pole)
    return x / linear(arithmetic.activation(fraction, ActivationFunction.HardSwish), slope, shift)


def _gelu_tanh(x: Tensor) -> Tensor:
    return x * sigmoid(x * linear(square(x), GELU_CUBIC * GELU_SLOPE, GELU_SLOPE))


def _softplus(x: Tensor) -> Tensor:
    decay = exp(linear(absolute(x), -1))
    return arithmetic.relu(x) + log(linear(decay, 1, 1))


def _softsign(x: Tensor) -> Tensor:
    return x / linear(absolute(x), 1, 1)


def _sign(x: Tensor) -> Tensor:
    return floor(clip(x, -1, 0)) - floor(linear(clip(x, 0, 1), -1))


def _round(x: Tensor) -> Tensor:
    """Not by adding and subtracting a large number: that fails in float16, and invites the optimizer to cancel it."""
    bounded = clip(x, -WHOLE_FLOATS, WHOLE_FLOATS)
    below = floor(bounded)
    is_odd = below - linear(floor(linear(below, 0.5)), 2)
    side_of_half = _sign(linear(bounded - below, 1, -0.5))
    return below + arithmetic.is_positive(side_of_half + is_odd) + (x - bounded)


_EXPANSIONS: dict[MathOperation, Callable[[Tensor], Tensor]] = {
    MathOperation.Acos: _acos,
    MathOperation.Acosh: _acosh,
    MathOperation.Asin: _asin,
    MathOperation.Asinh: _asinh,
    MathOperation.Atan: _atan,
    MathOperation.Atanh: _atanh,
    MathOperation.Cos: _cos,
    MathOperation.Cosh: _cosh,
    MathOperation.Erf: _erf,
    MathOperation.Erfc: _erfc,
    MathOperation.Expm1: _expm1,
    MathOperation.GeluTanh: _gelu_tanh,
    MathOperation.Log1p: _log1p,
    MathOperation.Round: _round,
    MathOperation.Sign: _sign,
    MathOperation.Sinh: _sinh,
    MathOperation.Softplus: _softplus,
    MathOperation.Softsign: _softsign,
    MathOperation.Tan: _tan,
}


@rule(layers.MathFunction)
def expand_math_function(context: MatchContext[layers.MathFunction]) -> Replacement:
    """The function in terms of those that Arm NN has."""
    return _EXPANSIONS[context.kind.operation](context.x)


@rule(layers.Remainder)
def expand_remainder(context: MatchContext[layers.Remainder]) -> Replacement:
    """a - quotient * b, which is as exact as the last bit of a."""
    a, b = context.inputs
    quotient = arithmetic.floor_divide(a, b) if context.kind.floored else arithmetic.truncate(a / b)
    return a - quotient * b
