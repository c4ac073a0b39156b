"""Layers that resize an image, or move its pixels to or from the channels or the batch."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import field
from enum import IntEnum

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, Shape, TensorInfo
from armconv.ir.kernels import Pads
from armconv.ir.kernels.special import round_half_away
from armconv.ir.layers.layout import DataLayout
from armconv.ir.layers.rules import (
    expect_one_per_spatial_axis,
    expect_positive,
    expect_rank,
    expect_real,
    expect_valid_pads,
    replace_at,
)


class ResizeMethod(IntEnum):
    """How `Resize` interpolates."""

    NearestNeighbor = 0
    Bilinear = 1


@frozen
class Resize(Kind):
    """Resizes images to `size`, which is (height, width). The input has four axes, in `layout`.

    As in TensorFlow, output index i reads the input at i * old / new. With `align_corners` that is
    i * (old - 1) / (new - 1), and with `half_pixel_centers` it is (i + 0.5) * old / new - 0.5.
    """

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
        batch, spatial, channels = self.layout.split(x)
        expect_one_per_spatial_axis(spatial, size=self.size)
        expect_positive(size=self.size)
        if self.align_corners and self.half_pixel_centers:
            raise ValidationError("it has both align_corners and half_pixel_centers, which exclude each other")
        return x.with_shape(self.layout.join(batch, self.size, channels))

    def samples(self, old: int, new: int) -> tuple[Array, Array, Array]:
        """Where each output index reads an axis that is resized from `old` to `new` elements.

        Returns the input indexes below, the input indexes above, and the weights of the latter.
        """
        if self.align_corners and new > 1:
            scale = np.float32(old - 1) / np.float32(new - 1)
        else:
            scale = np.float32(old) / np.float32(new)
        centre = np.float32(0.5 if self.half_pixel_centers else 0)
        positions = (np.arange(new, dtype=np.float32) + centre) * scale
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
            if self.method is ResizeMethod.Bilinear:
                weights = weights.reshape(replace_at((1,) * x.ndim, axis, -1))
                x = x.take(low, axis) * (1 - weights) + x.take(high, axis) * weights
            else:
                x = x.take(low, axis)
        return self.layout.from_channels_last(x)

    @property
    def selects_values(self) -> bool:
        return self.method is ResizeMethod.NearestNeighbor


@frozen
class ResizeBilinear(Resize):
    """The older form of Resize with the Bilinear method."""

    method: ResizeMethod = field(default=ResizeMethod.Bilinear, init=False)
    since = "20.08"


@frozen
class DepthToSpace(Kind):
    """Moves channels into square blocks of pixels: [N, H, W, C] becomes [N, H * b, W * b, C / b**2] for block size b.

    The input is in `layout`. Its channels are ordered (block row, block column, output channel), as in TensorFlow.
    """

    block_size: int
    layout: DataLayout = DataLayout.NHWC
    copies_bytes = True
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_rank(x, 4)
        batch, spatial, channels = self.layout.split(x)
        block = self.block_size
        if block <= 0 or channels % block**2 != 0:
            raise ValidationError(f"its {channels} channels do not fill blocks of {block} by {block}")
        return x.with_shape(self.layout.join(batch, [size * block for size in spatial], channels // block**2))

    def compute(self, x: Array) -> Array:
        x = self.layout.to_channels_last(x)
        block = self.block_size
        batch, height, width, _ = x.shape
        x = x.reshape(batch, height, width, block, block, -1).swapaxes(2, 3)
        return self.layout.from_channels_last(x.reshape(batch, height * block, width * block, -1))


@frozen
class SpaceToDepth(Kind):
    """Moves square blocks of pixels into channels: [N, H, W, C] becomes [N, H / b, W / b, C * b**2] for block size b.

    It is the inverse of DepthToSpace. The input is in `layout`.
    """

    block_size: int
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_rank(x, 4)
        batch, spatial, channels = self.layout.split(x)
        block = self.block_size
        if block <= 0 or any(size % block for size in spatial):
            raise ValidationError(f"its image of {list(spatial)} does not divide into blocks of {block} by {block}")
        return x.with_shape(self.layout.join(batch, [size // block for size in spatial], channels * block**2))

    def compute(self, x: Array) -> Array:
        x = self.layout.to_channels_last(x)
        block = self.block_size
        batch = len(x)
        height = x.shape[1] // block
        width = x.shape[2] // block
        x = x.reshape(batch, height, block, width, block, -1).swapaxes(2, 3)
        return self.layout.from_channels_last(x.reshape(batch, height, width, -1))

    @property
    def selects_values(self) -> bool:
        return True


def _split_axes(x: TensorInfo, layout: DataLayout) -> tuple[int, Shape, int]:
    """The batch, the spatial sizes and the channels of a tensor with one or two spatial axes."""
    expect_rank(x, 3, 4)
    if layout.channels_first:
        return x.shape[0], x.shape[2:], x.shape[1]
    return x.shape[0], x.shape[1:-1], x.shape[-1]


def _interleave(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return [value for pair in zip(first, second, strict=True) for value in pair]


@frozen
class SpaceToBatchNd(Kind):
    """Pads the spatial axes with zeros, and moves each position in a block of `block_shape` to a batch of its own.

    The input is in `layout`, with one or two spatial axes. The output's batch is ordered (position, input batch).
    """

    block_shape: Shape
    pads: Pads = ((0, 0), (0, 0))
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        batch, spatial, channels = _split_axes(x, self.layout)
        expect_one_per_spatial_axis(spatial, block_shape=self.block_shape, pads=self.pads)
        expect_positive(block_shape=self.block_shape)
        expect_valid_pads(self.pads)
        padded = np.add(spatial, np.sum(self.pads, 1))
        sizes, remainders = np.divmod(padded, self.block_shape)
        if remainders.any():
            image = f"its padded image of {padded.tolist()}"
            raise ValidationError(f"{image} does not divide into blocks of {list(self.block_shape)}")
        return x.with_shape(self.layout.join(batch * math.prod(self.block_shape), sizes.tolist(), channels))

    def compute(self, x: Array) -> Array:
        x = np.pad(self.layout.to_channels_last(x), ((0, 0), *self.pads, (0, 0)))
        batch, *padded, channels = x.shape
        sizes = np.floor_divide(padded, self.block_shape)
        x = x.reshape(batch, *_interleave(sizes, self.block_shape), channels)
        size_axes = range(1, x.ndim - 1, 2)
        block_axes = range(2, x.ndim - 1, 2)
        x = x.transpose(*block_axes, 0, *size_axes, -1)
        return self.layout.from_channels_last(x.reshape(-1, *sizes, channels))

    @property
    def selects_values(self) -> bool:
        return True


@frozen
class BatchToSpaceNd(Kind):
    """Interleaves batches into blocks of `block_shape`, and crops each spatial axis by a (before, after) pair.

    It is the inverse of SpaceToBatchNd. The input is in `layout`, with one or two spatial axes.
    """

    block_shape: Shape
    crops: Pads = ((0, 0), (0, 0))
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        batch, spatial, channels = _split_axes(x, self.layout)
        expect_one_per_spatial_axis(spatial, block_shape=self.block_shape, crops=self.crops)
        expect_positive(block_shape=self.block_shape)
        expect_valid_pads(self.crops, "crops")
        cells = math.prod(self.block_shape)
        if batch % cells != 0:
            raise ValidationError(f"its batch of {batch} does not fill blocks of {list(self.block_shape)}")
        uncropped = np.multiply(spatial, self.block_shape)
        sizes = uncropped - np.sum(self.crops, 1)
        if sizes.min() <= 0:
            raise ValidationError(f"its crops {list(self.crops)} leave nothing of an image of {uncropped.tolist()}")
        return x.with_shape(self.layout.join(batch // cells, sizes.tolist(), channels))

    def compute(self, x: Array) -> Array:
        x = self.layout.to_channels_last(x)
        sizes = np.multiply(x.shape[1:-1], self.block_shape)
        x = x.reshape(*self.block_shape, -1, *x.shape[1:])
        batch_axis = len(self.block_shape)
        block_axes = range(batch_axis)
        size_axes = range(batch_axis + 1, x.ndim - 1)
        x = x.transpose(batch_axis, *_interleave(size_axes, block_axes), -1)
        kept = [slice(before, size - after) for size, (before, after) in zip(sizes, self.crops, strict=True)]
        return self.layout.from_channels_last(x.reshape(len(x), *sizes, -1)[:, *kept])

    @property
    def selects_values(self) -> bool:
        return True
