"""Keeps those layers float that lose the most for what 8 bits save on the device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from armconv.armnn.costs.estimate import layer_cost
from armconv.compiler.precision.frames import frame_fronts
from armconv.compiler.precision.predicates import is_activation
from armconv.compiler.quantizer.insertion import QuantizationPlan
from armconv.compiler.quantizer.losses import Loss, is_lossy, readers_of, worst_ratio_db
from armconv.compiler.quantizer.placement import with_quantized_tensors
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.graph.walks import with_ancestors


class _Terms(NamedTuple):
    """How much speed is given up for accuracy while the worst output is below a signal-to-noise ratio."""

    below_db: float
    # The share of what quantizing saves that may be spent in all.
    budget: float
    # Layers stay float only if their share of the error is this many times their share of the savings.
    least_return: float


# A file below the first ratio is of doubtful use, and one above the last is good.
_TERMS = (_Terms(20, 0.6, 0.5), _Terms(33, 0.3, 1.5))
# A layer saves memory traffic, which counts of instructions do not show: at least this share of its float cost.
_LEAST_SAVING = 0.2


def layers_not_worth_quantizing(plan: QuantizationPlan, losses: Sequence[Loss]) -> set[Layer]:
    """Choose greedily, by the error that each choice removes against the cost that it adds."""
    costs = _Costs(plan)
    cures = [set(loss.cure) for loss in losses]
    # Keeping the start of the network float moves the first conversion, and adds none.
    starts = [with_ancestors(cure) for cure in cures]
    # A frame comes in 8 bits, and its file starts in them.
    candidates = costs.savings_by_layer.keys() - frame_fronts(plan.network)
    groups = [group & candidates for group in (*cures, *starts)]
    remaining = list(losses)
    chosen: set[Layer] = set()
    spent = 0.0
    while remaining and costs.savings:
        noise = np.sum([loss.noise for loss in remaining], axis=0)
        terms = next((terms for terms in _TERMS if worst_ratio_db(noise) < terms.below_db), None)
        if terms is None:
            break
        # The aim is the least sum of the parts' relative errors, which are the roots of their noise.
        importance = 1 / np.sqrt(noise) / np.sqrt(noise).sum()
        gains = [(loss.cure, float(loss.noise @ importance)) for loss in remaining]
        offers = []
        for group in groups:
            added = group - chosen
            price = costs.of_keeping_float(added, chosen) / costs.savings
            # Conversions that are saved make an offer better, but do not add to the budget.
            outlay = max(price, math.fsum(costs.savings_by_layer[layer] for layer in added) / costs.savings)
            if added and spent + outlay <= terms.budget:
                gain = sum(gain for cure, gain in gains if all(layer in group or layer in chosen for layer in cure))
                if gain > max(terms.least_return * price, 0):
                    offers.append((price / gain, outlay, added))
        if not offers:
            break
        _, outlay, added = min(offers, key=lambda offer: offer[0])
        spent += outlay
        chosen |= added
        remaining = [loss for loss in remaining if not chosen.issuperset(loss.cure)]
    return chosen


class _Costs:
    """What it costs on the device to take layers out of a plan."""

    def __init__(self, plan: QuantizationPlan) -> None:
        self._plan = plan
        self.savings_by_layer = {
            layer: self._saving(layer) for layer in plan.network if is_lossy(layer, plan) and layer not in plan.stored
        }
        self.savings = sum(self.savings_by_layer.values())
        self._conversions: dict[OutputSlot, float] = {}
        # For each layer, the tensors that need a conversion unless all the layers round them are on one side.
        self._crossings: dict[Layer, dict[OutputSlot, list[Layer]]] = defaultdict(dict)
        for layer in plan.network:
            if layer in self.savings_by_layer or layer not in plan.quantized:
                for tensor in filter(is_activation, layer.outputs):
                    self._conversions[tensor] = self._conversion(tensor)
                    round_it = [layer, *readers_of(tensor, plan)]
                    for neighbour in round_it:
                        self._crossings[neighbour][tensor] = round_it

    def _saving(self, layer: Layer) -> float:
        target = self._plan.target
        in_float = layer_cost(layer, layer.consumers, target)
        quantized = layer_cost(with_quantized_tensors(layer, self._plan.scheme.activations), layer.consumers, target)
        return max(in_float - quantized, _LEAST_SAVING * in_float)

    def of_keeping_float(self, added: Collection[Layer], chosen: Collection[Layer]) -> float:
        """The cost of keeping the `added` layers float as well as the `chosen` ones. It may be negative."""
        costs = [self.savings_by_layer[layer] for layer in added]
        crossings = {tensor: round_it for layer in added for tensor, round_it in self._crossings[layer].items()}
        for tensor, round_it in crossings.items():
            before = [layer in self._plan.quantized and layer not in chosen for layer in round_it]
            after = [was and layer not in added for was, layer in zip(before, round_it, strict=True)]
            costs.append((len(set(after)) - len(set(before))) * self._conversions[tensor])
        return math.fsum(costs)

    def _conversion(self, tensor: OutputSlot) -> float:
        scratch = Network()
        return layer_cost(scratch.add(layers.Quantize(), scratch.add_input("", tensor.info)), [], self._plan.target)
