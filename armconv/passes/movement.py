"""Shortens chains of layers that only move data."""

from __future__ import annotations

import dataclasses
import itertools
import math

from armconv import layers
from armconv.layers.rules import replace_at
from armconv.layers.slicing import Slicing, as_slice
from armconv.lowering import shaping
from armconv.rewrite import MatchContext, Replacement, rule


@rule(layers.Reshape)
def merge_reshapes(context: MatchContext[layers.Reshape]) -> Replacement:
    return context.x.operands[0].reshape(context.info.shape) if isinstance(context.x.kind, layers.Reshape) else None


@rule(layers.Transpose)
def merge_transposes(context: MatchContext[layers.Transpose]) -> Replacement:
    if not isinstance(first := context.x.kind, layers.Transpose):
        return None
    return context.x.operands[0].transpose(first.axes[axis] for axis in context.kind.axes)


@rule(layers.Transpose)
def transpose_as_reshape(context: MatchContext[layers.Transpose]) -> Replacement:
    return context.x.reshape(context.info.shape) if shaping.keeps_order(context.x.shape, context.kind.axes) else None


@rule(layers.Slice)
def merge_slices(context: MatchContext[layers.Slice]) -> Replacement:
    if not isinstance(first := context.x.kind, Slicing) or (source := context.x.operands[0]).rank != context.x.rank:
        return None
    pairs = zip(first.ranges(source.shape), context.kind.ranges(context.x.shape), strict=True)
    return shaping.slice_ranges(source, [outer[as_slice(inner)] for outer, inner in pairs])


@rule(layers.Slice)
def slice_one_part_of_concat(context: MatchContext[layers.Slice]) -> Replacement:
    if not isinstance(concat := context.x.kind, layers.Concat):
        return None
    ranges = context.kind.ranges(context.x.shape)
    start, stop = ranges[concat.axis].start, ranges[concat.axis].stop
    for part in context.x.operands:
        length = part.shape[concat.axis]
        if start >= 0 and stop <= length and part.info.same_encoding(context.info):
            return shaping.slice_ranges(part, replace_at(ranges, concat.axis, range(start, stop)))
        start, stop = start - length, stop - length
    return None


@rule(layers.Concat)
def merge_concats(context: MatchContext[layers.Concat]) -> Replacement:
    parts = []
    for part in context.inputs:
        inner = part.single_use_producer(layers.Concat)
        merges = inner is not None and inner.axis == context.kind.axis and part.info.same_encoding(context.info)
        parts += part.operands if merges else [part]
    return (
        context.rebuild(*parts, kind=layers.Concat(context.kind.axis, len(parts)))
        if len(parts) > len(context.inputs)
        else None
    )


@rule(layers.BatchMatMul)
def fold_transpose_into_matmul(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    kind = context.kind
    if kind.adjoint_x or kind.adjoint_y or not kind.layout_x.channels_first:
        return None
    for position, (operand, flag) in enumerate(zip(context.inputs, ("transpose_x", "transpose_y"), strict=True)):
        transpose, rank = operand.single_use_producer(layers.Transpose), operand.rank
        if transpose and transpose.axes == (*range(rank - 2), rank - 1, rank - 2):
            flipped = dataclasses.replace(kind, **{flag: not getattr(kind, flag)})  # type: ignore[arg-type]
            return context.rebuild(*replace_at(context.inputs, position, operand.operands[0]), kind=flipped)
    return None


@rule(layers.Reshape)
def recognise_channel_shuffle(context: MatchContext[layers.Reshape]) -> Replacement:
    """Split the channels in two axes, swap those, and join them again."""
    transpose = context.x.single_use_producer(layers.Transpose)
    if transpose is None or not (split := context.x.operands[0]).single_use_producer(layers.Reshape):
        return None
    x = split.operands[0]
    if x.rank != 4 or x.shape != context.info.shape or x.info.is_per_axis:
        return None
    for first, second in itertools.pairwise(range(split.rank)):
        if transpose.axes == (*range(first), second, first, *range(second + 1, split.rank)):
            place = (math.prod(split.shape[:first]), split.shape[first] * split.shape[second])
            for axis in (1, 3):
                if (math.prod(x.shape[:axis]), x.shape[axis]) == place:
                    return x.apply(layers.ChannelShuffle(split.shape[first], axis))
    return None


RULES = (merge_reshapes, merge_transposes, merge_slices, slice_one_part_of_concat, merge_concats)
