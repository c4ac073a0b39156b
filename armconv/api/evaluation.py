"""Settles what `quantize` reports besides signal-to-noise ratios: the tasks' figures, accuracy, and a metric."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from armconv.accuracy.metrics import class_count
from armconv.accuracy.tasks import Task, output_tasks
from armconv.accuracy.tasks.figures import classes_of, task_tallies
from armconv.accuracy.tasks.labels import are_in_folders, find_labels
from armconv.accuracy.tasks.scores import AccuracyTally, Metric, MetricTally
from armconv.base.errors import UsageError
from armconv.base.options.groups import TASKS
from armconv.compiler.quantizer.measuring import Wanted
from armconv.frontend.samples import Samples
from armconv.ir.graph import Layer, Network

_NO_TASK_NOTE = f"The model does not show what its outputs are for. --task adds a figure for one of {', '.join(TASKS)}."


class Evaluation:
    """The tallies of one report. It is made before the long work, so that bad labels are refused at once."""

    def __init__(
        self,
        parsed: Network,
        task: str | None,
        samples: Samples | None,
        labels: Sequence[Path] = (),
        metric: Metric | None = None,
    ) -> None:
        """`samples` are those that the report's are drawn from."""
        tasks = output_tasks(parsed, task)
        self.notes = [_NO_TASK_NOTE] if samples and not tasks else []
        self.metric = MetricTally(metric) if metric else None
        self.accuracy = None
        classifiers = [layer for layer in parsed.outputs if tasks.get(layer.name) is Task.CLASSIFICATION]
        if samples and labels:
            self.accuracy = _accuracy_tally(classifiers[0], labels, samples)
        elif samples and classifiers and are_in_folders(samples.names):
            try:
                self.accuracy = _accuracy_tally(classifiers[0], (), samples)
            except UsageError as error:
                self.notes.append(f"The samples' folders give no accuracy: {error}.")
        observers = [tally.add for tally in (self.accuracy, self.metric) if tally]
        self.wanted = Wanted(task_tallies(parsed, tasks), observers)


def _accuracy_tally(output: Layer, labels: Sequence[Path], samples: Samples) -> AccuracyTally:
    info = output.bound_info
    if info.size != (class_count(info) or 1):
        raise UsageError(f"labels need one answer for each sample, but {output.name!r} is {list(info.shape)}")
    return AccuracyTally(output, find_labels(labels, samples.names, classes_of(output)))
