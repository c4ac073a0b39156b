"""SSD's prior boxes, which depend on shapes alone and so are a constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from armconv.errors import require
from armconv.lowering import Tensor
from armconv.lowering.tensor import check_size
from armconv.parsers.caffe.layer import Layer, converts

_MAX_SIZES = 256


def _box_sizes(p: Any) -> list[tuple[float, float]]:
    """The width and height of each prior of a cell."""
    require(p.min_size and len(p.max_size) in (0, len(p.min_size)), "it needs min_size, and as many or no max_size")
    require(max(len(p.min_size), len(p.aspect_ratio)) <= _MAX_SIZES, f"it may have {_MAX_SIZES} sizes and ratios")
    positive = all(0 < number < math.inf for number in (*p.min_size, *p.max_size, *p.aspect_ratio))
    require(positive, "its sizes and ratios must be positive and finite")
    ratios = [1.0]
    for ratio in p.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if p.flip else [ratio]
    sizes: list[tuple[float, float]] = []
    # SSD cuts the fraction off a size.
    for position, low in enumerate(map(int, p.min_size)):
        sides = [low, *(math.sqrt(low * int(high)) for high in p.max_size[position : position + 1])]
        sizes += [(side, side) for side in sides]
        sizes += [(low * math.sqrt(ratio), low / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


@converts("PriorBox")
def prior_box(layer: Layer, features: Tensor, image: Tensor) -> Tensor:
    """[1, 2, 4 * boxes]: the corners as fractions of the image, then the variances."""
    p = layer.params.prior_box_param
    require(features.rank == image.rank == 4, "its bottoms must have four axes")
    require(len(p.variance) in (0, 1, 4), f"it needs one or four of variance, not {len(p.variance)}")
    finite = all(map(math.isfinite, (p.step, p.step_w, p.step_h, p.offset)))
    require(finite and features.size and image.size, "its steps and offset must be finite, and its bottoms not empty")
    (rows, columns), halves = features.shape[2:], np.array(_box_sizes(p)) / 2
    check_size([rows, columns, len(halves), 8], itemsize=8)
    extent = np.array([p.img_w or p.img_size or image.shape[3], p.img_h or p.img_size or image.shape[2]])
    steps = [p.step_w or p.step or extent[0] / columns, p.step_h or p.step or extent[1] / rows]
    centres = (np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None] + p.offset) * steps
    corners = np.concatenate([(centres - halves) / extent, (centres + halves) / extent], -1)
    variances = np.broadcast_to(list(p.variance) or 0.1, corners.shape)
    return layer.builder.constant(np.stack([corners.clip(0, 1) if p.clip else corners, variances]).reshape(1, 2, -1))
