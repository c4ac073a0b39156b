"""Measures how one sample's outputs differ from the source's: as amounts, as decisions, or as a list of detections."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from armconv.accuracy.detection_lists import Columns, DetectionList
from armconv.accuracy.detections import MIN_OVERLAP, Detections, match
from armconv.accuracy.limits import END_TO_END, Precision
from armconv.accuracy.metrics import absolute_error, describe_difference
from armconv.accuracy.source_runs import Outputs, SourceRun
from armconv.accuracy.standards import Standard
from armconv.base.wording import counted
from armconv.ir.graph import Array, TensorInfo

# The overlap from which two boxes are the same, and the most by which their scores may differ.
_LIKENESS = {
    Precision.FLOAT32: (0.99, 1e-3),
    Precision.FLOAT16: (0.75, 0.02),
    Precision.QUANTIZED: (MIN_OVERLAP, 0.15),
    Precision.APPROXIMATE: (MIN_OVERLAP, 0.15),
}


@dataclass(frozen=True)
class DecisionCount:
    """How many decisions there were, how many came out otherwise, and how many of those were not open.

    `spare` is how many of the last kind are put down to the precision.
    """

    total: int = 0
    changed: int = 0
    unexplained: int = 0
    spare: float = 0

    def __add__(self, other: DecisionCount) -> DecisionCount:
        return DecisionCount(*(ours + vars(other)[name] for name, ours in vars(self).items()))

    @property
    def is_too_many(self) -> bool:
        """Whether more have changed than ties, thresholds and the precision explain."""
        return self.unexplained > self.spare


@dataclass(frozen=True)
class Difference:
    """The result of a comparison. `share` is the error of all else than decisions, as a share of its limit."""

    share: float
    decisions: DecisionCount


class Comparer(Protocol):
    """One way to compare some outputs of a sample with the source's."""

    # What it counts as decisions, in the singular.
    noun: str

    def difference(self, actual: Outputs) -> Difference:
        """How the outputs differ from the source's."""

    def describe(self, actual: Outputs) -> str:
        """The worst of that, in words."""

    def distances(self, first: Outputs, second: Outputs) -> Array:
        """How far apart any two results are, in each respect that is judged. Above 1 is beyond the limit."""


class ByElement:
    """Compares one output element by element. An element that rests on an open decision may take any value."""

    noun = "element"

    def __init__(self, run: SourceRun, name: str, standard: Standard) -> None:
        self._run = run
        self._name = name
        self._standard = standard
        self._expected = run.outputs[name]
        self.parts = standard.parts(self._expected)
        self.spare_share = _spare_share(standard.precision)

    def _shares(self, error: Array) -> list[float]:
        return [part.share(self._expected, error) for part in self.parts]

    def share(self, actual: Array) -> float:
        """The error of the worst part as a share of its limit, whatever the cause."""
        if actual.shape != self._expected.shape:
            return np.inf
        return max(self._shares(absolute_error(self._expected, actual)))

    def changes(self) -> Iterator[Array]:
        """For each trial with moved scores, which elements change because a decision does."""
        if self._standard.rests_on_decisions:
            head = self._run.moved_scores([self._standard.tensor], self._standard.precision)
            yield from (changed.reshape(self._expected.shape) for changed in head.changes(self._standard.tensor))

    def difference(self, actual: Outputs) -> Difference:
        values = actual[self._name]
        share = self.share(values)
        if share <= 1 or not self._standard.rests_on_decisions or values.shape != self._expected.shape:
            return Difference(share, DecisionCount(total=values.size))
        error = absolute_error(self._expected, values)
        changed = np.any([part.outliers(self._expected, error) for part in self.parts], axis=0)
        count = int(changed.sum())
        is_open = np.zeros_like(changed)
        most_in_a_trial = 0
        for in_trial in self.changes():
            is_open |= in_trial
            most_in_a_trial = max(most_in_a_trial, int(in_trial.sum()))
            unexplained = max(int((changed & ~is_open).sum()), count - most_in_a_trial)
            if not unexplained:
                break
        share = max(self._shares(np.where(changed, 0, error)))
        return Difference(share, DecisionCount(values.size, count, unexplained, self.spare_share * count))

    def describe(self, actual: Outputs) -> str:
        values = actual[self._name]
        if values.shape != self._expected.shape or len(self.parts) == 1:
            return describe_difference(self._expected, values)
        part = self.parts[int(np.argmax(self._shares(absolute_error(self._expected, values))))]
        difference = describe_difference(self._expected, np.where(part.members, values, self._expected))
        return f"among its values up to {part.range:.3g}, {difference}"

    def distances(self, first: Outputs, second: Outputs) -> Array:
        error = absolute_error(first[self._name], second[self._name])
        if self._standard.is_exact:
            return _beyond_limit(np.count_nonzero(error))
        return np.array(self._shares(error))


class ByDetection:
    """Compares a list of detections in any order: each must be found again, unless it is open."""

    noun = "detection"

    def __init__(
        self, run: SourceRun, layout: DetectionList, columns: Columns, standards: Mapping[str, Standard]
    ) -> None:
        self._run = run
        self.layout = layout
        self._columns = columns
        self._standards = [standards[name] for name in layout.names]
        self._precision = max(standard.precision for standard in self._standards)
        self._expected = self._read(run.outputs)
        self.spare_share = _spare_share(self._precision)
        self._min_overlap, share = _LIKENESS[self._precision]
        self._score_tolerance = share * max(1, float(np.abs(self._expected.scores).max(initial=0)))

    @staticmethod
    def of(
        run: SourceRun, layout: DetectionList, standards: Mapping[str, Standard], actual: Outputs
    ) -> ByDetection | None:
        """The comparer, or None if the outputs do not look like detections in this sample."""
        sizes = {name: standards[name].tensor.info.size for name in layout.names}
        if any(not size == run.outputs[name].size == actual[name].size for name, size in sizes.items()):
            return None
        rows = layout.rows(run.outputs)
        columns = layout.columns(rows if len(rows.values) else layout.rows(actual))
        return ByDetection(run, layout, columns, standards) if columns else None

    def _read(self, outputs: Outputs) -> Detections:
        return self._columns.detections(self.layout.rows(outputs))

    def _match(self, expected: Detections, actual: Detections) -> dict[int, int]:
        """The detections that are found again, but for any that has overtaken a clearly better one."""
        pairs = match(expected, actual, self._score_tolerance, self._min_overlap)
        in_order: list[int] = []
        for row in sorted(pairs, key=pairs.__getitem__):
            has_overtaken = in_order and in_order[-1] > row
            if has_overtaken and abs(expected.scores[row] - expected.scores[in_order[-1]]) > 2 * self._score_tolerance:
                del pairs[in_order.pop()]
            in_order.append(row)
        return pairs

    def _changed(self, expected: Detections, actual: Detections) -> int:
        return max(len(expected), len(actual)) - len(self._match(expected, actual))

    def _found_in(self, detections: Detections, other: Detections) -> Array:
        return np.isin(np.arange(len(detections)), list(match(detections, other, min_overlap=self._min_overlap)))

    def _trials(self) -> Iterator[Detections]:
        """The source's detections on the reference runtime, and then for each trial with moved scores."""
        head = self._run.moved_scores([standard.tensor for standard in self._standards], self._precision)
        yield self._read(self._run.named(head.unmoved))
        yield from (self._read(self._run.named(trial)) for trial in head.trials())

    def firm(self) -> tuple[Array, int]:
        """Which of the source's detections are there in every trial, and the most that change in one."""
        trials = list(self._trials())
        is_firm = np.all([self._found_in(self._expected, trial) for trial in trials], axis=0)
        return is_firm, max(self._changed(self._expected, trial) for trial in trials)

    def bounds(self) -> Array:
        """For each of the source's detections, the lowest and the highest values of a row that matches it."""
        table = self.layout.rows(self._run.outputs).values
        boxes = self._expected.boxes
        longer_sides = np.abs(boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True)
        reach = np.full(table.shape, np.inf)
        reach[:, self._columns.classes] = 0
        reach[:, self._columns.score] = self._score_tolerance
        reach[:, self._columns.box] = (1 / self._min_overlap - 1) * longer_sides
        return np.stack([table - reach, table + reach], axis=1)

    def difference(self, actual: Outputs) -> Difference:
        found = self._read(actual)
        pairs = self._match(self._expected, found)
        total = max(len(self._expected), len(found))
        changed = total - len(pairs)
        unexplained = self._unexplained(found, pairs, changed) if changed else 0
        decisions = DecisionCount(total, changed, unexplained, self.spare_share * total)
        return Difference(self._share_of_matched(actual, pairs), decisions)

    def _unexplained(self, found: Detections, pairs: Mapping[int, int], changed: int) -> int:
        """How many detections are lost, or added, although the trials do not show them come and go."""
        lost = self._expected.without(list(pairs))
        added = found.without(list(pairs.values()))
        trials = self._trials()
        unmoved = next(trials)
        sides = [(each, self._found_in(each, unmoved), np.zeros(len(each), bool)) for each in (lost, added)]
        most_in_a_trial = 0
        for trial in trials:
            for detections, in_unmoved, is_open in sides:
                is_open |= self._found_in(detections, trial) != in_unmoved
            most_in_a_trial = max(most_in_a_trial, self._changed(unmoved, trial))
            unexplained = max(changed - most_in_a_trial, *(int((~is_open).sum()) for *_, is_open in sides))
            if not unexplained:
                break
        return unexplained

    def _share_of_matched(self, actual: Outputs, pairs: Mapping[int, int]) -> float:
        """The error in the further columns of matched rows, such as landmarks. A stated limit is for all columns."""
        expected = self.layout.rows(self._run.outputs).values[list(pairs)]
        values = self.layout.rows(actual).values[list(pairs.values())]
        limit = self._standards[0].limit
        if not self._standards[0].is_stated:
            limit = END_TO_END[self._precision]
            read = [*self._columns.box, self._columns.score, *self._columns.classes]
            expected, values = (np.delete(table, read, axis=1) for table in (expected, values))
        return limit.share_between(expected, values, TensorInfo(()))

    def describe(self, actual: Outputs) -> str:
        found = self._read(actual)
        pairs = self._match(self._expected, found)
        if len(pairs) == len(found) == len(self._expected):
            return "the detections are the same, but their values are beyond the limit"
        lost = self._expected.without(list(pairs))
        counts = f"{len(pairs)} of the source's {counted(len(self._expected), 'detection')} are among its {len(found)}"
        return f"{counts}; the best that it lacks has a score of {lost.scores.max():.3g}" if len(lost) else counts

    def distances(self, first: Outputs, second: Outputs) -> Array:
        return _beyond_limit(self._changed(self._read(first), self._read(second)))


def _spare_share(precision: Precision) -> float:
    """The share of the differences that needs no explanation, as errors of 8 bits have long tails."""
    return 0.1 if precision.has_steps else 0


def _beyond_limit(changed_decisions: int | np.integer) -> Array:
    """A number of decisions as a distance, for which a single one is too far."""
    return np.array([2 * changed_decisions])
