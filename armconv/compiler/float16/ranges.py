"""Finds the layers that float16 is unsafe for by the ranges of their values, whatever trial runs show.

Ranges through trained weights are too wide to be of use. So what such weights read is taken to be as large as in the
trials, and everything before and after them must be proven to fit.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from armconv.compiler.precision.predicates import is_compute_heavy, only_moves
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.layers import ActivationFunction, UnaryOperation
from armconv.ir.lowering.intervals import ValueRange
from armconv.ir.lowering.matching import data_operands
from armconv.ir.lowering.sensitivity import (
    Sensitivity,
    has_trained_weights,
    is_noisy,
    keeps_source_rounding,
    may_cancel,
    sensitivity,
)
from armconv.ir.lowering.value_ranges import ordinary_range, real_range

LARGEST = float(np.finfo(np.float16).max)
# Real inputs may give larger values than the trial ones, and a partial sum may be larger than the whole.
MARGIN = 2
SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
_LARGEST_EXACT_INTEGER = 2048
# As a multiple of the width of a range. A larger one takes up more than two of float16's bits.
_LARGEST_OFFSET = 4


def _before_trained_weights(network: Network) -> set[Layer]:
    """The products with trained weights, and all layers that lead to one."""
    found: set[Layer] = set()
    for layer in reversed(network.topological_order()):
        if has_trained_weights(layer) or found.intersection(layer.consumers):
            found.add(layer)
    return found


def _is_bounded(layer: Layer) -> bool:
    return all(ordinary_range(tensor).magnitude <= LARGEST for tensor in layer.outputs)


def follow_unbounded_inputs(network: Network) -> tuple[set[Layer], set[Layer]]:
    """The layers that compute with an input of no known range, and the inputs that trained weights take as they are."""
    before_weights = _before_trained_weights(network)
    origins = {layer: {layer} for layer in network.inputs if not _is_bounded(layer)}
    unsafe: set[Layer] = set()
    assumed: set[Layer] = set()
    for layer in network.topological_order():
        unbounded = [tensor.owner for tensor in data_operands(layer) if tensor.owner in origins]
        if not unbounded or not layer.outputs:
            continue
        inputs = set().union(*(origins[producer] for producer in unbounded))
        # A residual sum rests on the same assumption as the weights beside it.
        is_residual = is_noisy(layer.output) and before_weights.issuperset(unbounded) and not unsafe & set(unbounded)
        if has_trained_weights(layer) or is_residual:
            assumed |= inputs
            continue
        if not (only_moves(layer) and layer in before_weights):
            unsafe.add(layer)
        if not _is_bounded(layer):
            origins[layer] = inputs
    return _with_raw_producers(network, unsafe), assumed


def exact_layers(network: Network) -> set[Layer]:
    """The layers from an input, with no trained weights between, to a discontinuity, a pole or a difference."""
    found = set()
    # A row of a table is trained, and no value of the input that picks it.
    from_inputs = set(network.inputs)
    for layer in network.topological_order():
        if not layer.outputs or not any(x.owner in from_inputs for x in data_operands(layer)) or is_noisy(layer.output):
            continue
        from_inputs.add(layer)
        if keeps_source_rounding(layer.output) or _difference_shows_rounding(layer):
            found.add(layer)
    return _with_raw_producers(network, found)


def _difference_shows_rounding(layer: Layer) -> bool:
    """Whether the layer may cancel digits that matter. One that only centres a picture for trained weights does not."""
    operands = [ordinary_range(x) for x in data_operands(layer) if not x.owner.is_constant]
    if not may_cancel(layer) or all(x.is_whole and x.magnitude <= _LARGEST_EXACT_INTEGER for x in operands):
        return False
    has_offset = any(x.magnitude > _LARGEST_OFFSET * (x.high - x.low) for x in operands)
    return has_offset or sensitivity(layer.output) > Sensitivity.NONE


def _with_raw_producers(network: Network, kept: set[Layer]) -> set[Layer]:
    """These layers, and those before them that have no noise of trained weights to hide float16's in."""
    found = set(kept)
    for layer in reversed(network.topological_order()):
        if layer in found:
            found.update(tensor.owner for tensor in data_operands(layer) if not is_noisy(tensor))
    return found


def vanishing_layers(network: Network) -> set[Layer]:
    """The layers from an exponential to a logarithm or a divisor, which would get 0 for a small probability."""
    found: set[Layer] = set()
    small: set[Layer] = set()
    for layer in network.topological_order():
        if not layer.outputs or is_compute_heavy(layer):
            continue
        reads_small_values = bool(small.intersection(layer.producers))
        if reads_small_values:
            found.add(layer)
        if (reads_small_values or _is_exponential(layer)) and _small_values_reach_pole(layer.output):
            small.add(layer)
    return found | small


def _is_exponential(layer: Layer) -> bool:
    match layer.kind:
        case layers.Softmax() | layers.Activation(ActivationFunction.Sigmoid):
            return True
    return layer.kind == layers.ElementwiseUnary(UnaryOperation.Exp)


def _small_values_reach_pole(tensor: OutputSlot) -> bool:
    return 0 <= ordinary_range(tensor).low < SMALLEST_NORMAL and sensitivity(tensor) >= Sensitivity.GUARDED_POLE


@np.errstate(all="ignore")
def large_tensors(network: Network, peaks: Mapping[OutputSlot, float]) -> set[OutputSlot]:
    """The tensors before and after trained weights that can overflow, such as areas of boxes that noise never gives.

    After the last weights, ranges are worked out from the trial peaks. Inputs of no known range are left out.
    """
    before_weights = _before_trained_weights(network)
    ranges: dict[OutputSlot, ValueRange] = {}
    large: set[OutputSlot] = set()
    for layer in network.topological_order():
        operands = [ranges[slot.source] for slot in layer.inputs]
        for tensor in layer.outputs:
            ranges[tensor] = ordinary_range(tensor)
            if tensor not in peaks or not operands:
                continue
            if is_noisy(tensor) and (layer in before_weights or is_compute_heavy(layer)):
                measured = ValueRange(-MARGIN * peaks[tensor], MARGIN * peaks[tensor], may_be_nan=False)
                ranges[tensor] = _within(measured, ranges[tensor])
                continue
            ranges[tensor] = _within(real_range(layer, operands) or ranges[tensor], ranges[tensor])
            is_explained = all(x in large or ranges[x].magnitude <= LARGEST for x in data_operands(layer))
            if is_explained and ranges[tensor].magnitude > LARGEST:
                large.add(tensor)
    return large


def _within(values: ValueRange, bounds: ValueRange) -> ValueRange:
    low, high = np.clip([values.low, values.high], bounds.low, bounds.high)
    return replace(values, low=float(low), high=float(high))
