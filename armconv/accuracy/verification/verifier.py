"""Measures a file, and what a device returned for it, against a reference over any number of samples."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from armconv.accuracy import limits
from armconv.accuracy.judging import Judge, Ruling, Verdict
from armconv.accuracy.limits import Limit, Precision, is_discrete
from armconv.accuracy.metrics import Metrics, Tally, describe_difference
from armconv.accuracy.source_runs import Outputs, SourceRun, real_outputs
from armconv.accuracy.standards import output_standards
from armconv.accuracy.tasks import Task, output_tasks
from armconv.accuracy.verification import lossiness
from armconv.accuracy.verification.bindings import binding_differences
from armconv.accuracy.verification.checkpoints import Checkpoint
from armconv.accuracy.verification.comparator import Comparator, convert_feeds
from armconv.accuracy.verification.degenerate import DegenerateOutputCheck, is_blank
from armconv.accuracy.verification.measurements import Measurements
from armconv.accuracy.verification.references import Reference
from armconv.accuracy.verification.results import DeviceFindings, Divergence, Findings, LayerResult, OutputResult
from armconv.accuracy.verification.sampling import choose_samples
from armconv.accuracy.verification.structured import StructuredResult, compare_structured
from armconv.accuracy.verification.tracing import SegmentResult
from armconv.accuracy.verification.verdict import Policy, reach_verdict
from armconv.base.errors import MismatchError
from armconv.frontend.samples import Feeds, SampleOptions, Samples
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.runtime import Execution, decode, encode
from armconv.ir.runtime.cost import check_affordable
from armconv.ir.runtime.encoding import saturate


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
        # Where the precision is lower, every layer's rounding is the very loss in question.
        self._comparator = Comparator(reference, written, precision_in_file, not self._policy.has_lower_precision)
        precisions = self._comparator.precisions(self._comparator.outputs)
        self._file = _OutputTally(original, written, precisions, stated_limit)
        on_device = {point: max(precision, device_precision) for point, precision in precisions.items()}
        self._device = _OutputTally(original, written, on_device, stated_limit)
        self._degeneracies = {
            point.name: DegenerateOutputCheck(point.written.info, self._file.judge.standards[point.name].limit)
            for point in precisions
        }
        self._layers = {point: _LayerTally(point) for point in self._comparator.checkpoints}
        self._sample_count = 0
        self._has_own_inputs = False
        self._structured = StructuredResult()

    def load_samples(self, options: SampleOptions, default_count: int) -> Samples:
        """Load samples for the file. Random ones are chosen so that the reference runs, and its outputs vary."""
        self._has_own_inputs = bool(options.inputs)
        # Other ranges would leave what a quantized file is calibrated for, or overflow float16.
        return choose_samples(self._comparator, options, default_count, keeps_range=self._policy.has_lower_precision)

    def add(self, feeds: Feeds, device_outputs: Sequence[Feeds] = ()) -> Feeds:
        """Measure one sample, and what a device returned for it in each of its inferences.

        Returns the source's outputs, stored as the file stores them.
        """
        reference = self._comparator.reference
        written = self._comparator.written
        infos = {layer.name: layer.bound_info for layer in written.outputs}
        expected, actual = self._compare_segments(feeds)
        for name, check in self._degeneracies.items():
            check.add(expected[name])
        run = SourceRun(
            reference.network, convert_feeds(feeds, written, reference.network), expected, reference.precision
        )
        self._file.add(run, actual, self._sample_count)
        for stored in device_outputs:
            returned = real_outputs(written, stored)
            self._device.add(run, returned, self._sample_count)
            self._device.look_for_blanks(expected, actual, returned, self._sample_count)
        self._sample_count += 1
        return {name: encode(values, infos[name]) for name, values in expected.items()}

    def add_structured(self, options: SampleOptions) -> None:
        """Measure structured samples too, if the file is to be exact and every layer has agreed so far."""
        if not self._policy.is_lossy and not self._first_divergence():
            self._structured = compare_structured(self._comparator, options)

    def wrong_device_sample(self) -> int | None:
        """The first sample for which a device's output differs, where the file's does not."""
        if any(ruling.verdict is Verdict.DIFFERS for ruling in self._file.rulings().values()):
            return None
        return min(
            (x.sample or 0 for x in self._device.rulings().values() if x.verdict is Verdict.DIFFERS), default=None
        )

    def findings(self, samples: str, device: DeviceFindings | None = None) -> Findings:
        """The verdict on all the samples so far, which `samples` describes in words."""
        reference = self._comparator.reference
        checks = self._degeneracies
        findings = {name: check.finding() for name, check in checks.items() if name not in self._file.judge.counts}
        measured = Measurements(
            framework=reference.title,
            samples=samples,
            outputs=self._file.results(),
            device_outputs=self._device.results(),
            has_own_inputs=self._has_own_inputs,
            layers=self._layer_results(),
            inner_tensor_count=len(self._comparator.inner_tensors),
            first_divergence=self._first_divergence(),
            lossiest_layer=self._lossiest_layer(),
            degenerate_outputs={name: finding for name, finding in findings.items() if finding},
            all_outputs_constant=bool(reference.network.inputs) and all(x.proves_nothing() for x in checks.values()),
            known_differences=reference.known_differences,
            device=device,
            structured=self._structured,
        )
        return reach_verdict(measured, self._policy)

    def _compare_segments(self, feeds: Feeds) -> tuple[Outputs, Outputs]:
        """Compare layer by layer. Returns the source's outputs, and the file's when it runs by itself."""
        written = self._comparator.written
        free_run = Execution(written, feeds)
        remaining_layers = iter(free_run)
        expected = {}
        actual = {}
        for result in self._comparator.compare(feeds, written):
            point = result.checkpoint
            location = point.written
            _advance(remaining_layers, location.layer)
            free_values = np.atleast_1d(decode(free_run.values[location.slot], location.info))
            self._layers[point].add(result, free_values, self._sample_count)
            if point.is_output:
                fits = location.info.binds_shape(result.reference.shape)
                expected[point.name] = result.expected if fits else saturate(result.reference, location.info)
                actual[point.name] = free_values
        return expected, actual

    def _first_divergence(self) -> Divergence | None:
        if self._policy.has_lower_precision:
            return None
        return next(filter(None, (tally.divergence for tally in self._layers.values())), None)

    def _lossiest_layer(self) -> LayerResult | None:
        """A layer that only moves values shows the loss of the one that computed them, which is named in its place."""
        compared = {point.original.layer for point in self._layers}
        results = []
        for point, tally in self._layers.items():
            layer = point.original.layer
            while len(layer.producers) == 1 and (layer.kind.copies_bytes or not layer.outputs):
                layer = layer.producers[0]
            if (layer is point.original.layer or layer not in compared) and not is_discrete(point.original.info):
                operator = layer.source.type if layer.source else layer.kind.name
                results.append(dataclasses.replace(tally.result(), name=layer.holds.tensor, operator=operator))
        return min(results, key=lambda result: result.own.snr_db, default=None)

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


class _OutputTally:
    """The rulings on the outputs of the file, or of a device, and their errors over the samples."""

    def __init__(
        self, source: Network, file: Network, precisions: Mapping[Checkpoint, Precision], stated_limit: Limit | None
    ) -> None:
        by_name = {point.name: precision for point, precision in precisions.items()}
        self.judge = Judge(source, output_standards(source, by_name, file.record.provenance, file, stated_limit))
        self._infos = {point.name: point.written.info for point in precisions}
        self._tallies = {name: Tally(info) for name, info in self._infos.items()}
        tasks = output_tasks(source, file.record.provenance.task if file.record.provenance else None)
        self._without_classes = {name for name, task in tasks.items() if task not in (Task.CLASSIFICATION, Task.TOKENS)}
        self._blanks: dict[str, Ruling] = {}
        self._has_samples = False

    def add(self, run: SourceRun, actual: Outputs, sample: int) -> None:
        """Count one sample."""
        self._has_samples = True
        self.judge.add(run, actual, sample)
        for name, tally in self._tallies.items():
            if run.outputs[name].size == actual[name].size:
                tally.add(run.outputs[name], actual[name])

    def look_for_blanks(self, expected: Outputs, in_file: Outputs, returned: Outputs, sample: int) -> None:
        """Note the outputs for which a device returned nothing. What is within the user's own limit is right."""
        for name, standard in self.judge.standards.items():
            values = returned[name]
            may_be_blank = standard.is_stated or standard.is_exact or standard.rests_on_decisions
            if not may_be_blank and is_blank(self._infos[name], expected[name], in_file[name], values):
                difference = describe_difference(expected[name], values)
                detail = f"it holds only {values.flat[0]:.6g}: {difference}"
                self._blanks.setdefault(name, Ruling(Verdict.DIFFERS, detail, sample))

    def rulings(self) -> dict[str, Ruling]:
        """The judge's rulings, but that a blank output differs."""
        rulings = self.judge.rulings()
        for name, blank in self._blanks.items():
            if rulings[name].verdict is not Verdict.DIFFERS:
                rulings[name] = dataclasses.replace(blank, share_of_limit=rulings[name].share_of_limit)
        return rulings

    def _metrics(self, name: str) -> Metrics:
        metrics = self._tallies[name].metrics()
        return dataclasses.replace(metrics, top1=None) if name in self._without_classes else metrics

    def results(self) -> list[OutputResult]:
        """The result for each output, or none if there were no samples."""
        return [
            OutputResult(
                name=name,
                passed=ruling.verdict is Verdict.AGREES,
                metrics=self._metrics(name),
                limit=self.judge.standards[name].describe(),
                share_of_limit=ruling.share_of_limit,
                remark=ruling.remark,
                conclusive=ruling.verdict is not Verdict.INCONCLUSIVE,
            )
            for name, ruling in self.rulings().items()
            if self._has_samples
        ]


def _advance(remaining_layers: Iterator[Layer], last: Layer) -> None:
    """Run the layers of an execution up to and including `last`."""
    for layer in remaining_layers:
        if layer is last:
            return
