"""Reductions and ranking along an axis that may end in padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from armconv.base.errors import require
from armconv.ir.layers import ReduceOperation
from armconv.ir.layers.ordering import BestPositions
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, indexing, reduction, shaping
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.sizes import Size
from armconv.ir.lowering.padded.tensor import data_of, filled, sizes_of, with_sizes
from armconv.ir.lowering.tensor import Tensor

# The largest Signed32 number that survives the way through float32.
_LARGEST_INTEGER = 2**31 - 128


def neutral_element(x: Tensor, operation: ReduceOperation) -> float:
    """The value of x's type that does not change the result of a reduction."""
    if operation not in (ReduceOperation.Max, ReduceOperation.Min):
        return 1 if operation is ReduceOperation.Prod else 0
    dtype = data_of(x).dtype
    if not dtype.is_float and not dtype.is_integer:
        return operation is ReduceOperation.Min
    largest = math.inf if dtype.is_float else _LARGEST_INTEGER
    return largest if operation is ReduceOperation.Min else -largest


def reduce_with(
    function: Callable[[Tensor], Tensor], x: Tensor, axes: Iterable[int], neutral: float, keep_dims: bool
) -> Tensor:
    """Apply a function that reduces the data over these axes, and for which `neutral` counts as nothing."""
    reduced = set(map(data_of(x).axis, axes))
    result_sizes = [
        Size(1) if axis in reduced else size
        for axis, size in enumerate(sizes_of(x))
        if keep_dims or axis not in reduced
    ]
    return with_sizes(function(filled(x, neutral, reduced)), result_sizes)


def reduce(x: Tensor, operation: ReduceOperation, axes: Iterable[int], keep_dims: bool) -> Tensor:
    """Reduce x over the axes."""
    reduced = set(map(data_of(x).axis, axes))

    def compute(data: Tensor) -> Tensor:
        if operation is not ReduceOperation.Mean:
            return reduction.reduce(data, operation, reduced, keep_dims)
        require(data.dtype.is_float, "a mean over a size that depends on the data is only supported for floats")
        count = sizes.product(sizes_of(x)[axis] for axis in reduced).tensor(x.builder)
        return reduction.reduce_sum(data, reduced, keep_dims) / arithmetic.to_float(count).reshape([])

    return reduce_with(compute, x, reduced, neutral_element(x, operation), keep_dims)


def top_k(x: Tensor, count: Size, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `count` largest or smallest values along an axis, and their indices: best first, and ties in order."""
    data = data_of(x)
    axis = data.axis(axis)
    bound = min(max(count.high, 0), data.shape[axis])
    keys = arithmetic.to_float(data) if largest else -arithmetic.to_float(data)
    # Kept finite, so that even -inf beats the padding.
    keys = filled(with_sizes(arithmetic.maximum(keys, -arithmetic.FLOAT_MAX), sizes_of(x)), -math.inf, [axis])
    result_sizes = replace_at(sizes_of(x), axis, count)
    if bound and keys.size == keys.shape[axis]:
        indices = keys.reshape([-1]).apply(BestPositions(bound))
        values = indexing.gather(data, indices, axis)
        return with_sizes(values, result_sizes), with_sizes(indices.reshape(values.shape), result_sizes)
    _, indices = indexing.top_k(keys, bound, axis)
    values = indexing.gather_elements(data, indices, axis) if bound else shaping.along(data, axis, slice(0))
    return with_sizes(values, result_sizes), with_sizes(indices, result_sizes)
