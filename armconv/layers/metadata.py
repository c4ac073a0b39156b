"""Layers whose result follows from shapes alone. The converter writes constants in their place."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armconv.graph import Array, DataType, Kind, TensorInfo
from armconv.graph.kind import expect


@dataclass(frozen=True)
class Counting(Kind):
    """What Shape and Rank share: a count has no scale."""

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.same_encoding(inferred)


@dataclass(frozen=True)
class Shape(Counting):
    since = "21.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo([x.rank], DataType.Signed32)

    def compute(self, x: Array) -> Array:
        return np.array(x.shape)


@dataclass(frozen=True)
class Rank(Counting):
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo([1], DataType.Signed32)

    def compute(self, x: Array) -> Array:
        return np.array(x.ndim)


@dataclass(frozen=True)
class Fill(Kind):
    """Its input holds the shape too, but Arm NN goes by that of the output."""

    shape: tuple[int, ...]
    value: float = 0.0
    since = "20.08"

    def infer(self, dimensions: TensorInfo) -> TensorInfo:
        expect(dimensions.dtype is DataType.Signed32, f"its input must be a Signed32 shape, not {dimensions}")
        return TensorInfo(self.shape)

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.dtype.is_float or declared.dtype is DataType.Signed32

    def compute(self, _: Array) -> Array:
        return np.full(self.shape, self.value, np.float32)
