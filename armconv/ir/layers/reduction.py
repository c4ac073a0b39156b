"""Layers that reduce axes. Reducing every axis away gives the shape [1]."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, replace
from enum import IntEnum

import numpy as np

from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Kind, Shape, TensorInfo
from armconv.ir.layers.rules import expect_axes, normalize_axis, replace_at


class ReduceOperation(IntEnum):
    """What `Reduce` computes over its axes."""

    Sum = 0
    Max = 1
    Mean = 2
    Min = 3
    Prod = 4


class ArgMinMaxFunction(IntEnum):
    """Whether `ArgMinMax` finds the smallest or the largest value."""

    Min = 0
    Max = 1


_REDUCERS: dict[ReduceOperation, Callable[..., Array]] = {
    ReduceOperation.Sum: np.sum,
    ReduceOperation.Max: np.max,
    ReduceOperation.Mean: np.mean,
    ReduceOperation.Min: np.min,
    ReduceOperation.Prod: np.prod,
}


@frozen
class Reduce(Kind):
    """Reduces the input with `operation` over `axes`, counted from 0, or over all axes if none are given.

    With `keep_dims` the reduced axes stay, with size 1. Without it they go, and if none is left the shape is [1].
    """

    operation: ReduceOperation
    axes: Shape = ()
    keep_dims: bool = False
    since = "21.02"

    def reduced_axes(self, rank: int) -> Shape:
        """The axes that are reduced in an input of this rank, in ascending order."""
        return tuple(sorted(set(self.axes))) or tuple(range(rank))

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_axes(x, self.axes)
        axes = self.reduced_axes(x.rank)
        if self.keep_dims:
            sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        else:
            sizes = [size for axis, size in enumerate(x.shape) if axis not in axes]
        return x.with_shape(sizes or [1])

    def compute(self, x: Array) -> Array:
        return _REDUCERS[self.operation](x, self.reduced_axes(x.ndim), keepdims=self.keep_dims)

    @property
    def selects_values(self) -> bool:
        return self.operation in (ReduceOperation.Max, ReduceOperation.Min)

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        axes = [order.index(axis) for axis in self.reduced_axes(len(order))]
        return replace(self, axes=tuple(sorted(axes)))


@frozen
class Mean(Reduce):
    """The mean over `axes`. The fields are as in Reduce."""

    operation: ReduceOperation = field(default=ReduceOperation.Mean, init=False)
    since = "20.08"


@frozen
class ArgMinMax(Kind):
    """The index of the smallest or largest value along `axis`, or of the first one if there is a tie.

    The output is Signed32 or Signed64, and lacks that axis.
    """

    function: ArgMinMaxFunction
    axis: int = -1
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        shape = replace_at(x.shape, normalize_axis(self.axis, x.rank))
        return TensorInfo(shape or [1], DataType.Signed32)

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.dtype.is_integer

    def compute(self, x: Array) -> Array:
        return np.asarray(x.argmax(self.axis) if self.function is ArgMinMaxFunction.Max else x.argmin(self.axis))
