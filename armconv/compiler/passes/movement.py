"""Shortens chains of layers that only move data."""

from __future__ import annotations

import dataclasses
import itertools
import math

from armconv.ir import layers
from armconv.ir.layers.rules import replace_at
from armconv.ir.layers.slicing import Slicing, as_slice
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.rewrite import MatchContext, Replacement, rule

# The channel axis of an NCHW and of an NHWC tensor.
_CHANNEL_AXES = (1, 3)
# Beside a product with more rows, a copy of its other operand costs less than regrouping those rows.
_MOST_REGROUPED_ROWS = 16


@rule(layers.Slice)
def merge_slices(context: MatchContext[layers.Slice]) -> Replacement:
    """Replace a slice of a slice with one slice."""
    first = context.x.kind
    if not isinstance(first, Slicing):
        return None
    source = context.x.operands[0]
    if source.rank != context.x.rank:
        return None
    pairs = zip(first.ranges(source.shape), context.kind.ranges(context.x.shape), strict=True)
    return shaping.slice_ranges(source, [outer[as_slice(inner)] for outer, inner in pairs])


@rule(layers.Slice)
def slice_one_operand_of_concat(context: MatchContext[layers.Slice]) -> Replacement:
    """Take a slice that lies within one input of a Concat from that input."""
    concat = context.x.kind
    if not isinstance(concat, layers.Concat):
        return None
    ranges = context.kind.ranges(context.x.shape)
    start = ranges[concat.axis].start
    stop = ranges[concat.axis].stop
    for operand in context.x.operands:
        length = operand.shape[concat.axis]
        if start >= 0 and stop <= length and operand.info.same_encoding(context.info):
            return shaping.slice_ranges(operand, replace_at(ranges, concat.axis, range(start, stop)))
        start -= length
        stop -= length
    return None


@rule(layers.Concat)
def merge_concats(context: MatchContext[layers.Concat]) -> Replacement:
    """Replace nested Concats on one axis with a single Concat."""
    axis = context.kind.axis
    operands = []
    for operand in context.inputs:
        inner = operand.single_use_producer(layers.Concat)
        if inner is not None and inner.axis == axis and operand.info.same_encoding(context.info):
            operands += operand.operands
        else:
            operands.append(operand)
    if len(operands) <= len(context.inputs):
        return None
    return context.rebuild(*operands, kind=layers.Concat(axis, len(operands)))


@rule(layers.BatchMatMul)
def fold_transpose_into_matmul(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    """Let the BatchMatMul's own flag swap an operand's last two axes, so that any Transpose left moves whole rows."""
    kind = context.kind
    x, y = context.inputs
    if kind.adjoint_x or kind.adjoint_y or not kind.layout_x.channels_first:
        return None
    if _is_transposed_matrix(x):
        return context.rebuild(_with_rows_whole(x), y, kind=dataclasses.replace(kind, transpose_x=not kind.transpose_x))
    if _is_transposed_matrix(y):
        return context.rebuild(x, _with_rows_whole(y), kind=dataclasses.replace(kind, transpose_y=not kind.transpose_y))
    return None


def _is_transposed_matrix(x: Tensor) -> bool:
    transpose = x.single_use_producer(layers.Transpose)
    return transpose is not None and x.rank > 1 and transpose.axes[-2] == x.rank - 1


def _with_rows_whole(transposed: Tensor) -> Tensor:
    assert isinstance(transposed.kind, layers.Transpose)
    *outer, last, inner = transposed.kind.axes
    return transposed.operands[0].transpose([*outer, inner, last])


@rule(layers.BatchMatMul)
def share_repeated_matrices(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    """Multiply by a repeated matrix once, with the rows of all its partners, as heads that share a key can."""
    kind = context.kind
    x, y = context.inputs
    if kind != layers.BatchMatMul(transpose_y=kind.transpose_y) or x.shape[:-2] != y.shape[:-2] or not x.dtype.is_float:
        return None
    distinct = _without_repeats(y) if x.shape[-2] <= _MOST_REGROUPED_ROWS else None
    if distinct is None:
        return None
    rows = x.reshape([distinct.shape[0], -1, x.shape[-1]])
    return context.rebuild(rows.with_rank(x.rank), distinct.with_rank(x.rank)).reshape(context.info.shape)


def _without_repeats(x: Tensor) -> Tensor | None:
    """x as [count, rows, columns], with one of each run of matrices that a Tile has made. None if it has none."""
    kind = x.kind
    if isinstance(kind, layers.Tile):
        source = x.operands[0]
        first = next((axis for axis, multiple in enumerate(kind.multiples) if multiple > 1), 0)
        repeats_matrices = source.shape[-2:] == x.shape[-2:] and math.prod(source.shape[first:-2]) == 1
        return source.reshape([-1, *x.shape[-2:]]) if repeats_matrices and x.rank > 2 else None
    if not x.dtype.is_float:
        return None
    if x.rank > 2 and kind == layers.Transpose(_swapping(x.rank - 2, x.rank)):
        distinct = _without_repeats(x.operands[0])
        return distinct and distinct.move_axis(1, 2)
    if isinstance(kind, layers.Activation):
        distinct = _without_repeats(x.operands[0])
        return distinct and distinct.apply(kind)
    keeps_matrices = isinstance(kind, layers.Reshape) and x.operands[0].shape[-2:] == x.shape[-2:]
    return _without_repeats(x.operands[0]) if keeps_matrices else None


@rule(layers.Reshape)
def transpose_matrices_last(context: MatchContext[layers.Reshape]) -> Replacement:
    """Move a Transpose of matrices past a Reshape of the axes before them, to the BatchMatMul that can absorb it."""
    transpose = context.x.single_use_producer(layers.Transpose)
    shape = context.info.shape
    if transpose is None or len(shape) < 2 or shape[-2:] != context.x.shape[-2:]:
        return None
    is_for_matmul = all(isinstance(reader.kind, layers.BatchMatMul) for reader in context.layer.consumers)
    if not is_for_matmul or transpose.axes != _swapping(context.x.rank - 2, context.x.rank):
        return None
    return context.x.operands[0].reshape([*shape[:-2], shape[-1], shape[-2]]).move_axis(-1, -2)


def _swapping(axis: int, rank: int) -> tuple[int, ...]:
    """The permutation that swaps an axis with the next."""
    return *range(axis), axis + 1, axis, *range(axis + 2, rank)


@rule(layers.Reshape)
def recognise_channel_shuffle(context: MatchContext[layers.Reshape]) -> Replacement:
    """Replace splitting the channels in two axes, swapping those and joining them again with a ChannelShuffle."""
    transpose = context.x.single_use_producer(layers.Transpose)
    if transpose is None:
        return None
    split = context.x.operands[0]
    if not split.single_use_producer(layers.Reshape):
        return None
    x = split.operands[0]
    if x.rank != 4 or x.shape != context.info.shape or x.info.is_per_axis:
        return None
    for group_axis, channel_axis in itertools.product(range(split.rank - 1), _CHANNEL_AXES):
        groups, group_size = split.shape[group_axis : group_axis + 2]
        is_aligned = math.prod(x.shape[:channel_axis]) == math.prod(split.shape[:group_axis])
        splits_channels = is_aligned and x.shape[channel_axis] == groups * group_size
        if splits_channels and transpose.axes == _swapping(group_axis, split.rank):
            return x.apply(layers.ChannelShuffle(groups, channel_axis))
    return None
