"""Keeps those layers float that lose the most for what 8 bits save on the device."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.compiler.precision.predicates import is_activation
from armconv.compiler.quantizer.insertion import QuantizationPlan
from armconv.compiler.quantizer.losses import Loss, is_lossy, readers_of, worst_ratio_db
from armconv.compiler.quantizer.placement import with_quantized_tensors
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network, OutputSlot
from armconv.ir.graph.walks import with_ancestors
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.runtime.cost import weight_bytes


class _Budget(NamedTuple):
    """How much speed is given up for accuracy while the worst output is below a signal-to-noise ratio."""

    below_snr_db: float
    # The share of what quantizing saves that may be spent in all.
    max_share_of_savings: float
    # Layers stay float only if their share of the error is this many times the share that they add to the file's cost.
    min_gain_per_cost: float


class _Option(NamedTuple):
    """Some more layers that could stay float."""

    layers: set[Layer]
    # The share of the savings that they would take from the budget.
    spending: float
    cost_per_gain: float


# A file below the first ratio is of doubtful use, and one above the last is good.
_BUDGETS = (
    _Budget(below_snr_db=20, max_share_of_savings=0.6, min_gain_per_cost=1),
    _Budget(below_snr_db=33, max_share_of_savings=0.3, min_gain_per_cost=4),
)
# A layer saves memory traffic, which counts of instructions do not show: at least this share of its float cost.
_LEAST_SAVING = 0.2
# A float weight takes this many bytes more than a quantized one.
_EXTRA_BYTES = 3
# The share by which float weights may enlarge the file.
_MAX_GROWTH = 0.04
# Beside the weights, a process holds about as much memory as this many of them take.
_OVERHEAD_IN_WEIGHTS = 8e6


def layers_not_worth_quantizing(plan: QuantizationPlan, losses: Sequence[Loss], costs: CostModel) -> set[Layer]:
    """The layers to keep float, chosen greedily by the error that each choice removes against the cost that it adds."""
    savings = _Savings(plan, costs)
    groups = _candidate_groups(plan, losses, savings.by_layer.keys())
    memory = _weight_count(plan.network) + _OVERHEAD_IN_WEIGHTS
    remaining = list(losses)
    chosen: set[Layer] = set()
    spent = 0.0
    while remaining and savings.total:
        noise = np.sum([loss.noise for loss in remaining], axis=0)
        budget = next((each for each in _BUDGETS if worst_ratio_db(noise) < each.below_snr_db), None)
        if budget is None:
            break
        gains = _gains(remaining, noise)
        options = []
        for group in groups:
            added = group - chosen
            work = savings.cost_of_keeping_float(added, chosen)
            # Conversions that are saved make an option better, but do not add to the budget.
            spending = max(work, math.fsum(savings.by_layer[layer] for layer in added)) / savings.total
            if not added or spent + spending > budget.max_share_of_savings:
                continue
            cost = work / savings.file_cost + _EXTRA_BYTES * _weight_count(added) / memory
            gain = sum(gain for needed, gain in gains if all(layer in group or layer in chosen for layer in needed))
            if gain > max(budget.min_gain_per_cost * cost, 0):
                options.append(_Option(added, spending, cost / gain))
        if not options:
            break
        best = min(options, key=lambda option: option.cost_per_gain)
        spent += best.spending
        chosen |= best.layers
        remaining = [loss for loss in remaining if not chosen.issuperset(loss.float_layers)]
    return chosen


def with_few_weights(network: Network, kept: Collection[Layer]) -> set[Layer]:
    """The smallest of the `kept` layers, as many as can have float weights while the file hardly grows."""
    allowance = _MAX_GROWTH * _weight_count(network) / _EXTRA_BYTES
    smallest_first = sorted((layer for layer in network if layer in kept), key=lambda layer: _weight_count([layer]))
    totals = itertools.accumulate(_weight_count([layer]) for layer in smallest_first)
    return {layer for layer, total in zip(smallest_first, totals, strict=True) if total <= allowance}


def _weight_count(readers: Iterable[Layer]) -> int:
    return weight_bytes(readers) // DataType.Float32.numpy.itemsize


def _candidate_groups(plan: QuantizationPlan, losses: Sequence[Loss], saving: Collection[Layer]) -> list[set[Layer]]:
    """For each loss, the layers that avoid it by staying float: alone, and with all layers before them."""
    alone = [set(loss.float_layers) for loss in losses]
    # Keeping the start of the network float moves the first conversion, and adds none.
    from_the_start = list(map(with_ancestors, alone))
    return [group.intersection(saving) for group in (*alone, *from_the_start)]


def _gains(losses: Sequence[Loss], noise: Array) -> list[tuple[list[Layer], float]]:
    """For each loss, the layers that avoid it by staying float, and its share of the error, given the whole noise."""
    # The aim is the least sum of the parts' relative errors, which are the roots of their noise.
    importance = 1 / np.sqrt(noise) / np.sqrt(noise).sum()
    return [(loss.float_layers, float(loss.noise @ importance)) for loss in losses]


class _Savings:
    """What each layer of a plan saves on the device by being quantized, and what it costs to take layers out of it."""

    def __init__(self, plan: QuantizationPlan, costs: CostModel) -> None:
        self._plan = plan
        self._costs = costs
        self.by_layer = {
            layer: self._saving(layer) for layer in plan.network if is_lossy(layer, plan) and layer not in plan.stored
        }
        self.total = sum(self.by_layer.values())
        running = (layer for layer in plan.network if not is_constant_once_loaded(layer))
        self.file_cost = sum(costs.layer_cost(layer, layer.consumers) for layer in running) - self.total
        # For each tensor, the layer that computes it and those that read it.
        self._users: dict[OutputSlot, list[Layer]] = {}
        self._tensors_used_by: dict[Layer, list[OutputSlot]] = defaultdict(list)
        for layer in plan.network:
            if layer in self.by_layer or layer not in plan.quantized:
                for tensor in filter(is_activation, layer.outputs):
                    self._users[tensor] = [layer, *readers_of(tensor, plan)]
                    for user in self._users[tensor]:
                        self._tensors_used_by[user].append(tensor)
        self._conversion_costs = {tensor: self._conversion_cost(tensor) for tensor in self._users}

    def cost_of_keeping_float(self, added: set[Layer], chosen: set[Layer]) -> float:
        """The cost of keeping the `added` layers float as well as the `chosen` ones. It may be negative."""
        before = self._plan.quantized - chosen
        after = before - added
        costs = [self.by_layer[layer] for layer in added]
        for tensor in {tensor for layer in added for tensor in self._tensors_used_by[layer]}:
            costs.append(self._cost_of_converting(tensor, after) - self._cost_of_converting(tensor, before))
        return math.fsum(costs)

    def _cost_of_converting(self, tensor: OutputSlot, quantized: Collection[Layer]) -> float:
        """What the tensor's conversion costs if these layers are quantized: 0 if its users are all on one side."""
        needs_conversion = len({user in quantized for user in self._users[tensor]}) > 1
        return self._conversion_costs[tensor][tensor.owner in quantized] if needs_conversion else 0

    def _saving(self, layer: Layer) -> float:
        quantized = with_quantized_tensors(layer, self._plan.scheme.activations)
        in_float = self._costs.layer_cost(layer, layer.consumers)
        in_integers = self._costs.layer_cost(quantized, layer.consumers)
        return max(in_float - in_integers, _LEAST_SAVING * in_float)

    def _conversion_cost(self, tensor: OutputSlot) -> tuple[float, float]:
        """The cost of quantizing the tensor, and that of dequantizing it."""
        scratch = Network()
        stored = self._plan.scheme.unit_encoding(signed=True).with_shape(tensor.info.shape)
        quantize = scratch.add(layers.Quantize(), scratch.add_input("", tensor.info), info=stored)
        dequantize = scratch.add(layers.Dequantize(), quantize.output)
        return self._costs.layer_cost(quantize, []), self._costs.layer_cost(dequantize, [])
