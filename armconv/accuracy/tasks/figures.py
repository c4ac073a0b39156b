"""The figure of each task: how often an application decides the same with a file as with its float model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armconv.accuracy.detection_lists import DetectionList, Rows, find_lists
from armconv.accuracy.detections import Detections, match
from armconv.accuracy.limits import is_discrete
from armconv.accuracy.metrics import class_count, finite
from armconv.accuracy.tasks import structure
from armconv.accuracy.tasks.candidates import MIN_SCORE, Decoder, find_decoder
from armconv.accuracy.tasks.recognition import Task, boxes_and_scores, suppressed_outputs
from armconv.frontend.samples import Feeds
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.layers.normalization import SoftmaxFamily

_MASK_NAMES = ("attention_mask", "input_mask")


class Comparison(NamedTuple):
    """A sample, with the real values of the float model's outputs for it and of the file's, in the same shapes."""

    feeds: Feeds
    expected: Mapping[str, Array]
    actual: Mapping[str, Array]


@dataclass(frozen=True)
class DetectionCounts:
    """How many objects the float model finds in all samples, how many the file does, and how many of them match."""

    float_model: int
    file: int
    matched: int
    # How the outputs were read, in words.
    rule: str


@dataclass(frozen=True, kw_only=True)
class TaskFigures:
    """The figures of an output. Those of other tasks are None."""

    task: Task | None = None
    # The share of rows with the same best class, or the same next token.
    top1: float | None = None
    # The mean and the lowest cosine of the embeddings, which are averaged over any tokens.
    embedding_cosine: float | None = None
    worst_embedding_cosine: float | None = None
    # The share of pixels with the same class, and the mean intersection over union of the classes that occur.
    pixel_agreement: float | None = None
    mean_iou: float | None = None
    # Of several outputs that hold the detections together, the first has these.
    detections: DetectionCounts | None = None


class TaskTally(ABC):
    """Gathers the figures of one task, a sample at a time."""

    @abstractmethod
    def add(self, comparison: Comparison) -> None:
        """Count one sample."""

    @abstractmethod
    def figures(self) -> TaskFigures:
        """The figures over all the samples so far."""


def task_tallies(network: Network, tasks: Mapping[str, Task]) -> dict[str, TaskTally]:
    """New tallies for what `output_tasks` found in this parsed network, by the output that gets the figures."""
    kinds: dict[Task, Callable[[Layer], TaskTally]] = {
        Task.CLASSIFICATION: _Classes,
        Task.TOKENS: _Tokens,
        Task.EMBEDDING: _Embeddings,
        Task.SEGMENTATION: _Pixels,
    }
    tallies: dict[str, TaskTally] = {}
    detecting = []
    for layer in network.outputs:
        if tasks.get(layer.name) is Task.DETECTION:
            detecting.append(layer)
        elif layer.name in tasks:
            tallies[layer.name] = kinds[tasks[layer.name]](layer)
    names = {layer.name for layer in detecting}
    for listed in find_lists(network) if detecting else ():
        if names.intersection(listed.widths):
            tallies[next(iter(listed.widths))] = _ListedDetections(listed)
            names -= set(listed.names)
    suppressed = suppressed_outputs(network)
    raw = [layer for layer in detecting if layer.name in names and layer not in suppressed]
    pair = boxes_and_scores(network)
    if pair and all(layer in raw for layer in pair):
        tallies[next(layer.name for layer in raw if layer in pair)] = _RawDetections(pair)
    return tallies | {layer.name: _RawDetections([layer]) for layer in raw if layer not in pair}


def real_tokens(feeds: Feeds, output: Array) -> Array:
    """Which rows of the output to count. Those of padding tokens are read by nobody, and react wildly to rounding."""
    for name, mask in feeds.items():
        has_a_row_for_each = output.ndim == 3 and mask.shape == output.shape[:2] and output.shape[2] > 1
        if name.endswith(_MASK_NAMES) and has_a_row_for_each and mask.any() and mask.min() >= 0:
            return np.asarray(mask != 0)
    return np.ones(output.shape[:-1], bool)


def classes_of(output: Layer) -> int:
    """How many classes a classifier's output decides between. It holds their scores, its choice, or a single score."""
    last = structure.last_computed(output.inputs[0].source).owner
    return class_count(last.input_infos[0] if isinstance(last.kind, layers.ArgMinMax) else output.bound_info) or 2


def best_classes(output: Layer, values: Array) -> Array:
    """The class that each row of a classifier's output gives."""
    classes = class_count(output.bound_info)
    return finite(values).reshape(-1, classes).argmax(1) if classes else _single_scores(output, values).ravel()


def _holds_classes(output: Layer) -> bool:
    last = structure.last_computed(output.inputs[0].source).owner
    return is_discrete(output.bound_info) or isinstance(last.kind, layers.ArgMinMax | layers.Comparison)


def _single_scores(output: Layer, values: Array) -> Array:
    """The classes, where each place has one value: the class itself, or a probability or logit for class 1."""
    if _holds_classes(output):
        return finite(values).astype(np.int64)
    last = structure.last_computed(output.inputs[0].source).owner
    return np.asarray(values > (0.5 if structure.is_probability(last) else 0), np.int64)


class _Classes(TaskTally):
    task = Task.CLASSIFICATION

    def __init__(self, output: Layer) -> None:
        self._output = output
        self._rows = 0
        self._agreeing = 0

    def add(self, comparison: Comparison) -> None:
        name = self._output.name
        expected, actual = (
            self._best(comparison.feeds, each[name]) for each in (comparison.expected, comparison.actual)
        )
        self._rows += expected.size
        self._agreeing += int((expected == actual).sum())

    def _best(self, feeds: Feeds, values: Array) -> Array:
        return best_classes(self._output, values)

    def figures(self) -> TaskFigures:
        return TaskFigures(task=self.task, top1=self._agreeing / self._rows)


class _Tokens(_Classes):
    task = Task.TOKENS

    def _best(self, feeds: Feeds, values: Array) -> Array:
        return np.asarray(values.argmax(-1))[real_tokens(feeds, values)]


class _Embeddings(TaskTally):
    def __init__(self, output: Layer) -> None:
        self._output = output
        self._count = 0
        self._sum = 0.0
        self._worst = 1.0

    def add(self, comparison: Comparison) -> None:
        name = self._output.name
        expected, actual = (
            self._vectors(comparison.feeds, each[name]) for each in (comparison.expected, comparison.actual)
        )
        norms = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
        # A vector of zeros has no direction, and agrees only with another.
        cosines = np.divide((expected * actual).sum(1), norms, out=(expected == actual).all(1) * 1.0, where=norms > 0)
        self._count += len(cosines)
        self._sum += float(cosines.clip(-1, 1).sum())
        self._worst = min(self._worst, float(cosines.min()))

    def _vectors(self, feeds: Feeds, values: Array) -> Array:
        values = finite(values).astype(np.float64)
        if size := class_count(self._output.bound_info):
            return values.reshape(-1, size)
        return np.asarray((values * real_tokens(feeds, values)[..., None]).sum(1))

    def figures(self) -> TaskFigures:
        mean = self._sum / self._count
        return TaskFigures(task=Task.EMBEDDING, embedding_cosine=mean, worst_embedding_cosine=self._worst)


class _Pixels(TaskTally):
    def __init__(self, output: Layer) -> None:
        self._output = output
        self._axis = _class_axis(output)
        # Whether single scores lie from 0 to 1, as the float model's do for the first sample.
        self._are_shares: bool | None = None
        # Pixels by their class: in the float model, in the file, and in both.
        self._expected: Counter[int] = Counter()
        self._actual: Counter[int] = Counter()
        self._agreeing: Counter[int] = Counter()

    def add(self, comparison: Comparison) -> None:
        name = self._output.name
        expected, actual = (self._classes(each[name]) for each in (comparison.expected, comparison.actual))
        for counter, classes in (
            (self._expected, expected),
            (self._actual, actual),
            (self._agreeing, expected[expected == actual]),
        ):
            found, counts = np.unique(classes, return_counts=True)
            counter.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def _classes(self, values: Array) -> Array:
        if self._axis is not None:
            return np.asarray(values.argmax(self._axis))
        # A mask is often resized or clipped after its Sigmoid.
        if self._are_shares is None:
            self._are_shares = not _holds_classes(self._output) and bool(values.min() >= 0 and values.max() <= 1)
        return np.asarray(values > 0.5, np.int64) if self._are_shares else _single_scores(self._output, values)

    def figures(self) -> TaskFigures:
        either = self._expected + self._actual - self._agreeing
        return TaskFigures(
            task=Task.SEGMENTATION,
            pixel_agreement=self._agreeing.total() / self._expected.total(),
            mean_iou=sum(self._agreeing[each] / count for each, count in either.items()) / len(either),
        )


def _class_axis(output: Layer) -> int | None:
    """The axis of a map that runs over the classes, or None if it has one value for each pixel."""
    shape = output.bound_info.shape
    if len(shape) != 4 or 1 in (shape[1], shape[3]):
        return None
    last = structure.last_computed(output.inputs[0].source).owner
    if isinstance(last.kind, SoftmaxFamily):
        counts = {last.output.info.shape[last.kind.axis]}
    else:
        counts = set(map(structure.channel_count, structure.last_weighted(last)))
    return min((1, 3), key=lambda axis: (shape[axis] not in counts, shape[axis] == shape[2], shape[axis]))


class _Matches:
    """Counts detections, a picture at a time."""

    def __init__(self) -> None:
        self._float_model = 0
        self._file = 0
        self._matched = 0

    def add(self, expected: Detections, actual: Detections) -> None:
        self._float_model += len(expected)
        self._file += len(actual)
        self._matched += len(match(expected, actual))

    def figures(self, rule: str) -> TaskFigures:
        counts = DetectionCounts(self._float_model, self._file, self._matched, rule)
        return TaskFigures(task=Task.DETECTION, detections=counts)


class _RawDetections(TaskTally):
    def __init__(self, outputs: Sequence[Layer]) -> None:
        self._outputs = outputs
        self._decoder: Decoder | None = None
        self._matches = _Matches()

    def add(self, comparison: Comparison) -> None:
        decoder = self._decoder = self._decoder or find_decoder(self._outputs, comparison.expected)
        for pair in zip(decoder.pictures(comparison.expected), decoder.pictures(comparison.actual), strict=True):
            self._matches.add(*pair)

    def figures(self) -> TaskFigures:
        assert self._decoder
        return self._matches.figures(self._decoder.rule)


class _ListedDetections(TaskTally):
    def __init__(self, listed: DetectionList) -> None:
        self._list = listed
        # They are kept, since one picture may have too few rows to tell what the columns hold.
        self._samples: list[tuple[Rows, Rows]] = []

    def add(self, comparison: Comparison) -> None:
        self._samples.append((self._list.rows(comparison.expected), self._list.rows(comparison.actual)))

    def figures(self) -> TaskFigures:
        matches = _Matches()
        rule = f"listed scores from {MIN_SCORE:g}, matched by class and IoU 0.5"
        lists = [expected for expected, _ in self._samples]
        if not any(len(rows.values) for rows in lists):
            lists = [actual for _, actual in self._samples]
        values = np.vstack([rows.values for rows in lists])
        if not len(values):
            return matches.figures(rule)
        pictures = np.hstack([rows.pictures + index * self._list.pictures for index, rows in enumerate(lists)])
        columns = self._list.columns(Rows(values, pictures))
        if columns is None or not columns.box:
            return TaskFigures(task=Task.DETECTION)
        for sample in self._samples:
            matches.add(*(_confident(columns.detections(rows)) for rows in sample))
        return matches.figures(rule)


def _confident(found: Detections) -> Detections:
    return found.without(found.scores < MIN_SCORE)
