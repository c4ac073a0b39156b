"""Logarithms. CpuAcc's Log is off by up to 2e-6, however small its result, and reads any operand as a normal float."""

from __future__ import annotations

import functools
import math

import numpy as np

from armconv.armnn.precise.polynomials import fit_odd, odd_polynomial, polynomial
from armconv.ir.graph import DataType
from armconv.ir.lowering import Tensor, arithmetic, indexing
from armconv.ir.lowering.arithmetic import FLOAT_MAX, FLOAT_TINY, absolute, clip, floor, linear, log, relu, sqrt, square
from armconv.ir.lowering.value_ranges import ordinary_range

# The 16th root of every positive finite float32 lies between these, which even float16 holds.
_DEEP_ROOT_BOUNDS = (2.0**-10, 2.0**9)
_LN2 = math.log(2)
# It has 15 bits, so its product with any exponent is exact.
_SHORT_LN2 = round(_LN2 * 2**15) / 2**15
_LOWEST_EXPONENT = -149
_HIGHEST_EXPONENT = 128
# After this many roots every float32 is within 11% of 1.
_ROOTS = 10


@functools.cache
def _atanh_coefficients() -> list[float]:
    """The odd polynomial for 2 * atanh(s)."""
    return fit_odd(lambda s: 2 * np.arctanh(s), 5, 1 / 3)


def log1p_near_zero(x: Tensor) -> Tensor:
    """log(1 + x) for x from -1/2 to 1, by a series."""
    return odd_polynomial(x / linear(x, 1, 2), _atanh_coefficients())


def log_above_two(x: Tensor) -> Tensor:
    """log(x / 2) from 2 on, and 0 below."""
    # Unlike a Maximum, a ReLu keeps a NaN on GpuAcc.
    return linear(log(linear(relu(linear(x, 1, -2)), 1, 2)), 1, -_LN2)


def log_in_pieces(x: Tensor, less_one: Tensor) -> Tensor:
    """log(x), given x - 1 too. A series covers the range from 1/2 to 2, and Log layers what lies outside it."""
    values = ordinary_range(x.slot)
    result = log1p_near_zero(clip(less_one, -0.5, 1)) + log_above_two(x)
    if values.low >= 0.5 and not values.may_be_nan:
        return result
    return result + linear(log(arithmetic.minimum(x, 0.5)), 1, _LN2)


def log_of_any(x: Tensor) -> Tensor:
    """log(x) from Log layers that read only positive normal numbers."""
    result = log(clip(x, FLOAT_TINY, FLOAT_MAX))
    if ordinary_range(x.slot).low < FLOAT_TINY:
        # This is 1/2 for every normal number.
        subnormal = clip(linear(x, 0.5 / FLOAT_TINY), 2.0**-24, 0.5)
        result = result + linear(log(subnormal), 1, _LN2)
    return result + _beyond_domain(x)


def deep_root(x: Tensor) -> tuple[Tensor, Tensor]:
    """The 16th root, and the same with bounds that change it only where x is 0 or infinite."""
    root = absolute(sqrt(sqrt(sqrt(sqrt(x)))))
    return root, clip(root, *_DEEP_ROOT_BOUNDS)


def _beyond_domain(x: Tensor) -> Tensor:
    """0 for a positive finite x, and otherwise log(x)."""
    root, bounded = deep_root(x)
    return (root - bounded) / clip(root, 0, 1)


def rounded_log(x: Tensor) -> Tensor:
    """log(x), nearly always rounded to the nearest float32, as k * log(2) + log(x / 2**k)."""
    finite = clip(x, 0, FLOAT_MAX)
    exponent = _nearest_exponent(finite)
    excess = linear(_divided_by_power_of_two(finite, exponent), 1, -1)
    ratio = excess / linear(excess, 1, 2)
    # The exact excess comes first, so that only a small correction is rounded.
    correction = ratio * (excess - polynomial(square(ratio), (0, 2 / 3, 2 / 5, 2 / 7, 2 / 9)))
    rest = excess - (correction - linear(exponent, _LN2 - _SHORT_LN2))
    return linear(exponent, _SHORT_LN2) + rest + _beyond_domain(x)


def _nearest_exponent(x: Tensor) -> Tensor:
    """log2(x), rounded. For r near 1, log(r) is about 2 - 4 / (r + 1)."""
    root = x
    for _ in range(_ROOTS):
        root = sqrt(root)
    scale = 2**_ROOTS / _LN2
    estimate = linear(4 / linear(root, 1, 1), -scale, 2 * scale + 0.5)
    return floor(clip(estimate, _LOWEST_EXPONENT, _HIGHEST_EXPONENT))


def _divided_by_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """x / 2**exponent, by two exact factors from tables, as one alone could overflow."""
    exponents = np.arange(_LOWEST_EXPONENT, _HIGHEST_EXPONENT + 1)
    position = arithmetic.cast(linear(exponent, 1, -_LOWEST_EXPONENT), DataType.Signed32)
    # A NaN may be cast to any integer.
    position = clip(position, 0, len(exponents) - 1)
    for part in (exponents // 2, exponents - exponents // 2):
        x = x * indexing.gather(x.constant_like(0.5**part), position)
    return x
