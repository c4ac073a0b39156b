"""Tells a tie between equally good detections from a real difference."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.ir.graph import Array
from armconv.ir.kernels.detection import decode_boxes
from armconv.ir.layers import DetectionPostProcess

# The column of the scores in `_valid_rows`.
_SCORE = -1
# A movement of this share of a list's largest value is no rounding error, but another box.
_JUMP = 1e-3


def with_later_rows_open(movement: Array, values: Array) -> Array:
    """How far rounding moves a list of detections, without a limit from the first place where it picks another box.

    From there on other boxes may be suppressed, and every later row shifts.
    """
    peak = np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0)
    has_jumped = np.logical_or.accumulate(movement.ravel() > _JUMP * peak)
    return np.where(has_jumped.reshape(movement.shape), np.inf, movement)


def differ_only_by_ties(
    kind: DetectionPostProcess,
    inputs: Sequence[Array],
    ours: Sequence[Array],
    theirs: Sequence[Array],
    tolerance: float,
) -> bool:
    """Whether two lists of detections agree up to a row where each chose another of two equally good boxes.

    From there on they may suppress different boxes, so later rows are not compared.
    """

    def near(a: Array, b: Array | float) -> Array:
        return np.isclose(a, b, tolerance, tolerance)

    our_rows = _valid_rows(ours)
    their_rows = _valid_rows(theirs)
    common = min(len(our_rows), len(their_rows))
    differing = np.flatnonzero(~near(our_rows[:common], their_rows[:common]).all(1))
    if not differing.size:
        extra_rows = max(our_rows, their_rows, key=len)[common:]
        return bool(near(extra_rows[:, _SCORE], kind.score_threshold).all())
    *box, label, score = their_rows[differing[0]]
    if label not in range(kind.class_count) or not near(our_rows[differing[0], _SCORE], score):
        return False
    encodings, scores, anchors = inputs
    with np.errstate(all="ignore"):
        candidates = decode_boxes(encodings[0], anchors, kind.scales)
    # The first column of the scores is the background's.
    class_scores = scores[0, :, int(label) + 1]
    return bool((near(candidates, np.array(box)).all(1) & near(class_scores, score)).any())


def _valid_rows(outputs: Sequence[Array]) -> Array:
    """A row of a box, its class and its score for each detection. Those beyond the count hold leftover memory."""
    boxes, classes, scores, count = outputs
    rows = np.column_stack([boxes.reshape(-1, 4), classes.ravel(), scores.ravel()])
    return rows[: int(np.clip(np.nan_to_num(count).item(), 0, len(rows)))]
