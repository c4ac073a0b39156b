"""Powers. CpuAcc's Power is exp(y * log(x)), with all the bugs of its Log."""

from __future__ import annotations

import math

from armconv.armnn.precise.logarithms import deep_root, log_in_pieces
from armconv.ir import layers
from armconv.ir.graph import OutputSlot
from armconv.ir.layers import ActivationFunction, BinaryOperation
from armconv.ir.layers.rules import broadcast_shapes
from armconv.ir.lowering import Tensor, arithmetic, shaping
from armconv.ir.lowering.arithmetic import FLOAT_MAX, absolute, clip, exp, floor, is_positive, linear, log, sqrt, square
from armconv.ir.lowering.sensitivity import is_noisy, small_values_matter
from armconv.ir.lowering.value_ranges import ordinary_range

# The exponent multiplies the error of CpuAcc's Log, which stays near 1e-5 up to here.
LARGEST_ROUGH_EXPONENT = 8
# Beyond it, only the powers of 0 and 1 are exact in float32.
_LARGEST_EXACT_EXPONENT = 127
# The root of every positive finite float32 lies between these, and is a normal number.
_ROOT_BOUNDS = (2.0**-75, 2.0**64)
# No root of a float32 overflows when it is raised to this, or to its negative.
_HARMLESS_EXPONENT = 1.5


def is_fractional(exponent: OutputSlot) -> bool:
    """Whether it is a constant with no whole number in it."""
    return exponent.constant is not None and bool((exponent.constant % 1).all())


def must_be_exact(exponent: OutputSlot, result: OutputSlot) -> bool:
    """Whether the power may be one that float32 holds, such as 2**15, in a place where that shows."""
    return not is_fractional(exponent) and not is_noisy(result) and small_values_matter(result)


def power(x: Tensor, y: Tensor, exact: bool) -> Tensor:
    """x ** y without a Power layer. If `exact`, whole and half powers are products."""
    if is_fractional(y.slot):
        return _by_logarithm(x, y)
    magnitude = _by_products if exact else _by_logarithm
    if ordinary_range(x.slot).low >= 0:
        return magnitude(x, y)
    return magnitude(absolute(x), y) * _sign_of_power(x, y)


def is_small_fraction(exponent: Tensor) -> bool:
    """Whether `fractional_power` takes this exponent."""
    values = ordinary_range(exponent.slot)
    return is_fractional(exponent.slot) and not values.includes(0) and values.magnitude <= LARGEST_ROUGH_EXPONENT


def fractional_power(x: Tensor, y: Tensor) -> Tensor:
    """x ** y in few layers, as for a picture's gamma, by a Power that reads and gives only normal numbers."""
    exponents = ordinary_range(y.slot)
    squarings = max(math.ceil(math.log2(2 * exponents.magnitude / _HARMLESS_EXPONENT)), 0)
    base = clip(sqrt(x), *_ROOT_BOUNDS)
    result = base.combine(layers.ElementwiseBinary(BinaryOperation.Power), linear(y, 2 / 2**squarings))
    for _ in range(squarings):
        result = square(result)
    root, bounded = deep_root(x)
    # This is 1, but where x is 0, negative or not finite.
    beyond = root / bounded
    return result * beyond if exponents.low > 0 else result / beyond


def _by_logarithm(x: Tensor, y: Tensor) -> Tensor:
    is_rough_enough = x.has_value or ordinary_range(y.slot).magnitude <= LARGEST_ROUGH_EXPONENT
    logarithm = log(x) if is_rough_enough else log_in_pieces(x, linear(x, 1, -1))
    if ordinary_range(y.slot).includes(0) and not is_fractional(y.slot):
        # 0 ** 0 is 1, where 0 * inf would be NaN.
        logarithm = arithmetic.activation(logarithm, ActivationFunction.BoundedReLu, FLOAT_MAX, -FLOAT_MAX)
    return exp(logarithm * y)


def _by_products(x: Tensor, y: Tensor) -> Tensor:
    """Square and multiply, over the bits of the exponent."""
    size = absolute(y)
    bounded = clip(size, 0, _LARGEST_EXACT_EXPONENT)
    result = x.constant_like(1)
    taken = size.constant_like(0)
    for bit in reversed(range(int(ordinary_range(bounded.slot).high).bit_length())):
        leading = floor(linear(bounded, 0.5**bit))
        result = square(result) * _one_unless(leading - linear(taken, 2), x)
        taken = leading
    if not ordinary_range(y.slot).is_whole:
        half = floor(linear(bounded - taken, 2))
        result = result * _one_unless(half, sqrt(x))
        taken = taken + linear(half, 0.5)
    rest = size - taken
    if not rest.is_filled_with(0):
        result = result * _by_logarithm(x, rest)
    if ordinary_range(y.slot).low < 0:
        is_negative = is_positive(linear(y, -1))
        result = _one_unless(linear(is_negative, -1, 1), result) / _one_unless(is_negative, result)
    return shaping.broadcast_to(result, broadcast_shapes(x.shape, y.shape))


def _one_unless(is_chosen: Tensor, size: Tensor) -> Tensor:
    """The size where `is_chosen` is 1, and 1 where it is 0. Unlike a product, bounds can hide an infinity."""
    is_skipped = linear(is_chosen, -1, 1)
    return arithmetic.maximum(arithmetic.minimum(size, 1 / is_skipped), is_skipped)


def _sign_of_power(x: Tensor, y: Tensor) -> Tensor:
    """For a negative x, -1 if y is odd and NaN if it has a fraction. Otherwise 1."""
    odd = y - linear(floor(linear(y, 0.5)), 2)
    is_negative = is_positive(linear(x, -1))
    sign = linear(odd * is_negative, -2, 1)
    if ordinary_range(y.slot).is_whole:
        return sign
    size = absolute(y)
    return sign * sqrt(linear(is_positive(size - floor(size)) * is_negative, -2, 1))
