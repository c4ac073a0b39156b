"""From a calibrated network to the bytes of a quantized file, with what it loses and what it costs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from armconv.accuracy.quality import OutputQuality
from armconv.base.errors import ConversionError
from armconv.base.progress import Progress, begin_stage
from armconv.compiler.compiling import Compiled, compile_network
from armconv.compiler.pipeline import prepare
from armconv.compiler.precision.naming import label
from armconv.compiler.quantizer.losses import Loss, noise_ratios, rank_losses, retry_losses, share_out
from armconv.compiler.quantizer.measuring import Wanted, measure
from armconv.compiler.quantizer.quantization import Exemption, Quantizer
from armconv.compiler.quantizer.remedy import names_to_keep_float
from armconv.compiler.quantizer.search import exempt_for_ratio
from armconv.compiler.quantizer.trade_off import layers_not_worth_quantizing, with_few_weights
from armconv.ir.graph import Network
from armconv.serializer import deserialize

# More do not fit on a command line that one would paste.
_MAX_NAMES = 24


@dataclass(frozen=True)
class Remedy:
    """The file that the same command writes if it also has `--keep-float` for each of these names."""

    keep_float: list[str]
    # The worst output's ratio in that file, and how much that is above this file's, on so many of the same samples.
    snr_db: float
    gain_db: float
    sample_count: int
    device_cost: float | None
    size_bytes: int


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
    remedy: Remedy | None
    # The estimates for this file and for the float one. None for CpuRef, or if the target refuses the float one.
    cost: float | None
    float_cost: float | None


class _Alternative(NamedTuple):
    """A file with more names for `--keep-float`, before it is measured."""

    names: list[str]
    # With a detector's candidates as outputs.
    network: Network
    cost: float | None
    size_bytes: int


def compile_quantized(quantizer: Quantizer, wanted: Wanted, progress: Progress) -> Quantized:
    """Choose the layers that stay float, compile and check the file, and measure it on the samples."""
    losses, exemption = _choose_exemption(quantizer, progress)
    compiled = compile_network(quantizer.build(exemption), quantizer.goal, progress=progress)
    cost = quantizer.goal.costs.network_cost(compiled.network)
    begin_stage(progress, "estimating the float file's cost")
    float_cost = _float_cost(quantizer)
    samples = quantizer.measured_samples
    if not samples:
        return Quantized(compiled, [], [], [], [], None, cost, float_cost)
    kept = quantizer.named_float.union(exemption.layers)
    avoided = [loss for loss in losses if kept.issuperset(loss.float_layers)]
    remaining = [loss for loss in losses if not kept.issuperset(loss.float_layers)]
    begin_stage(progress, "building a file with the worst layers in float")
    other = _alternative(quantizer, exemption, remaining)
    networks = [deserialize(compiled.data)]
    if quantizer.candidates.added:
        networks.append(_with_candidates(quantizer, exemption))
    quality, gain = measure(quantizer, samples, networks, other.network if other else None, wanted, progress)
    remedy = None
    if other and gain and gain.after_db > gain.before_db:
        gain_db = gain.after_db - gain.before_db
        remedy = Remedy(other.names, gain.after_db, gain_db, gain.sample_count, other.cost, other.size_bytes)
    judged = quantizer.candidates.judged(quality)
    shared = share_out(noise_ratios(judged), remaining)
    return Quantized(compiled, quality, judged, avoided, shared, remedy, cost, float_cost)


def _choose_exemption(quantizer: Quantizer, progress: Progress) -> tuple[Sequence[Loss], Exemption]:
    """What quantizing each group of layers loses, and the layers that are better left float."""
    samples = quantizer.calibration_samples
    if not samples:
        return [], Exemption()
    # The choice by cost ignores --keep-float, so that naming a layer never gets another one quantized.
    plan = quantizer.keeping_float(()).plan()
    without = quantizer.candidates.detections
    all_losses = rank_losses(plan, samples, quantizer.parts, progress, without)
    losses = retry_losses(all_losses, quantizer.named_float, quantizer.plan(), samples, quantizer.parts, without)
    min_snr = quantizer.settings.min_snr
    if min_snr is None:
        not_worth_it = layers_not_worth_quantizing(plan, all_losses, quantizer.goal.costs)
        exact = with_few_weights(plan.network, not_worth_it)
        return losses, Exemption(not_worth_it, "they lose much for what 8 bits save", exact)
    return losses, exempt_for_ratio(quantizer, losses, min_snr, progress)


def _alternative(quantizer: Quantizer, exemption: Exemption, remaining: Sequence[Loss]) -> _Alternative | None:
    """The file in which the worst of the remaining layers are float too, if there can be one."""
    given = quantizer.settings.keep_float
    pinned = []
    if quantizer.settings.min_snr is not None:
        # The search would give the gain back, by keeping fewer of its own layers float.
        pinned = [label(layer) for layer in quantizer.network.topological_order() if layer in exemption.layers]
        exemption = Exemption()
    worst = names_to_keep_float(quantizer, [*given, *pinned], remaining)
    names = [name for name in dict.fromkeys([*worst, *pinned]) if name not in given]
    if not worst or len(names) > _MAX_NAMES:
        return None
    other = quantizer.keeping_float([*given, *names])
    try:
        compiled = compile_network(other.build(exemption), other.goal, check=False)
        network = _with_candidates(other, exemption) if other.candidates.added else deserialize(compiled.data)
    except ConversionError:
        return None
    return _Alternative(names, network, other.goal.costs.network_cost(compiled.network), len(compiled.data))


def _with_candidates(quantizer: Quantizer, exemption: Exemption) -> Network:
    network = quantizer.build_with_candidates(exemption)
    prepare(network, quantizer.goal)
    return network


def _float_cost(quantizer: Quantizer) -> float | None:
    """The estimated cost of the file that `convert` would write."""
    if not quantizer.goal.costs.has_rates:
        return None
    network = quantizer.source.copy()
    try:
        prepare(network, quantizer.goal)
    except ConversionError:
        return None
    return quantizer.goal.costs.network_cost(network)
