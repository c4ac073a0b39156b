"""Expansions of the mathematical functions. Identities stand in for case distinctions, which would be slow."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from armconv.armnn.precise import logarithms, remainders, tails, trigonometry
from armconv.armnn.precise.polynomials import fit_odd, odd_polynomial
from armconv.base.targets import LOG_AND_SIN_SINCE
from armconv.ir import layers
from armconv.ir.graph import Mark
from armconv.ir.kernels.special import ERF_POLYNOMIAL
from armconv.ir.layers import ActivationFunction, MathOperation
from armconv.ir.layers.composites import GELU_CUBIC, GELU_SLOPE
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.lowering.arithmetic import (
    absolute,
    clip,
    exp,
    floor,
    linear,
    log,
    minimum,
    sigmoid,
    sin,
    sqrt,
    square,
    tanh,
)
from armconv.ir.lowering.idioms import LARGEST_ODD_FLOAT
from armconv.ir.lowering.sensitivity import is_noisy, keeps_source_rounding, small_values_matter
from armconv.ir.lowering.value_ranges import ordinary_range, value_range
from armconv.ir.rewrite import MatchContext, Replacement, rule

# Up to it, adding pi / 2 rounds an angle by less than 1e-6.
_SMALL_ANGLE = 16
# Beyond it, 1 + x * x is x * x in float32.
_LARGE = 1e8
# GELU is x * sigmoid(g(x)). These minimax fits of g are within 9e-7 and 1.6e-4 of the result's peak.
# Each grows without bound, so the sigmoid stays at 0 and 1 beyond the range that was fitted.
_GELU_FRACTION = (10.7781471, -8.20262581, -1.63904415, 0.161179387)
_COARSE_GELU_POLYNOMIAL = (1.59718372, 7.07573678e-2)


@functools.cache
def _atan_coefficients() -> list[float]:
    """The odd polynomial for atan, within 2e-8 on [-1, 1]."""
    return fit_odd(np.arctan, 9, 1)


def _multiple_of_atan(tangent: Tensor, factor: int) -> Tensor:
    """The tangent must be within [-1, 1]."""
    return odd_polynomial(tangent, [factor * coefficient for coefficient in _atan_coefficients()])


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


def _log1p(x: Tensor) -> Tensor:
    return logarithms.log_in_pieces(linear(x, 1, 1), x)


def _cosh(x: Tensor) -> Tensor:
    # exp(x) itself would overflow too early.
    root = exp(linear(absolute(x), 0.5))
    return linear(root, 0.5) * root + 0.5 / square(root)


def _sinh(x: Tensor) -> Tensor:
    return tanh(x) * _cosh(x)


def _log_beyond_large(size: Tensor) -> Tensor:
    """What asinh and acosh gain from `_LARGE` on, where twice their operand could overflow."""
    return logarithms.log_above_two(linear(size, 2 / _LARGE))


def _asinh(x: Tensor) -> Tensor:
    size = clip(absolute(x), 0, _LARGE)
    return _sign(x) * (_log1p(size * linear(_half_tangent(size), 1, 1)) + _log_beyond_large(absolute(x)))


def _acosh(x: Tensor) -> Tensor:
    above = linear(minimum(x, _LARGE), 1, -1)
    root = sqrt(above)
    return _log1p(root * (root + sqrt(linear(above, 1, 2)))) + _log_beyond_large(x)


def _atanh(x: Tensor) -> Tensor:
    return linear(_log1p(x) - _log1p(linear(x, -1)), 0.5)


def _cos(x: Tensor) -> Tensor:
    if value_range(x.slot).magnitude <= _SMALL_ANGLE:
        return sin(linear(x, 1, math.pi / 2))
    # Halving is exact, however large the angle.
    rough = linear(square(sin(linear(x, 0.5))), -2, 1)
    # Near -1 that has four times the error of CpuAcc's Sin. One Newton iteration towards cos² + sin² = 1 removes it.
    return rough * linear(square(rough) + square(sin(x)), -0.5, 1.5)


def _tan(x: Tensor) -> Tensor:
    return sin(x) / _cos(x)


def _erf(x: Tensor) -> Tensor:
    """The polynomial rises everywhere, so x needs no clipping, which would lose a NaN."""
    return tanh(odd_polynomial(x, ERF_POLYNOMIAL))


def _erfc(x: Tensor) -> Tensor:
    return linear(_erf(x), -1, 1)


def _erfc_with_tail(x: Tensor) -> Tensor:
    return tails.erfc_of_size(arithmetic.relu(x)) - _erf(minimum(x, 0))


def spelled_out_gelu(x: Tensor, coarse: bool = False) -> Tensor:
    """The erf form of GELU, for releases without that activation. A `coarse` one is for float16 and 8 bits."""
    # A Sigmoid costs a third of a TanH, and only it reaches zero on GpuAcc, which a large negative x needs.
    return x * sigmoid(odd_polynomial(x, _COARSE_GELU_POLYNOMIAL) if coarse else _logit_of_phi(x))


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
    """x rounded to the nearest whole number, and halves to the even one.

    Adding and subtracting a large number would fail in float16, and invite the optimizer to cancel it.
    """
    bounded = clip(x, -LARGEST_ODD_FLOAT, LARGEST_ODD_FLOAT)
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
    MathOperation.Expm1: tails.expm1,
    MathOperation.GeluTanh: _gelu_tanh,
    MathOperation.Log1p: _log1p,
    MathOperation.Round: _round,
    MathOperation.Sign: _sign,
    MathOperation.Sinh: _sinh,
    MathOperation.Softplus: _softplus,
    MathOperation.Softsign: _softsign,
    MathOperation.Tan: _tan,
}


# These take the place of the above where `_needs_precise_form` says so.
_PRECISE_EXPANSIONS: dict[MathOperation, Callable[[Tensor], Tensor]] = {
    MathOperation.Cos: trigonometry.cosine,
    MathOperation.Erfc: _erfc_with_tail,
    MathOperation.Softplus: tails.softplus,
    MathOperation.Tan: lambda x: trigonometry.sine(x) / trigonometry.cosine(x),
}


def _needs_precise_form(context: MatchContext[layers.MathFunction]) -> bool:
    x = context.x.slot
    result = context.layer.output
    match context.kind.operation:
        case MathOperation.Erfc | MathOperation.Softplus:
            return small_values_matter(result) and ordinary_range(x).magnitude > 1
        case MathOperation.Cos | MathOperation.Tan if context.target.before(LOG_AND_SIN_SINCE):
            return False
        case MathOperation.Cos:
            return trigonometry.needs_reduction(x, result)
        case MathOperation.Tan:
            return not is_noisy(x) and (ordinary_range(x).magnitude > 1 or keeps_source_rounding(result))
    return False


@rule(layers.MathFunction)
def expand_math_function(context: MatchContext[layers.MathFunction]) -> Replacement:
    """The function in terms of those that Arm NN has."""
    operation = context.kind.operation
    if not _needs_precise_form(context):
        return _EXPANSIONS[operation](context.x)
    context.layer.marks |= Mark.NEEDS_FLOAT32
    result = _PRECISE_EXPANSIONS[operation](arithmetic.to_float(context.x))
    return arithmetic.cast(result, context.info.dtype)


@rule(layers.Remainder)
def expand_remainder(context: MatchContext[layers.Remainder]) -> Replacement:
    """Compute a - quotient * b where that is exact, or loses only the last bit of a noisy a. Else, divide longhand."""
    a, b = context.inputs
    if is_noisy(a.slot) or _is_whole_power_of_two(b):
        quotient = arithmetic.floor_divide(a, b) if context.kind.floored else arithmetic.truncate(a / b)
        return a - quotient * b
    context.layer.marks |= Mark.NEEDS_FLOAT32
    result = remainders.remainder(arithmetic.to_float(a), arithmetic.to_float(b), context.kind.floored)
    return arithmetic.cast(result, context.info.dtype)


def _is_whole_power_of_two(x: Tensor) -> bool:
    if not x.has_value:
        return False
    fractions, exponents = np.frexp(np.abs(x.value))
    return bool((fractions == 0.5).all() and (exponents > 0).all())
