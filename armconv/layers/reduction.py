"""Layers that reduce axes. Reducing every axis away gives the shape [1]."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from armconv.graph import Array, DataType, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.layers.rules import normalize_axis, replace_at


class ReduceOperation(IntEnum):
    Sum = 0
    Max = 1
    Mean = 2
    Min = 3
    Prod = 4


class ArgMinMaxFunction(IntEnum):
    Min = 0
    Max = 1


_REDUCERS: dict[ReduceOperation, Callable[..., Array]] = {
    ReduceOperation.Sum: np.sum,
    ReduceOperation.Max: np.max,
    ReduceOperation.Mean: np.mean,
    ReduceOperation.Min: np.min,
    ReduceOperation.Prod: np.prod,
}


@dataclass(frozen=True)
class Reduce(Kind):
    """No axes means all of them."""

    operation: ReduceOperation
    axes: Shape = ()
    keep_dims: bool = False
    since = "21.02"

    def reduced_axes(self, rank: int) -> Shape:
        return tuple(sorted(set(self.axes))) or tuple(range(rank))

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect(all(0 <= axis < x.rank for axis in self.axes), f"the axes {list(self.axes)} are not all in {x}")
        axes = self.reduced_axes(x.rank)
        sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape) if self.keep_dims or axis not in axes]
        return x.with_shape(sizes or [1])

    def compute(self, x: Array) -> Array:
        return _REDUCERS[self.operation](x, self.reduced_axes(x.ndim), keepdims=self.keep_dims)

    @property
    def selects_values(self) -> bool:
        return self.operation in (ReduceOperation.Max, ReduceOperation.Min)

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axes=tuple(sorted(map(order.index, self.reduced_axes(len(order))))))


@dataclass(frozen=True)
class Mean(Reduce):
    operation: ReduceOperation = field(default=ReduceOperation.Mean, init=False)
    since = "20.08"


@dataclass(frozen=True)
class ArgMinMax(Kind):
    """The first extreme wins."""

    function: ArgMinMaxFunction
    axis: int = -1
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo(replace_at(x.shape, normalize_axis(self.axis, x.rank)) or [1], DataType.Signed32)

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.dtype.is_integer

    def compute(self, x: Array) -> Array:
        return np.asarray(x.argmax(self.axis) if self.function is ArgMinMaxFunction.Max else x.argmin(self.axis))
