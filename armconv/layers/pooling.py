"""Pooling. Sizes, strides and pads are in the order of the spatial axes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from armconv.graph import Array, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels import Pads
from armconv.kernels.pooling import cells_per_window, reduce_windows
from armconv.layers.rules import DataLayout, expect_real


class PoolingAlgorithm(IntEnum):
    Max = 0
    Average = 1
    L2 = 2


class OutputShapeRounding(IntEnum):
    Floor = 0
    Ceiling = 1


class PaddingMethod(IntEnum):
    """IgnoreValue counts the padding in an average's divisor; Exclude does not."""

    IgnoreValue = 0
    Exclude = 1


@dataclass(frozen=True)
class Pooling(Kind):
    algorithm: PoolingAlgorithm
    size: Shape
    strides: Shape = (1, 1)
    pads: Pads = ((0, 0), (0, 0))
    rounding: OutputShapeRounding = OutputShapeRounding.Floor
    padding_method: PaddingMethod = PaddingMethod.Exclude
    layout: DataLayout = DataLayout.NHWC
    rank: ClassVar[int] = 4

    def output_sizes(self, spatial: Shape) -> list[int]:
        if not any(self.strides):
            return [1] * len(spatial)
        expect(min(self.strides) > 0, "its strides must be all positive, or all 0")
        counts = []
        for length, size, stride, (before, after) in zip(spatial, self.size, self.strides, self.pads, strict=True):
            room = length + before + after - size
            count = (-(-room // stride) if self.rounding is OutputShapeRounding.Ceiling else room // stride) + 1
            # As in Caffe, a last window that starts beyond the data is dropped.
            counts.append(count - ((count - 1) * stride >= length + before))
        return counts

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        expect(self.layout.rank == self.rank, f"{self.layout.name} is no layout for it")
        batch, spatial, channels = self.layout.split(x)
        counts = {len(self.size), len(self.strides), len(self.pads)}
        expect(counts == {len(spatial)}, "it needs a size, a stride and a pair of pads for each spatial axis")
        expect(min(self.size) > 0 and min(map(min, self.pads)) >= 0, "sizes must be positive, and pads not negative")
        sizes = self.output_sizes(spatial)
        expect(min(sizes) > 0, f"a window of {list(self.size)} leaves nothing of an input of {list(spatial)}")
        return x.with_shape(self.layout.join(batch, sizes, channels))

    def compute(self, x: Array) -> Array:
        x = self.layout.to_channels_last(x).astype(np.float32, copy=False)
        maximum, squared = self.algorithm is PoolingAlgorithm.Max, self.algorithm is PoolingAlgorithm.L2
        x = x * x if squared else x
        counts_padding = self.padding_method is PaddingMethod.IgnoreValue and not maximum
        cells = np.ones((), np.float32)
        geometry = zip(self.size, self.strides, self.pads, self.output_sizes(x.shape[1:-1]), strict=True)
        for axis, (size, stride, pads, count) in enumerate(geometry, 1):
            cells = cells[..., None] * cells_per_window(x.shape[axis], size, stride, pads, count, counts_padding)
            x = reduce_windows(x, axis, size, stride or 1, pads[0], count, maximum)
        if not maximum:
            x = x / np.maximum(cells[..., None], 1)
        elif not cells.all():
            # CpuRef gives 0 for a window that holds only padding.
            x = np.where(cells[..., None] > 0, x, 0)
        return self.layout.from_channels_last(np.sqrt(x) if squared else x)

    @property
    def selects_values(self) -> bool:
        return self.algorithm is PoolingAlgorithm.Max


@dataclass(frozen=True)
class Pooling2d(Pooling):
    since = "20.08"


@dataclass(frozen=True)
class Pooling3d(Pooling):
    strides: Shape = (1, 1, 1)
    pads: Pads = ((0, 0), (0, 0), (0, 0))
    layout: DataLayout = DataLayout.NDHWC
    rank = 5
    since = "22.02"
