"""Resampling along any axes, at positions that are known when the model is converted."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array
from armconv.ir.layers import DataLayout, ResizeMethod
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import convolution, indexing, matrices
from armconv.ir.lowering.tensor import Tensor, check_size

# With more than a few taps, one matrix product is cheaper than a gather for each, unless the matrix is large.
_FEW_TAPS = 4
_MAX_GATHERS = 256
_LARGE_MATRIX = 1 << 22
# Positions are float32, in the source's engine as in Arm NN, and differ by their rounding.
_POSITION_TOLERANCE = 4 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Taps:
    """How to resample one axis. Output i along an axis is the sum over k of weights[i, k] * x[indices[i, k]]."""

    indices: Array
    weights: Array

    @property
    def count(self) -> int:
        """The number of taps of each output."""
        return int(self.indices.shape[1])

    def is_identity(self, length: int) -> bool:
        """Whether resampling leaves an axis of this length as it is."""
        if len(self.indices) != length:
            return False
        itself = self.indices == np.arange(length)[:, None]
        return bool(((self.weights * itself).sum(1) == 1).all() and not self.weights[~itself].any())


def nearest_taps(indices: Array, length: int) -> Taps:
    """One tap for each output, at its index or at the nearer end of the axis."""
    return Taps(np.clip(indices, 0, length - 1).astype(np.int32)[:, None], np.ones((len(indices), 1)))


def triangle(distance: Array) -> Array:
    """The kernel of linear interpolation."""
    return np.asarray(np.maximum(1 - distance, 0))


def cubic(distance: Array, a: float) -> Array:
    """Keys' kernel of cubic interpolation, whose slope at a distance of 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def filter_taps(
    positions: Array,
    length: int,
    kernel: Callable[[Array], Array] = triangle,
    radius: int = 1,
    *,
    filter_scale: float = 1.0,
    exclude_outside: bool = False,
) -> Taps:
    """The taps that interpolate at these positions, with weights from the kernel that sum to 1.

    `filter_scale` widens the kernel, for antialiasing. Taps beyond an end read that end, unless `exclude_outside`.
    """
    reach = math.ceil(radius * filter_scale)
    check_size([len(positions), 2 * reach], 8)
    positions = positions.astype(np.float64)[:, None]
    indices = np.floor(positions) + np.arange(1 - reach, reach + 1)
    weights = kernel(np.abs(indices - positions) / filter_scale)
    inside = np.clip(indices, 0, length - 1)
    if exclude_outside:
        weights = weights * (inside == indices)
    totals = weights.sum(1, keepdims=True)
    return Taps(inside.astype(np.int32), weights / np.where(totals == 0, 1, totals))


def resample(x: Tensor, taps: Mapping[int, Taps]) -> Tensor:
    """Resample x along each axis by its taps. A Resize layer does it where that samples the same positions."""
    pending = {axis: along for axis, along in taps.items() if not along.is_identity(x.shape[axis])}
    resized = _resize_by_layer(x, pending) if pending else None
    if resized is not None:
        return resized
    # Axes that shrink go first, which leaves less to do for the others.
    for axis in sorted(pending, key=lambda axis: len(pending[axis].indices) / x.shape[axis]):
        x = _resize_by_layer(x, {axis: pending[axis]}) or _resample_axis(x, axis, pending[axis])
    return x


def weighted_taps(x: Tensor, axis: int, taps: Taps) -> list[Tensor]:
    """The terms whose sum is x resampled along this axis."""
    shape = replace_at((1,) * x.rank, axis, -1)
    terms = []
    for indices, weights in zip(taps.indices.T, taps.weights.T, strict=True):
        read = indexing.gather(x, x.builder.constant(indices), axis)
        terms.append(read if (weights == 1).all() else read * weights.reshape(shape))
    return terms


def _resample_axis(x: Tensor, axis: int, taps: Taps) -> Tensor:
    shape = (len(taps.indices), x.shape[axis])
    if taps.count <= (_MAX_GATHERS if math.prod(shape) > _LARGE_MATRIX else _FEW_TAPS):
        return functools.reduce(Tensor.__add__, weighted_taps(x, axis, taps))
    check_size(shape)
    matrix = np.zeros(shape, np.float32)
    np.add.at(matrix, (np.arange(shape[0])[:, None], taps.indices), taps.weights)
    return matrices.fully_connected(x.move_axis(axis, -1), x.constant_like(matrix)).move_axis(-1, axis)


def _resize_by_layer(x: Tensor, taps: Mapping[int, Taps]) -> Tensor | None:
    """Resample with one Resize layer, or return None if none samples these positions.

    The layer takes two neighbouring axes; those before and after them become its batch and channels.
    """
    first, last = min(taps), max(taps)
    if last - first > 1 or not x.dtype.is_float or not all(along.indices.size for along in taps.values()):
        return None
    if x.rank == 4 and first > 0:
        layout = DataLayout.NCHW if first > 1 else DataLayout.NHWC
        image = x
        first = convolution.first_spatial_axis(layout.channels_first)
    else:
        height, width = (*x.shape, 1)[first : first + 2]
        layout = DataLayout.NHWC
        image = x.reshape([math.prod(x.shape[:first]), height, width, -1])
    old = layout.split(image.info)[1]
    wanted = [taps.get(first + i) or nearest_taps(np.arange(old[i]), old[i]) for i in range(2)]
    size = tuple(len(along.indices) for along in wanted)
    conventions = [(False, False), (False, True), (True, False)]
    for method, (align_corners, half_pixel_centers) in itertools.product(ResizeMethod, conventions):
        kind = layers.Resize(size, method, align_corners, half_pixel_centers, layout)
        if all(_samples_alike(kind, length, along) for length, along in zip(old, wanted, strict=True)):
            return image.apply(kind).reshape(len(taps[i].indices) if i in taps else n for i, n in enumerate(x.shape))
    return None


def _samples_alike(kind: layers.Resize, length: int, taps: Taps) -> bool:
    """Whether the layer computes along an axis of this length what the taps do."""
    neighbours = taps.count <= 2 and np.ptp(taps.indices, axis=1).max() <= 1
    if not neighbours or not np.allclose(taps.weights.sum(1), 1, rtol=0, atol=1e-7):
        return False
    # Between two neighbours, the weights are fixed by the position that they interpolate.
    positions = (taps.indices * taps.weights).sum(1)
    low, high, share = kind.samples(length, len(positions))
    if kind.method is ResizeMethod.NearestNeighbor:
        return np.array_equal(low, positions)
    return np.allclose(low + (high - low) * share, positions, rtol=_POSITION_TOLERANCE, atol=_POSITION_TOLERANCE)
