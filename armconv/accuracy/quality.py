"""Measures how close a network's outputs are to the float model's: part by part, and by what users do with them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from armconv.accuracy.limits import is_discrete
from armconv.accuracy.metrics import Tally, finite
from armconv.accuracy.output_parts import OutputPart, OutputSplitter
from armconv.frontend.samples import Feeds
from armconv.ir.graph import Array, Network, OutputSlot, TensorInfo
from armconv.ir.runtime import decode, encode, run

# A sample, and the float model's real values of each output for it.
Case = tuple[Feeds, Mapping[str, Array]]
# The parts of each output that has several.
Parts = Mapping[str, Sequence[OutputPart]]
# The stored values that some of a network's tensors have for one sample.
Known = Mapping[OutputSlot, Array]

_MASK_NAMES = ("attention_mask", "input_mask")
# A last axis of this many values is taken for an embedding, and a longer one for a vocabulary.
_EMBEDDING_SIZES = range(64, 4097)
_BOX_COORDINATES = 4
_DETECTION_THRESHOLD = 0.25
_MIN_CANDIDATES = 64


@dataclass(frozen=True)
class PartQuality:
    """One part of an output: its number of elements, the largest magnitude that they take, and its own ratio."""

    size: int
    range: float
    snr_db: float


@dataclass(frozen=True)
class OutputQuality:
    """How close one output is to the float model's. If it has `parts` of unlike range, `snr_db` is the worst one's.

    The other figures are None unless the output looks like class scores, an embedding or a detector's scores.
    """

    name: str
    snr_db: float
    cosine: float
    parts: list[PartQuality] = field(default_factory=list)
    # The share of rows with the same best class.
    top1: float | None = None
    # The mean cosine of each sample's embeddings, which are averaged over any tokens.
    embedding_cosine: float | None = None
    # Of the scores that reach 0.25 in the float model or in the file, the share that do in both.
    matched_detections: float | None = None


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
            values = finite(outputs[name]) * _real_tokens(feeds, outputs[name])[..., None]
            lows[name] = np.minimum(lows.get(name, values), values)
            highs[name] = np.maximum(highs.get(name, values), values)
    splitters = {layer.name: OutputSplitter(layer.inputs[0].source) for layer in floats}
    found = {name: splitters[name].parts(lows[name], highs[name]) for name in lows}
    return {name: parts for name, parts in found.items() if parts}


def measure_outputs(
    network: Network, cases: Iterable[Case], parts: Parts, known: Sequence[Known] = ()
) -> list[OutputQuality]:
    """The quality of each output that the cases have. `known` has, for each case, what need not be computed again."""
    shapes = [layer.bound_info.shape for layer in network.outputs]
    has_tokens = any(layer.bound_info.dtype.is_integer for layer in network.inputs)
    has_boxes = not has_tokens and any(len(shape) > 2 and _BOX_COORDINATES in shape[1:] for shape in shapes)
    tallies = {
        layer.name: _QualityTally(layer.bound_info, parts.get(layer.name, ()), has_boxes, has_tokens)
        for layer in network.outputs
    }
    measured = set()
    for index, (feeds, expected) in enumerate(cases):
        for name, actual in _real_outputs(network, feeds, known[index] if known else None).items():
            if name in expected:
                tallies[name].add(expected[name].reshape(actual.shape), actual, _real_tokens(feeds, actual))
                measured.add(name)
    return [tally.quality(name) for name, tally in tallies.items() if name in measured]


def worst_snr(quality: Iterable[OutputQuality]) -> float:
    """The lowest signal-to-noise ratio of any output, in decibels."""
    return min(output.snr_db for output in quality)


def _real_tokens(feeds: Feeds, output: Array) -> Array:
    """Which rows of the output to count. Those of padding tokens are read by nobody, and react wildly to rounding."""
    for name, mask in feeds.items():
        has_a_row_for_each = output.ndim == 3 and mask.shape == output.shape[:2] and output.shape[2] > 1
        if name.endswith(_MASK_NAMES) and has_a_row_for_each and mask.any() and mask.min() >= 0:
            return np.asarray(mask != 0)
    return np.ones(output.shape[:-1], bool)


class _QualityTally:
    """Gathers the figures of one output, a sample at a time."""

    def __init__(self, info: TensorInfo, parts: Sequence[OutputPart], has_boxes: bool, has_tokens: bool) -> None:
        self._info = info
        self._has_boxes = has_boxes
        self._whole = Tally(info)
        self._parts = {part: Tally(TensorInfo(())) for part in parts}
        has_long_rows = info.rank in (2, 3) and info.shape[-1] > max(_EMBEDDING_SIZES)
        self._is_over_vocabulary = has_long_rows and has_tokens and not (parts or is_discrete(info))
        self._is_from_0_to_1 = True
        self._tokens = 0
        self._agreeing_tokens = 0
        self._embeddings = 0
        self._sum_of_cosines = 0.0
        self._found_by_either = 0
        self._found_by_both = 0

    def add(self, expected: Array, actual: Array, tokens: Array) -> None:
        counted = np.broadcast_to(tokens[..., None], actual.shape or (1,))
        expected = expected.reshape(counted.shape)
        actual = actual.reshape(counted.shape)
        if self._is_over_vocabulary:
            # Logits share an offset that is far larger than their differences, and that a Softmax ignores.
            expected, actual = (values - finite(values).mean(-1, keepdims=True) for values in (expected, actual))
        self._whole.add(expected[counted], actual[counted])
        for part, tally in self._parts.items():
            members = part.members.reshape(counted.shape) & counted
            tally.add(expected[members], actual[members])
        if not is_discrete(self._info):
            self._is_from_0_to_1 &= bool(expected.min() >= 0 and expected.max() <= 1)
            self._add_rows(finite(expected), finite(actual), tokens)
            self._add_detections(expected, actual)

    def _add_rows(self, expected: Array, actual: Array, tokens: Array) -> None:
        width = expected.shape[-1]
        if self._is_over_vocabulary:
            self._tokens += int(tokens.sum())
            self._agreeing_tokens += int((expected.argmax(-1) == actual.argmax(-1))[tokens].sum())
        if expected.ndim in (2, 3) and width in _EMBEDDING_SIZES:
            ours, theirs = (
                (values * tokens[..., None]).reshape(len(values), -1, width).sum(axis=1, dtype=float)
                for values in (actual, expected)
            )
            norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
            self._embeddings += int(np.count_nonzero(norms))
            self._sum_of_cosines += float(((ours * theirs).sum(axis=1)[norms > 0] / norms[norms > 0]).sum())

    def _add_detections(self, expected: Array, actual: Array) -> None:
        if self._parts:
            scores = np.any([part.members & part.holds_scores for part in self._parts], axis=0)
        else:
            scores = np.full(expected.shape, self._has_boxes and self._is_from_0_to_1 and expected.ndim > 2)
            scores &= _BOX_COORDINATES not in expected.shape[1:]
            # The first class may be the background.
            scores[..., 0] &= np.median(expected[..., 0]) < _DETECTION_THRESHOLD
        if scores.sum() >= _MIN_CANDIDATES:
            theirs, ours = (values[scores] >= _DETECTION_THRESHOLD for values in (expected, actual))
            self._found_by_either += int((ours | theirs).sum())
            self._found_by_both += int((ours & theirs).sum())

    def quality(self, name: str) -> OutputQuality:
        whole = self._whole.metrics()
        parts = [
            PartQuality(int(part.members.sum()), part.range, tally.metrics().snr_db)
            for part, tally in self._parts.items()
        ]
        is_embedding = self._embeddings and not self._is_from_0_to_1 and not self._found_by_either
        has_scores = self._found_by_either and (parts or self._is_from_0_to_1)
        top1 = self._agreeing_tokens / self._tokens if self._tokens else whole.top1
        return OutputQuality(
            name=name,
            snr_db=min((part.snr_db for part in parts), default=whole.snr_db),
            cosine=whole.cosine,
            parts=parts,
            top1=None if self._has_boxes else top1,
            embedding_cosine=self._sum_of_cosines / self._embeddings if is_embedding else None,
            matched_detections=self._found_by_both / self._found_by_either if has_scores else None,
        )
