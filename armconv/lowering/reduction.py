"""Reductions, and the normalizations that are made of them."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from armconv import layers
from armconv.errors import require
from armconv.graph import DataType
from armconv.layers import ArgMinMaxFunction, ReduceOperation
from armconv.layers.rules import replace_at
from armconv.lowering import arithmetic, shaping
from armconv.lowering.tensor import Tensor

_IDENTITIES = {
    ReduceOperation.Sum: 0.0,
    ReduceOperation.Prod: 1.0,
    ReduceOperation.Mean: math.nan,
    ReduceOperation.Max: -math.inf,
    ReduceOperation.Min: math.inf,
}


def reduce(x: Tensor, operation: ReduceOperation, axes: Iterable[int] | None, keep_dims: bool = False) -> Tensor:
    """As NumPy: None means every axis, and no axes means none. Max and Min of Booleans are any and all."""
    reduced = set(range(x.rank) if axes is None else map(x.axis, axes))
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keep_dims or axis not in reduced]
    if not x.size:
        identity = np.array(_IDENTITIES[operation])
        return shaping.broadcast_to(x.constant_like(identity > 0 if x.dtype is DataType.Boolean else identity), shape)
    if long_axes := tuple(sorted(axis for axis in reduced if x.shape[axis] > 1)):
        mean = operation is ReduceOperation.Mean
        x = x.apply(layers.Mean(long_axes, True) if mean else layers.Reduce(operation, long_axes, True))
    return x.reshape(shape)


def mean(x: Tensor, axes: Iterable[int] | None, keep_dims: bool = True) -> Tensor:
    return reduce(x, ReduceOperation.Mean, axes, keep_dims)


def reduce_sum(x: Tensor, axes: Iterable[int] | None, keep_dims: bool = True) -> Tensor:
    return reduce(x, ReduceOperation.Sum, axes, keep_dims)


def arg_extreme(x: Tensor, function: ArgMinMaxFunction, axis: int, keep_dims: bool = False) -> Tensor:
    """The index of the first extreme."""
    axis = x.axis(axis)
    return x.apply(layers.ArgMinMax(function, axis)).reshape(replace_at(x.shape, axis, *[1] * keep_dims))


def softmax(x: Tensor, axis: int = -1, beta: float = 1.0) -> Tensor:
    return x.apply(layers.Softmax(x.axis(axis), beta))


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.apply(layers.LogSoftmax(x.axis(axis)))


def standardize(x: Tensor, axes: Iterable[int], epsilon: float, centred: bool = True) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon). Unless `centred`, the mean counts as 0."""
    return x.apply(layers.Standardize(tuple(sorted(set(map(x.axis, axes)))), float(epsilon), centred))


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
    scale = gamma / arithmetic.sqrt(variance + epsilon)
    return scale_channels(x, axis, scale, beta - average * scale)


def cumsum(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums along the axis."""
    require(x.dtype is not DataType.Boolean, "a cumulative sum takes numbers")
    return x.apply(layers.CumSum(x.axis(axis), bool(exclusive), bool(reverse)))
