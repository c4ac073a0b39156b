"""Matches two lists of detections by class, overlap and score."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from armconv.ir.graph import Array

# Two boxes of a class are the same object from this intersection over union on, as in the PASCAL VOC benchmark.
MIN_OVERLAP = 0.5
# Rounding, or a poor candidate, may turn a box inside out.
MOST_BOXES = 0.95
BOX_COORDINATES = 4
# The relative difference up to which boxes are equal, which counts for those with no area.
_SAME_CORNER = 1e-4


@dataclass(frozen=True)
class Detections:
    """The objects found in one picture. Each of the [N, 4] `boxes` is two opposite corners."""

    boxes: Array
    scores: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.scores)

    def without(self, rows: list[int] | Array) -> Detections:
        """All but those in these rows."""
        return Detections(*(np.delete(values, rows, axis=0) for values in (self.boxes, self.scores, self.classes)))


def are_corners(boxes: Array) -> bool:
    """Whether these [N, 4] numbers are two corners in order, and not a centre and its sides."""
    return bool((boxes[:, 2:] >= boxes[:, :2]).all(1).mean() >= MOST_BOXES)


def corners_around(boxes: Array) -> Array:
    """The corners of boxes that are given as a centre and its sides."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over union of each of the [N, 4] boxes with each of the [M, 4]. That of equal boxes is 1."""
    ours = np.sort(first.astype(np.float64).reshape(-1, 1, 2, 2), axis=2)
    theirs = np.sort(second.astype(np.float64).reshape(1, -1, 2, 2), axis=2)
    with np.errstate(all="ignore"):
        sides = np.minimum(ours[:, :, 1], theirs[:, :, 1]) - np.maximum(ours[:, :, 0], theirs[:, :, 0])
        intersection = np.maximum(sides, 0).prod(-1)
        union = _areas(ours) + _areas(theirs) - intersection
        return np.where(np.isclose(ours, theirs, _SAME_CORNER).all((2, 3)), 1, np.nan_to_num(intersection / union))


def _areas(corners: Array) -> Array:
    return np.asarray((corners[:, :, 1] - corners[:, :, 0]).prod(-1))


def match(
    expected: Detections, actual: Detections, score_tolerance: float = math.inf, min_overlap: float = MIN_OVERLAP
) -> dict[int, int]:
    """For each expected detection that is found again, its row in `actual`. No row is taken twice."""
    overlap = overlaps(expected.boxes, actual.boxes)
    same_class = expected.classes[:, None] == actual.classes
    near_score = np.abs(expected.scores[:, None] - actual.scores) <= score_tolerance
    return _pair_off(np.where(same_class & near_score & (overlap >= min_overlap), 1 - overlap, np.inf))


def _pair_off(distances: Array) -> dict[int, int]:
    """Pair the rows of a table with its columns, the nearest first. An infinite distance forbids a pair."""
    rows, columns = np.nonzero(np.isfinite(distances))
    pairs: dict[int, int] = {}
    taken = set()
    for index in np.argsort(distances[rows, columns], kind="stable"):
        row, column = int(rows[index]), int(columns[index])
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return pairs
