"""Sine and cosine of any finite angle, by the reduction of Payne and Hanek.

The angle is cut into digits. Each digit's unit is a known number of half turns, of which whole turns do not matter.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from armconv.armnn.precise.polynomials import fit_odd, odd_polynomial
from armconv.ir.graph import Array, OutputSlot
from armconv.ir.lowering import Tensor, arithmetic, reduction, shaping
from armconv.ir.lowering.arithmetic import FLOAT_MAX, absolute, clip, floor, linear
from armconv.ir.lowering.idioms import WHOLE_FLOATS
from armconv.ir.lowering.sensitivity import is_noisy, keeps_source_rounding, small_values_matter
from armconv.ir.lowering.value_ranges import ordinary_range

_PI = "3.1415926535897932384626433832795028841971693993751058209749445923078164"
# A float32 has at most three such digits that are not zero.
_DIGIT_BITS = 12
_LOWEST_UNIT = -2 * _DIGIT_BITS
# A unit's half turns are cut at these bits, so that sums of three products with digits are exact.
_PIECE_BITS = (10, 21, 32)
# Rounding would leave the sine of a right angle just below 1. With this factor it is clipped to 1.
_OVERSHOOT = 1 + 2.0**-23
# CpuAcc's Sin is off by up to 3e-8 of the angle, which is about 1e-5 and 1e-4 here.
_LARGEST_SHOWN_ANGLE = 256
_LARGEST_HIDDEN_ANGLE = 4096


@functools.cache
def _sine_coefficients() -> list[float]:
    """The odd polynomial for the sine of an angle in half turns."""
    return fit_odd(lambda turns: np.sin(np.pi * turns), 6, 0.51)


def needs_reduction(angle: OutputSlot, result: OutputSlot) -> bool:
    """Whether CpuAcc's Sin is too rough for this sine or cosine. It loses no more than a noisy angle has lost."""
    if is_noisy(angle):
        return False
    largest = _LARGEST_SHOWN_ANGLE if small_values_matter(result) else _LARGEST_HIDDEN_ANGLE
    return ordinary_range(angle).magnitude > largest or keeps_source_rounding(result)


def sine(x: Tensor) -> Tensor:
    """sin(x), with all its digits also near a multiple of pi."""
    return _sine_of_size(x, 0) * arithmetic.sign(x)


def cosine(x: Tensor) -> Tensor:
    """cos(x), with all its digits also where it is near 0."""
    return _sine_of_size(x, 0.5)


def _sine_of_size(x: Tensor, half_turns: float) -> Tensor:
    """sin(|x| + pi * half_turns)."""
    size = absolute(x).reshape([1, -1])
    largest = min(max(ordinary_range(x.slot).magnitude, 1), FLOAT_MAX)
    units = range(_LOWEST_UNIT, math.frexp(largest)[1], _DIGIT_BITS)
    digits, below_digits = _digits(size, units)
    first, second, third, last = (reduction.reduce_sum(digits * piece, [0]) for piece in _half_turns_in_pieces(units))
    coarse = _modulo_two(linear(first, 1, half_turns)) + second
    nearest = floor(linear(coarse, 1, 0.5))
    rest = ((coarse - nearest) + third) + (last + linear(below_digits, 2.0**_LOWEST_UNIT / math.pi))
    unsigned = odd_polynomial(rest, [_OVERSHOOT * coefficient for coefficient in _sine_coefficients()])
    result = clip(unsigned * linear(_modulo_two(nearest), -2, 1), -1, 1).reshape(x.shape)
    # The clips have lost an infinity or NaN.
    return result + linear(x, 0)


def _digits(size: Tensor, units: range) -> tuple[Tensor, Tensor]:
    """A row for each unit, which is a power of two, and the fraction of the lowest unit that is left.

    Nothing is scaled up before it is a fraction, so that a load option for float16 makes no infinity.
    """
    scales = np.array([[0.5 ** (unit + _DIGIT_BITS)] for unit in units[1:]])
    shifted = _next_digit(clip(size * scales, 0, WHOLE_FLOATS))
    lowest = _next_digit(shaping.along(shifted, 0, slice(1)))
    return floor(shaping.concat([lowest, shifted], 0)), lowest - floor(lowest)


def _next_digit(x: Tensor) -> Tensor:
    """The fraction of x, with its first digit before the point."""
    return linear(clip(x - floor(x), 0, 1), 2**_DIGIT_BITS)


def _modulo_two(x: Tensor) -> Tensor:
    return x - linear(floor(linear(x, 0.5)), 2)


def _half_turns_in_pieces(units: range) -> Array:
    """2**unit / pi, less whole turns, as a sum of four columns with a row for each unit."""
    # Imported only here, to keep the start quick.
    from fractions import Fraction

    rows = []
    for unit in units:
        rest = (Fraction(2) ** unit / Fraction(_PI) + 1) % 2 - 1
        pieces = []
        for bits in _PIECE_BITS:
            pieces.append(Fraction(round(rest * 2**bits), 2**bits))
            rest -= pieces[-1]
        rows.append([*pieces, rest])
    return np.array(rows, float).T[..., np.newaxis]
