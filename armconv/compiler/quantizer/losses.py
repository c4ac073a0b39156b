"""Measures the noise that quantizing each layer adds to the outputs."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from armconv.accuracy.quality import (
    Known,
    OutputQuality,
    Parts,
    measure_outputs,
    stored_feeds,
    with_reference_outputs,
)
from armconv.base.progress import Progress, silent, track
from armconv.compiler.precision.predicates import is_clamp
from armconv.compiler.quantizer.insertion import QuantizationPlan, insert_conversions_with_copies
from armconv.frontend.samples import Feeds, Samples
from armconv.ir.graph import Array, Layer, Network, OutputSlot
from armconv.ir.runtime import Execution

# Each trial runs the rest of the network, so in a deep one neighbouring layers are tried together.
_MAX_TRIALS = 100
_MAX_SAMPLES = 8
# The first step of a sequence is unlike the others, so it must not be the only one.
_LEAST_SAMPLES_WITH_STATE = 4
# The work, in multiply-accumulates, that the trials may spend on samples after the first: a few seconds.
_WORK_BUDGET = 5e10
# The runtime's overheads, in the same unit.
_WORK_PER_ELEMENT = 50
_WORK_PER_LAYER = 1e6
# Ratios are held within this many decibels of 0, so that noise can be added up and shared out.
_EXTREME_SNR_DB = 300


@dataclass(frozen=True)
class Loss:
    """The noise, as `noise_ratios` gives it, from rounding the weights and the results of these layers."""

    layers: list[Layer]
    # The layers that must be float for the noise to go: these, and the quantized ones that read their results.
    float_layers: list[Layer]
    noise: Array


def noise_ratios(quality: Iterable[OutputQuality]) -> Array:
    """For each part of each output, the energy of its noise as a share of that of its signal."""
    decibels: list[float] = []
    for output in quality:
        decibels += [part.snr_db for part in output.parts] or [output.snr_db]
    return np.asarray(10 ** (np.clip(decibels, -_EXTREME_SNR_DB, _EXTREME_SNR_DB) / -10))


def worst_ratio_db(noise: Array) -> float:
    """The signal-to-noise ratio of the noisiest part."""
    return -10 * math.log10(noise.max())


def rank_losses(
    plan: QuantizationPlan, samples: Samples, parts: Parts, progress: Progress, without: Container[str] = ()
) -> list[Loss]:
    """Quantize one layer, or one small group, at a time, and return the losses, the worst first.

    The outputs named in `without` do not count.
    """
    trials = _trials(plan)
    return _worst_first(_run_trials(trials, len(trials), plan, samples, parts, progress, without))


def retry_losses(
    losses: Sequence[Loss],
    kept: Set[Layer],
    plan: QuantizationPlan,
    samples: Samples,
    parts: Parts,
    without: Container[str],
) -> list[Loss]:
    """The losses under a plan in which the `kept` layers are float too. Only those next to them are tried again."""
    touched = {layer for loss in losses if not kept.isdisjoint(loss.float_layers) for layer in loss.float_layers}
    if not touched:
        return list(losses)
    unchanged = [loss for loss in losses if touched.isdisjoint(loss.layers)]
    groups = [loss.layers for loss in losses if not touched.isdisjoint(loss.layers)]
    trials = list(filter(None, ([layer for layer in group if is_lossy(layer, plan)] for group in groups)))
    order = {layer: position for position, layer in enumerate(plan.network.topological_order())}
    trials.sort(key=lambda layers: order[layers[0]])
    return _worst_first([*unchanged, *_run_trials(trials, len(losses), plan, samples, parts, silent, without)])


def _worst_first(losses: Iterable[Loss]) -> list[Loss]:
    return sorted(losses, key=lambda loss: -loss.noise.max())


def _run_trials(
    trials: Sequence[list[Layer]],
    total: int,
    plan: QuantizationPlan,
    samples: Samples,
    parts: Parts,
    progress: Progress,
    without: Container[str],
) -> list[Loss]:
    """The loss of each group, in topological order, on as many samples as `total` trials can afford."""
    extra_samples = int(_WORK_BUDGET / _work(plan.network) / max(total, 1))
    least = _LEAST_SAMPLES_WITH_STATE if plan.network.record.states else 1
    count = min(max(1 + extra_samples, least), _MAX_SAMPLES)
    cases = list(with_reference_outputs(plan.network, samples.evenly_spaced(count), without))
    float_runs = [_values_before(trials, plan.network, feeds) for feeds, _ in cases]
    losses = []
    for layers in track(progress, "finding the layers that lose most", trials):
        clamps = [reader for layer in layers for reader in layer.consumers if is_clamp(reader)]
        inputs = [slot.source for layer in layers for slot in layer.inputs]
        origins = {tensor: _origin(tensor, plan) for tensor in inputs}
        # Each rounded tensor counts once: for its own layer or, if that is not quantized, for its readers.
        unrounded = {
            x for x, origin in origins.items() if origin in plan.quantized and origin.inputs and origin not in layers
        }
        trial, copies = insert_conversions_with_copies(plan.only({*layers, *clamps}, unrounded))
        # Up to its first layer, a trial computes what the float network does.
        known = [
            {copies[tensor.owner].outputs[tensor.index]: values for tensor, values in next(run).items()}
            for run in float_runs
        ]
        readers = [reader for layer in layers if layer in plan.quantized for reader in readers_of(layer.output, plan)]
        float_layers = [*layers, *(reader for reader in readers if is_lossy(reader, plan) and reader in plan.quantized)]
        losses.append(Loss(layers, float_layers, noise_ratios(measure_outputs(trial, cases, parts, known))))
    return losses


def share_out(noise: Array, losses: Sequence[Loss]) -> list[Loss]:
    """Divide a file's noise among its losses, by their sizes, and return them with the worst first.

    The trials' own figures do not add up to it: they come from fewer samples, and errors may cancel or compound.
    """
    total = sum(loss.noise for loss in losses)
    return _worst_first(Loss(loss.layers, loss.float_layers, noise * loss.noise / total) for loss in losses)


def _trials(plan: QuantizationPlan) -> Sequence[list[Layer]]:
    """The groups of layers to quantize by themselves."""
    lossy = [layer for layer in plan.network.topological_order() if is_lossy(layer, plan)]
    size = max(math.ceil(len(lossy) / _MAX_TRIALS), 1)
    return [lossy[start : start + size] for start in range(0, len(lossy), size)]


def _values_before(trials: Sequence[list[Layer]], network: Network, feeds: Feeds) -> Iterator[Known]:
    """Run the float network once, and yield for each trial the tensors that are live when its first layer runs."""
    first_layers = {layers[0] for layers in trials}
    execution = Execution(network, stored_feeds(network, feeds))
    for layer in execution:
        if layer in first_layers:
            yield {tensor: values for tensor, values in execution.values.items() if tensor.owner is not layer}


def _only_passes_on(layer: Layer, plan: QuantizationPlan) -> bool:
    return layer in plan.quantized and bool(layer.inputs and layer.outputs) and not is_lossy(layer, plan)


def _origin(tensor: OutputSlot, plan: QuantizationPlan) -> Layer:
    """The layer that computed the tensor's values, before any quantized layers moved or clamped them."""
    layer = tensor.owner
    while _only_passes_on(layer, plan):
        layer = layer.producers[0]
    return layer


def readers_of(tensor: OutputSlot, plan: QuantizationPlan) -> list[Layer]:
    """The layers that use the tensor's values, after any quantized layers have moved or clamped them."""
    readers = []
    pending = list(tensor.connections)
    while pending:
        slot = pending.pop()
        if slot.index == 0 and _only_passes_on(slot.owner, plan):
            pending += (reader for output in slot.owner.outputs for reader in output.connections)
        else:
            readers.append(slot.owner)
    return readers


def is_lossy(layer: Layer, plan: QuantizationPlan) -> bool:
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
