"""Box decoding and non-maximum suppression for SSD detectors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.kernels import Array


def decode_boxes(encodings: Array, anchors: Array, scales: Sequence[float]) -> Array:
    """From (y, x, height, width) offsets against anchors to (top, left, bottom, right)."""
    offsets = encodings / np.array(scales, np.float32)
    centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
    half_sizes = 0.5 * np.exp(offsets[:, 2:]) * anchors[:, 2:]
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)


def suppress(boxes: Array, scores: Array, score_threshold: float, iou_threshold: float, limit: int) -> Array:
    """The indexes of at most `limit` boxes, best first, none of which overlaps a better one too much."""
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= np.float32(score_threshold)]
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[order, 2:]) - np.maximum(boxes[best, :2], boxes[order, :2])
        shared = np.prod(np.maximum(sides, 0), axis=1)
        order = order[~(shared / (areas[best] + areas[order] - shared) > iou_threshold)]
    return np.array(kept, np.int64)
