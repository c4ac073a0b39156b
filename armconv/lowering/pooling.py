"""Pooling over one to three spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from armconv import layers
from armconv.errors import require
from armconv.graph import Array, Shape
from armconv.kernels import Pads
from armconv.layers import DataLayout, PaddingMethod, PoolingAlgorithm
from armconv.lowering import arithmetic, shaping
from armconv.lowering.convolution import geometry, layout_of, spatial_shape
from armconv.lowering.tensor import Tensor, check_size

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
    """With `round_up`, a last window that starts inside the data may overhang the padding. Overhang never counts."""
    axes = windows(spatial_shape(x, channels_first), size, strides, pads, dilations, round_up)
    return pool_windows(x, algorithm, axes, count_padding, channels_first)


def pool_windows(
    x: Tensor,
    algorithm: PoolingAlgorithm,
    axes: Sequence[Windows],
    count_padding: bool = False,
    channels_first: bool = False,
) -> Tensor:
    layout = layout_of(x.rank, channels_first)
    count_padding = count_padding and algorithm is not PoolingAlgorithm.Max
    by_taps = any(axis.dilation > 1 or max(axis.before, axis.after) >= axis.taps for axis in axes)
    lower = _pool_by_taps if by_taps else _pool_by_layer
    if x.rank > 3:
        return lower(x, algorithm, axes, count_padding, layout)
    row, axes = 1 + channels_first, [*windows([1], [1]), *axes]
    return shaping.squeeze(lower(shaping.unsqueeze(x, [row]), algorithm, axes, count_padding, layout), [row])


def windows(
    lengths: Sequence[int],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[Sequence[int]] | None = None,
    dilations: Sequence[int] | None = None,
    round_up: bool = False,
) -> list[Windows]:
    require(len(size) == len(lengths) and min(size) > 0, f"a window of {list(size)} does not fit {list(lengths)}")
    values = zip(lengths, map(int, size), *geometry(len(lengths), strides, pads, dilations), strict=True)
    return [Windows(*along, round_up) for along in values]


class Windows:
    """The windows along one axis. `after` is the padding that the last window needs, overhang included."""

    def __init__(self, length: int, taps: int, stride: int, pads: tuple[int, int], dilation: int, up: bool) -> None:
        self.length, self.taps, self.stride, self.pads = length, taps, stride, pads
        self.dilation = dilation if taps > 1 else 1
        self.before = pads[0]
        span = (taps - 1) * dilation + 1
        room = length + sum(pads) - span
        self.count = (-(-room // stride) if up else room // stride) + 1
        if up and (self.count - 1) * stride >= length + self.before:
            self.count -= 1
        require(self.count > 0 and min(pads) >= 0, f"a window of {span} with pads {list(pads)} does not fit {length}")
        self.after = max(0, (self.count - 1) * stride + span - length - self.before)
        check_size([length + self.before + self.after])

    @property
    def starts(self) -> Array:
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
        first, last = np.maximum(-((starts - low) // self.dilation), 0), (high - 1 - starts) // self.dilation
        return np.asarray(np.maximum(np.minimum(last, self.taps - 1) - first + 1, 0))


def _divisors(axes: Sequence[Windows], count_padding: bool, layout: DataLayout) -> Array:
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
    """Always with floor rounding and a larger end pad, which every backend takes."""
    pads: Pads = tuple((axis.before, axis.after) for axis in axes)
    counts = count_padding and any(any(axis.pads) for axis in axes)
    window: Shape = tuple(axis.taps for axis in axes)
    kind = layers.Pooling2d if x.rank == 4 else layers.Pooling3d
    method = PaddingMethod.IgnoreValue if counts else PaddingMethod.Exclude
    strides = tuple(axis.stride if axis.length + axis.before + axis.after > axis.taps else 1 for axis in axes)
    pooled = x.apply(kind(algorithm, window, strides, pads, padding_method=method, layout=layout))
    if counts and any(axis.after > axis.pads[1] for axis in axes):
        correction = math.prod(window) / _divisors(axes, True, layout)
        return pooled * (np.sqrt(correction) if algorithm is PoolingAlgorithm.L2 else correction)
    return pooled


def _pool_by_taps(
    x: Tensor, algorithm: PoolingAlgorithm, axes: Sequence[Windows], count_padding: bool, layout: DataLayout
) -> Tensor:
    """One strided slice for each tap, an axis at a time."""
    require(sum(axis.taps for axis in axes) <= MAX_TAPS, f"a dilated window may have at most {MAX_TAPS} taps")
    maximum, squared = algorithm is PoolingAlgorithm.Max, algorithm is PoolingAlgorithm.L2
    pads = layout.join((0, 0), [(axis.before, axis.after) for axis in axes], (0, 0))
    x = shaping.pad(arithmetic.square(x) if squared else x, pads, -arithmetic.FLOAT_MAX if maximum else 0)
    for position, axis in enumerate(axes, 1 + layout.channels_first):
        x = functools.reduce(arithmetic.maximum if maximum else Tensor.__add__, axis.slices(x, position))
    if maximum:
        return x
    average = x * (1 / _divisors(axes, count_padding, layout))
    return arithmetic.sqrt(average) if squared else average
