"""Measures how close a network's outputs are to the float model's: part by part, and by what users do with them."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from armconv.accuracy.limits import is_discrete
from armconv.accuracy.metrics import Tally, finite
from armconv.accuracy.output_parts import OutputPart, OutputSplitter
from armconv.accuracy.tasks.figures import Comparison, TaskFigures, TaskTally, real_tokens
from armconv.frontend.samples import Feeds
from armconv.ir.graph import Array, Network, OutputSlot, TensorInfo
from armconv.ir.runtime import decode, encode, run

# A sample, and the float model's real values of each output for it.
Case = tuple[Feeds, Mapping[str, Array]]
# The parts of each output that has several.
Parts = Mapping[str, Sequence[OutputPart]]
# The stored values that some of a network's tensors have for one sample.
Known = Mapping[OutputSlot, Array]

# A last axis of more values is taken for a vocabulary.
_LONGEST_EMBEDDING = 4096


@dataclass(frozen=True)
class PartQuality:
    """One part of an output: its number of elements, the largest magnitude that they take, and its own ratio."""

    size: int
    range: float
    snr_db: float


@dataclass(frozen=True)
class Spread:
    """The signal-to-noise ratios of single samples, and the name of the worst."""

    worst_sample: str
    worst_db: float
    median_db: float
    best_db: float


@dataclass(frozen=True)
class OutputQuality(TaskFigures):
    """How close one output is to the float model's. If it has `parts` of unlike range, `snr_db` is the worst one's."""

    name: str
    snr_db: float
    cosine: float
    parts: list[PartQuality] = field(default_factory=list)
    # None if the samples were not named.
    spread: Spread | None = None


def with_reference_outputs(network: Network, samples: Iterable[Feeds], without: Container[str] = ()) -> Iterator[Case]:
    """Each sample, paired with the network's outputs for it. Those named in `without` will not be measured."""
    for feeds in samples:
        yield feeds, {name: values for name, values in _real_outputs(network, feeds).items() if name not in without}


def stored_feeds(network: Network, feeds: Feeds) -> Feeds:
    """The feeds, with real values quantized where the network's inputs need that."""
    stored = dict(feeds)
    for layer in network.inputs:
        if layer.bound_info.is_scaled and feeds[layer.name].dtype.kind == "f":
            stored[layer.name] = encode(feeds[layer.name].reshape(layer.bound_info.shape), layer.bound_info)
    return stored


def _real_outputs(network: Network, feeds: Feeds, known: Known | None = None) -> dict[str, Array]:
    """Run the network on real values: feeds are quantized, and outputs dequantized, where it needs that."""
    outputs = run(network, stored_feeds(network, feeds), known)
    return {layer.name: decode(outputs[layer.name], layer.bound_info) for layer in network.outputs}


def find_parts(network: Network, cases: Iterable[Case]) -> Parts:
    """The parts of the float network's outputs, going by these cases."""
    floats = [layer for layer in network.outputs if layer.bound_info.dtype.is_float]
    lows: dict[str, Array] = {}
    highs: dict[str, Array] = {}
    for feeds, outputs in cases:
        for name in (layer.name for layer in floats):
            values = finite(outputs[name]) * real_tokens(feeds, outputs[name])[..., None]
            lows[name] = np.minimum(lows.get(name, values), values)
            highs[name] = np.maximum(highs.get(name, values), values)
    splitters = {layer.name: OutputSplitter(layer.inputs[0].source) for layer in floats}
    found = {name: splitters[name].parts(lows[name], highs[name]) for name in lows}
    return {name: parts for name, parts in found.items() if parts}


def measure_outputs(
    network: Network, cases: Iterable[Case], parts: Parts, known: Sequence[Known] = ()
) -> list[OutputQuality]:
    """The quality of each output that the cases have. `known` has, for each case, what need not be computed again."""
    meter = QualityMeter(network, parts)
    for index, case in enumerate(cases):
        meter.add(compare(network, case, known[index] if known else None))
    return meter.qualities()


def compare(network: Network, case: Case, known: Known | None = None) -> Comparison:
    """Run the network on a case's sample, and keep the outputs that the case has too."""
    feeds, expected = case
    actual = {name: values for name, values in _real_outputs(network, feeds, known).items() if name in expected}
    return Comparison(feeds, expected, {name: values.reshape(expected[name].shape) for name, values in actual.items()})


def worst_snr(quality: Iterable[OutputQuality]) -> float:
    """The lowest signal-to-noise ratio of any output, in decibels."""
    return min(output.snr_db for output in quality)


class QualityMeter:
    """Gathers the quality of a network's outputs, a sample at a time. `tasks` is what `task_tallies` returns."""

    def __init__(self, network: Network, parts: Parts, tasks: Mapping[str, TaskTally] | None = None) -> None:
        self._infos = {layer.name: layer.bound_info for layer in network.outputs}
        self._has_tokens = any(layer.bound_info.dtype.is_integer for layer in network.inputs)
        self._parts = parts
        self._tasks = tasks or {}
        self._tallies: dict[str, _OutputTally] = {}
        # For each output, the ratio and the name of each sample.
        self._samples: dict[str, list[tuple[float, str]]] = defaultdict(list)

    def add(self, comparison: Comparison, sample: str | None = None) -> None:
        """Count one sample. With its name, it counts for the spread too."""
        for name in comparison.actual:
            if name not in self._tallies:
                self._tallies[name] = self._new_tally(name)
            self._tallies[name].add(comparison)
            if sample is not None:
                alone = self._new_tally(name)
                alone.add(comparison)
                self._samples[name].append((alone.quality().snr_db, sample))
        for tally in self._tasks.values():
            tally.add(comparison)

    def qualities(self) -> list[OutputQuality]:
        """The quality of each output that the samples had."""
        return [self._quality(name) for name in self._infos if name in self._tallies]

    def _new_tally(self, name: str) -> _OutputTally:
        return _OutputTally(name, self._infos[name], self._parts.get(name, ()), self._has_tokens)

    def _quality(self, name: str) -> OutputQuality:
        figures = self._tasks[name].figures() if name in self._tasks else TaskFigures()
        spread = None
        if samples := self._samples[name]:
            worst_db, worst = min(samples, key=lambda each: each[0])
            ratios = [ratio for ratio, _ in samples]
            spread = Spread(worst, worst_db, statistics.median_low(ratios), max(ratios))
        return replace(self._tallies[name].quality(), spread=spread, **vars(figures))


class _OutputTally:
    """Gathers the ratios of one output and of its parts."""

    def __init__(self, name: str, info: TensorInfo, parts: Sequence[OutputPart], has_tokens: bool) -> None:
        self._name = name
        self._shape = info.shape
        self._whole = Tally(TensorInfo(()))
        self._parts = {part: Tally(TensorInfo(())) for part in parts}
        has_long_rows = info.rank in (2, 3) and info.shape[-1] > _LONGEST_EMBEDDING
        self._is_over_vocabulary = has_long_rows and has_tokens and not (parts or is_discrete(info))

    def add(self, comparison: Comparison) -> None:
        expected, actual = (
            each[self._name].reshape(self._shape or (1,)) for each in (comparison.expected, comparison.actual)
        )
        counted = np.broadcast_to(real_tokens(comparison.feeds, actual)[..., None], actual.shape)
        if self._is_over_vocabulary:
            # Logits share an offset that is far larger than their differences, and that a Softmax ignores.
            expected, actual = (values - finite(values).mean(-1, keepdims=True) for values in (expected, actual))
        self._whole.add(expected[counted], actual[counted])
        for part, tally in self._parts.items():
            members = part.members.reshape(counted.shape) & counted
            tally.add(expected[members], actual[members])

    def quality(self) -> OutputQuality:
        whole = self._whole.metrics()
        parts = [
            PartQuality(int(part.members.sum()), part.range, tally.metrics().snr_db)
            for part, tally in self._parts.items()
        ]
        snr_db = min((part.snr_db for part in parts), default=whole.snr_db)
        return OutputQuality(self._name, snr_db, whole.cosine, parts)
