"""RoiAlign, on constant and on computed regions."""

from __future__ import annotations

import functools
import math

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array, DataType
from armconv.ir.layers import ComparisonOperation, ReduceOperation
from armconv.ir.lowering import (
    Tensor,
    arithmetic,
    indexing,
    logic,
    matrices,
    reduction,
    resampling,
    shaping,
)
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.onnx.op import OnnxOp, operator

MAX_REGIONS = 512
MAX_SAMPLES_PER_BIN = 32


@operator("RoiAlign")
def roi_align(
    op: OnnxOp,
    x: Tensor,
    regions: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Pool each region of an image into bins, from samples between its pixels."""
    transformation = coordinate_transformation_mode or ("half_pixel" if op.opset >= 16 else "output_half_pixel")
    known = transformation in ("half_pixel", "output_half_pixel")
    require(known, f"the coordinate_transformation_mode {transformation!r} is not supported")
    require(mode in ("avg", "max"), f"the mode {mode!r} is not supported")
    are_constant = regions.has_value and batch_indices.has_value
    fits = x.rank == 4 and regions.shape == (batch_indices.size, 4) and batch_indices.size > 0
    fits = fits and (batch_indices.size <= MAX_REGIONS or not are_constant)
    found = f"{list(x.shape)}, {list(regions.shape)} and {batch_indices.size} indices"
    require(fits, f"it needs an image and 1 to {MAX_REGIONS} regions, each with a batch index, but has {found}")
    offset = 0.5 if transformation == "half_pixel" else 0.0
    if not are_constant:
        computed = regions * spatial_scale - offset
        least = 1 if transformation == "output_half_pixel" else -math.inf
        return _pool_regions(x, computed, batch_indices, (output_height, output_width), sampling_ratio, least, mode)
    corners = regions.value * np.float32(spatial_scale) - np.float32(offset)
    starts = corners[:, :2]
    extents = corners[:, 2:] - starts
    if transformation == "output_half_pixel":
        extents = np.maximum(extents, 1)
    crops = []
    for index, start, extent in zip(batch_indices.ints(), starts, extents, strict=True):
        crop = shaping.along(x, 0, index)
        # A region lists x before y.
        for axis, coordinate, bins in ((1, 1, output_height), (2, 0, output_width)):
            taps = _bin_taps(start[coordinate], extent[coordinate], bins, sampling_ratio, crop.shape[axis])
            if mode == "max":
                crop = functools.reduce(arithmetic.maximum, resampling.weighted_taps(crop, axis, taps))
            else:
                crop = resampling.resample(crop, {axis: resampling.Taps(taps.indices, taps.weights * 2 / taps.count)})
        crops.append(crop)
    return shaping.stack(crops, 0)


def _pool_regions(
    x: Tensor, corners: Tensor, images: Tensor, bins: tuple[int, int], ratio: int, least: float, mode: str
) -> Tensor:
    """RoiAlign of computed regions, which are at least `least` long."""
    require(min(bins) > 0, f"its output sizes must be positive, not {list(bins)}")
    count, (_, channels, height, width) = images.size, x.shape
    left, top, right, bottom = (column.reshape([count, 1, 1]) for column in shaping.unstack(corners, 1))
    down_axis = top, arithmetic.clip(bottom - top, least), bins[0]
    across_axis = left, arithmetic.clip(right - left, least), bins[1]
    images = arithmetic.clip(images, 0, x.shape[0] - 1)
    if ratio <= 0:
        require(mode == "avg", "the mode 'max' on computed regions needs a sampling_ratio")
        lines = x.move_axis(1, -1).reshape([-1, height, width * channels])
        lines = indexing.gather(lines, images) if x.shape[0] > 1 else lines
        strips = matrices.matmul(_adaptive_weights(*down_axis, height), lines).reshape([count, -1, width, channels])
        return matrices.matmul(shaping.unsqueeze(_adaptive_weights(*across_axis, width), [1]), strips).move_axis(3, 1)
    rows, row_weights = _computed_taps(*down_axis, ratio, height, mode)
    columns, column_weights = _computed_taps(*across_axis, ratio, width, mode)
    pixels = x.move_axis(1, -1).reshape([-1, channels])
    # Both are [regions, bins down, bins across, taps down, taps across].
    down, across = [count, bins[0], 1, -1, 1], [count, 1, bins[1], 1, -1]
    with x.builder.integers_of(None):
        first_rows = images.reshape([count, 1, 1]) * height
        places = ((first_rows + rows) * width).reshape(down) + columns.reshape(across)
    weights = row_weights.reshape(down) * column_weights.reshape(across)
    shape = [count, math.prod(bins), -1]
    terms = indexing.gather(pixels, places.reshape(shape)) * weights.reshape([*shape, 1])
    pooled = reduction.reduce(terms, ReduceOperation.Max if mode == "max" else ReduceOperation.Sum, [2])
    return pooled.move_axis(2, 1).reshape([count, channels, *bins])


def _computed_taps(
    start: Tensor, extent: Tensor, bins: int, ratio: int, length: int, mode: str
) -> tuple[Tensor, Tensor]:
    """The cells [regions, bins, taps] that each bin reads along one axis, and their weights."""
    require(ratio <= MAX_SAMPLES_PER_BIN, f"a bin may have {MAX_SAMPLES_PER_BIN} samples a side at most, not {ratio}")
    size = extent / bins
    positions = start + size * np.arange(bins).reshape(-1, 1) + size * (np.arange(ratio) + 0.5) / ratio
    inside = arithmetic.clip(positions, 0, length - 1)
    below = arithmetic.floor(inside)
    share = inside - below
    counted = arithmetic.linear(_is_counted(positions, length), 1 / ratio if mode == "avg" else 1)
    cells = arithmetic.clip(shaping.concat([below, below + 1], 2), 0, length - 1)
    return arithmetic.cast(cells, DataType.Signed32), shaping.concat([(1 - share) * counted, share * counted], 2)


def _is_counted(positions: Tensor, length: int) -> Tensor:
    """1 for a sample within a cell of the image, and 0 for one farther out."""
    is_near = logic.compare(arithmetic.clip(positions, -1, length), ComparisonOperation.Equal, positions)
    return arithmetic.to_float(is_near)


def _adaptive_weights(start: Tensor, extent: Tensor, bins: int, length: int) -> Tensor:
    """The weight [regions, bins, length] of each cell in each bin, where a bin has a sample for each cell it spans."""
    size = extent / bins
    samples = arithmetic.ceil(size)
    divisor = arithmetic.clip(samples, 1)
    first = start + size * np.arange(bins).reshape(-1, 1)
    # Those before the image are skipped. Many samples are nearly a cell apart, so these steps reach beyond it.
    skipped = arithmetic.relu(arithmetic.floor((-1 - first) * divisor / arithmetic.clip(size, 0.5)) - 1)
    steps = skipped * arithmetic.clip(samples - 1, 0, 1) + np.arange(max(length + 5, 8) * 3 // 2)
    positions = first + (steps + 0.5) * size / divisor
    counted = _is_counted(positions, length) * arithmetic.clip(samples - steps, 0, 1) / divisor
    distances = shaping.unsqueeze(arithmetic.clip(positions, 0, length - 1), [3]) - np.arange(length)
    shares = arithmetic.relu(1 - arithmetic.absolute(distances))
    return matrices.matmul(shaping.unsqueeze(counted, [2]), shares).reshape([-1, bins, length])


def _bin_taps(start: Array, extent: Array, bins: int, ratio: int, length: int) -> resampling.Taps:
    """Two taps for each sample in a bin. Samples more than a cell outside the image count as zero."""
    samples = ratio if ratio > 0 else math.ceil(extent / bins)
    require(bins > 0, f"its output sizes must be positive, not {bins}")
    require(
        samples <= MAX_SAMPLES_PER_BIN, f"a bin may have {MAX_SAMPLES_PER_BIN} samples a side at most, not {samples}"
    )
    check_size([bins, samples, 2], 8)
    count = bins * max(samples, 1)
    positions = start + (np.arange(count) + 0.5) * extent / count
    taps = resampling.filter_taps(positions, length)
    counted = (positions >= -1) & (positions <= length) & (samples > 0)
    # Beyond the outermost centres, the first tap has all the weight.
    beyond = (positions < 0) | (positions >= length - 1)
    weights = np.where(beyond[:, None], [1, 0], taps.weights) * counted[:, None]
    return resampling.Taps(taps.indices.reshape(bins, -1), weights.reshape(bins, -1))
