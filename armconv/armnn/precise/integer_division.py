"""Exact quotients and remainders of Signed32 tensors, made of divisions in float32.

No backend's own integer division can be relied on, and a GPU's float division may be off by 2.5 last places.
"""

from __future__ import annotations

import numpy as np

from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.lowering.value_ranges import value_range

# Below this dividend, the errors of a float division are smaller than the gap from one quotient to the next.
SMALL_DIVIDEND = 2**20
# More than the relative error of a float division.
_ERROR = 2.0**-21
# Float32 holds every multiple of this that fits 32 bits.
_COARSEST_STEP = 2**8
_LOWEST = int(np.iinfo(np.int32).min)


def truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    """a / b, rounded toward zero."""
    if _is_small(a):
        # A slightly smaller divisor keeps a whole quotient from coming out just below its value.
        return _as_integers(arithmetic.to_float(a) / arithmetic.linear(arithmetic.to_float(b), 1 - _ERROR))
    return _long_division(a, b)


def floored_quotient(a: Tensor, b: Tensor, target: Target) -> Tensor:
    """a / b, rounded down."""
    if _is_small(a):
        divisor = arithmetic.to_float(b)
        # Half a unit keeps the quotient away from whole numbers.
        dividend = arithmetic.to_float(a) + arithmetic.clip(divisor, -0.5, 0.5)
        return _as_integers(arithmetic.floor(dividend / divisor))
    if _is_large_power_of_two(b):
        divide = _shift_by_estimate if target.has(layers.Cast) else _shift_bit_by_bit
        return divide(a, int(b.item()))
    quotient = _long_division(a, b)
    return quotient - _differs_in_sign(a - quotient * b, b)


def remainder(a: Tensor, b: Tensor, floored: bool) -> Tensor:
    """What is left of a / b. It has the sign of b if `floored`, and otherwise that of a."""
    if floored and ((_is_small(a) and _is_small(b)) or _is_large_power_of_two(b)):
        return a - arithmetic.floor_divide(a, b) * b
    # A floored quotient times b could overflow.
    left = a - a / b * b
    return left + _differs_in_sign(left, b) * b if floored else left


def _is_small(x: Tensor) -> bool:
    return value_range(x.slot).magnitude < SMALL_DIVIDEND


def _is_large_power_of_two(x: Tensor) -> bool:
    return x.has_value and x.size == 1 and x.item() >= _COARSEST_STEP and int(x.item()).bit_count() == 1


def _as_integers(whole: Tensor) -> Tensor:
    return arithmetic.cast(whole, DataType.Signed32)


def _differs_in_sign(left: Tensor, divisor: Tensor) -> Tensor:
    """1 where one is negative and the other positive, and otherwise 0."""
    return arithmetic.maximum(arithmetic.sign(left) * -arithmetic.sign(divisor), 0)


def _long_division(a: Tensor, b: Tensor) -> Tensor:
    """The truncated quotient, from two estimates that are each a little too small, and a last correction of 0 or 1.

    It computes on negative numbers, since the lowest integer has no positive counterpart.
    """
    left = arithmetic.minimum(a, -a)
    divisor = arithmetic.minimum(b, -b)
    larger_divisor = arithmetic.linear(arithmetic.to_float(divisor), 1 + 2 * _ERROR)
    estimates = []
    for _ in range(2):
        estimate = _as_integers(arithmetic.absolute(arithmetic.to_float(left) / larger_divisor))
        left = left - estimate * divisor
        estimates.append(estimate)
    fits_once_more = arithmetic.clip(divisor - left, -1, 0) + 1
    negated = -estimates[0] - estimates[1] - fits_once_more
    return negated * (arithmetic.sign(a) * -arithmetic.sign(b))


def _shift_by_estimate(x: Tensor, divisor: int) -> Tensor:
    """The floored quotient by a power of two. Rounding x to float32 can only make that too large by 1."""
    real = arithmetic.floor(arithmetic.linear(arithmetic.to_float(x), 1 / divisor))
    lowest = _LOWEST // divisor
    estimate = _as_integers(arithmetic.clip(real, lowest, -lowest - 1))
    return estimate + arithmetic.clip(x - estimate * divisor, -1, 0)


def _shift_bit_by_bit(x: Tensor, divisor: int) -> Tensor:
    """The same without floats, for a release that has no Cast."""
    is_negative = -arithmetic.clip(x, -1, 0)
    left = x - is_negative * _LOWEST
    quotient = is_negative * (_LOWEST // divisor)
    weight = -_LOWEST // 2
    while weight >= divisor:
        bit = arithmetic.clip(left - (weight - 1), 0, 1)
        left = left - bit * weight
        quotient = quotient + bit * (weight // divisor)
        weight //= 2
    return quotient
