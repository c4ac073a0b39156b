"""The same layer, on tensors whose axes are in another order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from armconv import layers as kinds
from armconv.graph import InputSlot, Kind, Layer, Shape
from armconv.layers.convolution import Convolution
from armconv.layers.elementwise import Elementwise
from armconv.layers.normalization import Exponential
from armconv.layers.pooling import Pooling
from armconv.layers.slicing import Slicing
from armconv.lowering import shaping
from armconv.lowering.convolution import layout_of
from armconv.lowering.rewriting import Site
from armconv.lowering.tensor import Tensor

T = TypeVar("T")

WITH_LAYOUT = (
    *(Convolution, Pooling, kinds.Resize, kinds.DepthToSpace, kinds.SpaceToDepth),
    *(kinds.SpaceToBatchNd, kinds.BatchToSpaceNd),
    *(kinds.BatchNormalization, kinds.InstanceNormalization, kinds.L2Normalization, kinds.Normalization),
)
WITH_ONE_AXIS = (kinds.Concat, Exponential, kinds.ChannelShuffle, kinds.Gather)


def in_layout(site: Site[Any], channels_first: bool) -> Tensor | None:
    """The layer in the other layout, between transposes; None if it is in this one already."""
    kind, (x, *parameters) = site.kind, site.inputs
    if kind.layout.channels_first == channels_first or x.rank != kind.layout.rank:
        return None
    there, back = ((-1, 1), (1, -1)) if channels_first else ((1, -1), (-1, 1))
    if isinstance(kind, kinds.Convolution2d | kinds.TransposeConvolution2d):
        parameters[0] = parameters[0].move_axis(*there)
    moved = dataclasses.replace(kind, layout=layout_of(x.rank, channels_first))
    return site.rebuild(x.move_axis(*there), *parameters, kind=moved).move_axis(*back)


def data_slots(layer: Layer) -> Sequence[InputSlot]:
    """The inputs that hold values, as opposed to indices."""
    if isinstance(layer.kind, kinds.ScatterNd):
        return layer.inputs[0 if layer.kind.input_enabled else 2 :: 2]
    return layer.inputs[:1] if isinstance(layer.kind, kinds.Gather | kinds.GatherNd | kinds.ReverseV2) else layer.inputs


def works_in_any_order(layer: Layer) -> bool:
    kind = layer.kind
    if not isinstance(kind, (Elementwise, Slicing, kinds.Pad, kinds.Tile, kinds.Reduce, *WITH_ONE_AXIS)):
        return False
    result = layer.output.info
    infos = [result, *(slot.source.info for slot in data_slots(layer))]
    return result.rank > 1 and all(info.rank == result.rank and not info.is_per_axis for info in infos)


def permuted(layer: Layer, order: Shape) -> Kind:
    """For a layer that works in any order: its kind for tensors that are transposed by `order`."""

    def reordered(values: Sequence[T]) -> tuple[T, ...]:
        return tuple(values[axis] for axis in order)

    match kind := layer.kind:
        case Slicing():
            return shaping.slicing_kind(reordered(kind.ranges(layer.input_infos[0].shape)))
        case kinds.Pad():
            return dataclasses.replace(kind, pads=reordered(kind.pads))
        case kinds.Tile():
            return kinds.Tile(reordered(kind.multiples))
        case kinds.Reduce():
            return dataclasses.replace(kind, axes=tuple(sorted(map(order.index, kind.reduced_axes(len(order))))))
    if isinstance(kind, WITH_ONE_AXIS):
        return dataclasses.replace(kind, axis=order.index(kind.axis % len(order)))
    return kind
