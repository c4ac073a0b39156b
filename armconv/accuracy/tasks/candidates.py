"""Reads a detector's raw candidates as an application does: decodes them, drops the weak ones, suppresses the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.accuracy.detections import BOX_COORDINATES, MOST_BOXES, Detections, are_corners, corners_around, overlaps
from armconv.accuracy.metrics import finite
from armconv.accuracy.tasks import structure
from armconv.ir.graph import Array, Layer

# The defaults of YOLO's tools.
MIN_SCORE = 0.25
_SUPPRESSED_OVERLAP = 0.45
_MAX_DETECTIONS = 300
# A detector such as DETR gives logits for at most this many queries, and needs no suppression. The score is the
# default of Transformers' post-processing.
_MAX_QUERIES = 1000
_MIN_QUERY_SCORE = 0.5


@dataclass(frozen=True)
class Decoder:
    """How a detector's outputs become detections."""

    # One output with a box and scores for each candidate, or one for each of the two.
    names: Sequence[str]
    channels_first: bool
    # The columns after the box that hold scores. Any others hold masks or landmarks.
    score_count: int
    # The first score says whether there is an object at all, and the others are multiplied by it.
    has_objectness: bool
    # "softmax" or "sigmoid" if the scores are logits.
    activation: str | None
    # The column of the class "no object".
    background: int | None
    # "corners", "centre", or "offsets" from anchors that the model does not hold.
    box_form: str
    suppresses: bool

    @property
    def min_score(self) -> float:
        """The score from which a candidate counts."""
        return _MIN_QUERY_SCORE if self.activation and not self.suppresses else MIN_SCORE

    @property
    def rule(self) -> str:
        """How it decodes, in words."""
        scores = f"{self.activation} scores" if self.activation else "scores"
        steps = [f"{scores}{' times objectness' if self.has_objectness else ''} from {self.min_score:g}"]
        if self.background is not None:
            steps.append(f"class {self.background} as no object")
        if self.box_form == "offsets":
            return ", ".join([*steps, "matched by class and anchor, as the boxes are not decoded"])
        steps.append(f"suppression at IoU {_SUPPRESSED_OVERLAP}" if self.suppresses else "no suppression")
        return ", ".join([*steps, "matched by class and IoU 0.5"])

    def pictures(self, outputs: Mapping[str, Array]) -> list[Detections]:
        """The detections in each picture of the batch."""
        return list(map(self._detections, _table(outputs, self.names, self.channels_first)))

    def _detections(self, table: Array) -> Detections:
        scores = self._probabilities(table[:, BOX_COORDINATES : BOX_COORDINATES + self.score_count])
        best = scores.max(1)
        rows = np.flatnonzero(best >= self.min_score)
        rows = rows[np.argsort(-best[rows], kind="stable")]
        found = Detections(self._corners(table[rows, :BOX_COORDINATES], rows), best[rows], scores[rows].argmax(1))
        return _suppressed(found) if self.suppresses and self.box_form != "offsets" else found

    def _probabilities(self, scores: Array) -> Array:
        if self.activation == "softmax":
            scores = np.exp(scores - scores.max(1, keepdims=True))
            scores /= scores.sum(1, keepdims=True)
        elif self.activation == "sigmoid":
            scores = (1 + np.tanh(scores / 2)) / 2
        if self.has_objectness:
            return np.asarray(scores[:, :1] * scores[:, 1:])
        return np.where(np.arange(scores.shape[1]) == self.background, 0, scores)

    def _corners(self, boxes: Array, rows: Array) -> Array:
        if self.box_form == "offsets":
            # Squares that overlap only if their anchor is the same.
            return np.asarray(rows[:, None] + np.array([0, 0, 1, 1]))
        if self.box_form == "centre":
            return corners_around(boxes)
        return boxes


def find_decoder(outputs: Sequence[Layer], values: Mapping[str, Array]) -> Decoder:
    """The decoder for one joined output, or for the boxes and then the scores, going by the float model's values."""
    names = [layer.name for layer in outputs]
    if len(outputs) == 1:
        channels_first, score_count, has_objectness = _joined_layout(outputs[0])
    else:
        channels_first = outputs[0].bound_info.shape[2] != BOX_COORDINATES
        score_count = outputs[1].bound_info.shape[1 if channels_first else 2]
        has_objectness = False
    table = _table(values, names, channels_first)
    rows = table.reshape(-1, table.shape[2])
    scores = rows[:, BOX_COORDINATES : BOX_COORDINATES + score_count]
    are_logits = bool(scores.min() < 0 or scores.max() > 1)
    background = None if has_objectness else _background(scores, are_logits)
    return Decoder(
        names=names,
        channels_first=channels_first,
        score_count=score_count,
        has_objectness=has_objectness,
        activation=("sigmoid" if background is None else "softmax") if are_logits else None,
        background=background,
        box_form=_box_form(rows[:, :BOX_COORDINATES]),
        suppresses=not (are_logits and len(outputs) == 2 and table.shape[1] <= _MAX_QUERIES),
    )


def _table(outputs: Mapping[str, Array], names: Sequence[str], channels_first: bool) -> Array:
    """The outputs as [batch, candidates, columns]."""
    table = np.concatenate([finite(outputs[name]) for name in names], 1 if channels_first else 2, dtype=np.float64)
    return table.swapaxes(1, 2) if channels_first else table


def _joined_layout(output: Layer) -> tuple[bool, int, bool]:
    """Whether the channels come first, how many of them are scores, and whether the first of those is objectness."""
    numbers, origins = structure.element_origins(output.inputs[0].source)
    probable = np.array(list(map(structure.is_probability, origins)))[numbers]
    has_score_row = probable[:, BOX_COORDINATES].all() and not probable[:, 0].all()
    has_score_column = probable[..., BOX_COORDINATES].all() and not probable[..., 0].all()
    channels_first = bool(has_score_row if has_score_row != has_score_column else numbers.shape[1] < numbers.shape[2])
    if channels_first:
        numbers, probable = numbers.swapaxes(1, 2), probable.swapaxes(1, 2)
    is_score = probable[..., BOX_COORDINATES:].all((0, 1))
    score_count = int(np.logical_and.accumulate(is_score).sum()) or int(is_score.size)
    if channels_first or score_count == 1:
        return channels_first, score_count, False

    def head(column: int) -> set[Layer]:
        return {each for number in np.unique(numbers[..., column]) for each in structure.last_weighted(origins[number])}

    # Detectors without objectness compute all their scores in one branch, and their boxes in another.
    first_score = head(BOX_COORDINATES)
    return False, score_count, first_score != head(BOX_COORDINATES + 1) or first_score == head(0)


def _background(scores: Array, are_logits: bool) -> int | None:
    """The first or the last class, if it is the likeliest one over all candidates, and likely in itself."""
    means = scores.mean(0)
    likeliest = int(means.argmax())
    is_at_an_end = len(means) > 1 and likeliest in (0, len(means) - 1)
    is_likely = means[likeliest] > 0 if are_logits else means[likeliest] > 0.5 and np.allclose(scores.sum(1), 1, 0.01)
    return likeliest if is_at_an_end and is_likely else None


def _box_form(boxes: Array) -> str:
    if are_corners(boxes):
        return "corners"
    return "centre" if (boxes >= 0).all(1).mean() >= MOST_BOXES else "offsets"


def _suppressed(found: Detections) -> Detections:
    """Greedy non-maximum suppression within each class, of detections that are sorted by score."""
    kept: list[int] = []
    rest = np.arange(len(found))
    while rest.size and len(kept) < _MAX_DETECTIONS:
        best, rest = rest[0], rest[1:]
        kept.append(best)
        is_near = overlaps(found.boxes[best], found.boxes[rest])[0] > _SUPPRESSED_OVERLAP
        rest = rest[~(is_near & (found.classes[rest] == found.classes[best]))]
    return Detections(found.boxes[kept], found.scores[kept], found.classes[kept])
