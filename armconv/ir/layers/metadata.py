"""Layers whose result follows from shapes alone. The converter writes constants in their place."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Kind, TensorInfo


@frozen
class ShapeQuery(Kind):
    """The base of Shape and Rank, whose output is Signed32 without a scale."""

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.same_encoding(inferred)


@frozen
class Shape(ShapeQuery):
    """The sizes of the input's axes, as a Signed32 vector."""

    since = "21.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo([x.rank], DataType.Signed32)

    def compute(self, x: Array) -> Array:
        return np.array(x.shape)


@frozen
class Rank(ShapeQuery):
    """The number of the input's axes, as a Signed32 tensor of the shape [1]."""

    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo([1], DataType.Signed32)

    def compute(self, x: Array) -> Array:
        return np.array(x.ndim)


@frozen
class Fill(Kind):
    """A float or Signed32 tensor of `shape`, with `value` in every element.

    The input is a Signed32 vector that repeats the shape. Arm NN does not read it.
    """

    shape: tuple[int, ...]
    value: float = 0.0
    since = "20.08"

    def infer(self, dimensions: TensorInfo) -> TensorInfo:
        if dimensions.dtype is not DataType.Signed32:
            raise ValidationError(f"its input is {dimensions}, but must be a Signed32 shape")
        return TensorInfo(self.shape)

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.dtype.is_float or declared.dtype is DataType.Signed32

    def compute(self, _: Array) -> Array:
        return np.full(self.shape, self.value, np.float32)
