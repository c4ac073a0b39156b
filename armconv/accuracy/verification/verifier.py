"""Measures a file, and what a device returned for it, against a reference over any number of samples."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from armconv.accuracy import limits
from armconv.accuracy.limits import END_TO_END, Limit, Precision, is_discrete, output_limit, step_size
from armconv.accuracy.metrics import Tally, absolute_error, finite
from armconv.accuracy.output_parts import OutputPart, OutputSplitter
from armconv.accuracy.verification import lossiness
from armconv.accuracy.verification.bindings import binding_differences
from armconv.accuracy.verification.checkpoints import Checkpoint
from armconv.accuracy.verification.comparator import Comparator
from armconv.accuracy.verification.degenerate import DegenerateOutputCheck, is_constant
from armconv.accuracy.verification.detections import follows_suppression
from armconv.accuracy.verification.measurements import Cause, Deviation, Measurements, OutputMeasurement
from armconv.accuracy.verification.references import Reference
from armconv.accuracy.verification.results import DeviceFindings, Divergence, Findings, LayerResult
from armconv.accuracy.verification.sampling import choose_samples
from armconv.accuracy.verification.structured import StructuredResult, compare_structured
from armconv.accuracy.verification.tracing import SegmentResult, Tracer, describe_difference
from armconv.accuracy.verification.verdict import Policy, judge
from armconv.base.errors import MismatchError
from armconv.frontend.samples import Feeds, SampleOptions, Samples
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.runtime import Execution, decode, encode
from armconv.ir.runtime.cost import check_affordable
from armconv.ir.runtime.encoding import saturate

# The real values of each output in one sample.
_Outputs = Mapping[Checkpoint, Array]
# Values count as more than rounding noise once they are this many times the file's own error.
_NOISE_MARGIN = 4
# A quantized output counts as more than a constant once it is this many steps from one, in the source and in the file.
_SIGNAL_STEPS = 2


class Verifier:
    """Gathers measurements with `add`, a sample at a time, and gives the verdict with `findings`.

    `stated_limit` is the user's own limit for the outputs. A device computes no layer more finely than
    `device_precision`. Raises MismatchError if the file and the reference have different inputs or outputs.
    """

    def __init__(
        self,
        reference: Reference,
        written: Network,
        stated_limit: Limit | None = None,
        device_precision: Precision = Precision.FLOAT32,
    ) -> None:
        original = reference.network
        if differences := binding_differences(original, written):
            raise MismatchError(f"the file does not fit the source: {'; '.join(differences)}")
        for network in (written, original):
            check_affordable(network, "Verify a subgraph of the model, or smaller input shapes.")
        self._policy = Policy(
            was_quantized=lossiness.was_quantized(original, written),
            was_made_float16=lossiness.was_made_float16(original, written),
            stated_limit=stated_limit,
        )
        precision_in_file = limits.precision_after_quantizing if self._policy.was_quantized else limits.float_precision
        self._comparator = Comparator(reference, written, precision_in_file)
        precisions = self._comparator.precisions(self._comparator.outputs)
        on_device = {point: max(precision, device_precision) for point, precision in precisions.items()}
        self._device_tracer = Tracer(written, on_device, END_TO_END)
        splitters = self._output_splitters()
        self._outputs = {
            point: _OutputTally(
                point,
                stated_limit or output_limit(point.written.info, precisions[point]),
                stated_limit or output_limit(point.written.info, on_device[point]),
                splitters.get(point),
            )
            for point in precisions
        }
        self._layers = {point: _LayerTally(point) for point in self._comparator.checkpoints}
        self._sample_count = 0
        self._structured = StructuredResult()
        # The first sample for which a device's output fails.
        self.wrong_device_sample: int | None = None

    def _output_splitters(self) -> dict[Checkpoint, OutputSplitter]:
        """What splits each output into parts, in a lossy file, if the source computes that output in float."""
        if not self._policy.is_lossy or self._policy.stated_limit:
            return {}
        reference = self._comparator.reference
        in_source = limits.coarsest(reference.network, reference.precision)
        return {
            point: OutputSplitter(point.original.slot)
            for point in self._comparator.outputs
            if point.original.info.dtype.is_float and in_source[point.original.layer] is not Precision.QUANTIZED
        }

    def load_samples(self, options: SampleOptions, default_count: int) -> Samples:
        """Load samples for the file. Random ones are chosen so that the reference runs, and its outputs vary."""
        # Other ranges would leave what a quantized file is calibrated for, or overflow float16.
        keeps_range = self._policy.was_quantized or self._policy.was_made_float16
        return choose_samples(self._comparator, options, default_count, keeps_range)

    def add(self, feeds: Feeds, device_outputs: Sequence[Feeds] = ()) -> Feeds:
        """Measure one sample, and what a device returned for it in each of its inferences.

        Returns the source's outputs, stored as the file stores them.
        """
        expected, actual, segments_agree = self._compare_segments(feeds)
        for point, tally in self._outputs.items():
            tally.degeneracy.add(expected[point])
            if not tally.file.add(expected[point], actual[point]):
                cause = self._cause(point, expected[point], actual[point]) if segments_agree else Cause.UNKNOWN
                tally.file.deviations.append(Deviation(cause, self._describe(point, expected, actual[point])))
        for returned in device_outputs:
            self._add_device(feeds, returned, expected, actual)
        if self.wrong_device_sample is None and self._device_fails():
            self.wrong_device_sample = self._sample_count
        self._sample_count += 1
        return {point.name: encode(values, point.written.info) for point, values in expected.items()}

    def add_structured(self, options: SampleOptions) -> None:
        """Measure structured samples too, if the file is to be exact and every layer has agreed so far."""
        if not self._policy.is_lossy and not any(tally.divergence for tally in self._layers.values()):
            self._structured = compare_structured(self._comparator, options)

    def findings(self, samples: str, device: DeviceFindings | None = None) -> Findings:
        """The verdict on all the samples so far, which `samples` describes in words."""
        reference = self._comparator.reference
        tallies = self._outputs.values()
        degeneracies = {point.name: tally.degeneracy.finding() for point, tally in self._outputs.items()}
        divergences = (tally.divergence for tally in self._layers.values())
        measured = Measurements(
            framework=reference.title,
            samples=samples,
            outputs=[tally.file.measurement() for tally in tallies],
            device_outputs=[tally.device.measurement() for tally in tallies if tally.device.has_samples],
            layers=self._layer_results(),
            inner_tensor_count=len(self._comparator.inner_tensors),
            first_divergence=next(filter(None, divergences), None),
            degenerate_outputs={name: finding for name, finding in degeneracies.items() if finding},
            all_outputs_constant=bool(reference.network.inputs) and all(x.degeneracy.proves_nothing() for x in tallies),
            known_differences=reference.known_differences,
            device=device,
            structured=self._structured,
        )
        return judge(measured, self._policy)

    def _device_fails(self) -> bool:
        deviations = (deviation for tally in self._outputs.values() for deviation in tally.device.deviations)
        return any(self._policy.fails(deviation.cause) for deviation in deviations)

    def _compare_segments(self, feeds: Feeds) -> tuple[_Outputs, _Outputs, bool]:
        """Return the source's outputs, the file's when it runs by itself, and whether every segment agrees."""
        written = self._comparator.written
        free_run = Execution(written, feeds)
        remaining_layers = iter(free_run)
        expected = {}
        actual = {}
        segments_agree = True
        for result in self._comparator.compare(feeds, written):
            point = result.checkpoint
            location = point.written
            _advance(remaining_layers, location.layer)
            free_values = np.atleast_1d(decode(free_run.values[location.slot], location.info))
            self._layers[point].add(result, free_values, self._sample_count)
            segments_agree &= result.agrees
            if point.is_output:
                fits = location.info.binds_shape(result.reference.shape)
                expected[point] = result.expected if fits else saturate(result.reference, location.info)
                actual[point] = free_values
        return expected, actual, segments_agree

    def _cause(self, point: Checkpoint, expected: Array, actual: Array) -> Cause:
        """Why an output is beyond its limit, given that every segment agrees."""
        if expected.shape != actual.shape:
            return Cause.UNKNOWN
        if _is_discontinuous(point):
            return Cause.TIE
        undefined = np.isnan(expected)
        if self._outputs[point].file.share(expected, np.where(undefined, expected, actual)) <= 1:
            return Cause.SOURCE_NAN
        is_bounded = (np.isfinite(absolute_error(expected, actual)) | undefined).all()
        return Cause.ACCUMULATED_ROUNDING if is_bounded else Cause.UNKNOWN

    def _describe(self, point: Checkpoint, expected: _Outputs, actual: Array) -> str:
        for other, values in expected.items():
            if other is not point and self._outputs[point].file.share(values, actual) <= 1:
                return f"it holds the values of the source's output {other.name!r}"
        return f"in sample {self._sample_count}, {self._outputs[point].file.describe(expected[point], actual)}"

    def _add_device(self, feeds: Feeds, stored: Feeds, expected: _Outputs, in_file: _Outputs) -> None:
        returned = {point: np.atleast_1d(decode(stored[point.name], point.written.info)) for point in expected}
        beyond_limit = []
        for point, values in returned.items():
            tally = self._outputs[point].device
            if not tally.add(expected[point], values):
                beyond_limit.append(point)
            elif _is_blank(point, expected[point], in_file[point], values):
                difference = describe_difference(expected[point], values)
                description = f"in sample {self._sample_count}, it holds only {values.flat[0]:.6g}: {difference}"
                tally.deviations.append(Deviation(Cause.BLANK, description))
        if not beyond_limit:
            return
        against_file = {result.checkpoint: result for result in self._device_tracer.run(feeds, returned.__getitem__)}
        for point in beyond_limit:
            tally = self._outputs[point].device
            cause = _cause_on_device(against_file[point], tally.limit, expected[point], in_file[point])
            if cause is Cause.AS_NOISY_AS_FILE and tally.fails_in_a_part(expected[point], returned[point]):
                cause = Cause.UNKNOWN
            tally.deviations.append(Deviation(cause, self._describe(point, expected, returned[point])))

    def _layer_results(self) -> list[LayerResult]:
        """An output that only passes on a compared tensor is left out, unless it diverges."""
        compared = {point.written.slot for point in self._comparator.inner_tensors}
        return [
            tally.result()
            for point, tally in self._layers.items()
            if not point.is_output or point.written.slot not in compared or tally.divergence
        ]


class _LayerTally:
    """The errors at one checkpoint, over the samples."""

    def __init__(self, point: Checkpoint) -> None:
        self._point = point
        self._own = Tally(point.written.info)
        self._accumulated = Tally(point.written.info)
        self._worst_share = 0.0
        self.divergence: Divergence | None = None

    def add(self, result: SegmentResult, free_values: Array, sample: int) -> None:
        """Count one sample at this checkpoint.

        `free_values` is the tensor when the file runs by itself from its inputs.
        """
        self._worst_share = max(self._worst_share, result.unexplained_share)
        if result.expected.size == free_values.size:
            self._own.add(result.expected, result.actual)
            self._accumulated.add(result.expected, free_values)
        if not result.agrees and self.divergence is None:
            self.divergence = Divergence(self._point.name, self._point.operator, sample, result.describe())

    def result(self) -> LayerResult:
        return LayerResult(
            name=self._point.name,
            operator=self._point.operator,
            agrees=self._worst_share <= 1,
            own=self._own.metrics(),
            share_of_limit=self._worst_share,
            accumulated=self._accumulated.metrics(),
        )


class _ErrorTally:
    """The errors in one output of the file, or of a device, over the samples."""

    def __init__(self, point: Checkpoint, limit: Limit, splitter: OutputSplitter | None) -> None:
        self._point = point
        self._splitter = splitter
        self.limit = limit
        self._tally = Tally(point.written.info)
        self._worst_share = 0.0
        self.has_samples = False
        self.deviations: list[Deviation] = []

    def share(self, expected: Array, actual: Array) -> float:
        """The error as a share of the limit: of the whole or, if that is more, of a part."""
        return max(
            [
                self.limit.share_between(expected, actual, self._point.written.info),
                *self._part_shares(expected, actual).values(),
            ]
        )

    def _part_shares(self, expected: Array, actual: Array) -> dict[OutputPart, float]:
        if self._splitter is None or expected.shape != actual.shape or expected.size != self._point.original.info.size:
            return {}
        shares = {}
        for part in self._splitter.parts(expected, expected):
            members = part.members.reshape(expected.shape)
            limit = self.limit.for_part(part.range)
            shares[part] = limit.share_between(expected[members], actual[members], self._point.written.info)
        return shares

    def fails_in_a_part(self, expected: Array, actual: Array) -> bool:
        return max(self._part_shares(expected, actual).values(), default=0) > 1

    def describe(self, expected: Array, actual: Array) -> str:
        """Name the worst element: of the worst part, if any part is beyond its limit."""
        shares = self._part_shares(expected, actual)
        if max(shares.values(), default=0) <= 1:
            return describe_difference(expected, actual)
        part = max(shares, key=shares.__getitem__)
        difference = describe_difference(expected, np.where(part.members.reshape(expected.shape), actual, expected))
        return f"among its values up to {part.range:.3g}, {difference}"

    def add(self, expected: Array, actual: Array) -> bool:
        """Count one sample, and return whether it is within the limit."""
        self.has_samples = True
        if expected.size == actual.size:
            self._tally.add(expected, actual)
        share = self.share(expected, actual)
        self._worst_share = max(self._worst_share, share)
        return share <= 1

    def measurement(self) -> OutputMeasurement:
        limit = self.limit.describe(self._point.written.info)
        return OutputMeasurement(self._point.name, self._tally.metrics(), limit, self._worst_share, self.deviations)


class _OutputTally:
    """All that is gathered about one output."""

    def __init__(self, point: Checkpoint, limit: Limit, device_limit: Limit, splitter: OutputSplitter | None) -> None:
        self.file = _ErrorTally(point, limit, splitter)
        self.device = _ErrorTally(point, device_limit, splitter)
        self.degeneracy = DegenerateOutputCheck(point.written.info, limit)


def _advance(remaining_layers: Iterator[Layer], last: Layer) -> None:
    """Run the layers of an execution up to and including `last`."""
    for layer in remaining_layers:
        if layer is last:
            return


def _cause_on_device(against_file: SegmentResult, limit: Limit, expected: Array, in_file: Array) -> Cause:
    """Why a device's output is beyond its limit, given how it compares with the file on the reference runtime."""
    point = against_file.checkpoint
    returned = against_file.reference
    if _is_discontinuous(point) and against_file.agrees:
        return Cause.TIE
    if _is_blank(point, expected, in_file, returned):
        return Cause.UNKNOWN
    if against_file.share <= 1:
        return Cause.FOLLOWS_FILE
    unguarded = dataclasses.replace(limit, guards_sparse_tensors=False)
    if expected.shape == in_file.shape and unguarded.share_between(expected, returned, point.written.info) <= 1:
        file_error = np.linalg.norm(absolute_error(expected, in_file))
        if np.linalg.norm(absolute_error(expected, returned)) <= _NOISE_MARGIN * file_error:
            return Cause.AS_NOISY_AS_FILE
    return Cause.UNKNOWN


def _is_blank(point: Checkpoint, expected: Array, in_file: Array, returned: Array) -> bool:
    """Whether a device returned one value throughout (zero, for a single element) where there is more to return.

    A limit cannot show that for an output that is tiny or nearly flat. The file's own error tells such values from
    rounding noise, which a device may well not reproduce.
    """
    if _is_discontinuous(point) or not expected.shape == in_file.shape == returned.shape or not is_constant(returned):
        return False
    if returned.size == 1 and returned.item() != 0:
        return False

    def signal(values: Array) -> float:
        values = finite(values).astype(np.float64)
        return float(np.ptp(values) if returned.any() else np.abs(values).max())

    step = step_size(point.written.info)
    if step and min(signal(expected), signal(in_file)) > _SIGNAL_STEPS * step:
        return True
    return signal(expected) > max(step, _NOISE_MARGIN * float(absolute_error(expected, in_file).max()))


def _is_discontinuous(point: Checkpoint) -> bool:
    """Whether the output jumps when its inputs move a little, as an index or a list of detections does."""
    return is_discrete(point.written.info) or follows_suppression(point.written.slot.owner)
