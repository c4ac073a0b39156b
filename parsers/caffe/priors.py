"""SSD's prior boxes, which depend on shapes alone and so are a constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.caffe.op import CaffeOp, operator

MAX_SIZES = 256
# SSD counts aspect ratios that are closer than this as one.
_SAME_RATIO = 1e-6
_DEFAULT_VARIANCE = 0.1


def _listed_sizes(params: Any) -> list[tuple[float, float]]:
    """The priors' widths and heights, as OpenCV's dialect can list them."""
    fits = len(params.width) == len(params.height) and not (params.min_size or params.max_size or params.aspect_ratio)
    require(fits, "it needs a height for each width, and then no min_size, max_size or aspect_ratio")
    for number in (*params.width, *params.height):
        require(0 < number < math.inf, f"its sizes must be positive and finite, not {number:g}")
    return list(zip(params.width, params.height, strict=True))


def _offsets(params: Any) -> list[tuple[float, float]]:
    """Where in its cell each prior is centred, across and down. OpenCV's dialect can repeat it at a second place."""
    if not params.offset_w and not params.offset_h:
        return [(params.offset, params.offset)]
    # With more, OpenCV leaves part of its result unwritten.
    fits = len(params.offset_w) == len(params.offset_h) <= 2 and not params.HasField("offset")
    require(fits, "it needs one or two each of offset_h and offset_w, and then no offset")
    return list(zip(params.offset_w, params.offset_h, strict=True))


def _box_sizes(params: Any) -> list[tuple[float, float]]:
    """The width and height of each prior of a cell."""
    if params.width or params.height:
        return _listed_sizes(params)
    count = len(params.min_size)
    fits = count and len(params.max_size) in (0, count)
    require(fits, f"it needs min_size, and as many or no max_size, but has {count} and {len(params.max_size)}")
    most = max(count, len(params.aspect_ratio))
    require(most <= MAX_SIZES, f"it may have {MAX_SIZES} sizes and ratios, not {most}")
    for number in (*params.min_size, *params.max_size, *params.aspect_ratio):
        require(0 < number < math.inf, f"its sizes and ratios must be positive and finite, not {number:g}")
    ratios = [1.0]
    for ratio in params.aspect_ratio:
        if all(abs(ratio - known) >= _SAME_RATIO for known in ratios):
            ratios += [ratio, 1 / ratio] if params.flip else [ratio]
    sizes: list[tuple[float, float]] = []
    # SSD cuts the fraction off a size.
    for position, low in enumerate(map(int, params.min_size)):
        sizes.append((low, low))
        if params.max_size:
            side = math.sqrt(low * int(params.max_size[position]))
            sizes.append((side, side))
        sizes += [(low * math.sqrt(ratio), low / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


@operator("PriorBox")
def prior_box(op: CaffeOp, features: Tensor, image: Tensor) -> Tensor:
    """The prior boxes, as [1, 2, 4 * boxes]: the corners as fractions of the image, then the variances."""
    params = op.message.prior_box_param
    require(features.rank == image.rank == 4, f"its bottoms must have four axes, not {features.rank} and {image.rank}")
    require(len(params.variance) in (0, 1, 4), f"it needs one or four of variance, not {len(params.variance)}")
    for number in (params.step, params.step_w, params.step_h, params.offset, *params.offset_h, *params.offset_w):
        require(math.isfinite(number), f"its steps and offset must be finite, not {number:g}")
    require(
        features.size and image.size, f"one of its bottoms, {list(features.shape)} and {list(image.shape)}, is empty"
    )
    rows, columns = features.shape[2:]
    halves = np.array(_box_sizes(params))[:, None] / 2
    offsets = np.array(_offsets(params))
    check_size([rows, columns, len(halves), len(offsets), 8], itemsize=8)
    extent = np.array(
        [params.img_w or params.img_size or image.shape[3], params.img_h or params.img_size or image.shape[2]]
    )
    steps = [params.step_w or params.step or extent[0] / columns, params.step_h or params.step or extent[1] / rows]
    centres = (np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None, None] + offsets) * steps
    corners = np.concatenate([(centres - halves) / extent, (centres + halves) / extent], -1)
    variances = np.broadcast_to(list(params.variance) or _DEFAULT_VARIANCE, corners.shape)
    # Unlike SSD, OpenCV clips by default, and only it has these fields.
    is_for_opencv = params.width or params.offset_w
    if params.clip or (is_for_opencv and not params.HasField("clip")):
        corners = corners.clip(0, 1)
    return op.builder.constant(np.stack([corners, variances]).reshape(1, 2, -1))
