"""Compares a file with its source on some samples, and reaches the verdict."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from armconv import layers
from armconv.errors import ConversionError
from armconv.graph import Array, DataType, Network
from armconv.runtime import Execution, decode
from armconv.runtime.encoding import saturate
from armconv.samples import Feeds
from armconv.verification import limits
from armconv.verification.checkpoints import Checkpoint, pair_outputs, pair_tensors, stretch_precisions
from armconv.verification.limits import END_TO_END, EXACT, Limit, coarsest, is_discrete
from armconv.verification.metrics import absolute_error
from armconv.verification.references import Original
from armconv.verification.results import Divergence, Findings, OutputResult
from armconv.verification.scores import LayerScore, OutputScore, Variety
from armconv.verification.tracing import Step, Tracer, describe_difference, recode
from armconv.wording import counted

# Real values, for each output.
Outputs = dict[Checkpoint, Array]
# Float outputs this close to the source's show that a differing inner tensor only bears a misleading name.
_INDISTINGUISHABLE = 1e-5
_TIE = "it differs only where values are tied or at a threshold"
_AMPLIFIED = "every layer agrees when it is fed the source's values, so the difference is rounding that adds up"


class Comparison:
    """`stated` is the user's own limit, which then decides alone."""

    def __init__(self, original: Original, written: Network, stated: Limit | None = None) -> None:
        self._original, self._written = original, written
        parsed = original.network
        quantized = _has_quantized_layers(written) and not _has_quantized_layers(parsed)
        halved = _has_half_layers(written) and not _has_half_layers(parsed)
        # Such a file is meant to compute what its source does, but for the order of roundings.
        self._is_faithful = not (quantized or halved or stated)
        self._was_quantized = quantized
        in_file = limits.precision_after_quantizing if quantized else limits.float_precision
        self._outputs = pair_outputs(parsed, written)
        self._checkpoints = [*pair_tensors(parsed, written, original.offers), *self._outputs]
        sides = (parsed, original.precision), (written, in_file)
        self._tracer = Tracer(written, stretch_precisions(self._checkpoints, *sides))
        before, after = coarsest(*sides[0]), coarsest(*sides[1])
        overall = {point: max(before[point.original.layer], after[point.written.layer]) for point in self._outputs}
        self._device_tracer = Tracer(written, overall, END_TO_END)
        self._limits = {
            point: stated or (EXACT if is_discrete(point.written.info) else END_TO_END[precision])
            for point, precision in overall.items()
        }
        self._scores = {point: OutputScore(point, limit) for point, limit in self._limits.items()}
        self._device_scores: dict[Checkpoint, OutputScore] = {}
        self._layers = {point: LayerScore(point) for point in self._checkpoints}
        self._variety = {point: Variety(point.written.info) for point in self._outputs}
        self._divergences: dict[Checkpoint, Divergence] = {}
        self._count = 0

    def add(self, feeds: Feeds, device: Feeds | None = None) -> Mapping[Checkpoint, Array]:
        """Compare one sample, and what a device returned for it. Returns the source's outputs."""
        expected, actual, agreed = self._trace(feeds)
        for point, score in self._scores.items():
            self._variety[point].add(expected[point])
            if score.add(expected[point], actual[point]):
                continue
            if agreed and (excuse := self._excuse(point, expected[point], actual[point])):
                score.excuse(excuse)
            else:
                score.fail(self._fault(point, expected, actual[point]))
        if device is not None:
            self._add_device(feeds, device, expected)
        self._count += 1
        return expected

    def source_runs_on(self, feeds: Feeds) -> bool:
        try:
            reference = self._original.run(self._source_feeds(feeds), self._outputs)
            return all(reference(point).size for point in self._outputs)
        except ConversionError:
            return False

    def _source_feeds(self, feeds: Feeds) -> Feeds:
        infos = {layer.name: layer.bound_info for layer in self._written.inputs}
        return {
            x.name: recode(feeds[x.name], infos[x.name], x.bound_info)
            if x.name in infos
            else np.zeros(x.bound_info.shape, x.bound_info.dtype.numpy)
            for x in self._original.network.inputs
        }

    def _trace(self, feeds: Feeds) -> tuple[Outputs, Outputs, bool]:
        """The source's outputs, the file's, and whether every stretch agrees."""
        reference = self._original.run(self._source_feeds(feeds), self._checkpoints)
        unaided = Execution(self._written, feeds)
        remaining, agreed, actual = iter(unaided), True, {}
        for step in self._tracer.run(feeds, reference):
            point, place = step.checkpoint, step.checkpoint.written
            next(layer for layer in remaining if layer is place.layer)
            values = np.atleast_1d(decode(unaided.values[place.slot], place.info))
            self._layers[point].add(step, values)
            if point.is_output:
                actual[point] = values
            if not step.agrees:
                agreed = False
                self._note_divergence(step)
        return {point: saturate(reference(point), point.written.info) for point in actual}, actual, agreed

    def _note_divergence(self, step: Step) -> None:
        point = step.checkpoint
        if point not in self._divergences:
            detail = f"{step.describe()} (limit: {self._tracer.limit(point).describe(point.written.info)})"
            self._divergences[point] = Divergence(point.name, point.operator, self._count, detail)

    def _excuse(self, point: Checkpoint, expected: Array, actual: Array) -> str:
        """Why an output beyond its limit is no fault, given that every stretch agrees."""
        if expected.shape != actual.shape:
            return ""
        if _is_choice(point):
            return _TIE
        undefined = np.isnan(expected)
        if self._scores[point].share(expected, np.where(undefined, expected, actual)) <= 1:
            return "only where the source has NaN"
        bounded = (np.isfinite(absolute_error(expected, actual)) | undefined).all()
        return _AMPLIFIED if self._is_faithful and bounded else ""

    def _fault(self, point: Checkpoint, expected: Outputs, actual: Array) -> str:
        for other, values in expected.items():
            if other is not point and self._scores[point].share(values, actual) <= 1:
                return f"it holds the values of the source's output {other.name!r}"
        return f"in sample {self._count}, {describe_difference(expected[point], actual)}"

    def _add_device(self, feeds: Feeds, device: Feeds, expected: Outputs) -> None:
        """A device may also agree with the file as it runs here, which is judged by itself."""
        returned = {point: np.atleast_1d(decode(device[point.name], point.written.info)) for point in expected}
        scores = self._device_scores = self._device_scores or {p: OutputScore(p, self._limits[p]) for p in expected}
        if beyond := [point for point in expected if not scores[point].add(expected[point], returned[point])]:
            steps = {step.checkpoint: step for step in self._device_tracer.run(feeds, returned.__getitem__)}
            for point in beyond:
                if _is_choice(point) and steps[point].agrees:
                    scores[point].excuse(_TIE)
                elif self._is_faithful and steps[point].share <= 1:
                    scores[point].excuse("it is within the limit of what the file gives on the reference runtime")
                else:
                    scores[point].fail(self._fault(point, expected, returned[point]))

    def findings(self, samples: str) -> Findings:
        results = [score.result() for score in self._scores.values()]
        on_device = [score.result() for score in self._device_scores.values()]
        weak = {point.name: why for point, variety in self._variety.items() if (why := variety.weakness())}
        first = next((self._divergences[point] for point in self._checkpoints if point in self._divergences), None)
        close = all(r.metrics.steps is None and r.metrics.max_rel_error <= _INDISTINGUISHABLE for r in results)
        broken = first is not None and self._is_faithful and (bool(weak) or not close)
        warnings = [
            f"The source's output {name!r} {why} on these inputs, so its match proves little. "
            "Pass real inputs with --input, or another --input-range."
            for name, why in weak.items()
        ]
        file_passed = not broken and all(result.passed for result in results)
        if first and file_passed:
            warnings.append(f"The outputs agree, but {first.name!r} ({first.operator}) does not: {first.detail}.")
        # An output that only passes on a compared tensor would repeat it.
        inner = {point.written.slot for point in self._checkpoints if not point.is_output}
        listed = [
            p for p in self._checkpoints if not p.is_output or p.written.slot not in inner or p in self._divergences
        ]
        findings = Findings(
            passed=file_passed and all(result.passed for result in on_device),
            summary="",
            framework=self._original.title,
            samples=samples,
            results=results,
            device_results=on_device,
            first_divergence=None if file_passed else first,
            layers=[self._layers[point].result() for point in listed],
            warnings=warnings,
        )
        return dataclasses.replace(findings, summary=self._summarize(findings, file_passed))

    def _summarize(self, findings: Findings, file_passed: bool) -> str:
        against = f"the source run by {findings.framework}, on {findings.samples}"
        if file_passed and not findings.passed:
            return f"the device's {_failed(findings.device_results)} from {against}, although the file agrees with it"
        if file_passed:
            inner = counted(len(self._checkpoints) - len(self._outputs), "inner tensor")
            device = "; so do the device's outputs" if findings.device_results else ""
            return f"the file agrees with {against}, at {counted(len(self._outputs), 'output')} and {inner}{device}"
        failed = _failed(findings.results)
        summary = f"the {failed} from {against}" if failed else f"the file differs from {against}"
        if first := findings.first_divergence:
            summary += f". The first layer that diverges is {first.name!r} ({first.operator}): {first.detail}"
            if doubt := self._original.doubts.get(first.operator):
                summary += f". The fault may be the framework's: {doubt}"
        elif findings.layers:
            worst = max(findings.layers, key=lambda layer: layer.own.max_rel_error)
            summary += f". No single layer diverges; {worst.name!r} ({worst.operator}) adds the largest error"
        if self._was_quantized:
            summary += ". A quantized file suits only inputs like its calibration's: pass those with --input"
        return summary


def _failed(results: list[OutputResult]) -> str:
    names = [repr(result.name) for result in results if not result.passed]
    return f"outputs {', '.join(names)} differ" if len(names) > 1 else f"output {names[0]} differs" if names else ""


def _is_choice(point: Checkpoint) -> bool:
    """Whether the output jumps when its inputs move a little."""
    return is_discrete(point.written.info) or isinstance(point.written.slot.owner.kind, layers.DetectionPostProcess)


def _has_quantized_layers(network: Network) -> bool:
    """Besides those that only hold, move or convert bytes, as a float model with a uint8 input does."""
    computing = (layer for layer in network if layer.inputs and not layer.kind.copies_bytes)
    return any(info.is_scaled for x in computing if not x.kind.reads_stored_values for info in x.output_infos)


def _has_half_layers(network: Network) -> bool:
    computing = (layer for layer in network if layer.inputs and not isinstance(layer.kind, layers.Cast))
    return any(info.dtype is DataType.Float16 for layer in computing for info in layer.output_infos)
