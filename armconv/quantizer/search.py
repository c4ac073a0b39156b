"""Chooses layers to keep float: those that lose much and cost little, or as few as a signal-to-noise ratio needs."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence

from armconv import layers
from armconv.backends.costs.estimate import layer_cost
from armconv.errors import MismatchError
from armconv.graph import Layer, Network
from armconv.progress import Progress, track
from armconv.quantizer.insertion import QuantizationPlan, insert_conversions
from armconv.quantizer.losses import Loss, worst_ratio_db
from armconv.quantizer.predicates import is_activation
from armconv.quantizer.quality import Case, measure_outputs, with_reference_outputs, worst_snr
from armconv.quantizer.quantization import Exemption, Quantizer
from armconv.samples import Samples
from armconv.targets import Target

# Above this ratio, no speed is given up for accuracy.
_GOOD_SNR_DB = 33
# The share of the float model's cost on the device that may stay float.
_COST_BUDGET = 0.2
# A layer stays float only if its share of the noise is this many times its share of the cost.
_WORTHWHILE = 2
_LEAST_GAIN_DB = 1


def _layers_of(losses: Sequence[Loss]) -> list[Layer]:
    return [layer for loss in losses for layer in loss.layers]


def _cost_in_float(group: Sequence[Layer], plan: QuantizationPlan) -> float:
    """What these layers cost in float, with the conversions that they then need to and from quantized neighbours."""
    inputs = {slot.source for layer in group for slot in layer.inputs if slot.source.owner not in group}
    crossing = [tensor for tensor in inputs if tensor.owner in plan.quantized]
    crossing += [
        layer.output for layer in group if any(x in plan.quantized and x not in group for x in layer.consumers)
    ]
    scratch = Network()
    conversions = [
        scratch.add(layers.Quantize(), scratch.add_input("", tensor.info))
        for tensor in crossing
        if is_activation(tensor)
    ]
    return sum(layer_cost(layer, layer.consumers, plan.target) for layer in (*group, *conversions))


def exempt_by_cost(quantizer: Quantizer, losses: Sequence[Loss], cases: Sequence[Case]) -> Exemption:
    """The layers whose noise is out of proportion to their cost on the device, if keeping them float does help."""
    plan = quantizer.plan()
    candidates = [loss for loss in losses if not set(loss.layers) <= set(plan.stored)]
    if not candidates:
        return Exemption()
    total = sum(layer_cost(layer, layer.consumers, plan.target) for loss in candidates for layer in loss.layers)
    costs = [_cost_in_float(loss.layers, plan) for loss in candidates]
    shares = {index: cost / total for index, cost in enumerate(costs) if min(cost, total) > 0}
    noise = sum((loss.noise for loss in losses[1:]), losses[0].noise)
    budget = _COST_BUDGET
    chosen = []
    while noise.max() > 0 and worst_ratio_db(noise) < _GOOD_SNR_DB:
        part = noise.argmax()
        affordable = (index for index, share in shares.items() if share <= budget)
        merits = {index: candidates[index].noise[part] / noise[part] / shares[index] for index in affordable}
        if max(merits.values(), default=0) < _WORTHWHILE:
            break
        best = max(merits, key=merits.__getitem__)
        chosen.append(candidates[best])
        budget -= shares.pop(best)
        noise = noise - candidates[best].noise
    exemption = Exemption(_layers_of(chosen), "they lose much for what they cost on the device")
    if not chosen or not quantizer.quantizes_any(exemption):
        return Exemption()
    before, after = (
        worst_snr(measure_outputs(insert_conversions(each), cases, quantizer.parts))
        for each in (plan, quantizer.plan(exemption))
    )
    return exemption if before < _GOOD_SNR_DB and after >= before + _LEAST_GAIN_DB else Exemption()


def exempt_for_ratio(
    quantizer: Quantizer,
    losses: Sequence[Loss],
    sample_sets: Sequence[Samples],
    min_snr: float,
    prepare: Callable[[Network, Target], object],
    progress: Progress,
) -> Exemption:
    """Bisect for how many of the `losses`, the worst first, must stay float for every output to reach `min_snr`.

    Each try is rewritten by `prepare` into what Arm NN will get, and then measured on each set of samples.
    Raises MismatchError if only a network with nothing quantized would do.
    """
    best = -math.inf

    def exempt(count: int, exact: bool) -> Exemption:
        return Exemption(_layers_of(losses[:count]), "--min-snr needs them to", exact)

    def suffices(count: int, exact: bool) -> bool:
        nonlocal best
        network = quantizer.build(exempt(count, exact))
        prepare(network, quantizer.target)
        for samples in sample_sets:
            feeds = track(progress, f"trying with the worst {count} in float", samples)
            cases = with_reference_outputs(quantizer.parsed, feeds)
            reached = worst_snr(measure_outputs(network, cases, quantizer.parts))
            if reached < min_snr:
                best = max(best, reached)
                return False
        return True

    if suffices(0, exact=False):
        return Exemption()
    # Their weights can stay in 8 bits if those alone are good enough.
    exact = not suffices(len(losses), exact=False)
    count = bisect.bisect_left(range(len(losses)), True, lo=min(1, len(losses)), key=lambda n: suffices(n, exact))
    if (exact and count == len(losses)) or not quantizer.quantizes_any(exempt(count, exact)):
        raise MismatchError(
            f"no choice of quantized layers reaches {min_snr:g} dB; the best gives {best:.1f} dB. "
            "Lower --min-snr, or try armconv convert --fp16"
        )
    return exempt(count, exact)
