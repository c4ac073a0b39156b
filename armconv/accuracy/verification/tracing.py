"""Runs a file's network against a reference's values, one segment at a time.

At each checkpoint the file's tensor is compared with the reference's and then replaced by it (teacher forcing). So no
error reaches beyond the segment that made it, and the first segment that disagrees is the wrong one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from armconv.accuracy.limits import EXACT, PER_SEGMENT, Limit, Precision, is_discrete
from armconv.accuracy.metrics import absolute_error, describe_difference
from armconv.accuracy.verification.checkpoints import Checkpoint, Location
from armconv.accuracy.verification.padded_outputs import with_padding_of
from armconv.accuracy.verification.segments import Segment
from armconv.accuracy.verification.ties import differ_only_by_ties
from armconv.frontend.samples import Feeds
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.runtime import Execution, decode, encode
from armconv.ir.runtime.encoding import saturate

# Gives the real values of a checkpoint, in the source's layout.
# Each inner tensor is asked for once, in order. Outputs may be asked for at any time.
ReferenceValues = Callable[[Checkpoint], Array]


@dataclass(frozen=True)
class SegmentResult:
    """The comparison at one checkpoint, for one sample."""

    checkpoint: Checkpoint
    limit: Limit
    # Real values as the reference gave them.
    reference: Array
    # Real values in the file's layout. Where the reference has another number of them, it keeps its own shape.
    expected: Array
    actual: Array
    # The error as a share of the limit: as it is, and without what rounding explains.
    share: float
    unexplained_share: float

    @property
    def agrees(self) -> bool:
        """Whether the error is within the limit, once what rounding explains is left out."""
        return self.unexplained_share <= 1

    def describe(self) -> str:
        """Name the worst element, by its index in the source's layout, and the limit."""
        location = self.checkpoint.written
        expected = location.to_source(self.expected) if self.expected.size == self.actual.size else self.expected
        difference = describe_difference(expected, location.to_source(self.actual))
        return f"{difference} (limit: {self.limit.describe(location.info)})"


class Tracer:
    """Runs a network, and compares it at the checkpoints of `precisions`, each with the limit for its precision.

    `segment_kind` measures what rounding explains. Without one, nothing is explained, which is far quicker.
    """

    def __init__(
        self,
        network: Network,
        precisions: Mapping[Checkpoint, Precision],
        limits: Mapping[Precision, Limit] = PER_SEGMENT,
        segment_kind: type[Segment] | None = Segment,
    ) -> None:
        self.checkpoints = list(precisions)
        self._segment_kind = segment_kind
        self._network = network
        self._has_padding = bool(network.record.provenance and network.record.provenance.max_length)
        self._precisions = precisions
        self._limits = limits
        self._by_written_layer = {point.written.layer: point for point in precisions}
        self._by_original_layer = {point.original.layer: point for point in precisions}
        self._released_after = self._plan_releases()
        # The reference's values that a later segment starts from, by the checkpoint's name.
        self._held: dict[str, Array] = {}
        self._inputs: dict[str, Array] = {}

    def _limit(self, point: Checkpoint) -> Limit:
        return EXACT if is_discrete(point.written.info) else self._limits[self._precisions[point]]

    def _plan_releases(self) -> dict[Layer, list[str]]:
        """For each layer, the checkpoints whose values are no longer needed once it has run.

        They outlive their readers: measuring a segment's slack needs its starts when its end is reached.
        """
        order = self._network.topological_order()
        segment_end = {layer: position for position, layer in enumerate(order)}
        last_use: dict[str, int] = {}
        for layer in reversed(order):
            needed_until = max(segment_end[user] for user in (layer, *layer.consumers))
            point = self._by_written_layer.get(layer)
            if point is None:
                segment_end[layer] = needed_until
            elif not point.is_output:
                last_use[point.name] = max(needed_until, last_use.get(point.name, 0))
        released_after = defaultdict(list)
        for name, position in last_use.items():
            released_after[order[position]].append(name)
        return released_after

    def run(self, feeds: Feeds, reference: ReferenceValues) -> Iterator[SegmentResult]:
        """Run one sample, and yield the comparison at each checkpoint as it is reached."""
        # An earlier run may have been left unfinished.
        self._held.clear()
        execution = Execution(self._network, feeds)
        self._inputs = {layer.name: decode(feeds[layer.name], layer.bound_info) for layer in self._network.inputs}
        for layer in execution:
            if isinstance(layer.kind, layers.DetectionPostProcess):
                self._settle_ties(layer, layer.kind, execution, reference)
            if point := self._by_written_layer.get(layer):
                yield self._compare_and_replace(point, execution, reference(point))
            for name in self._released_after.get(layer, ()):
                self._held.pop(name, None)

    def _compare_and_replace(self, point: Checkpoint, execution: Execution, reference: Array) -> SegmentResult:
        location = point.written
        limit = self._limit(point)
        actual = np.atleast_1d(decode(execution.values[location.slot], location.info))
        if self._has_padding and not point.is_output:
            reference = with_padding_of(reference, location.to_source(actual).reshape(location.source_shape or (1,)))
        if reference.size != actual.size:
            return SegmentResult(point, limit, reference, reference, actual, math.inf, math.inf)
        expected = saturate(np.atleast_1d(location.from_source(reference)), location.info)
        share, unexplained_share = self._shares_of_limit(point, expected, actual)
        if not point.is_output:
            self._held[point.name] = reference
            if share:
                execution.values[location.slot] = encode(expected, location.info).reshape(location.info.shape)
        return SegmentResult(point, limit, reference, expected, actual, share, unexplained_share)

    def _shares_of_limit(self, point: Checkpoint, expected: Array, actual: Array) -> tuple[float, float]:
        """The error as a share of the limit: as it is, and without what rounding explains."""
        limit = self._limit(point)
        error = absolute_error(expected, actual)
        share = limit.share(expected, error, point.written.info)
        if share <= 1 or self._segment_kind is None:
            return share, share
        # Engines differ in how they pass on what is already undefined.
        undefined = np.isnan(expected) | ~(np.isfinite(expected) | np.isfinite(actual))
        slack = self._slack(self._segment_kind, point)
        with np.errstate(invalid="ignore"):
            unexplained = np.where(undefined | (error <= slack), 0, error - slack)
            return share, limit.share(expected, unexplained, point.written.info)

    def _slack(self, kind: type[Segment], point: Checkpoint) -> Array:
        """The error that rounding explains, in the file's layout. Either side may be the one that rounds more."""
        in_original = self._slack_on_side(kind, point, self._by_original_layer, attrgetter("original"))
        slack = point.written.from_source(point.original.to_source(in_original))
        if not kind.includes_file:
            return slack
        in_written = self._slack_on_side(kind, point, self._by_written_layer, attrgetter("written"))
        return np.asarray(np.maximum(slack, in_written))

    def _slack_on_side(
        self,
        kind: type[Segment],
        point: Checkpoint,
        by_layer: Mapping[Layer, Checkpoint],
        side: Callable[[Checkpoint], Location],
    ) -> Array:
        def known(layer: Layer) -> Array | None:
            if layer not in by_layer:
                fed = self._inputs.get(layer.name) if isinstance(layer.kind, layers.Input) else None
                return None if fed is None else fed.reshape(layer.bound_info.shape)
            start = by_layer[layer]
            if start.name not in self._held:
                return None
            info = layer.output.info
            stored = encode(np.atleast_1d(side(start).from_source(self._held[start.name])), info)
            return decode(stored, info).reshape(info.shape)

        end = side(point)
        segment = kind(end, by_layer, known, coarse=self._precisions[point] is Precision.APPROXIMATE)
        return np.broadcast_to(segment.slack(), end.info.shape or (1,))

    def _settle_ties(
        self, layer: Layer, kind: layers.DetectionPostProcess, execution: Execution, reference: ReferenceValues
    ) -> None:
        """Take the reference's detections if they are as good as the file's."""
        points = filter(None, map(self._by_written_layer.get, layer.consumers))
        bound = {point.written.slot: point for point in points if point.written.slot.owner is layer}
        ours = [execution.values[slot] for slot in layer.outputs]
        theirs = [reference(bound[slot]) if slot in bound else execution.values[slot] for slot in layer.outputs]
        if not bound or [values.size for values in ours] != [values.size for values in theirs]:
            return
        limit = self._limit(next(iter(bound.values())))
        inputs = [decode(execution.values[slot.source], slot.source.info) for slot in layer.inputs]
        if differ_only_by_ties(kind, inputs, ours, theirs, limit.of_peak or limit.of_rms):
            for slot, values in zip(layer.outputs, theirs, strict=True):
                execution.values[slot] = values.reshape(slot.info.shape)
