"""Measures the noise that quantizing each layer adds to the outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.graph import Array, Layer, Network
from armconv.progress import Progress, track
from armconv.quantizer.insertion import QuantizationPlan, insert_conversions
from armconv.quantizer.predicates import is_clamp
from armconv.quantizer.quality import Case, OutputQuality, Parts, measure_outputs, with_reference_outputs
from armconv.samples import Samples

# Each trial runs the whole network, so in a deep one neighbouring layers are tried together.
_MAX_TRIALS = 100
_MAX_SAMPLES = 8
# The work, in multiply-accumulates, that the trials may spend on samples after the first: a few seconds.
_WORK_BUDGET = 5e10
# The runtime's overheads, in the same unit.
_WORK_PER_ELEMENT = 50
_WORK_PER_LAYER = 1e6
# Ratios are held within this many decibels of 0, so that noise can be added up and shared out.
_EXTREME_SNR_DB = 300


@dataclass(frozen=True)
class Loss:
    """The noise when these layers alone are quantized, as `noise_ratios` gives it."""

    layers: list[Layer]
    noise: Array


def noise_ratios(quality: Iterable[OutputQuality]) -> Array:
    """For each part of each output, the energy of its noise as a share of that of its signal."""
    decibels = [part.snr_db for output in quality for part in output.parts or [output]]
    return np.asarray(10 ** (np.clip(decibels, -_EXTREME_SNR_DB, _EXTREME_SNR_DB) / -10))


def worst_ratio_db(noise: Array) -> float:
    """The signal-to-noise ratio of the noisiest part."""
    return -10 * math.log10(noise.max())


def trial_cases(plan: QuantizationPlan, samples: Samples) -> list[Case]:
    """As many of the samples as `rank_losses` can afford, with the float network's outputs."""
    extra_samples = int(_WORK_BUDGET / _work(plan.network) / max(len(_trials(plan)), 1))
    return list(with_reference_outputs(plan.network, samples.evenly_spaced(min(1 + extra_samples, _MAX_SAMPLES))))


def rank_losses(plan: QuantizationPlan, cases: Sequence[Case], parts: Parts, progress: Progress) -> list[Loss]:
    """Quantize one layer, or one small group, at a time, and return the losses, the worst first."""
    losses = []
    for layers in track(progress, "finding the layers that lose most", _trials(plan)):
        clamps = [reader for layer in layers for reader in layer.consumers if is_clamp(reader)]
        trial = insert_conversions(plan.only({*layers, *clamps}))
        losses.append(Loss(layers, noise_ratios(measure_outputs(trial, cases, parts))))
    return sorted(losses, key=lambda loss: -loss.noise.max())


def share_out(noise: Array, losses: Sequence[Loss]) -> list[Loss]:
    """Divide a file's noise among its losses, by their sizes, and return them with the worst first.

    The trials' own figures do not add up to it: they come from fewer samples, and neighbours share rounded tensors.
    """
    total = sum(loss.noise for loss in losses)
    shared = [Loss(loss.layers, noise * loss.noise / total) for loss in losses]
    return sorted(shared, key=lambda loss: -loss.noise.max())


def _trials(plan: QuantizationPlan) -> Sequence[list[Layer]]:
    """The groups of layers to quantize by themselves."""
    lossy = [layer for layer in plan.network.topological_order() if _is_lossy(layer, plan)]
    size = max(math.ceil(len(lossy) / _MAX_TRIALS), 1)
    return [lossy[start : start + size] for start in range(0, len(lossy), size)]


def _is_lossy(layer: Layer, plan: QuantizationPlan) -> bool:
    """Whether the layer's weights are rounded, or new values that it computes."""
    if layer in plan.row_scaled or layer in plan.stored:
        return True
    if layer not in plan.quantized or not layer.inputs or not layer.outputs:
        return False
    return not layer.kind.selects_values and not is_clamp(layer)


def _work(network: Network) -> float:
    """An estimate of one run's work, in multiply-accumulates."""
    return _WORK_PER_LAYER + sum(
        layer.kind.multiply_accumulates(layer.input_infos, layer.output.info)
        + _WORK_PER_ELEMENT * layer.output.info.size
        + _WORK_PER_LAYER
        for layer in network
        if layer.inputs and layer.outputs
    )
