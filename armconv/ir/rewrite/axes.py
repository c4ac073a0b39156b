"""Rebuilds a layer for tensors whose axes are in another order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from armconv.ir import layers
from armconv.ir.graph import InputSlot, Kind, Layer, Shape
from armconv.ir.layers.convolution import Convolution
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering.convolution import layout_of
from armconv.ir.lowering.tensor import Tensor
from armconv.ir.rewrite.rules import MatchContext

# The kinds that have a `layout` field.
WITH_LAYOUT = (
    Convolution,
    Pooling,
    layers.Resize,
    layers.DepthToSpace,
    layers.SpaceToDepth,
    layers.SpaceToBatchNd,
    layers.BatchToSpaceNd,
    layers.BatchNormalization,
    layers.InstanceNormalization,
    layers.L2Normalization,
    layers.Normalization,
)


def in_layout(context: MatchContext[Any], channels_first: bool) -> Tensor | None:
    """The layer in the other layout, between transposes; None if it is in this one already."""
    kind = context.kind
    x, *parameters = context.inputs
    if kind.layout.channels_first == channels_first or x.rank != kind.layout.rank:
        return None
    old_channel_axis = -1 if channels_first else 1
    new_channel_axis = 1 if channels_first else -1
    if isinstance(kind, layers.Convolution2d | layers.TransposeConvolution2d):
        parameters[0] = parameters[0].move_axis(old_channel_axis, new_channel_axis)
    moved = dataclasses.replace(kind, layout=layout_of(x.rank, channels_first))
    result = context.rebuild(x.move_axis(old_channel_axis, new_channel_axis), *parameters, kind=moved)
    return result.move_axis(new_channel_axis, old_channel_axis)


def data_slots(layer: Layer) -> Sequence[InputSlot]:
    """The inputs that hold values, as opposed to indices."""
    return [slot for slot in layer.inputs if slot.index not in layer.kind.index_inputs]


def permuted(layer: Layer, order: Shape) -> Kind | None:
    """The layer's kind for tensors that are transposed by `order`, if it has one."""
    return layer.kind.permuted(order, layer.input_infos[0].shape)


def works_in_any_order(layer: Layer) -> bool:
    """Whether the layer can take all its tensors transposed alike."""
    if not layer.inputs or len(layer.outputs) != 1:
        return False
    rank = layer.output.info.rank
    infos = [layer.output.info, *(slot.source.info for slot in data_slots(layer))]
    if rank < 2 or any(info.rank != rank or info.is_per_axis for info in infos):
        return False
    return permuted(layer, tuple(range(rank))) is not None
