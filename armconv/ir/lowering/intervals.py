"""Interval arithmetic that also tracks NaN and whole numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armconv.ir.graph import Array, DataType, TensorInfo

# Float32 holds every whole number up to this one.
MAX_EXACT_INTEGER = 2**24
_FLOAT_MAX = float(np.finfo(np.float32).max)
# Every function given to `image` is monotonic between these. HardSwish has its minimum at -1.5, and GELU near -0.752.
_TURNING_POINTS = np.array([-_FLOAT_MAX, -1.5, -1.0, -0.752, -0.0, 0.0, 1.0, _FLOAT_MAX])


@dataclass(frozen=True)
class ValueRange:
    """What the elements of a tensor can be. An infinite bound means that they can be that infinity."""

    low: float = -math.inf
    high: float = math.inf
    may_be_nan: bool = True
    # None has a fraction. Infinities and NaN have none.
    is_whole: bool = False
    # An infinity among them can come from a constant of the model, as that of an attention mask does.
    has_constant_infinity: bool = False

    @property
    def magnitude(self) -> float:
        """The largest absolute value."""
        return max(abs(self.low), abs(self.high))

    @property
    def may_be_infinite(self) -> bool:
        """Whether either infinity can occur."""
        return self.magnitude == math.inf

    @property
    def is_finite(self) -> bool:
        """Whether neither an infinity nor NaN can occur."""
        return not self.may_be_nan and not self.may_be_infinite

    def includes(self, number: float) -> bool:
        """Whether the number lies within the bounds."""
        return self.low <= number <= self.high


ANYTHING = ValueRange()
ZERO = ValueRange(0, 0, may_be_nan=False, is_whole=True)


def of_values(values: Array, check_whole: bool = True) -> ValueRange:
    """The range of these very numbers."""
    if not values.size:
        return ZERO
    low = float(values.min())
    high = float(values.max())
    has_nan = math.isnan(low)
    if has_nan:
        numbers = values[~np.isnan(values)]
        low = float(numbers.min()) if numbers.size else 0.0
        high = float(numbers.max()) if numbers.size else 0.0
    # The bounds settle it for weights, without another pass over them.
    is_whole = check_whole and _are_whole(np.array([low, high])) and _are_whole(values)
    return ValueRange(low, high, has_nan, is_whole)


def _are_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or not (np.floor(values) < values).any()


def of_type(info: TensorInfo) -> ValueRange:
    """The range of all real values that a tensor of this encoding can hold."""
    if info.dtype.is_float:
        return ANYTHING
    if info.dtype is DataType.Boolean:
        return ValueRange(0, 1, may_be_nan=False, is_whole=True)
    limits = np.iinfo(info.dtype.numpy)
    if not info.is_scaled:
        return ValueRange(limits.min, limits.max, may_be_nan=False, is_whole=True)
    steps = np.array([limits.min, limits.max], np.float32) - info.quantization.offset
    scales = np.array(info.quantization.scales, np.float32)
    ends = np.outer(steps, scales)
    return ValueRange(float(ends.min()), float(ends.max()), may_be_nan=False, is_whole=_are_whole(scales))


def union(*ranges: ValueRange) -> ValueRange:
    """The range of values that are each taken from one of these."""
    return ValueRange(
        min(each.low for each in ranges),
        max(each.high for each in ranges),
        any(each.may_be_nan for each in ranges),
        all(each.is_whole for each in ranges),
    )


def image(function: Callable[..., Array], *operands: ValueRange, is_whole: bool = False) -> ValueRange:
    """The range of an elementwise function's results, found by trying the ends and the turning points."""
    grid = np.ix_(*map(_points_to_try, operands))
    results = of_values(np.asarray(function(*grid)), check_whole=False)
    may_be_nan = results.may_be_nan or any(operand.may_be_nan for operand in operands)
    return ValueRange(results.low, results.high, may_be_nan, is_whole)


def _points_to_try(x: ValueRange) -> Array:
    inside = (x.low <= _TURNING_POINTS) & (x.high >= _TURNING_POINTS)
    return np.array([x.low, x.high, *_TURNING_POINTS[inside]], np.float64)


def add(a: ValueRange, b: ValueRange) -> ValueRange:
    """The range of a + b."""
    return image(np.add, a, b, is_whole=a.is_whole and b.is_whole)


def multiply(a: ValueRange, b: ValueRange) -> ValueRange:
    """The range of a * b."""
    return image(np.multiply, a, b, is_whole=a.is_whole and b.is_whole)


def sum_of(term: ValueRange, count: int) -> ValueRange:
    """The range of sums of up to `count` terms."""
    low = min(term.low * count, 0)
    high = max(term.high * count, 0)
    infinities_cancel = term.low == -math.inf and term.high == math.inf
    return ValueRange(low, high, term.may_be_nan or infinities_cancel, term.is_whole)


def product_of(factor: ValueRange, count: float) -> ValueRange:
    """The range of products of up to `count` whole numbers."""
    largest = float(np.power(max(factor.magnitude, 1), max(count, 0), dtype=np.float64))
    return ValueRange(-largest if factor.low < 0 else 0, largest, may_be_nan=False, is_whole=True)


def whole_quotient(a: ValueRange, b: ValueRange, rounding: Callable[[Array], Array]) -> ValueRange:
    """The range of the rounded quotients of whole numbers, of which the divisor is not zero."""
    divisors = [each for each in (b.low, -1, 1, b.high) if each and b.includes(each)]
    return of_values(rounding(np.divide.outer([a.low, a.high], divisors)))
