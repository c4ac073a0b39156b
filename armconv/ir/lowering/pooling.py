"""Pooling over one to three spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Array, Shape
from armconv.ir.kernels import Pads
from armconv.ir.layers import DataLayout, PaddingMethod, PoolingAlgorithm
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, reduction, shaping
from armconv.ir.lowering.convolution import first_spatial_axis, geometry, layout_of, spatial_shape, window_span
from armconv.ir.lowering.tensor import Tensor, check_size

MAX_TAPS = 1024


def pool(
    x: Tensor,
    algorithm: PoolingAlgorithm,
    size: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Sequence[int]] | None = None,
    dilations: Sequence[int] | None = None,
    round_up: bool = False,
    count_padding: bool = False,
    channels_first: bool = False,
) -> Tensor:
    """Pool x over windows of this size.

    With `round_up`, a last window that starts inside the data may overhang the padding. An average counts the padding
    only with `count_padding`, and never the overhang.
    """
    axes = windows(spatial_shape(x, channels_first), size, strides, pads, dilations, round_up)
    return pool_windows(x, algorithm, axes, count_padding, channels_first)


def pool_windows(
    x: Tensor,
    algorithm: PoolingAlgorithm,
    axes: Sequence[Windows],
    count_padding: bool = False,
    channels_first: bool = False,
) -> Tensor:
    """Pool x over the windows that `windows` gave for its spatial axes."""
    layout = layout_of(x.rank, channels_first)
    count_padding = count_padding and algorithm is not PoolingAlgorithm.Max
    by_taps = any(axis.dilation > 1 or max(axis.before, axis.after) >= axis.taps for axis in axes)
    lower = _pool_by_taps if by_taps else _pool_by_layer
    if x.rank > 3:
        return lower(x, algorithm, axes, count_padding, layout)
    # Arm NN has no 1-D pooling, so x gets a height of 1.
    height_axis = first_spatial_axis(channels_first)
    image = shaping.unsqueeze(x, [height_axis])
    pooled = lower(image, algorithm, [*windows([1], [1]), *axes], count_padding, layout)
    return shaping.squeeze(pooled, [height_axis])


def windows(
    lengths: Sequence[int],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[Sequence[int]] | None = None,
    dilations: Sequence[int] | None = None,
    round_up: bool = False,
) -> list[Windows]:
    """Where the windows of this size lie along each of the axes of these lengths."""
    require(len(size) == len(lengths) and min(size) > 0, f"a window of {list(size)} does not fit {list(lengths)}")
    values = zip(lengths, map(int, size), *geometry(len(lengths), strides, pads, dilations), strict=True)
    return [Windows(*along, round_up) for along in values]


class Windows:
    """The windows along one axis. `after` is the padding that the last window needs, overhang included."""

    def __init__(
        self, length: int, taps: int, stride: int, pads: tuple[int, int], dilation: int, round_up: bool
    ) -> None:
        self.length = length
        self.taps = taps
        self.stride = stride
        self.pads = pads
        self.dilation = dilation if taps > 1 else 1
        self.before = pads[0]
        span = window_span(taps, dilation)
        room = length + sum(pads) - span
        self.count = (shaping.ceil_div(room, stride) if round_up else room // stride) + 1
        if round_up and (self.count - 1) * stride >= length + self.before:
            # The last window would start after the data.
            self.count -= 1
        require(self.count > 0 and min(pads) >= 0, f"a window of {span} with pads {list(pads)} does not fit {length}")
        self.after = max(0, (self.count - 1) * stride + span - length - self.before)
        check_size([length + self.before + self.after])

    @property
    def starts(self) -> Array:
        """The index of each window's first cell, which is negative in the padding."""
        return np.arange(self.count) * self.stride - self.before

    def slices(self, padded: Tensor, axis: int) -> list[Tensor]:
        """For each tap, what it reads in every window, of a tensor with the pads `before` and `after`."""
        reach = (self.count - 1) * self.stride + 1
        offsets = range(0, self.taps * self.dilation, self.dilation)
        return [shaping.along(padded, axis, slice(at, at + reach, self.stride)) for at in offsets]

    def cells(self, count_padding: bool) -> Array:
        """How many taps of each window count in an average."""
        low, high = (-self.before, self.length + self.pads[1]) if count_padding else (0, self.length)
        starts = self.starts
        first_tap = np.maximum(-((starts - low) // self.dilation), 0)
        last_tap = np.minimum((high - 1 - starts) // self.dilation, self.taps - 1)
        return np.asarray(np.maximum(last_tap - first_tap + 1, 0))


def _divisors(axes: Sequence[Windows], count_padding: bool, layout: DataLayout) -> Array:
    """How many cells each window averages, shaped to broadcast against the result."""
    check_size([axis.count for axis in axes], 8)
    cells = functools.reduce(np.multiply.outer, [axis.cells(count_padding) for axis in axes])
    return np.reshape(np.maximum(cells, 1), layout.join(1, cells.shape, 1))


def count_padding_afterwards(
    pooled: Tensor, algorithm: PoolingAlgorithm, axes: Sequence[Windows], layout: DataLayout
) -> Tensor:
    """Turn an average or L2 norm that left out the padding into one that counts it."""
    share = _divisors(axes, False, layout) / _divisors(axes, True, layout)
    return pooled * (np.sqrt(share) if algorithm is PoolingAlgorithm.L2 else share)


def _pool_by_layer(
    x: Tensor, algorithm: PoolingAlgorithm, axes: Sequence[Windows], count_padding: bool, layout: DataLayout
) -> Tensor:
    """Pool with one layer. It always has floor rounding and a larger end pad, which every backend takes."""
    pads: Pads = tuple((axis.before, axis.after) for axis in axes)
    averages_padding = count_padding and any(any(axis.pads) for axis in axes)
    if averages_padding and any(axis.after > axis.pads[1] for axis in axes):
        # A layer counts all of its padding or none, so it keeps only the overhang.
        counted = [(axis.before, min(axis.after, axis.pads[1])) for axis in axes]
        x = shaping.pad(x, layout.join((0, 0), counted, (0, 0)))
        pads = tuple((0, max(axis.after - axis.pads[1], 0)) for axis in axes)
        averages_padding = False
    window: Shape = tuple(axis.taps for axis in axes)
    kind = layers.Pooling2d if x.rank == 4 else layers.Pooling3d
    method = PaddingMethod.IgnoreValue if averages_padding else PaddingMethod.Exclude
    strides = tuple(axis.stride if axis.length + axis.before + axis.after > axis.taps else 1 for axis in axes)
    return x.apply(kind(algorithm, window, strides, pads, padding_method=method, layout=layout))


def average_by_sums(
    x: Tensor, algorithm: PoolingAlgorithm, axes: Sequence[Windows], count_padding: bool, layout: DataLayout
) -> Tensor:
    """An average or L2 pooling as sums and a division, which is exact for whole numbers where a layer need not be."""
    is_l2 = algorithm is PoolingAlgorithm.L2
    x = arithmetic.square(x) if is_l2 else x
    for position, axis in enumerate(axes, first_spatial_axis(layout.channels_first)):
        x = _window_sums(x, position, axis)
    average = x / _divisors(axes, count_padding, layout)
    return arithmetic.sqrt(average) if is_l2 else average


def _window_sums(x: Tensor, position: int, axis: Windows) -> Tensor:
    """The sum of each window along one axis, by a reduction if there is one window, and else by a filter of ones."""
    if axis.count == 1 and axis.taps >= axis.before + axis.length:
        return reduction.reduce_sum(x, [position])
    lines = x.reshape([math.prod(x.shape[:position]), axis.length, 1, -1])
    ones = x.constant_like(np.ones((1, axis.taps, 1, lines.shape[-1])))
    pads = ((axis.before, axis.after), (0, 0))
    sums = lines.apply(layers.DepthwiseConvolution2d(strides=(axis.stride, 1), pads=pads), ones)
    return shaping.along(sums, 1, slice(axis.count)).reshape(replace_at(x.shape, position, axis.count))


def _pool_by_taps(
    x: Tensor, algorithm: PoolingAlgorithm, axes: Sequence[Windows], count_padding: bool, layout: DataLayout
) -> Tensor:
    """Pool with one strided slice for each tap, an axis at a time."""
    taps = sum(axis.taps for axis in axes)
    require(taps <= MAX_TAPS, f"a dilated window may have at most {MAX_TAPS} taps, not {taps}")
    is_max = algorithm is PoolingAlgorithm.Max
    is_l2 = algorithm is PoolingAlgorithm.L2
    pads = layout.join((0, 0), [(axis.before, axis.after) for axis in axes], (0, 0))
    x = shaping.pad(arithmetic.square(x) if is_l2 else x, pads, -arithmetic.FLOAT_MAX if is_max else 0)
    for position, axis in enumerate(axes, first_spatial_axis(layout.channels_first)):
        x = functools.reduce(arithmetic.maximum if is_max else Tensor.__add__, axis.slices(x, position))
    if is_max:
        return x
    average = x / _divisors(axes, count_padding, layout)
    return arithmetic.sqrt(average) if is_l2 else average
