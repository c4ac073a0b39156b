"""Joins layers that do the same to one tensor: attention's products for Q, K and V, and the gates of a recurrence."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.base.targets import Target
from armconv.compiler.tuning.choosing import choice, is_legal
from armconv.compiler.tuning.rearrangements import MAX_ELEMENTS
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule

# With more, `fuse_rearrangements` would not look through the joined product.
_MAX_SIBLINGS = 4
# A tensor with more readers is a sequence, whose Slices are its time steps.
_MAX_GATES = 16


def _is_split_into_heads(layer: Layer) -> bool:
    """Whether it is a float FullyConnected, read only by a Reshape and then a Transpose that keeps the last axis."""
    if not isinstance(layer.kind, layers.FullyConnected) or not layer.output.info.dtype.is_float:
        return False
    if not all(producer.is_constant for producer in layer.producers[1:]):
        return False
    for kind in (layers.Reshape, layers.Transpose):
        if len(layer.consumers) != 1 or not isinstance(layer.consumers[0].kind, kind):
            return False
        layer = layer.consumers[0]
    assert isinstance(layer.kind, layers.Transpose)
    return layer.kind.axes[-1] == len(layer.kind.axes) - 1


def join_projections(network: Network, target: Target) -> Counter[str]:
    """Replace the products of one tensor that are split into heads by one product, and a Slice for each.

    One Gather then does both the Slice and the Transpose, so the Slice costs nothing.
    """
    columns_of: dict[Layer, tuple[Tensor, slice]] = {}

    @rule(layers.FullyConnected)
    def join_sibling_products(context: MatchContext[layers.FullyConnected]) -> Replacement:
        """Replace a product by its columns of the joined one, which the first of a group builds."""
        if context.layer not in columns_of and _is_split_into_heads(context.layer):
            group = list(filter(_is_split_into_heads, context.x.layer.consumers))
            group = [layer for layer in group if layer.inputs[0].source is context.x.slot]
            if 1 < len(group) <= _MAX_SIBLINGS and sum(layer.output.info.size for layer in group) <= MAX_ELEMENTS:
                columns_of.update(_joined(context, group))
        if context.layer not in columns_of:
            return None
        product, columns = columns_of.pop(context.layer)
        return shaping.along(product, 1, columns)

    return rewrite(network, [join_sibling_products], target)


def _joined(context: MatchContext[layers.FullyConnected], group: list[Layer]) -> dict[Layer, tuple[Tensor, slice]]:
    """One product for the whole group, and the columns of it that each member gives."""
    matrices = []
    axes = []
    biases = []
    for layer in group:
        assert isinstance(layer.kind, layers.FullyConnected)
        _, weights, *bias = Tensor(context.builder, layer.output).operands
        matrices.append(weights)
        axes.append(layer.kind.weights_output_axis)
        biases.append(bias[0].value if bias else np.zeros(weights.shape[axes[-1]]))

    def stacked(*values: Array) -> Array:
        return np.concatenate([np.moveaxis(matrix, axis, 0) for matrix, axis in zip(values, axes, strict=True)])

    parameters = [context.builder.rearranged(stacked, *matrices)]
    if any(bias.any() for bias in biases):
        parameters.append(context.x.constant_like(np.concatenate(biases)))
    kind = dataclasses.replace(context.kind, bias_enabled=len(parameters) > 1, transpose_weights=True)
    product = context.x.apply(kind, *parameters)
    bounds = itertools.pairwise(itertools.accumulate(map(len, biases), initial=0))
    return {layer: (product, slice(*columns)) for layer, columns in zip(group, bounds, strict=True)}


@choice(layers.Activation)
def activate_before_slicing(context: MatchContext[layers.Activation], costs: CostModel) -> Replacement:
    """Replace the equal activations of several Slices of a tensor by one of the whole tensor."""
    slicing = context.x.single_use_producer(layers.Slice)
    if slicing is None:
        return None
    (x,) = context.x.operands

    def is_alike(layer: Layer) -> bool:
        return layer.kind == context.kind and layer.output.info.same_encoding(context.info)

    readers = [slot.owner for slot in x.slot.connections]
    if len(readers) > _MAX_GATES:
        return None
    for whole in filter(is_alike, readers):
        return Tensor(context.builder, whole.output).apply(slicing)
    slices = [reader for reader in readers if isinstance(reader.kind, layers.Slice) and len(reader.consumers) == 1]
    alike = [each.consumers[0] for each in slices if is_alike(each.consumers[0])]
    activated = context.rebuild(x)
    cost_apart = sum(costs.layer_cost(layer, layer.consumers) for layer in alike)
    if len(alike) < 2 or costs.layer_cost(activated.layer, slices) >= cost_apart:
        return None
    return activated.apply(slicing) if is_legal(activated.layer, context.target) else None
