"""Decides whether a file passes, from measurements and a policy alone. Nothing here runs a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.accuracy.limits import Limit
from armconv.accuracy.verification.measurements import Cause, Measurements, OutputMeasurement
from armconv.accuracy.verification.results import DeviceFindings, Divergence, Findings, Narrowing, OutputResult
from armconv.accuracy.verification.tracing import SegmentResult
from armconv.base.wording import counted, quoted
from armconv.frontend.samples import Pattern

# Float outputs this close to the source's show that a differing inner tensor only has a misleading name.
_NEAR_EXACT = 1e-5
_LAYERS_NAMED = 8
_WAIVERS = {
    Cause.TIE: "it differs only where values are tied or at a threshold",
    Cause.SOURCE_NAN: "only where the source has NaN",
    Cause.AS_NOISY_AS_FILE: "its values are mostly rounding noise on these inputs, as the file's are",
}
# In a lossy file, rounding that adds up is the very loss in question.
_WAIVERS_UNLESS_LOSSY = {
    Cause.ACCUMULATED_ROUNDING: (
        "every layer agrees when it is fed the source's values, so the difference is rounding that adds up"
    ),
    Cause.FOLLOWS_FILE: "it is within the limit of what the file gives on the reference runtime",
}


@dataclass(frozen=True)
class Policy:
    """How closely a file is expected to follow its source."""

    # Whether the file computes in 8 or 16 bit integers, or in float16, where the source does not.
    was_quantized: bool = False
    was_made_float16: bool = False
    # The user's own limit for the outputs.
    stated_limit: Limit | None = None

    @property
    def is_lossy(self) -> bool:
        """Whether the file may differ by more than the order of roundings. The outputs' limits then decide alone."""
        return self.was_quantized or self.was_made_float16 or self.stated_limit is not None

    def waiver(self, cause: Cause) -> str | None:
        """Why an output that deviates for this cause passes all the same, or None if it fails."""
        waivers = _WAIVERS if self.is_lossy else _WAIVERS | _WAIVERS_UNLESS_LOSSY
        return waivers.get(cause)

    def ignores(self, cause: Cause) -> bool:
        """Whether such a deviation does not count at all: what is within the user's own limit is right."""
        return cause is Cause.BLANK and self.stated_limit is not None

    def fails(self, cause: Cause) -> bool:
        """Whether an output that deviates for this cause fails."""
        return not self.ignores(cause) and self.waiver(cause) is None


def judge(measured: Measurements, policy: Policy) -> Findings:
    """Reach the verdict on a file, and on what a device returned for it."""
    results = [_judge_output(output, policy) for output in measured.outputs]
    device_results = [_judge_output(output, policy) for output in measured.device_outputs]
    file_passed = all(result.passed for result in results) and not _divergence_is_fatal(measured, policy)
    first_divergence = measured.first_divergence
    if file_passed and measured.structured.mismatch:
        file_passed = False
        summary, first_divergence = _explain_structured(measured, *measured.structured.mismatch)
    elif file_passed:
        summary = _summarize_agreement(measured, device_results)
    else:
        summary = _summarize_mismatch(measured, results, policy)
    device = measured.device
    passed = file_passed and all(result.passed for result in device_results) and not (device and device.failure)
    conclusive = not (passed and measured.all_outputs_constant)
    if not conclusive:
        summary = f"the outputs match, but are constant, so pass real inputs with --input. On these, {summary}"
    return Findings(
        passed=passed,
        conclusive=conclusive,
        summary=". ".join([summary, *(_explain_device(device, file_passed) if device else ())]),
        framework=measured.framework,
        samples=measured.samples,
        results=results,
        device_results=device_results,
        first_divergence=_divergence_on_device(device) if file_passed else first_divergence,
        layers=list(measured.layers),
        warnings=_warnings(measured, policy, file_passed),
        device=device,
    )


def _judge_output(output: OutputMeasurement, policy: Policy) -> OutputResult:
    passed = True
    remark = ""
    for deviation in output.deviations:
        if policy.ignores(deviation.cause):
            continue
        waiver = policy.waiver(deviation.cause)
        if waiver is None:
            passed = False
            remark = deviation.description
            break
        remark = waiver
    return OutputResult(output.name, passed, output.metrics, output.limit, output.share_of_limit, remark)


def _divergence_is_fatal(measured: Measurements, policy: Policy) -> bool:
    """A diverging layer fails the file, unless informative float outputs match almost exactly."""
    if measured.first_divergence is None or policy.is_lossy:
        return False
    return bool(measured.degenerate_outputs) or not all(map(_is_near_exact, measured.outputs))


def _is_near_exact(output: OutputMeasurement) -> bool:
    is_quantized = output.metrics.steps is not None
    return not is_quantized and output.metrics.max_rel_error <= _NEAR_EXACT


def _warnings(measured: Measurements, policy: Policy, file_passed: bool) -> list[str]:
    warnings = [
        f"The source's output {name!r} {finding} on these inputs, so its match proves little. "
        "Pass real inputs with --input, or another --input-range."
        for name, finding in measured.degenerate_outputs.items()
    ]
    first = measured.first_divergence
    if first and file_passed:
        warnings.append(f"The outputs agree, but {first.name!r} ({first.operator}) does not: {first.detail}.")
    if file_passed and (policy.was_quantized or policy.was_made_float16):
        warnings += [
            f"The output {output.name!r} holds indices, decisions or detections, which any loss of precision can "
            "change. Every layer agrees, but the loss that adds up was not judged: --layers shows it."
            for output in measured.outputs
            if any(deviation.cause is Cause.TIE for deviation in output.deviations)
        ]
    return warnings


def _describe_source(measured: Measurements) -> str:
    return f"the source run by {measured.framework}, on {measured.samples}"


def _describe_failures(results: Sequence[OutputResult]) -> str:
    """Such as "output 'y' differs", or "" if all passed."""
    names = [result.name for result in results if not result.passed]
    if not names:
        return ""
    return f"output {quoted(names)} differs" if len(names) == 1 else f"outputs {quoted(names)} differ"


def _summarize_agreement(measured: Measurements, device_results: Sequence[OutputResult]) -> str:
    source = _describe_source(measured)
    device = measured.device
    failures = _describe_failures(device_results)
    if device and failures:
        return f"on {device.title}, the {failures} from {source}, although the file agrees on the reference runtime"
    if device and device.failure:
        return device.failure
    if failures:
        return f"the device's {failures} from {source}, although the file agrees with it"
    compared = f"{counted(len(measured.outputs), 'output')} and {counted(measured.inner_tensor_count, 'inner tensor')}"
    agreement = f"the file agrees with {source}, at {compared}{measured.structured.clause}"
    if device:
        on_which = "on the random samples, " if measured.structured.samples else ""
        return f"{agreement}; {on_which}so do its outputs on {device.title}"
    return f"{agreement}; so do the device's outputs" if device_results else agreement


def _explain_structured(measured: Measurements, pattern: Pattern, result: SegmentResult) -> tuple[str, Divergence]:
    """The summary and the divergence for a file that is wrong only on a structured sample."""
    point = result.checkpoint
    detail = f"on an input with {pattern.value}, {result.describe()}"
    sentences = [
        f"the file agrees with {_describe_source(measured)}, but differs on a structured sample",
        f"The first tensor that diverges is {point.name!r} ({point.operator}): {detail}",
    ]
    if difference := measured.known_differences.get(point.operator):
        sentences.append(f"The framework may be the one that is wrong: {difference}")
    return ". ".join(sentences), Divergence(point.name, point.operator, measured.structured.samples - 1, detail)


def _divergence_on_device(device: DeviceFindings | None) -> Divergence | None:
    narrowing = device.narrowing if device else None
    if narrowing is None:
        return None
    layer = narrowing.first_wrong
    return Divergence(layer.name, layer.operator or layer.kind, narrowing.sample, narrowing.detail)


def _explain_device(device: DeviceFindings, file_passed: bool) -> list[str]:
    """Sentences, without their full stops, on what went wrong on the device."""
    sentences = [device.failure] if device.failure and not file_passed else []
    if device.narrowing:
        sentences += _explain_narrowing(device.narrowing, gave_results=not device.failure)
    if device.known_problems:
        problems = " ".join(device.known_problems)
        command = f"armconv convert --target {device.description.release}"
        sentences.append(f"Known problems: {problems} {command} works round those that it can")
    return sentences


def _explain_narrowing(narrowing: Narrowing, gave_results: bool) -> list[str]:
    if gave_results:
        sentences = [f"The first wrong tensor on the device is {narrowing.first_wrong}: {narrowing.detail}"]
    else:
        sentences = [f"The first layer at which it fails is {narrowing.first_wrong}"]
    count = len(narrowing.layers)
    listed = f": {', '.join(map(str, narrowing.layers))}" if count <= _LAYERS_NAMED else ""
    if count > 1:
        sentences.append(f"The smallest subgraph that still fails has {counted(count, 'layer')}{listed}")
    if narrowing.is_hidden_by_exposing:
        sentences.append("It is right once its inner tensors are read out, so Arm NN shares or fuses them wrongly")
    if narrowing.saved_file:
        weights = (
            "random weights" if narrowing.has_random_weights else "the model's own weights, which it needs to fail"
        )
        sentences.append(f"It is saved as {narrowing.saved_file}, with {weights}")
    return sentences


def _summarize_mismatch(measured: Measurements, results: Sequence[OutputResult], policy: Policy) -> str:
    subject = _describe_failures(results) or "file differs"
    sentences = [f"the {subject} from {_describe_source(measured)}"]
    if first := measured.first_divergence:
        sentences.append(f"The first layer that diverges is {first.name!r} ({first.operator}): {first.detail}")
        if difference := measured.known_differences.get(first.operator):
            sentences.append(f"The framework may be the one that is wrong: {difference}")
    elif measured.layers:
        worst = max(measured.layers, key=lambda layer: layer.own.max_rel_error)
        sentences.append(f"No single layer diverges; {worst.name!r} ({worst.operator}) adds the largest error")
    if policy.was_quantized:
        sentences.append("A quantized file suits only inputs like its calibration's: pass those with --input")
    return ". ".join(sentences)
