"""How much quantizing loses: in each output, and through each layer."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from armconv.graph import Array, Layer, Network
from armconv.progress import Progress, track
from armconv.quantizer.encodings import is_clamp
from armconv.quantizer.insertion import Plan, insert_conversions
from armconv.runtime import decode, encode, run
from armconv.samples import Feeds, Samples
from armconv.verification.metrics import Metrics, Tally

# Each trial runs the whole network, so in a deep one neighbouring layers are tried together.
_MOST_TRIALS = 100
_MOST_SAMPLES = 8
# The work, in multiply-accumulates, that the trials may spend on samples after the first: a few seconds.
_BUDGET = 5e10
_WORK_PER_ELEMENT, _WORK_PER_LAYER = 50, 1e6


@dataclass(frozen=True)
class Loss:
    """The worst output's signal-to-noise ratio when these layers alone are quantized."""

    layers: list[Layer]
    snr_db: float


def with_results(network: Network, samples: Iterable[Feeds]) -> Iterator[tuple[Feeds, Mapping[str, Array]]]:
    return ((feeds, _real_outputs(network, feeds)) for feeds in samples)


def _real_outputs(network: Network, feeds: Feeds) -> dict[str, Array]:
    """Float feeds are quantized for inputs that have become quantized."""
    stored = dict(feeds)
    for layer in network.inputs:
        if layer.bound_info.is_scaled and feeds[layer.name].dtype.kind == "f":
            stored[layer.name] = encode(feeds[layer.name].reshape(layer.bound_info.shape), layer.bound_info)
    outputs = run(network, stored)
    return {layer.name: decode(outputs[layer.name], layer.bound_info) for layer in network.outputs}


def compare(network: Network, cases: Iterable[tuple[Feeds, Mapping[str, Array]]]) -> dict[str, Metrics]:
    """Each output over all the cases, which are feeds with the float network's results."""
    tallies = {layer.name: Tally(layer.bound_info) for layer in network.outputs}
    for feeds, expected in cases:
        for name, actual in _real_outputs(network, feeds).items():
            tallies[name].add(expected[name], actual)
    return {name: tally.metrics() for name, tally in tallies.items()}


def worst_snr(metrics: Mapping[str, Metrics]) -> float:
    return min(output.snr_db for output in metrics.values())


def rank_losses(plan: Plan, samples: Samples, progress: Progress) -> list[Loss]:
    """The worst first."""
    trials = _trials(plan)
    count = min(1 + int(_BUDGET / _work(plan.network) / max(len(trials), 1)), _MOST_SAMPLES)
    cases = list(with_results(plan.network, samples.evenly_spaced(count)))
    losses = []
    for layers in track(progress, "finding the layers that lose most", trials):
        clamps = [reader for layer in layers for reader in layer.consumers if is_clamp(reader)]
        alone = {*layers, *filter(plan.quantized.__contains__, clamps)}
        trial = insert_conversions(dataclasses.replace(plan, quantized=alone))
        losses.append(Loss(layers, worst_snr(compare(trial, cases))))
    return sorted(losses, key=lambda loss: loss.snr_db)


def _trials(plan: Plan) -> Sequence[list[Layer]]:
    rounding = [
        layer
        for layer in plan.network.topological_order()
        if layer in plan.quantized
        and layer.inputs
        and layer.outputs
        and not (layer.kind.selects_values or is_clamp(layer))
    ]
    size = math.ceil(len(rounding) / _MOST_TRIALS) or 1
    return [rounding[start : start + size] for start in range(0, len(rounding), size)]


def _work(network: Network) -> float:
    return _WORK_PER_LAYER + sum(
        layer.kind.multiply_accumulates(layer.input_infos, layer.output.info)
        + _WORK_PER_ELEMENT * layer.output.info.size
        + _WORK_PER_LAYER
        for layer in network
        if layer.inputs and layer.outputs
    )
