"""Compares a file with its source on structured samples, which reach discontinuities and poles that noise does not.

Such a sample puts many values right on a discontinuity, where any other rounding changes the result. So a
difference counts only if no rounding that a right file may have explains it. There are two comparisons:

- Layer by layer, as on any sample.
- End to end, over the *handmade* layers, which have no trained weights before them. That finds an error of one bit
  which a later discontinuity or pole magnifies, and which the first comparison would have replaced.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.accuracy.limits import END_TO_END, PER_SEGMENT, Precision, is_discrete
from armconv.accuracy.verification.checkpoints import Checkpoint
from armconv.accuracy.verification.comparator import Comparator
from armconv.accuracy.verification.references import Reference
from armconv.accuracy.verification.tracing import SegmentResult, Tracer
from armconv.accuracy.verification.worst_case import HandmadeSegment, WorstCaseSegment
from armconv.base.errors import ConversionError
from armconv.base.wording import counted
from armconv.frontend.samples import Feeds, Pattern, SampleOptions, structured_samples
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.lowering.sensitivity import is_blurred

# Of a larger network only the first layers are run, which is where a sample still has its structure.
MAX_VALUES = 3_000_000
MAX_LAYERS = 300
# Above this, even ordering the layers for each sample would be noticed.
MAX_NETWORK_LAYERS = 5000
# Equal scores put detections in any order.
_UNORDERED = (layers.DetectionPostProcess, layers.NonMaxSuppression)
_LARGE_VALUES = (Pattern.NEGATIVE, Pattern.OFFSET, Pattern.SPREAD)


@dataclass(frozen=True)
class StructuredResult:
    """How many samples were compared, at how many tensors, and the first difference with its sample's pattern."""

    samples: int = 0
    tensors: int = 0
    mismatch: tuple[Pattern, SegmentResult] | None = None

    @property
    def clause(self) -> str:
        """What agreed, to follow the same of the random samples in a sentence."""
        if not self.samples:
            return ""
        return f", and at {counted(self.tensors, 'tensor')} on {counted(self.samples, 'structured sample')}"


def compare_structured(comparator: Comparator, options: SampleOptions) -> StructuredResult:
    """Compare on a sample of each pattern, within the ranges of the options. One that does not run is left out."""
    reference = comparator.reference
    written = comparator.written
    if not written.inputs or max(len(written), len(reference.network)) > MAX_NETWORK_LAYERS:
        return StructuredResult()
    points = _affordable_checkpoints(comparator)
    if not points:
        return StructuredResult()
    by_layer = Tracer(written, comparator.precisions(points), PER_SEGMENT, WorstCaseSegment)
    ends = _ends_of_handmade_layers(reference.network, points)
    end_to_end = Tracer(written, comparator.precisions(ends), END_TO_END, HandmadeSegment)
    has_floats = any(not is_discrete(layer.bound_info) for layer in written.inputs)

    def differences(side: Reference, tracer: Tracer, feeds: Feeds) -> list[SegmentResult]:
        results = itertools.islice(comparator.trace(side, tracer, feeds, written), len(tracer.checkpoints))
        return [result for result in itertools.takewhile(_can_go_on_from, results) if not result.agrees]

    def confirmed(tracer: Tracer, feeds: Feeds) -> list[SegmentResult]:
        """The differences from the source that show on the reference runtime and on its framework alike."""
        found = differences(Reference(reference.network), tracer, feeds) if tracer.checkpoints else []
        if not found or reference.title == Reference.title:
            return found
        suspects = {result.checkpoint for result in found}
        return [result for result in differences(reference, tracer, feeds) if result.checkpoint in suspects]

    def first_difference(pattern: Pattern, feeds: Feeds) -> SegmentResult | None:
        # Frameworks lose digits of their own: in a variance or a running sum of large values, or in a tail.
        has_large_floats = pattern in _LARGE_VALUES and has_floats
        found = confirmed(by_layer, feeds) if has_large_floats else differences(reference, by_layer, feeds)
        return next(iter(found or confirmed(end_to_end, feeds)), None)

    count = 0
    for pattern, feeds in structured_samples(written, options):
        try:
            difference = first_difference(pattern, feeds)
        except ConversionError:
            # As when the source computes an index that is out of range.
            continue
        count += 1
        if difference:
            return StructuredResult(count, len(points), (pattern, difference))
    return StructuredResult(count, len(points))


def _can_go_on_from(result: SegmentResult) -> bool:
    """A cast that overflows is no difference, but may give the source an integer that the file cannot start from."""
    if not result.agrees or not result.checkpoint.written.info.dtype.is_integer:
        return True
    return bool(np.abs(result.reference, dtype=np.float64).max(initial=0) <= 2**31)


def _affordable_checkpoints(comparator: Comparator) -> list[Checkpoint]:
    """The checkpoints among the first layers of both sides, up to any that rounds coarsely or suppresses boxes."""
    in_file = _first_layers(comparator.written)
    in_source = _first_layers(comparator.reference.network)
    points = [x for x in comparator.checkpoints if x.written.layer in in_file and x.original.layer in in_source]
    # Large values overflow float16, and swamp the others where a framework picks its own scale.
    precisions = comparator.precisions(points)
    return [point for point in points if precisions[point] in (Precision.FLOAT32, Precision.QUANTIZED)]


def _first_layers(network: Network) -> Container[Layer]:
    """The layers that run before the limits on the work are reached, but for those after a suppression."""
    found: set[Layer] = set()
    values = 0
    computing = (layer for layer in network.topological_order() if not layer.is_constant)
    for layer in itertools.islice(computing, MAX_LAYERS):
        values += sum(info.size for info in (*layer.input_infos, *layer.output_infos))
        if values > MAX_VALUES:
            break
        if not isinstance(layer.kind, _UNORDERED) and all(x in found or x.is_constant for x in layer.producers):
            found.add(layer)
    return found


def _ends_of_handmade_layers(source: Network, points: Sequence[Checkpoint]) -> list[Checkpoint]:
    """The handmade checkpoints that are outputs, or from which no later handmade checkpoint is computed."""
    order = source.topological_order()
    trained: set[Layer] = set()
    for layer in order:
        if not trained.isdisjoint(layer.producers) or (layer.is_constant and is_blurred(layer.output)):
            trained.add(layer)
    handmade = {point.original.layer: point for point in points if point.original.layer not in trained}
    inner: set[Layer] = set()
    for layer in reversed(order):
        if layer in handmade or layer in inner:
            inner.update(layer.producers)
    return [point for layer, point in handmade.items() if layer not in inner]
