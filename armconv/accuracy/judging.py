"""The one judge of outputs: a file's on the reference runtime, a device's, and those that a user brings."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from armconv.accuracy.detection_lists import find_lists
from armconv.accuracy.differences import ByDetection, ByElement, Comparer, DecisionCount, Difference
from armconv.accuracy.source_runs import Outputs, SourceRun
from armconv.accuracy.standards import Standard
from armconv.base.errors import ConversionError
from armconv.base.wording import counted
from armconv.ir.graph import Network

# A few trials do not find the worst case, so rounding explains this many times what they show.
_MARGIN = 2
# If the first trial and its opposite fall short by this factor, more trials will not help.
_HOPELESS = 16


class Verdict(IntEnum):
    """From the best to the worst."""

    AGREES = 0
    # These inputs cannot show whether the output is right.
    INCONCLUSIVE = 1
    DIFFERS = 2


@dataclass(frozen=True)
class Ruling:
    """The verdict on one output. `detail` gives the reason, and `sample` is the first that shows it, if one does."""

    verdict: Verdict = Verdict.AGREES
    detail: str = ""
    sample: int | None = None
    # The worst sample's error as a share of the limit, without the decisions that came out otherwise.
    share_of_limit: float = 0.0

    @property
    def remark(self) -> str:
        """The reason with its sample, or "" if there is nothing to say."""
        return self.detail if self.sample is None else f"in sample {self.sample}, {self.detail}"


class Judge:
    """Takes outputs with `add`, a sample at a time, and gives its `rulings` on all of them."""

    def __init__(self, source: Network, standards: Mapping[str, Standard]) -> None:
        self.standards = standards
        self._lists = [layout for layout in find_lists(source) if set(layout.names) <= set(standards)]
        # The outputs that only say how many rows a list has.
        self.counts = {layout.count for layout in self._lists}
        is_decoder = source.record.provenance and source.record.provenance.cache_length
        # For each output that is a decoder's cache, its input.
        self._caches = {state.output: name for name, state in source.record.states.items() if is_decoder}
        self._cases = {name: _Case() for name in standards}

    def comparers(self, run: SourceRun, actual: Outputs) -> Iterator[tuple[list[str], ByDetection | ByElement]]:
        """How each output, or each group of them, is compared in this sample."""
        single = dict(self.standards)
        for layout in self._lists:
            if comparer := ByDetection.of(run, layout, self.standards, actual):
                yield layout.names, comparer
                single = {name: standard for name, standard in single.items() if name not in layout.names}
        for name, standard in single.items():
            if name in self._caches:
                # A first token's values may be all but zero, and are only ever read beside the others.
                standard = standard.as_if_as_large(run.outputs[name], run.inputs[self._caches[name]])
            yield [name], ByElement(run, name, standard)

    def add(self, run: SourceRun, actual: Outputs, sample: int = 0) -> None:
        """Judge the real values of the outputs for one sample, which has this number in messages."""
        for names, comparer in self.comparers(run, actual):
            difference = comparer.difference(actual)
            ruling = Ruling(share_of_limit=difference.share)
            if difference.share > 1 or difference.decisions.unexplained:
                ruling = dataclasses.replace(ruling, detail=comparer.describe(actual), sample=sample)
            if difference.share > 1 or difference.decisions.is_too_many:
                ruling, difference = self._on_excess(ruling, difference, names[0], comparer, run, actual)
            for name in names:
                self._cases[name].add(ruling, difference.decisions, comparer.noun)

    def _on_excess(
        self, ruling: Ruling, difference: Difference, name: str, comparer: Comparer, run: SourceRun, actual: Outputs
    ) -> tuple[Ruling, Difference]:
        """The ruling on a sample that is beyond its limit, and what is left of its difference to count."""
        is_settled = self._cases[name].worst.verdict is Verdict.DIFFERS
        has_other_shape = actual[name].shape != run.outputs[name].shape
        excuse = "" if is_settled or has_other_shape else self._excuse(name, comparer, run, actual)
        if excuse:
            ruling = dataclasses.replace(ruling, verdict=Verdict.INCONCLUSIVE, detail=f"{ruling.detail}, but {excuse}")
            return ruling, Difference(difference.share, DecisionCount())
        if difference.share <= 1:
            # Other samples may make up for the decisions.
            return ruling, difference
        detail = self._swapped(name, run, actual) or ruling.detail
        return dataclasses.replace(ruling, verdict=Verdict.DIFFERS, detail=detail), difference

    def _excuse(self, name: str, comparer: Comparer, run: SourceRun, actual: Outputs) -> str:
        """Why the source's own output is no measure for this sample, or "" if it is one."""
        undefined = np.isnan(run.outputs[name])
        if isinstance(comparer, ByElement) and undefined.any():
            actual = {**actual, name: np.where(undefined, np.nan, actual[name])}
            if comparer.share(actual[name]) <= 1:
                return "it differs only where the source has NaN"
        if not self.standards[name].is_stated and _rounding_explains(comparer, run, actual):
            return "the source's own output moves as far when it rounds otherwise"
        return ""

    def _swapped(self, name: str, run: SourceRun, actual: Outputs) -> str:
        for other, standard in self.standards.items():
            if other != name and ByElement(run, other, standard).share(actual[name]) <= 1:
                return f"it holds the values of the source's output {other!r}"
        return ""

    def rulings(self) -> dict[str, Ruling]:
        """The ruling on each output, over all the samples so far."""
        return {name: case.ruling() for name, case in self._cases.items()}


def _rounding_explains(comparer: Comparer, run: SourceRun, actual: Outputs) -> bool:
    """Whether the source moves about as far under its own rounding as these outputs are from it."""
    distances = comparer.distances(run.outputs, actual)
    distances = np.where(distances > 1, distances, 0)
    movement = np.zeros(distances.shape)
    try:
        for count, other in enumerate(run.other_roundings(), 1):
            movement = np.maximum(movement, comparer.distances(run.rounded(), other))
            if (distances <= _MARGIN * movement).all():
                return bool(distances.any())
            if count > 1 and (distances > _HOPELESS * movement).any():
                break
    except ConversionError:
        # Another rounding made an index that is out of range.
        pass
    return False


class _Case:
    """What has been found of one output so far."""

    def __init__(self) -> None:
        self.worst = Ruling()
        self._share = 0.0
        self._decisions = DecisionCount()
        self._noun = ""

    def add(self, ruling: Ruling, decisions: DecisionCount, noun: str) -> None:
        if (ruling.verdict, bool(ruling.detail)) > (self.worst.verdict, bool(self.worst.detail)):
            self.worst = ruling
        self._share = max(self._share, ruling.share_of_limit)
        self._decisions += decisions
        if decisions.changed or not self._noun:
            self._noun = noun

    def ruling(self) -> Ruling:
        worst = dataclasses.replace(self.worst, share_of_limit=self._share)
        decisions = self._decisions
        if decisions.is_too_many:
            return dataclasses.replace(worst, verdict=Verdict.DIFFERS)
        if worst.verdict is not Verdict.AGREES:
            return worst
        if not decisions.changed:
            # Rows in another order make a list's metrics look poor.
            is_list = self._noun == ByDetection.noun
            return dataclasses.replace(worst, detail=f"all {decisions.total:,} detections match" if is_list else "")
        changed = f"{decisions.changed:,} of {counted(decisions.total, self._noun)} came out otherwise"
        near = "mostly" if decisions.unexplained else "only"
        verdict = Verdict.INCONCLUSIVE if 2 * decisions.changed > decisions.total else Verdict.AGREES
        return Ruling(verdict, f"{changed}, {near} near a tie or a threshold", share_of_limit=self._share)
