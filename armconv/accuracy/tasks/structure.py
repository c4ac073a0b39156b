"""Reads from the last layers of a network what an output holds."""

from __future__ import annotations

import itertools

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network, OutputSlot
from armconv.ir.graph.walks import reachable, with_ancestors
from armconv.ir.layers import ActivationFunction, BinaryOperation, ReduceOperation
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering import matching

_CONVERSIONS = (layers.Quantize, layers.Dequantize, layers.Cast)
_MAX_LAYERS_SEARCHED = 256


def last_computed(tensor: OutputSlot) -> OutputSlot:
    """The tensor from which this one is only rearranged or converted."""
    while matching.permutes_values(tensor.owner.kind) or isinstance(tensor.owner.kind, _CONVERSIONS):
        tensor = tensor.owner.inputs[0].source
    return tensor


def is_l2_normalized(tensor: OutputSlot) -> bool:
    """Whether the tensor is some x, divided by a function of the sum of its squares."""
    if isinstance(tensor.owner.kind, layers.L2Normalization):
        return True
    factors = matching.binary(tensor, BinaryOperation.Div) or matching.binary(tensor, BinaryOperation.Mul)
    return factors is not None and any(_follows_from_norm(norm, x) for x, norm in (factors, factors[::-1]))


def is_layer_normalized(tensor: OutputSlot) -> bool:
    """Whether the tensor's rows are those of a layer normalization, some of them, or their mean."""
    width = tensor.info.shape[-1:]
    while tensor.info.shape[-1:] == width:
        layer = tensor.owner
        kind = layer.kind
        last_axis = (tensor.info.rank - 1,)
        if isinstance(kind, layers.Standardize):
            return kind.axes == last_axis
        if spelled_out := matching.normalizations(tensor):
            return any(normalizer.axes == last_axis for _, normalizer in spelled_out)
        operands = matching.data_operands(layer)
        is_moved = matching.moves_values(kind) or isinstance(kind, _CONVERSIONS)
        if scaled := matching.affine(tensor):
            tensor = scaled.x
        elif len(operands) == 1 and (is_moved or matching.mean_of(tensor)):
            (tensor,) = operands
        else:
            break
    return False


def _follows_from_norm(tensor: OutputSlot, x: OutputSlot) -> bool:
    is_summed = False
    while tensor is not x:
        kind = tensor.owner.kind
        is_summed |= isinstance(kind, layers.Reduce) and kind.operation is ReduceOperation.Sum
        operands = {each for each in matching.operands(tensor.owner) if each.constant is None}
        if len(operands) != 1 or isinstance(kind, Weighted):
            return False
        if is_summed and _is_square(tensor):
            return x in operands or any(each.owner in x.owner.consumers for each in operands)
        (tensor,) = operands
    return False


def _is_square(tensor: OutputSlot) -> bool:
    power = matching.binary(tensor, BinaryOperation.Power)
    return matching.square_of(tensor) is not None or (power is not None and matching.scalar(power[1]) == 2)


def vocabulary_size(network: Network) -> int:
    """The number of rows of the longest table that the network looks its inputs up in, or 0."""
    shapes = [
        layer.input_infos[0].shape
        for layer in network
        if isinstance(layer.kind, layers.Gather)
        and not layer.producers[1].is_constant
        and with_ancestors([layer.producers[0]]).isdisjoint(network.inputs)
    ]
    # With fewer rows than columns, an output of that length may well be something else.
    return max((shape[0] for shape in shapes if len(shape) == 2 and shape[0] > shape[1]), default=0)


def last_weighted(layer: Layer) -> set[Layer]:
    """The layers with weights that lead to this one with no other in between."""
    found = reachable([layer], lambda each: [] if isinstance(each.kind, Weighted) else each.producers)
    return {each for each in found if isinstance(each.kind, Weighted)}


def channel_count(layer: Layer) -> int:
    """The number of output channels of a layer with weights."""
    assert isinstance(layer.kind, Weighted)
    return layer.output.info.shape[layer.kind.output_channel_axis]


def is_probability(layer: Layer) -> bool:
    """Whether the layer is a Sigmoid or a Softmax."""
    kind = layer.kind
    is_sigmoid = isinstance(kind, layers.Activation) and kind.function is ActivationFunction.Sigmoid
    return is_sigmoid or isinstance(kind, layers.Softmax)


def element_origins(tensor: OutputSlot) -> tuple[Array, list[Layer]]:
    """For each element, the number of the layer that computes it before it is only moved, and those layers."""
    found: list[Layer] = []
    searched = itertools.count()

    # The count of layers bounds the depth.
    def origins(slot: OutputSlot) -> Array:
        layer = slot.owner
        keeps_places = isinstance(layer.kind, _CONVERSIONS)
        if (keeps_places or matching.has_fixed_places(layer)) and next(searched) < _MAX_LAYERS_SEARCHED:
            operands = list(map(origins, matching.data_operands(layer)))
            return operands[0] if keeps_places else matching.trace_positions(layer, operands)
        found.append(layer)
        return np.broadcast_to(np.int32(len(found) - 1), slot.info.shape)

    return origins(tensor), found


def holds_probabilities(tensor: OutputSlot) -> Array:
    """Which of the tensor's elements come straight from a Sigmoid or a Softmax."""
    numbers, origins = element_origins(tensor)
    return np.asarray(np.array(list(map(is_probability, origins)))[numbers])
