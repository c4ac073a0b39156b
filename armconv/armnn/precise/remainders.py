"""The exact remainder of two floats, by long division."""

from __future__ import annotations

import math

import numpy as np

from armconv.ir.layers import ActivationFunction
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.lowering.arithmetic import FLOAT_MAX, absolute, clip, floor, is_positive, linear
from armconv.ir.lowering.value_ranges import ordinary_range

_FRACTION_BITS = 23
_SMALLEST_SUBNORMAL = 2.0**-149
# A digit of the quotient has an exact product with either half of any divisor.
_DIGIT_BITS = 10


def remainder(a: Tensor, b: Tensor, floored: bool) -> Tensor:
    """The remainder of a / b. It has the sign of b if `floored`, and otherwise that of a."""
    divisor = absolute(b)
    rest = _long_division(absolute(a), divisor)
    # A digit is off by one where a division rounds across a whole number.
    rest = rest + divisor * is_positive(linear(rest, -1))
    rest = rest - divisor * linear(is_positive(divisor - rest), -1, 1)
    if ordinary_range(divisor.slot).includes(0):
        rest = rest + 0 / divisor
    if ordinary_range(a.slot).low < 0:
        rest = rest * arithmetic.sign(a)
    if not floored:
        return rest
    return rest + b * is_positive(rest * linear(arithmetic.sign(b), -1))


def _long_division(dividend: Tensor, divisor: Tensor) -> Tensor:
    """Take multiples of the divisor off, a digit of the quotient at a time, from the highest that the ranges allow."""
    bits = _FRACTION_BITS - _significant_bits(divisor)
    pieces = [divisor] if bits >= _DIGIT_BITS else _halves(divisor)
    bits = max(bits, _DIGIT_BITS)
    stages = [(divisor, pieces)]
    for _ in range(int(math.log2(_largest_quotient(dividend, divisor))) // bits):
        multiple, pieces = stages[-1]
        stages.append((linear(multiple, 2**bits), [_finite(linear(piece, 2**bits)) for piece in pieces]))
    rest = dividend
    for multiple, pieces in reversed(stages):
        digit = floor(clip(rest / multiple, -1, 2**bits))
        for piece in pieces:
            # A larger piece has the digit 0, and may be infinite under a load option for float16.
            rest = rest - digit * arithmetic.minimum(piece, dividend)
    return rest


def _largest_quotient(dividend: Tensor, divisor: Tensor) -> float:
    largest = min(ordinary_range(dividend.slot).high, FLOAT_MAX)
    return max(largest / max(ordinary_range(divisor.slot).low, _SMALLEST_SUBNORMAL), 1)


def _significant_bits(x: Tensor) -> int:
    """The most bits that an element has, from its highest 1 to its lowest."""
    if x.has_value:
        fractions, _ = np.frexp(x.value)
        for bits in range(1, _FRACTION_BITS + 1):
            if not (np.ldexp(fractions, bits) % 1).any():
                return bits
    return _FRACTION_BITS + 1


def _halves(x: Tensor) -> list[Tensor]:
    """Veltkamp's split into a piece of 12 bits and the rest. The piece is below x, so that no multiple overflows."""
    scale = 2**13
    small = linear(x, (1 - 2.0**-11) / scale)
    spread = linear(small, 2**12 + 1)
    high = linear(spread - (spread - small), scale)
    return [high, x - high]


def _finite(x: Tensor) -> Tensor:
    return arithmetic.activation(x, ActivationFunction.BoundedReLu, FLOAT_MAX, -FLOAT_MAX)
