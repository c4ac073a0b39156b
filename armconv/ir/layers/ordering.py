"""Composite kinds that list positions. Each gives a Signed32 list that ends in zeros, and then its length, as [1].

A score of -inf or NaN takes no part, and of two equal scores the earlier is the better.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.base.targets import MAX_LISTED
from armconv.ir.graph import Array, DataType, TensorInfo
from armconv.ir.kernels.detection import decode_boxes, non_max_suppression
from armconv.ir.layers.composites import Composite
from armconv.ir.layers.rules import expect_rank, expect_shape

# Against this anchor, an encoding is a box's centre and the logarithms of its sides.
UNIT_ANCHOR = (0.0, 0.0, 1.0, 1.0)
UNIT_SCALES = (1.0, 1.0, 1.0, 1.0)


@frozen
class Listing(Composite):
    """The base of these kinds. The positions are in the last input, flattened."""

    @property
    def output_count(self) -> int:
        return 2


def _list_infos(source: TensorInfo, rows: int) -> Sequence[TensorInfo]:
    if source.size > MAX_LISTED:
        raise ValidationError(f"it chooses among {source.size:,} elements, and the limit is {MAX_LISTED:,}")
    return [TensorInfo([rows], DataType.Signed32), TensorInfo([1], DataType.Signed32)]


def _as_list(positions: Array, rows: int) -> Sequence[Array]:
    return np.pad(positions, (0, rows - len(positions))), np.array([len(positions)])


def _best_first(scores: Array) -> Array:
    present = np.flatnonzero(scores > -np.inf)
    return present[np.argsort(-scores[present], kind="stable")]


@frozen
class TruePositions(Listing):
    """The positions of a Boolean vector's true elements, in order."""

    def infer(self, mask: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(mask, 1)
        if mask.dtype is not DataType.Boolean:
            raise ValidationError(f"its mask is {mask}, but must be Boolean")
        return _list_infos(mask, mask.size)

    def compute(self, mask: Array) -> Sequence[Array]:
        return _as_list(np.flatnonzero(mask), mask.size)


@frozen
class BestPositions(Listing):
    """The positions of the `rows` best scores of a vector, best first."""

    rows: int

    def infer(self, scores: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(scores, 1)
        return _list_infos(scores, self.rows)

    def compute(self, scores: Array) -> Sequence[Array]:
        return _as_list(_best_first(scores)[: self.rows], self.rows)


@frozen
class NonMaxSuppression(Listing):
    """Suppresses each class by itself, and lists the `kept` best boxes of all classes in `rows` rows.

    The boxes are [N, 4], encoded against UNIT_ANCHOR, and the scores [classes, N]. Of each class, the best
    `candidates_per_class` take part, and `kept_per_class` are kept at most.
    """

    iou_threshold: float
    candidates_per_class: int
    kept_per_class: int
    kept: int
    rows: int

    @property
    def input_names(self) -> Sequence[str]:
        return ("boxes", "scores")

    def infer(self, boxes: TensorInfo, scores: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(scores, 2, role="score tensor")
        expect_shape(boxes, [scores.shape[1], 4], "box tensor")
        if not (boxes.dtype.is_float and scores.dtype.is_float):
            raise ValidationError(f"it reads {boxes} and {scores}, but takes only floats")
        return _list_infos(scores, self.rows)

    def compute(self, encodings: Array, scores: Array) -> Sequence[Array]:
        boxes = decode_boxes(encodings, np.array([UNIT_ANCHOR], np.float32), UNIT_SCALES)
        limit = min(self.kept_per_class, self.kept)
        is_kept = np.zeros(scores.shape, bool)
        for label, row in enumerate(scores):
            candidates = _best_first(row)[: self.candidates_per_class]
            chosen = non_max_suppression(boxes[candidates], row[candidates], -np.inf, self.iou_threshold, limit)
            is_kept[label, candidates[chosen]] = True
        return _as_list(_best_first(np.where(is_kept, scores, -np.inf).ravel())[: self.kept], self.rows)
