"""Reductions, and the normalizations that are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType, TensorInfo
from armconv.ir.layers import ArgMinMaxFunction, DataLayout, ReduceOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, shaping
from armconv.ir.lowering.idioms import LARGE_OFFSET
from armconv.ir.lowering.tensor import Tensor

_IDENTITIES = {
    ReduceOperation.Sum: 0.0,
    ReduceOperation.Prod: 1.0,
    ReduceOperation.Mean: math.nan,
    ReduceOperation.Max: -math.inf,
    ReduceOperation.Min: math.inf,
}


def reduce(x: Tensor, operation: ReduceOperation, axes: Iterable[int] | None, keep_dims: bool = False) -> Tensor:
    """Reduce x over the axes, as NumPy does: None means every axis, and no axes means none.

    Max and Min of Booleans are any and all.
    """
    reduced = set(range(x.rank) if axes is None else map(x.axis, axes))
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keep_dims or axis not in reduced]
    if not x.size:
        identity = np.array(_IDENTITIES[operation])
        return shaping.broadcast_to(x.constant_like(identity > 0 if x.dtype is DataType.Boolean else identity), shape)
    long_axes = tuple(sorted(axis for axis in reduced if x.shape[axis] > 1))
    if long_axes:
        is_mean = operation is ReduceOperation.Mean
        x = x.apply(layers.Mean(long_axes, True) if is_mean else layers.Reduce(operation, long_axes, True))
    return x.reshape(shape)


def mean(x: Tensor, axes: Iterable[int] | None, keep_dims: bool = True) -> Tensor:
    """The mean of floats over the axes."""
    return reduce(x, ReduceOperation.Mean, axes, keep_dims)


def reduce_sum(x: Tensor, axes: Iterable[int] | None, keep_dims: bool = True) -> Tensor:
    """The sum over the axes."""
    return reduce(x, ReduceOperation.Sum, axes, keep_dims)


def integer_mean(x: Tensor, axes: Iterable[int], keep_dims: bool = True) -> Tensor:
    """The mean of integers over the axes, rounded toward zero."""
    reduced = set(map(x.axis, axes))
    # The frameworks add up in 64 bits, so the sum must not wrap round.
    with x.builder.integers_of("int64"):
        total = reduce_sum(x, reduced, keep_dims)
    return total / math.prod(x.shape[axis] for axis in reduced)


def arg_extreme(x: Tensor, function: ArgMinMaxFunction, axis: int, keep_dims: bool = False) -> Tensor:
    """The index of the first maximum or minimum along an axis."""
    axis = x.axis(axis)
    shape = replace_at(x.shape, axis, 1) if keep_dims else replace_at(x.shape, axis)
    return x.apply(layers.ArgMinMax(function, axis)).reshape(shape)


def softmax(x: Tensor, axis: int = -1, beta: float = 1.0) -> Tensor:
    """The softmax of beta * x along an axis."""
    return x.apply(layers.Softmax(x.axis(axis), beta))


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of the softmax along an axis."""
    return x.apply(layers.LogSoftmax(x.axis(axis)))


def centre(x: Tensor, axes: Sequence[int], twice: bool) -> Tensor:
    """x less its mean over the axes. The mean of a large offset is rounded coarsely, which doing it `twice` mends."""
    centred = x - mean(x, axes)
    return centred - mean(centred, axes) if twice else centred


def standardize(x: Tensor, axes: Iterable[int], epsilon: float, centred: bool = True) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon). Unless `centred`, the mean counts as 0."""
    return x.apply(layers.Standardize(tuple(sorted(set(map(x.axis, axes)))), float(epsilon), centred))


def layer_norm(
    x: Tensor, axes: Iterable[int], epsilon: float, scale: Tensor, bias: Tensor | None, centred: bool = True
) -> Tensor:
    """Standardize x over the axes, then scale and shift it. Unless `centred`, this is RMS normalization."""
    scaled = standardize(x, axes, epsilon, centred) * scale
    return scaled if bias is None else scaled + bias


def inverse_rms(x: Tensor, axes: Iterable[int], epsilon: float) -> Tensor:
    """1 / sqrt(mean(x * x) + epsilon), with the axes kept."""
    return arithmetic.rsqrt(arithmetic.linear(mean(arithmetic.square(x), axes), 1, epsilon))


def scale_channels(x: Tensor, axis: int, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    """x * scale + shift, where both are vectors along this axis."""
    shape = [-1] + [1] * (x.rank - 1 - x.axis(axis))
    x = x if scale is None else x * scale.reshape(shape)
    return x if shift is None else x + shift.reshape(shape)


def batch_norm(
    x: Tensor, axis: int, average: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> Tensor:
    """Batch normalization with stored statistics: one layer where that fits, which the optimizer folds in one step."""
    statistics = (average, variance, beta, gamma)
    are_plain = all(each.layer.is_constant and each.info == TensorInfo([x.shape[axis]]) for each in statistics)
    for layout in (DataLayout.NCHW, DataLayout.NHWC):
        if are_plain and x.rank == 4 and x.dtype is DataType.Float32 and x.axis(axis) == layout.channel_axis:
            return x.apply(layers.BatchNormalization(epsilon, layout), *statistics)
    return batch_norm_as_arithmetic(x, axis, average, variance, gamma, beta, epsilon)


def batch_norm_as_arithmetic(
    x: Tensor, axis: int, average: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> Tensor:
    """Batch normalization as one scale and one shift for each channel. A large mean is subtracted first."""
    scale = gamma / arithmetic.sqrt(variance + epsilon)
    if not average.has_value or np.abs(average.value).max() >= LARGE_OFFSET:
        return scale_channels(scale_channels(x, axis, None, -average), axis, scale, beta)
    return scale_channels(x, axis, scale, beta - average * scale)


def cumsum(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums along the axis."""
    require(x.dtype is not DataType.Boolean, "a cumulative sum takes numbers, not Booleans")
    return x.apply(layers.CumSum(x.axis(axis), bool(exclusive), bool(reverse)))


def scan(
    x: Tensor,
    axis: int,
    combine: Callable[[Tensor, Tensor], Tensor],
    identity: float,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running results of an associative operation along the axis, in log2(length) rounds."""
    axis = x.axis(axis)
    if exclusive:
        x = shaping.shift(x, axis, 1, identity, reverse)
    # Each round doubles how many elements a position has combined.
    covered = 1
    while covered < x.shape[axis]:
        x = combine(x, shaping.shift(x, axis, covered, identity, reverse))
        covered *= 2
    return x
