"""Layers that resample an image, or trade its pixels for channels or batches."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from armconv.graph import Array, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels import Pads
from armconv.kernels.special import round_half_away
from armconv.layers.rules import DataLayout, expect_rank, expect_real


class ResizeMethod(IntEnum):
    NearestNeighbor = 0
    Bilinear = 1


@dataclass(frozen=True)
class Resize(Kind):
    size: Shape
    method: ResizeMethod = ResizeMethod.NearestNeighbor
    align_corners: bool = False
    half_pixel_centers: bool = False
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_rank(x, 4)
        if self.method is ResizeMethod.Bilinear:
            expect_real(x)
        batch, _, channels = self.layout.split(x)
        expect(len(self.size) == 2 and min(self.size) > 0, f"{list(self.size)} is no height and width")
        expect(not (self.align_corners and self.half_pixel_centers), "it cannot align corners and pixel centres too")
        return x.with_shape(self.layout.join(batch, self.size, channels))

    def samples(self, old: int, new: int) -> tuple[Array, Array, Array]:
        """For each output index: the input index below, the one above, and the weight of the latter."""
        corners = self.align_corners and new > 1
        scale = np.float32(old - corners) / np.float32(new - corners)
        positions = (np.arange(new, dtype=np.float32) + np.float32(0.5 * self.half_pixel_centers)) * scale
        if self.method is ResizeMethod.NearestNeighbor:
            positions = round_half_away(positions) if self.align_corners else np.floor(positions)
        elif self.half_pixel_centers:
            positions -= 0.5
        below = np.floor(positions)
        low, high = np.clip([below, below + 1], 0, old - 1).astype(np.intp)
        return low, high, positions - below

    def compute(self, x: Array) -> Array:
        x = self.layout.to_channels_last(x)
        for axis in (2, 1):
            low, high, weights = self.samples(x.shape[axis], self.size[axis - 1])
            below = x.take(low, axis)
            if self.method is ResizeMethod.Bilinear:
                weights = weights.reshape(-1, *[1] * (3 - axis))
                below = below * (1 - weights) + x.take(high, axis) * weights
            x = below
        return self.layout.from_channels_last(x)

    @property
    def selects_values(self) -> bool:
        return self.method is ResizeMethod.NearestNeighbor


@dataclass(frozen=True)
class ResizeBilinear(Resize):
    """Superseded by Resize."""

    method: ResizeMethod = field(default=ResizeMethod.Bilinear, init=False)
    since = "20.08"


@dataclass(frozen=True)
class DepthToSpace(Kind):
    block_size: int
    layout: DataLayout = DataLayout.NHWC
    copies_bytes = True
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_rank(x, 4)
        (batch, spatial, channels), block = self.layout.split(x), self.block_size
        expect(block > 0 and channels % block**2 == 0, f"{channels} channels do not fill blocks of {block}")
        return x.with_shape(self.layout.join(batch, [size * block for size in spatial], channels // block**2))

    def compute(self, x: Array) -> Array:
        x, block = self.layout.to_channels_last(x), self.block_size
        batch, height, width, _ = x.shape
        x = x.reshape(batch, height, width, block, block, -1).swapaxes(2, 3)
        return self.layout.from_channels_last(x.reshape(batch, height * block, width * block, -1))


@dataclass(frozen=True)
class SpaceToDepth(Kind):
    block_size: int
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_rank(x, 4)
        (batch, spatial, channels), block = self.layout.split(x), self.block_size
        expect(block > 0 and not any(size % block for size in spatial), f"{list(spatial)} is no multiple of {block}")
        return x.with_shape(self.layout.join(batch, [size // block for size in spatial], channels * block**2))

    def compute(self, x: Array) -> Array:
        x, block = self.layout.to_channels_last(x), self.block_size
        batch, height, width = len(x), x.shape[1] // block, x.shape[2] // block
        x = x.reshape(batch, height, block, width, block, -1).swapaxes(2, 3)
        return self.layout.from_channels_last(x.reshape(batch, height, width, -1))

    @property
    def selects_values(self) -> bool:
        return True


def _split_blocked(x: TensorInfo, layout: DataLayout, block_shape: Shape, margins: Pads) -> tuple[int, Shape, int]:
    """Batch, spatial sizes and channels of a tensor with one or two spatial axes."""
    expect_rank(x, 3, 4)
    expect(len(block_shape) == len(margins) == x.rank - 2, "it needs a block size and margins for each spatial axis")
    expect(min(block_shape) > 0 and min(map(min, margins)) >= 0, "blocks must be positive, and margins not negative")
    return (x.shape[0], x.shape[2:], x.shape[1]) if layout.channels_first else (x.shape[0], x.shape[1:-1], x.shape[-1])


@dataclass(frozen=True)
class SpaceToBatchNd(Kind):
    block_shape: Shape
    pads: Pads = ((0, 0), (0, 0))
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        batch, spatial, channels = _split_blocked(x, self.layout, self.block_shape, self.pads)
        sizes, rests = np.divmod(np.add(spatial, np.sum(self.pads, 1)), self.block_shape)
        expect(not rests.any(), f"{list(spatial)}, padded, is no multiple of {list(self.block_shape)}")
        return x.with_shape(self.layout.join(batch * math.prod(self.block_shape), sizes.tolist(), channels))

    def compute(self, x: Array) -> Array:
        x = np.pad(self.layout.to_channels_last(x), ((0, 0), *self.pads, (0, 0)))
        sizes, count = np.floor_divide(x.shape[1:-1], self.block_shape), len(self.block_shape)
        x = x.reshape(len(x), *np.ravel([sizes, self.block_shape], "F"), x.shape[-1])
        x = x.transpose(*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), -1)
        return self.layout.from_channels_last(x.reshape(-1, *sizes, x.shape[-1]))

    @property
    def selects_values(self) -> bool:
        return True


@dataclass(frozen=True)
class BatchToSpaceNd(Kind):
    block_shape: Shape
    crops: Pads = ((0, 0), (0, 0))
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        batch, spatial, channels = _split_blocked(x, self.layout, self.block_shape, self.crops)
        sizes, cells = np.multiply(spatial, self.block_shape) - np.sum(self.crops, 1), math.prod(self.block_shape)
        expect(batch % cells == 0, f"a batch of {batch} does not fill blocks of {list(self.block_shape)}")
        expect(sizes.min() > 0, "its crops leave nothing")
        return x.with_shape(self.layout.join(batch // cells, sizes.tolist(), channels))

    def compute(self, x: Array) -> Array:
        x, count = self.layout.to_channels_last(x), len(self.block_shape)
        sizes = np.multiply(x.shape[1:-1], self.block_shape)
        interleaved = [axis for index in range(count) for axis in (count + 1 + index, index)]
        x = x.reshape(*self.block_shape, -1, *x.shape[1:]).transpose(count, *interleaved, -1)
        kept = [slice(before, size - after) for size, (before, after) in zip(sizes, self.crops, strict=True)]
        return self.layout.from_channels_last(x.reshape(len(x), *sizes, -1)[:, *kept])

    @property
    def selects_values(self) -> bool:
        return True
