"""From a calibrated network to the bytes of a quantized file, with what it loses and what it costs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.accuracy.quality import OutputQuality, measure_outputs, with_reference_outputs
from armconv.base.errors import ConversionError
from armconv.base.progress import Progress, begin_stage, track
from armconv.compiler.compiling import Compiled, compile_network
from armconv.compiler.pipeline import prepare
from armconv.compiler.quantizer.losses import Loss, noise_ratios, rank_losses, share_out
from armconv.compiler.quantizer.quantization import Exemption, Quantizer
from armconv.compiler.quantizer.search import exempt_for_ratio
from armconv.compiler.quantizer.trade_off import layers_not_worth_quantizing
from armconv.serializer import deserialize


@dataclass(frozen=True)
class Quantized:
    """A quantized file. Without samples, the lists are empty."""

    compiled: Compiled[memoryview]
    # Of the file's outputs, and then of a detector's candidates.
    quality: list[OutputQuality]
    # The same without the detections, for which the candidates are judged.
    judged: list[OutputQuality]
    # The losses that keeping layers float avoids, and those that the file has. The worst come first.
    avoided_losses: list[Loss]
    remaining_losses: list[Loss]
    # The estimates for this file and for the float one. None for CpuRef, or if the target refuses the float one.
    cost: float | None
    float_cost: float | None


def compile_quantized(quantizer: Quantizer, progress: Progress) -> Quantized:
    """Choose the layers that stay float, compile and check the file, and measure it on the samples."""
    losses, exemption = _choose_exemption(quantizer, progress)
    compiled = compile_network(quantizer.build(exemption), quantizer.goal, progress=progress)
    begin_stage(progress, "estimating the float file's cost")
    float_cost = _float_cost(quantizer)
    quality = _measure(quantizer, exemption, compiled.data, progress)
    judged = [each for each in quality if each.name not in quantizer.candidates.detections]
    exempt = set(exemption.layers)
    avoided = [loss for loss in losses if exempt.issuperset(loss.float_layers)]
    remaining = share_out(noise_ratios(judged), [loss for loss in losses if not exempt.issuperset(loss.float_layers)])
    cost = quantizer.goal.costs.network_cost(compiled.network)
    return Quantized(compiled, quality, judged, avoided, remaining, cost, float_cost)


def _choose_exemption(quantizer: Quantizer, progress: Progress) -> tuple[Sequence[Loss], Exemption]:
    """What quantizing each group of layers loses, and the layers that are better left float."""
    samples = quantizer.calibration_samples
    if not samples:
        return [], Exemption()
    plan = quantizer.plan()
    losses = rank_losses(plan, samples, quantizer.parts, progress, without=quantizer.candidates.detections)
    min_snr = quantizer.settings.min_snr
    if min_snr is None:
        not_worth_it = layers_not_worth_quantizing(plan, losses, quantizer.goal.costs)
        return losses, Exemption(not_worth_it, "they lose much for what 8 bits save")
    return losses, exempt_for_ratio(quantizer, losses, min_snr, progress)


def _measure(quantizer: Quantizer, exemption: Exemption, data: memoryview, progress: Progress) -> list[OutputQuality]:
    """The quality of the file's outputs, and then of a detector's candidates."""
    samples = quantizer.held_out_samples or quantizer.calibration_samples
    if not samples:
        return []
    written = deserialize(data)
    cases = with_reference_outputs(quantizer.parsed, track(progress, "measuring", samples))
    quality = measure_outputs(written, cases, quantizer.parts)
    if quantizer.candidates.added:
        exposed = quantizer.build_with_candidates(exemption)
        prepare(exposed, quantizer.goal)
        outputs = {layer.name for layer in written.outputs}
        cases = with_reference_outputs(quantizer.parsed, track(progress, "measuring", samples), without=outputs)
        quality += measure_outputs(exposed, cases, quantizer.parts)
    return quality


def _float_cost(quantizer: Quantizer) -> float | None:
    """The estimated cost of the file that `convert` would write."""
    if quantizer.goal.target.backend == "CpuRef":
        return None
    network = quantizer.source.copy()
    try:
        prepare(network, quantizer.goal)
    except ConversionError:
        return None
    return quantizer.goal.costs.network_cost(network)
