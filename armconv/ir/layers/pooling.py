"""Pooling. Sizes, strides and pads are in the order of the spatial axes."""

from __future__ import annotations

from enum import IntEnum
from typing import ClassVar

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, Shape, TensorInfo
from armconv.ir.kernels import Pads
from armconv.ir.kernels.pooling import cells_per_window, reduce_windows
from armconv.ir.layers.layout import DataLayout, expect_layout_rank
from armconv.ir.layers.rules import expect_one_per_spatial_axis, expect_positive, expect_real, expect_valid_pads


class PoolingAlgorithm(IntEnum):
    """What pooling takes of each window: its maximum, its mean, or for L2 its root mean square."""

    Max = 0
    Average = 1
    L2 = 2


class OutputShapeRounding(IntEnum):
    """Whether pooling drops (Floor) or keeps (Ceiling) a last window that reaches past the padded input."""

    Floor = 0
    Ceiling = 1


class PaddingMethod(IntEnum):
    """Whether padding counts in the divisor of an average: with IgnoreValue it does, with Exclude it does not."""

    IgnoreValue = 0
    Exclude = 1


@frozen
class Pooling(Kind):
    """The base of Pooling2d and Pooling3d."""

    algorithm: PoolingAlgorithm
    size: Shape
    strides: Shape = (1, 1)
    pads: Pads = ((0, 0), (0, 0))
    rounding: OutputShapeRounding = OutputShapeRounding.Floor
    padding_method: PaddingMethod = PaddingMethod.Exclude
    layout: DataLayout = DataLayout.NHWC
    rank: ClassVar[int] = 4

    def output_sizes(self, spatial: Shape) -> list[int]:
        """The number of windows along each spatial axis of an input of these sizes."""
        if not any(self.strides):
            return [1] * len(spatial)
        if min(self.strides) <= 0:
            raise ValidationError(f"its strides {list(self.strides)} must be all positive, or all 0")
        rounds_up = self.rounding is OutputShapeRounding.Ceiling
        counts = []
        for length, size, stride, (before, after) in zip(spatial, self.size, self.strides, self.pads, strict=True):
            steps, remainder = divmod(length + before + after - size, stride)
            if rounds_up and remainder:
                steps += 1
            # As in Caffe, a last window that starts beyond the data is dropped.
            if steps * stride >= length + before:
                steps -= 1
            counts.append(steps + 1)
        return counts

    def pads_fill_window(self, pads: Pads) -> bool:
        """Whether one of these pads is as wide as the window, so that a window can hold nothing but padding."""
        return any(max(pair) >= size for pair, size in zip(pads, self.size, strict=True))

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_real(x)
        expect_layout_rank(self.layout, self.rank)
        batch, spatial, channels = self.layout.split(x)
        expect_one_per_spatial_axis(spatial, size=self.size, strides=self.strides, pads=self.pads)
        expect_positive(size=self.size)
        expect_valid_pads(self.pads)
        sizes = self.output_sizes(spatial)
        if min(sizes) <= 0:
            raise ValidationError(
                f"its output is empty: the input is {list(spatial)}, the window {list(self.size)} "
                f"and the pads {list(self.pads)}"
            )
        return x.with_shape(self.layout.join(batch, sizes, channels))

    def compute(self, x: Array) -> Array:
        x = self.layout.to_channels_last(x).astype(np.float32, copy=False)
        maximum = self.algorithm is PoolingAlgorithm.Max
        squared = self.algorithm is PoolingAlgorithm.L2
        if squared:
            x = x * x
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


@frozen
class Pooling2d(Pooling):
    """Pools each channel over a sliding window. The input is in `layout`, NHWC or NCHW.

    `size` and `strides` are (height, width), and `pads` is ((top, bottom), (left, right)). Strides of (0, 0) give a
    single window, for global pooling.
    """

    since = "20.08"


@frozen
class Pooling3d(Pooling):
    """Pools each channel over a sliding 3-D window. The input is in `layout`, NDHWC or NCDHW.

    `size`, `strides` and `pads` are in the order depth, height, width, and otherwise as in Pooling2d.
    """

    strides: Shape = (1, 1, 1)
    pads: Pads = ((0, 0), (0, 0), (0, 0))
    layout: DataLayout = DataLayout.NDHWC
    rank = 5
    since = "22.02"
