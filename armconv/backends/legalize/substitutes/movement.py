"""Substitutes for layers that move data."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from armconv import layers as kinds
from armconv.backends.legalize.queries import is_refused, is_too_new
from armconv.backends.legalize.ranks import MAX_RANK
from armconv.graph import DataType, Kind
from armconv.layers import PaddingMode
from armconv.layers.rules import replace_at
from armconv.layers.slicing import slicing_kind
from armconv.lowering import indexing, shaping
from armconv.lowering.rewriting import Replacement, Site, rule
from armconv.lowering.tensor import check_size

_MAX_COPIES_IN_CONCAT = 16


@rule(kinds.Permute)
def permute_as_transpose(site: Site[kinds.Permute]) -> Replacement:
    return site.x.transpose(site.kind.axes)


@rule(kinds.Stack)
def stack_as_concat(site: Site[kinds.Stack]) -> Replacement:
    parts = [shaping.unsqueeze(x, [site.kind.axis]) for x in site.inputs]
    return site.rebuild(*parts, kind=kinds.Concat(site.kind.axis, len(parts)))


@rule(kinds.Concat)
def single_concat_as_copy(site: Site[kinds.Concat]) -> Replacement:
    if len(site.inputs) > 1:
        return None
    return site.x if site.x.info == site.info else site.rebuild(kind=kinds.Quantize())


@rule(kinds.ReverseV2)
def reverse_as_strided_slice(site: Site[kinds.ReverseV2]) -> Replacement:
    x, axes = site.inputs
    return shaping.flip(x, axes.ints()) if axes.is_constant and x.info == site.info else None


@rule(kinds.StridedSlice)
def plain_strided_slice(site: Site[kinds.StridedSlice]) -> Replacement:
    """Explicit bounds and no masks, on which the backends and the releases cannot disagree."""
    plain = slicing_kind(site.kind.ranges(site.x.shape))
    return None if plain == site.kind else site.x.then(plain).reshape(site.info.shape)


@rule(kinds.Shape, kinds.Rank, kinds.Fill)
def metadata_as_constant(site: Site[Kind]) -> Replacement:
    check_size(site.info.shape)
    value = site.kind.compute(np.broadcast_to(np.int32(0), site.x.shape))
    return site.builder.constant(np.reshape(value, site.info.shape), site.info)


@rule(kinds.Tile)
def substitute_tile(site: Site[kinds.Tile]) -> Replacement:
    x = site.x
    if not is_too_new(site) or x.rank > MAX_RANK or x.dtype is DataType.Boolean:
        return None
    for axis, count in enumerate(site.kind.multiples):
        # Copies of copies, so that no Concat has very many inputs.
        total = x.shape[axis] * count
        while x.shape[axis] < total:
            copies = min(-(-total // x.shape[axis]), _MAX_COPIES_IN_CONCAT)
            x = shaping.along(shaping.concat([x] * copies, axis), axis, slice(total))
    return x


@rule(kinds.ChannelShuffle)
def substitute_channel_shuffle(site: Site[kinds.ChannelShuffle]) -> Replacement:
    if not is_refused(site) or not site.x.info.same_encoding(site.info):
        return None
    axis, shape = site.kind.axis, site.x.shape
    return site.x.reshape(replace_at(shape, axis, site.kind.groups, -1)).move_axis(axis, axis + 1).reshape(shape)


@rule(kinds.Pad)
def substitute_mirror_pad(site: Site[kinds.Pad]) -> Replacement:
    x = site.x
    if site.kind.mode is PaddingMode.Constant or x.rank > MAX_RANK or not is_refused(site):
        return None
    skipped = int(site.kind.mode is PaddingMode.Reflect)
    for axis, (before, after) in enumerate(site.kind.pads):
        end = x.shape[axis] - skipped
        edges = (shaping.along(x, axis, part) for part in (slice(skipped, skipped + before), slice(end - after, end)))
        first, last = (shaping.flip(edge, [axis]) for edge in edges)
        x = shaping.concat([first, x, last], axis)
    return x


@rule(kinds.DepthToSpace, kinds.SpaceToDepth)
def drop_blocks_of_one(site: Site[Any]) -> Replacement:
    return site.x if site.kind.block_size == 1 and site.x.info == site.info else None


@rule(kinds.SpaceToBatchNd, kinds.BatchToSpaceNd)
def lift_blocks_to_rank_4(site: Site[Any]) -> Replacement:
    if site.x.rank != 3:
        return None
    kind, row = site.kind, 1 + site.kind.layout.channels_first
    margins = "pads" if isinstance(kind, kinds.SpaceToBatchNd) else "crops"
    lifted = dataclasses.replace(
        kind, block_shape=(1, *kind.block_shape), **{margins: ((0, 0), *getattr(kind, margins))}
    )
    return site.rebuild(shaping.unsqueeze(site.x, [row]), kind=lifted).reshape(site.info.shape)


@rule(kinds.ScatterNd)
def spell_out_scatter(site: Site[kinds.ScatterNd]) -> Replacement:
    x, indices, updates = site.inputs
    if not is_refused(site) or not updates.info.same_encoding(site.info):
        return None
    x = x if site.kind.input_enabled else updates.like(np.zeros(site.info.shape))
    return indexing.spelled_out_scatter_nd(x, indices, updates, site.kind.function)


RULES = (
    permute_as_transpose,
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
