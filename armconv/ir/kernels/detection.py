"""Box decoding and non-maximum suppression for SSD detectors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.ir.kernels import Array


def decode_boxes(encodings: Array, anchors: Array, scales: Sequence[float]) -> Array:
    """The boxes as (top, left, bottom, right), from their (y, x, height, width) offsets against the anchors."""
    offsets = encodings / np.array(scales, np.float32)
    centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
    half_sizes = 0.5 * np.exp(offsets[:, 2:]) * anchors[:, 2:]
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)


def non_max_suppression(boxes: Array, scores: Array, score_threshold: float, iou_threshold: float, limit: int) -> Array:
    """The indexes of at most `limit` boxes, best first, none of which overlaps a better one too much."""
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= np.float32(score_threshold)]
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best = order[0]
        order = order[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[order, 2:]) - np.maximum(boxes[best, :2], boxes[order, :2])
        intersection = np.prod(np.maximum(sides, 0), axis=1)
        union = areas[best] + areas[order] - intersection
        # Two empty boxes give NaN, which does not count as an overlap.
        overlaps = intersection / union > iou_threshold
        order = order[~overlaps]
    return np.array(kept, np.int64)
