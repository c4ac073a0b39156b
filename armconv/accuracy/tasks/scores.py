"""Scores a file and its float model each by itself: against labels, or by the user's own metric."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from armconv.accuracy.tasks.figures import Comparison, best_classes
from armconv.accuracy.tasks.labels import Labels
from armconv.base.errors import UsageError
from armconv.ir.graph import Array, Layer

# It gets the real values of each output, by the sample's name and then by the output's.
Metric = Callable[[Mapping[str, Mapping[str, Array]]], float]


@dataclass(frozen=True)
class Scores:
    """One figure, for the float model and for the file."""

    float_model: float
    file: float


@dataclass(frozen=True)
class Accuracy(Scores):
    """The share of the samples for which an output gives the true class, and how the classes are numbered."""

    output: str
    numbering: str


class AccuracyTally:
    """Counts the right answers of a classifier's output."""

    def __init__(self, output: Layer, labels: Labels) -> None:
        self._output = output
        self._labels = labels
        self._samples = 0
        self._float_model = 0
        self._file = 0

    def add(self, sample: str, comparison: Comparison) -> None:
        """Count the sample of this name."""
        name = self._output.name
        truth = self._labels.classes[sample]
        self._samples += 1
        self._float_model += best_classes(self._output, comparison.expected[name]).item() == truth
        self._file += best_classes(self._output, comparison.actual[name]).item() == truth

    def accuracy(self) -> Accuracy:
        """The accuracy over all the samples so far."""
        count = self._samples
        return Accuracy(self._float_model / count, self._file / count, self._output.name, self._labels.numbering)


class MetricTally:
    """Keeps the outputs of all samples, since a metric such as mean average precision needs them together."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._expected: dict[str, Mapping[str, Array]] = {}
        self._actual: dict[str, Mapping[str, Array]] = {}

    def add(self, sample: str, comparison: Comparison) -> None:
        """Keep the outputs for the sample of this name."""
        self._expected[sample] = {name: comparison.expected[name] for name in comparison.actual}
        self._actual[sample] = comparison.actual

    def scores(self) -> Scores:
        """Call the metric, first for the float model."""
        return Scores(self._score(self._expected), self._score(self._actual))

    def _score(self, outputs: Mapping[str, Mapping[str, Array]]) -> float:
        score = self._metric(outputs)
        try:
            return float(score)
        except (TypeError, ValueError):
            raise UsageError(f"metric must return one number, but returned {score!r:.200}") from None
