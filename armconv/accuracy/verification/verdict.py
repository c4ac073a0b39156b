"""Decides whether a file passes, from measurements and a policy alone. Nothing here runs a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.accuracy.limits import Limit
from armconv.accuracy.verification.measurements import Measurements
from armconv.accuracy.verification.results import DeviceFindings, Divergence, Findings, Narrowing, OutputResult
from armconv.accuracy.verification.tracing import SegmentResult
from armconv.base.wording import counted, quoted
from armconv.frontend.samples import Pattern

# Float outputs this close to the source's show that a differing inner tensor only has a misleading name.
_NEAR_EXACT = 1e-5
_LAYERS_NAMED = 8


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
        return self.has_lower_precision or self.stated_limit is not None

    @property
    def has_lower_precision(self) -> bool:
        """Whether the file computes less finely than its source."""
        return self.was_quantized or self.was_made_float16


def reach_verdict(measured: Measurements, policy: Policy) -> Findings:
    """Reach the verdict on a file, and on what a device returned for it."""
    device = measured.device
    first_divergence = measured.first_divergence
    file_differs = any(result.differs for result in measured.outputs) or _divergence_is_fatal(measured, policy)
    device_differs = any(result.differs for result in measured.device_outputs) or bool(device and device.failure)
    doubt = ""
    if file_differs:
        summary = _summarize_mismatch(measured, policy)
    elif measured.structured.mismatch:
        file_differs = True
        summary, first_divergence = _explain_structured(measured, *measured.structured.mismatch)
    elif device_differs:
        summary = _summarize_device_mismatch(measured)
    elif doubt := _doubt(measured):
        summary = f"{doubt}. {_which_inputs(measured)}"
    else:
        summary = _summarize_agreement(measured)
    return Findings(
        passed=not (file_differs or device_differs or doubt),
        conclusive=not doubt,
        summary=". ".join([summary, *(_explain_device(device, not file_differs) if device else ())]),
        framework=measured.framework,
        samples=measured.samples,
        results=list(measured.outputs),
        device_results=list(measured.device_outputs),
        first_divergence=first_divergence if file_differs else _divergence_on_device(device),
        layers=list(measured.layers),
        warnings=_warnings(measured, file_differs, doubt),
        device=device,
    )


def _doubt(measured: Measurements) -> str:
    """Why these inputs cannot show that the file is right, or "" if they can."""
    if measured.all_outputs_constant:
        return f"every output of {_describe_source(measured)}, is constant, so a match proves nothing"
    on_device = f" on {measured.device.title}" if measured.device else " of the device"
    for results, where in ((measured.outputs, ""), (measured.device_outputs, on_device)):
        if doubtful := [result for result in results if not result.conclusive]:
            first = doubtful[0]
            others = f". The same goes for {quoted([x.name for x in doubtful[1:]])}" if doubtful[1:] else ""
            subject = f"the output {first.name!r}{where}"
            return f"{subject} cannot be judged by {_describe_source(measured)}: {first.remark}{others}"
    return ""


def _which_inputs(measured: Measurements) -> str:
    if measured.has_own_inputs:
        return "Give other inputs, typical of the model's use and prepared as it expects them"
    return "Random inputs do not suit this model: give real ones, such as pictures or recordings, with --input"


def _divergence_is_fatal(measured: Measurements, policy: Policy) -> bool:
    """A diverging layer fails the file, unless informative float outputs match almost exactly."""
    if measured.first_divergence is None or policy.is_lossy:
        return False
    return bool(measured.degenerate_outputs) or not all(map(_is_near_exact, measured.outputs))


def _is_near_exact(output: OutputResult) -> bool:
    is_quantized = output.metrics.steps is not None
    return not is_quantized and output.metrics.max_rel_error <= _NEAR_EXACT


def _warnings(measured: Measurements, file_differs: bool, doubt: str) -> list[str]:
    advice = "" if doubt else f" {_which_inputs(measured)}."
    warnings = [
        f"The source's output {name!r} {finding} on these inputs, so its match proves little.{advice}"
        for name, finding in measured.degenerate_outputs.items()
    ]
    first = measured.first_divergence
    if first and not file_differs:
        warnings.append(f"No output differs, but {first.name!r} ({first.operator}) does: {first.detail}.")
    return warnings


def _describe_source(measured: Measurements) -> str:
    return f"the source run by {measured.framework}, on {measured.samples}"


def _describe_failures(results: Sequence[OutputResult]) -> str:
    """Such as "output 'y' differs", or "" if none does."""
    names = [result.name for result in results if result.differs]
    if not names:
        return ""
    return f"output {quoted(names)} differs" if len(names) == 1 else f"outputs {quoted(names)} differ"


def _summarize_device_mismatch(measured: Measurements) -> str:
    source = _describe_source(measured)
    device = measured.device
    failures = _describe_failures(measured.device_outputs)
    if device and failures:
        return f"on {device.title}, the {failures} from {source}, although it does not on the reference runtime"
    if device and device.failure:
        return device.failure
    return f"the device's {failures} from {source}, although the file's does not"


def _summarize_agreement(measured: Measurements) -> str:
    source = _describe_source(measured)
    device = measured.device
    compared = f"{counted(len(measured.outputs), 'output')} and {counted(measured.inner_tensor_count, 'inner tensor')}"
    agreement = f"the file agrees with {source}, at {compared}{measured.structured.clause}"
    if device:
        on_which = "on the random samples, " if measured.structured.samples else ""
        return f"{agreement}; {on_which}so do its outputs on {device.title}"
    return f"{agreement}; so do the device's outputs" if measured.device_outputs else agreement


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


def _summarize_mismatch(measured: Measurements, policy: Policy) -> str:
    subject = _describe_failures(measured.outputs) or "file differs"
    sentences = [f"the {subject} from {_describe_source(measured)}"]
    if first := measured.first_divergence:
        sentences.append(f"The first layer that diverges is {first.name!r} ({first.operator}): {first.detail}")
        if difference := measured.known_differences.get(first.operator):
            sentences.append(f"The framework may be the one that is wrong: {difference}")
    elif worst := measured.lossiest_layer:
        loss = f"{worst.own.snr_db:.1f} dB when it is fed the source's values"
        sentences.append(f"The layer that loses most is {worst.name!r} ({worst.operator}), with {loss}")
    if policy.was_quantized and measured.has_own_inputs:
        sentences.append("Quantize again, with samples like these for --calibration, or with --min-snr")
    elif policy.was_quantized:
        sentences.append("A quantized file suits only inputs like its calibration's: pass those with --input")
    elif policy.was_made_float16:
        sentences.append("Convert again with typical samples as --input, or with --min-snr, to keep more in float32")
    return ". ".join(sentences)
