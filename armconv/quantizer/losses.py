"""Measures the accuracy that quantization loses: in each output, and because of each layer."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from armconv.graph import Array, Layer, Network
from armconv.progress import Progress, track
from armconv.quantizer.insertion import QuantizationPlan, insert_conversions
from armconv.quantizer.predicates import is_clamp
from armconv.runtime import decode, encode, run
from armconv.samples import Feeds, Samples
from armconv.verification.metrics import Metrics, Tally

# Each trial runs the whole network, so in a deep one neighbouring layers are tried together.
_MAX_TRIALS = 100
_MAX_SAMPLES = 8
# The work, in multiply-accumulates, that the trials may spend on samples after the first: a few seconds.
_WORK_BUDGET = 5e10
# The runtime's overheads, in the same unit.
_WORK_PER_ELEMENT = 50
_WORK_PER_LAYER = 1e6


@dataclass(frozen=True)
class Loss:
    """The worst output's signal-to-noise ratio when these layers alone are quantized."""

    layers: list[Layer]
    snr_db: float


def with_reference_outputs(network: Network, samples: Iterable[Feeds]) -> Iterator[tuple[Feeds, Mapping[str, Array]]]:
    """Each sample, paired with the network's outputs for it."""
    return ((feeds, _real_outputs(network, feeds)) for feeds in samples)


def _real_outputs(network: Network, feeds: Feeds) -> dict[str, Array]:
    """Run the network on real values: feeds are quantized, and outputs dequantized, where it needs that."""
    stored = dict(feeds)
    for layer in network.inputs:
        if layer.bound_info.is_scaled and feeds[layer.name].dtype.kind == "f":
            stored[layer.name] = encode(feeds[layer.name].reshape(layer.bound_info.shape), layer.bound_info)
    outputs = run(network, stored)
    return {layer.name: decode(outputs[layer.name], layer.bound_info) for layer in network.outputs}


def measure_outputs(network: Network, cases: Iterable[tuple[Feeds, Mapping[str, Array]]]) -> dict[str, Metrics]:
    """The metrics of each output over all the cases, which are feeds with their reference outputs."""
    tallies = {layer.name: Tally(layer.bound_info) for layer in network.outputs}
    for feeds, expected in cases:
        for name, actual in _real_outputs(network, feeds).items():
            tallies[name].add(expected[name], actual)
    return {name: tally.metrics() for name, tally in tallies.items()}


def worst_snr(metrics: Mapping[str, Metrics]) -> float:
    """The lowest signal-to-noise ratio of any output, in decibels."""
    return min(output.snr_db for output in metrics.values())


def rank_losses(plan: QuantizationPlan, samples: Samples, progress: Progress) -> list[Loss]:
    """Quantize one layer, or one small group, at a time, and return the losses, the worst first."""
    trials = _trials(plan)
    extra_samples = int(_WORK_BUDGET / _work(plan.network) / max(len(trials), 1))
    count = min(1 + extra_samples, _MAX_SAMPLES)
    cases = list(with_reference_outputs(plan.network, samples.evenly_spaced(count)))
    losses = []
    for layers in track(progress, "finding the layers that lose most", trials):
        readers = [reader for layer in layers for reader in layer.consumers]
        clamps = [reader for reader in readers if is_clamp(reader) and reader in plan.quantized]
        trial = insert_conversions(dataclasses.replace(plan, quantized={*layers, *clamps}))
        losses.append(Loss(layers, worst_snr(measure_outputs(trial, cases))))
    return sorted(losses, key=lambda loss: loss.snr_db)


def _trials(plan: QuantizationPlan) -> Sequence[list[Layer]]:
    """The groups of layers to quantize by themselves."""
    lossy = [layer for layer in plan.network.topological_order() if layer in plan.quantized and _is_lossy(layer)]
    size = max(math.ceil(len(lossy) / _MAX_TRIALS), 1)
    return [lossy[start : start + size] for start in range(0, len(lossy), size)]


def _is_lossy(layer: Layer) -> bool:
    """Whether the layer computes new values, which then have to be rounded."""
    if not layer.inputs or not layer.outputs:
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
