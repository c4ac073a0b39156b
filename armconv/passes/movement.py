"""Shortens chains of layers that only move data."""

from __future__ import annotations

import dataclasses
import itertools
import math

from armconv import layers as kinds
from armconv.layers.rules import replace_at
from armconv.layers.slicing import Slicing, as_slice
from armconv.lowering import shaping
from armconv.lowering.rewriting import Replacement, Site, rule


@rule(kinds.Reshape)
def merge_reshapes(site: Site[kinds.Reshape]) -> Replacement:
    return site.x.operands[0].reshape(site.info.shape) if isinstance(site.x.kind, kinds.Reshape) else None


@rule(kinds.Transpose)
def merge_transposes(site: Site[kinds.Transpose]) -> Replacement:
    if not isinstance(first := site.x.kind, kinds.Transpose):
        return None
    return site.x.operands[0].transpose(first.axes[axis] for axis in site.kind.axes)


@rule(kinds.Transpose)
def transpose_as_reshape(site: Site[kinds.Transpose]) -> Replacement:
    return site.x.reshape(site.info.shape) if shaping.keeps_order(site.x.shape, site.kind.axes) else None


@rule(kinds.Slice)
def merge_slices(site: Site[kinds.Slice]) -> Replacement:
    if not isinstance(first := site.x.kind, Slicing) or (source := site.x.operands[0]).rank != site.x.rank:
        return None
    pairs = zip(first.ranges(source.shape), site.kind.ranges(site.x.shape), strict=True)
    return shaping.slice_ranges(source, [outer[as_slice(inner)] for outer, inner in pairs])


@rule(kinds.Slice)
def slice_one_part_of_concat(site: Site[kinds.Slice]) -> Replacement:
    if not isinstance(concat := site.x.kind, kinds.Concat):
        return None
    ranges = site.kind.ranges(site.x.shape)
    start, stop = ranges[concat.axis].start, ranges[concat.axis].stop
    for part in site.x.operands:
        length = part.shape[concat.axis]
        if start >= 0 and stop <= length and part.info.same_encoding(site.info):
            return shaping.slice_ranges(part, replace_at(ranges, concat.axis, range(start, stop)))
        start, stop = start - length, stop - length
    return None


@rule(kinds.Concat)
def merge_concats(site: Site[kinds.Concat]) -> Replacement:
    parts = []
    for part in site.inputs:
        inner = part.sole_use_of(kinds.Concat)
        merges = inner is not None and inner.axis == site.kind.axis and part.info.same_encoding(site.info)
        parts += part.operands if merges else [part]
    return (
        site.rebuild(*parts, kind=kinds.Concat(site.kind.axis, len(parts))) if len(parts) > len(site.inputs) else None
    )


@rule(kinds.BatchMatMul)
def fold_transpose_into_matmul(site: Site[kinds.BatchMatMul]) -> Replacement:
    kind = site.kind
    if kind.adjoint_x or kind.adjoint_y or not kind.layout_x.channels_first:
        return None
    for position, (operand, flag) in enumerate(zip(site.inputs, ("transpose_x", "transpose_y"), strict=True)):
        transpose, rank = operand.sole_use_of(kinds.Transpose), operand.rank
        if transpose and transpose.axes == (*range(rank - 2), rank - 1, rank - 2):
            flipped = dataclasses.replace(kind, **{flag: not getattr(kind, flag)})  # type: ignore[arg-type]
            return site.rebuild(*replace_at(site.inputs, position, operand.operands[0]), kind=flipped)
    return None


@rule(kinds.Reshape)
def recognise_channel_shuffle(site: Site[kinds.Reshape]) -> Replacement:
    """Split the channels in two axes, swap those, and join them again."""
    transpose = site.x.sole_use_of(kinds.Transpose)
    if transpose is None or not (split := site.x.operands[0]).sole_use_of(kinds.Reshape):
        return None
    x = split.operands[0]
    if x.rank != 4 or x.shape != site.info.shape or x.info.is_per_axis:
        return None
    for first, second in itertools.pairwise(range(split.rank)):
        if transpose.axes == (*range(first), second, first, *range(second + 1, split.rank)):
            place = (math.prod(split.shape[:first]), split.shape[first] * split.shape[second])
            for axis in (1, 3):
                if (math.prod(x.shape[:axis]), x.shape[axis]) == place:
                    return x.then(kinds.ChannelShuffle(split.shape[first], axis))
    return None


RULES = (merge_reshapes, merge_transposes, merge_slices, slice_one_part_of_concat, merge_concats)
