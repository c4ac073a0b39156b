"""Substitutes for layers that move data."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from armconv.compiler.legalize.queries import is_refused, is_too_new
from armconv.compiler.legalize.ranks import MAX_KERNEL_RANK
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind
from armconv.ir.layers import PaddingMode
from armconv.ir.layers.rules import replace_at
from armconv.ir.layers.slicing import slicing_kind
from armconv.ir.lowering import indexing, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.ir.rewrite import MatchContext, Replacement, rule

_MAX_COPIES_IN_CONCAT = 16


@rule(layers.Permute)
def permute_as_transpose(context: MatchContext[layers.Permute]) -> Replacement:
    """Replace a Permute with the equal Transpose."""
    return context.x.transpose(context.kind.axes)


@rule(layers.Reshape)
def drop_idle_reshape(context: MatchContext[layers.Reshape]) -> Replacement:
    """Remove a Reshape that changes nothing, if a backend refuses it."""
    return context.x if context.x.info == context.info and is_refused(context) else None


@rule(layers.Stack)
def stack_as_concat(context: MatchContext[layers.Stack]) -> Replacement:
    """Replace a Stack with a Concat along a new axis."""
    operands = [shaping.unsqueeze(x, [context.kind.axis]) for x in context.inputs]
    return context.rebuild(*operands, kind=layers.Concat(context.kind.axis, len(operands)))


@rule(layers.Concat)
def single_concat_as_copy(context: MatchContext[layers.Concat]) -> Replacement:
    """Remove a Concat of one tensor, or replace it with a Quantize if it requantizes."""
    if len(context.inputs) > 1:
        return None
    return context.x if context.x.info == context.info else context.rebuild(kind=layers.Quantize())


@rule(layers.ReverseV2)
def reverse_as_strided_slice(context: MatchContext[layers.ReverseV2]) -> Replacement:
    """Replace a ReverseV2 along constant axes with a StridedSlice."""
    x, axes = context.inputs
    return shaping.flip(x, axes.ints()) if axes.has_value and x.info == context.info else None


@rule(layers.StridedSlice)
def plain_strided_slice(context: MatchContext[layers.StridedSlice]) -> Replacement:
    """Give a StridedSlice explicit bounds and no masks, on which the backends and releases cannot disagree."""
    plain = slicing_kind(context.kind.ranges(context.x.shape))
    return None if plain == context.kind else context.x.apply(plain).reshape(context.info.shape)


@rule(layers.Shape, layers.Rank, layers.Fill)
def metadata_as_constant(context: MatchContext[Kind]) -> Replacement:
    """Replace a Shape, Rank or Fill with its result, as all shapes are static."""
    check_size(context.info.shape)
    value = context.kind.compute(np.broadcast_to(np.int32(0), context.x.shape))
    return context.builder.constant(np.reshape(value, context.info.shape), context.info)


@rule(layers.Tile)
def substitute_tile(context: MatchContext[layers.Tile]) -> Replacement:
    """Replace a Tile with Concats, for a release that lacks it."""
    x = context.x
    if not is_too_new(context) or x.rank > MAX_KERNEL_RANK or x.dtype is DataType.Boolean:
        return None
    for axis, count in enumerate(context.kind.multiples):
        # Copies of copies, so that no Concat has very many inputs.
        total = x.shape[axis] * count
        while x.shape[axis] < total:
            copies = min(math.ceil(total / x.shape[axis]), _MAX_COPIES_IN_CONCAT)
            x = shaping.along(shaping.concat([x] * copies, axis), axis, slice(total))
    return x


@rule(layers.ChannelShuffle)
def substitute_channel_shuffle(context: MatchContext[layers.ChannelShuffle]) -> Replacement:
    """Replace a ChannelShuffle that a backend refuses with a Transpose between two Reshapes."""
    if not is_refused(context) or not context.x.info.same_encoding(context.info):
        return None
    axis = context.kind.axis
    grouped = context.x.reshape(replace_at(context.x.shape, axis, context.kind.groups, -1))
    return grouped.move_axis(axis, axis + 1).reshape(context.x.shape)


@rule(layers.Pad)
def substitute_mirror_pad(context: MatchContext[layers.Pad]) -> Replacement:
    """Replace a mirror Pad that a backend refuses with a Concat of reversed slices."""
    x = context.x
    if context.kind.mode is PaddingMode.Constant or x.rank > MAX_KERNEL_RANK or not is_refused(context):
        return None
    # Reflect does not repeat the element at the edge.
    skipped = 1 if context.kind.mode is PaddingMode.Reflect else 0
    for axis, (before, after) in enumerate(context.kind.pads):
        end = x.shape[axis] - skipped
        first = shaping.flip(shaping.along(x, axis, slice(skipped, skipped + before)), [axis])
        last = shaping.flip(shaping.along(x, axis, slice(end - after, end)), [axis])
        x = shaping.concat([first, x, last], axis)
    return x


@rule(layers.DepthToSpace, layers.SpaceToDepth)
def drop_blocks_of_one(context: MatchContext[Any]) -> Replacement:
    """Remove a DepthToSpace or SpaceToDepth with a block size of 1."""
    return context.x if context.kind.block_size == 1 and context.x.info == context.info else None


@rule(layers.SpaceToBatchNd, layers.BatchToSpaceNd)
def lift_blocks_to_rank_4(context: MatchContext[Any]) -> Replacement:
    """Run a SpaceToBatchNd or BatchToSpaceNd of three axes on an image of height 1."""
    if context.x.rank != 3:
        return None
    kind = context.kind
    if isinstance(kind, layers.SpaceToBatchNd):
        lifted = dataclasses.replace(kind, block_shape=(1, *kind.block_shape), pads=((0, 0), *kind.pads))
    else:
        lifted = dataclasses.replace(kind, block_shape=(1, *kind.block_shape), crops=((0, 0), *kind.crops))
    height_axis = 2 if kind.layout.channels_first else 1
    return context.rebuild(shaping.unsqueeze(context.x, [height_axis]), kind=lifted).reshape(context.info.shape)


@rule(layers.ScatterNd)
def spell_out_scatter(context: MatchContext[layers.ScatterNd]) -> Replacement:
    """Build a ScatterNd that the target lacks from other layers."""
    x, indices, updates = context.inputs
    if not is_refused(context) or not updates.info.same_encoding(context.info):
        return None
    check_size(context.info.shape)
    x = x if context.kind.input_enabled else updates.constant_like(np.zeros(context.info.shape))
    return indexing.spelled_out_scatter_nd(x, indices, updates, context.kind.function)


RULES = (
    permute_as_transpose,
    drop_idle_reshape,
    stack_as_concat,
    single_concat_as_copy,
    reverse_as_strided_slice,
    plain_strided_slice,
    metadata_as_constant,
    substitute_tile,
    substitute_channel_shuffle,
    substitute_mirror_pad,
    drop_blocks_of_one,
    lift_blocks_to_rank_4,
    spell_out_scatter,
)
