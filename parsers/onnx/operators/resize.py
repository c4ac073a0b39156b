"""Resize and Upsample. Positions are computed in float32, so that ties fall as they do in ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import Array, Shape
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, indexing, resampling, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.onnx.op import OnnxOp, operator

MAX_LENGTH = 1 << 22
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _ResizedAxis:
    """One axis, with its sizes before and after, and the scale between them."""

    axis: int
    old: int
    new: int
    scale: np.float32

    def positions(self, transformation: str, start: float = 0.0, end: float = 1.0) -> Array:
        """Where in the input each output lies. The region from `start` to `end` is only for cropping."""
        index = np.arange(self.new, dtype=np.float32)
        last = self.old - 1
        match transformation:
            case "half_pixel" | "tf_half_pixel_for_nn" | "pytorch_half_pixel" if self.scale == 1:
                return index
            case "align_corners" | "pytorch_half_pixel" if self.new == 1:
                return index
            case "half_pixel" | "pytorch_half_pixel":
                return (index + 0.5) / self.scale - 0.5
            case "half_pixel_symmetric":
                return self.old / 2 * (1 - self.new / (self.scale * self.old)) + (index + 0.5) / self.scale - 0.5
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / self.scale
            case "asymmetric":
                return index / self.scale
            case "align_corners":
                return index * last / (self.new - 1)
            case "tf_crop_and_resize" if self.new == 1:
                return index + (start + end) * last / 2
            case "tf_crop_and_resize":
                return start * last + index * (end - start) * last / (self.new - 1)
        raise ConversionError(f"the coordinate_transformation_mode {transformation!r} is not supported")


def _resized_axes(x: Tensor, axes: Sequence[int], sizes: Sequence[int], scales: Array) -> list[_ResizedAxis]:
    require(
        min(sizes) >= 0 and max(sizes) <= MAX_LENGTH,
        f"an axis may be resized to {MAX_LENGTH:,} at most, but the sizes are {list(sizes)}",
    )
    check_size([*sizes, *(size for axis, size in enumerate(x.shape) if axis not in axes)])
    return list(map(_ResizedAxis, axes, [x.shape[axis] for axis in axes], sizes, scales))


def _by_scales(x: Tensor, axes: Sequence[int], scales: Array) -> list[_ResizedAxis]:
    fits = scales.shape == (len(axes),) and (scales > 0).all() and np.isfinite(scales).all()
    require(fits, f"it needs a positive scale for each of {len(axes)} axes, not {scales.ravel()[:8].tolist()}")
    return _resized_axes(
        x, axes, [int(x.shape[axis] * scale) for axis, scale in zip(axes, scales, strict=True)], scales
    )


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Sequence[int], policy: str) -> list[_ResizedAxis]:
    require(len(sizes) == len(axes), f"it needs a size for each of {len(axes)} axes, but has {len(sizes)}")
    old = np.array([x.shape[axis] for axis in axes], np.float32)
    scales = np.array(sizes, np.float32) / np.maximum(old, 1)
    if policy != "stretch":
        require(policy in ("not_larger", "not_smaller"), f"the keep_aspect_ratio_policy {policy!r} is not supported")
        scales[:] = scales.min() if policy == "not_larger" else scales.max()
        sizes = [int(size + 0.5) for size in old * scales]
    return _resized_axes(x, axes, sizes, scales)


def _taps(
    resized: _ResizedAxis,
    positions: Array,
    mode: str,
    rounding: str,
    a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
) -> resampling.Taps:
    if mode == "nearest":
        require(rounding in _ROUNDINGS, f"the nearest_mode {rounding!r} is not supported")
        return resampling.nearest_taps(_ROUNDINGS[rounding](positions.astype(np.float64)), resized.old)
    require(mode in ("linear", "cubic"), f"the mode {mode!r} is not supported")
    kernel = resampling.triangle if mode == "linear" else functools.partial(resampling.cubic, a=a)
    radius = 1 if mode == "linear" else 2
    widening = max(1 / float(resized.scale), 1) if antialias and resized.new else 1
    return resampling.filter_taps(
        positions, resized.old, kernel, radius, filter_scale=widening, exclude_outside=exclude_outside
    )


def _resample(x: Tensor, taps: dict[int, resampling.Taps], mode: str) -> Tensor:
    require(mode == "nearest" or not x.dtype.is_integer, f"integers cannot be resized in the mode {mode!r}")
    return resampling.resample(x if x.dtype.is_integer else arithmetic.to_float(x), taps)


@operator("Upsample")
@operator("Resize", since=10)
def upsample(
    op: OnnxOp, x: Tensor, scales_input: Tensor | None = None, *, mode: str = "nearest", scales: tuple[float, ...] = ()
) -> Tensor:
    """Resize by scales, as Upsample and the first Resize do."""
    factors = np.asarray(scales_input.value if scales_input else scales, np.float32)
    mode = "linear" if mode == "bilinear" else mode
    taps = {
        each.axis: _taps(each, each.positions("asymmetric"), mode, "ceil" if each.scale < 1 else "floor")
        for each in _by_scales(x, range(x.rank), factors)
    }
    return arithmetic.convert_to(_resample(x, taps, mode), x.info)


@operator("Resize", since=11)
def resize(
    op: OnnxOp,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Shape = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """Resize any axes to constant sizes or by constant scales."""
    resized_axes = _by_sizes_or_scales(
        x, [x.axis(axis) for axis in axes or range(x.rank)], scales, sizes, keep_aspect_ratio_policy
    )
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = _regions(roi if crops else None, len(resized_axes))
    positions = {
        each.axis: each.positions(coordinate_transformation_mode, *region)
        for each, region in zip(resized_axes, regions, strict=True)
    }
    filtering = (mode, nearest_mode, cubic_coeff_a, bool(antialias), bool(exclude_outside))
    resized = _resample(x, {each.axis: _taps(each, positions[each.axis], *filtering) for each in resized_axes}, mode)
    if crops:
        resized = _extrapolate(x, resized, positions, extrapolation_value)
    return arithmetic.convert_to(resized, x.info)


def _by_sizes_or_scales(
    x: Tensor, axes: Sequence[int], scales: Tensor | None, sizes: Tensor | None, policy: str
) -> list[_ResizedAxis]:
    require(len(set(axes)) == len(axes), f"the axes {list(axes)} are not all different")
    factors = scales.value if scales else np.empty(0)
    wanted = sizes.ints() if sizes else []
    require(
        bool(factors.size) != bool(wanted), f"it needs either scales or sizes, but has {factors.size} and {len(wanted)}"
    )
    return _by_sizes(x, axes, wanted, policy) if wanted else _by_scales(x, axes, factors)


def _regions(roi: Tensor | None, count: int) -> Array:
    """The start and the end of the region of interest along each axis, as fractions."""
    if roi is None or not roi.size:
        return np.array([[0, 1]] * count, np.float32)
    require(roi.size == 2 * count and np.isfinite(roi.value).all(), f"its roi needs {2 * count} finite numbers")
    return roi.value.reshape(2, count).T


def _extrapolate(x: Tensor, resized: Tensor, positions: dict[int, Array], stored_value: float) -> Tensor:
    """Give the outputs that lie outside the input the extrapolation value, by gathering from a cell of padding."""
    value = (stored_value - x.info.quantization.offset) * x.info.quantization.scale
    for axis, along in positions.items():
        outside = (along < 0) | (along > x.shape[axis] - 1)
        if outside.any():
            padded = shaping.pad(resized, replace_at([(0, 0)] * x.rank, axis, (0, 1)), value)
            sources = np.where(outside, len(along), np.arange(len(along)))
            resized = indexing.gather(padded, x.builder.constant(sources), axis)
    return resized
