"""Sizes that are known only when the model runs.

A size is a constant plus multiples of variables, so that n + (300 - n) is seen to be 300. The same operation on the
same sizes gives the same variable, so that equal sizes compare equal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from armconv.base.frozen import frozen, frozen_by_identity
from armconv.ir.graph import Array, OutputSlot
from armconv.ir.lowering import arithmetic, indexing, logic
from armconv.ir.lowering.tensor import Builder, Tensor, check_size


@frozen_by_identity
class Variable:
    """A whole number from `low` to `high`, held by a Signed32 tensor of shape [1]."""

    tensor: Tensor
    low: int
    high: int
    # It is a number that the model computes, and not yet the size of any tensor.
    is_from_data: bool = False


@frozen
class Size:
    """`constant`, plus each variable times its factor."""

    constant: int
    terms: tuple[tuple[Variable, int], ...] = ()

    @staticmethod
    def held_by(tensor: Tensor, low: int, high: int, is_from_data: bool = False) -> Size:
        """The size that a Signed32 tensor of one element holds, given its bounds."""
        if tensor.has_value:
            return Size(int(tensor.item()))
        if low == high:
            return Size(low)
        size = Size(0, ((Variable(tensor.reshape([1]), low, high, is_from_data), 1),))
        tracked_tensors(tensor.builder)[tensor.slot] = np.full(tensor.shape, size, object)
        return size

    @property
    def is_fixed(self) -> bool:
        """Whether it is the same in every run."""
        return not self.terms

    @property
    def is_from_data(self) -> bool:
        """Whether it needs a bound before it can be the size of a tensor."""
        return any(each.is_from_data for each, _ in self.terms)

    @property
    def low(self) -> int:
        """A lower bound."""
        return self.constant + sum(min(each.low * factor, each.high * factor) for each, factor in self.terms)

    @property
    def high(self) -> int:
        """An upper bound."""
        return self.constant + sum(max(each.low * factor, each.high * factor) for each, factor in self.terms)

    def tensor(self, builder: Builder) -> Tensor:
        """The size as a Signed32 tensor of shape [1]."""
        if self.is_fixed:
            return builder.constant(np.array([self.constant], np.int32))

        def compute() -> Tensor:
            first, *others = (each.tensor if factor == 1 else each.tensor * factor for each, factor in self.terms)
            total = sum(others, first)
            result = total + self.constant if self.constant else total
            tracked_tensors(builder)[result.slot] = np.full(1, self, object)
            return result

        return builder.once(("size", self), compute)

    def __add__(self, other: Size | int) -> Size:
        other = as_size(other)
        factors = Counter(dict(self.terms))
        factors.update(dict(other.terms))
        terms = [(each, factor) for each, factor in factors.items() if factor]
        return Size(self.constant + other.constant, tuple(sorted(terms, key=lambda term: term[0].tensor.layer.guid)))

    def __sub__(self, other: Size | int) -> Size:
        return self + as_size(other) * -1

    def __mul__(self, other: Size | int) -> Size:
        other = as_size(other)
        if other.is_fixed:
            terms = tuple((each, factor * other.constant) for each, factor in self.terms if other.constant)
            return Size(self.constant * other.constant, terms)
        if self.is_fixed:
            return other * self
        extremes = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return _derived("product", Tensor.__mul__, self, other, min(extremes), max(extremes))

    def __floordiv__(self, divisor: int) -> Size:
        """Divide by a positive number, rounding down."""
        if not any(factor % divisor for _, factor in self.terms):
            return Size(self.constant // divisor, tuple((each, factor // divisor) for each, factor in self.terms))
        bounds = (self.low // divisor, self.high // divisor)
        return _derived("quotient", arithmetic.floor_divide, self, Size(divisor), *bounds)


def as_size(size: Size | int) -> Size:
    """A number as a fixed size. A size stays as it is."""
    return size if isinstance(size, Size) else Size(int(size))


def tracked_tensors(builder: Builder) -> dict[OutputSlot, Array | None]:
    """The sizes that each tensor is known to hold, or None for one that is known not to be computed from any."""
    return builder.once("tracked tensors", dict)


def product(sizes: Iterable[Size]) -> Size:
    """The product of sizes, which is 1 for none."""
    result = Size(1)
    for size in sizes:
        result *= size
    return result


def minimum(a: Size, b: Size) -> Size:
    """The smaller of two sizes."""
    if (a - b).high <= 0:
        return a
    if (a - b).low >= 0:
        return b
    return _derived("minimum", arithmetic.minimum, a, b, min(a.low, b.low), min(a.high, b.high))


def maximum(a: Size, b: Size) -> Size:
    """The larger of two sizes."""
    if (a - b).low >= 0:
        return a
    if (a - b).high <= 0:
        return b
    return _derived("maximum", arithmetic.maximum, a, b, max(a.low, b.low), max(a.high, b.high))


def select(condition: Tensor, a: Size, b: Size) -> Size:
    """`a` where a Boolean tensor of one element holds, and otherwise `b`."""
    if a == b:
        return a

    def compute() -> Size:
        chosen = logic.select(condition.reshape([1]), a.tensor(condition.builder), b.tensor(condition.builder))
        return Size.held_by(chosen, min(a.low, b.low), max(a.high, b.high), a.is_from_data or b.is_from_data)

    return condition.builder.once(("select", condition.slot, a, b), compute)


def _derived(name: str, function: Callable[[Tensor, Tensor], Tensor], a: Size, b: Size, low: int, high: int) -> Size:
    """A variable for a commutative function of two sizes, or for any function of a size and a constant."""
    if a.is_fixed:
        a, b = b, a
    variable, _ = a.terms[0]
    builder = variable.tensor.builder
    # A minimum has the bound of either.
    is_from_data = (all if name == "minimum" else any)(each.is_from_data for each in (a, b))

    def compute() -> Size:
        return Size.held_by(function(a.tensor(builder), b.tensor(builder)), low, high, is_from_data)

    return builder.once((name, frozenset((a, b))), compute)


def mapped(builder: Builder, size: Size, function: Callable[[Array], Array]) -> Size:
    """Any function of a size, from trying it on each value. It is a sum of the same variable if it can be."""
    if size.is_fixed:
        return Size(int(function(np.array(size.constant))))
    (variable, factor), *others = size.terms
    base, factor, offset = (size, 1, 0) if others else (Size(0, ((variable, 1),)), factor, size.constant)
    check_size([base.high - base.low + 1], 8)
    results = function(np.arange(base.low, base.high + 1) * factor + offset).astype(np.int32)
    slopes = np.unique(np.diff(results))
    if slopes.size == 1:
        return (base - base.low) * int(slopes[0]) + int(results[0])

    def look_up() -> Size:
        found = indexing.gather(builder.constant(results), (base - base.low).tensor(builder))
        return Size.held_by(found, int(results.min()), int(results.max()))

    return builder.once(("mapped", base, results.tobytes()), look_up)
