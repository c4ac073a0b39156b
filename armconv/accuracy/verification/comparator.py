"""Compares a file with a reference at every tensor that both hold. Both convert's check and verify go through this."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from armconv.accuracy.limits import END_TO_END, PER_SEGMENT, Precision, coarsest, is_discrete
from armconv.accuracy.verification.checkpoints import Checkpoint, pair_outputs, pair_tensors
from armconv.accuracy.verification.references import Reference
from armconv.accuracy.verification.segments import Segment
from armconv.accuracy.verification.tracing import SegmentResult, Tracer
from armconv.base.errors import ConversionError, UsageError
from armconv.frontend.samples import Feeds, Range, SampleOptions, Samples, load_samples
from armconv.ir.graph import Array, Layer, Network, TensorInfo
from armconv.ir.runtime import decode, encode

# Tried in turn where a network computes an index that is out of range from its random inputs.
_TAMER_RANGES: tuple[Range, ...] = ((0, 1), (0, 0), (1, 1))
_MOST_INPUTS_TAMED_SINGLY = 4


class Comparator:
    """Compares `written`, the network in a file, with a reference, segment by segment.

    `precision_in_file` says how finely each of the file's layers is expected to compute. Unless it
    `explains_rounding`, a segment is held to its limit alone, which is far quicker if many are beyond it.
    """

    def __init__(
        self,
        reference: Reference,
        written: Network,
        precision_in_file: Callable[[Layer], Precision],
        explains_rounding: bool = True,
    ) -> None:
        self.reference = reference
        self.written = written
        self._precision_in_file = precision_in_file
        self.inner_tensors = pair_tensors(reference.network, written, reference.offers)
        self.outputs = pair_outputs(reference.network, written)
        self.checkpoints = [*self.inner_tensors, *self.outputs]
        # For a model from before its export, the whole network is one segment.
        limits = PER_SEGMENT if any(map(reference.offers, reference.network)) else END_TO_END
        self._tracer = Tracer(
            written, self.precisions(self.checkpoints), limits, Segment if explains_rounding else None
        )

    def precisions(self, points: Sequence[Checkpoint]) -> dict[Checkpoint, Precision]:
        """For each of these checkpoints, the coarsest precision that either side has since those before it."""
        in_reference = coarsest(self.reference.network, self.reference.precision, {p.original.layer for p in points})
        in_file = coarsest(self.written, self._precision_in_file, {p.written.layer for p in points})
        return {point: max(in_reference[point.original.layer], in_file[point.written.layer]) for point in points}

    def compare(self, feeds: Feeds, made_for: Network) -> Iterator[SegmentResult]:
        """Run both sides on one sample, which was made for either's inputs, and yield the result of each segment."""
        return self.trace(self.reference, self._tracer, feeds, made_for)

    def trace(self, reference: Reference, tracer: Tracer, feeds: Feeds, made_for: Network) -> Iterator[SegmentResult]:
        """As `compare`, with this way to run the reference's network, and at this tracer's checkpoints."""
        values = reference.run(convert_feeds(feeds, made_for, reference.network), tracer.checkpoints)
        return tracer.run(convert_feeds(feeds, made_for, self.written), values)

    def reference_outputs(self, feeds: Feeds, made_for: Network) -> list[Array]:
        """The real values of the outputs when the reference runs by itself on this sample."""
        values = self.reference.run(convert_feeds(feeds, made_for, self.reference.network), self.outputs)
        return list(map(values, self.outputs))

    def reference_failure(self, feeds: Feeds, made_for: Network) -> ConversionError | None:
        """Why the reference by itself does not run on this sample, or None if it does."""
        try:
            outputs = self.reference_outputs(feeds, made_for)
        except ConversionError as error:
            return error
        empty = [point.name for point, values in zip(self.outputs, outputs, strict=True) if not values.size]
        return ConversionError(f"the output {empty[0]!r} is empty") if empty else None


def retry_on_tamer_ranges(
    network: Network,
    options: SampleOptions,
    default_count: int,
    attempt: Callable[[Samples], ConversionError | None],
) -> tuple[Samples, ConversionError | None]:
    """Make an attempt on random samples, and again with narrower ranges for as long as it returns an error.

    Returns the samples that worked and None or, if none did, the first samples and their error.
    """
    first = load_samples(network, options, default_count)
    failure = attempt(first)
    if failure is None:
        return first, None
    for tamer in _tamer_options(network, options):
        try:
            samples = load_samples(network, tamer, default_count)
        except UsageError:
            # A quantized input may have no value in the range.
            continue
        if attempt(samples) is None:
            return samples, None
    return first, failure


def untamed_integer_inputs(network: Network, options: SampleOptions) -> list[str]:
    """The names of the integer and Boolean inputs that have no range of their own in the options."""
    return [x.name for x in network.inputs if is_discrete(x.bound_info) and x.name not in options.input_ranges]


def _tamer_options(network: Network, options: SampleOptions) -> Iterator[SampleOptions]:
    """Options with narrower ranges, in the order to try them.

    One integer input is narrowed first, then all of those, then all inputs. The user's own ranges stay.
    """
    integers = untamed_integer_inputs(network, options)
    singles = [[name] for name in integers] if 1 < len(integers) <= _MOST_INPUTS_TAMED_SINGLY else []
    every_input = [] if "" in options.input_ranges else [""]
    for names in filter(None, (*singles, integers, every_input)):
        for limits in _TAMER_RANGES:
            yield dataclasses.replace(options, input_ranges={**options.input_ranges, **dict.fromkeys(names, limits)})


def convert_feeds(feeds: Feeds, source: Network, target: Network) -> Feeds:
    """The same real values, stored as the inputs of `target` take them. An input that `source` lacks gets zeros."""
    infos = {layer.name: layer.bound_info for layer in source.inputs}
    converted = {}
    for layer in target.inputs:
        info = layer.bound_info
        if layer.name in infos:
            converted[layer.name] = _recode(feeds[layer.name], infos[layer.name], info)
        else:
            converted[layer.name] = np.zeros(info.shape, info.dtype.numpy)
    return converted


def _recode(stored: Array, source: TensorInfo, target: TensorInfo) -> Array:
    if not source.same_encoding(target):
        stored = encode(np.atleast_1d(decode(stored, source)), target)
    return stored.reshape(target.shape)
