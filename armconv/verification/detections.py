"""Tells a tie between detections from a fault."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.graph import Array
from armconv.kernels.detection import decode_boxes
from armconv.layers import DetectionPostProcess


def differ_only_by_ties(
    kind: DetectionPostProcess,
    inputs: Sequence[Array],
    ours: Sequence[Array],
    theirs: Sequence[Array],
    tolerance: float,
) -> bool:
    """Whether the lists agree up to a row where each chose another of two equally good boxes.

    From there on they may suppress different boxes. Rows beyond the count hold whatever was in memory.
    """

    def near(a: Array, b: Array | float) -> Array:
        return np.isclose(a, b, tolerance, tolerance)

    (our_rows, our_count), (their_rows, their_count) = _table(ours), _table(theirs)
    both = min(our_count, their_count)
    differing = np.flatnonzero(~near(our_rows[:both], their_rows[:both]).all(1))
    if not differing.size:
        extra = (our_rows if our_count > their_count else their_rows)[both : max(our_count, their_count), 5]
        return bool(near(extra, kind.score_threshold).all())
    (*_, our_score), (*box, label, score) = our_rows[differing[0]], their_rows[differing[0]]
    encodings, scores, anchors = inputs
    if label not in range(kind.class_count) or not near(our_score, score):
        return False
    with np.errstate(all="ignore"):
        candidates = decode_boxes(encodings[0], anchors, kind.scales)
    return bool((near(candidates, np.array(box)).all(1) & near(scores[0, :, int(label) + 1], score)).any())


def _table(outputs: Sequence[Array]) -> tuple[Array, int]:
    """Rows of a box, its class and its score, and how many count."""
    boxes, classes, scores, count = outputs
    rows = np.column_stack([boxes.reshape(-1, 4), classes.ravel(), scores.ravel()])
    return rows, int(np.clip(np.nan_to_num(count).item(), 0, len(rows)))
