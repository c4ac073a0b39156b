"""Wraps layers of rank 0, or of more than 4, in reshapes. Merging those leaves no tensor of such a rank between."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from armconv.ir import layers
from armconv.ir.graph import Kind, Shape
from armconv.ir.layers.elementwise import Broadcasting, Elementwise
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.layers.rules import broadcast_shapes, replace_at
from armconv.ir.layers.slicing import Slicing, slicing_kind
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.rewrite import MatchContext, Replacement, rule

# The format has five axes, but most layers of the Arm backends take four.
MAX_KERNEL_RANK = 4
# The kinds that treat each axis by itself.
_PerAxisKind = Slicing | layers.Pad | layers.Tile


def _fits(context: MatchContext[Any]) -> bool:
    return all(1 <= info.rank <= MAX_KERNEL_RANK for info in (context.info, *(x.info for x in context.inputs)))


def _runs(axes: Sequence[int], key: Callable[[int], object]) -> list[list[int]]:
    """The axes, in groups of neighbours with equal keys."""
    return [list(run) for _, run in itertools.groupby(axes, key)]


def _merged(shape: Shape, groups: Sequence[Sequence[int]]) -> list[int]:
    """The shape with each group of axes merged into one."""
    return [math.prod(shape[axis] for axis in group) for group in groups] or [1]


def _around(x: Tensor, axis: int) -> Tensor:
    """x reshaped to three axes: all before this one, this one, and all after it."""
    return x.reshape([math.prod(x.shape[:axis]), x.shape[axis], -1])


@rule(layers.Reshape)
def reshape_constant(context: MatchContext[layers.Reshape]) -> Replacement:
    """Fold a Reshape of a constant, so that no constant keeps a rank that the file cannot hold."""
    return context.rebuild() if context.x.layer.is_constant else None


@rule(Elementwise)
def lower_elementwise_rank(context: MatchContext[Elementwise]) -> Replacement:
    """Give the operands one rank, merging neighbouring axes that broadcast alike."""
    shape = context.info.shape
    inputs = context.inputs
    if isinstance(context.kind, Broadcasting):
        inputs = [x.with_rank(len(shape)) for x in inputs]
    if 1 <= len(shape) <= MAX_KERNEL_RANK:
        return context.rebuild(*inputs) if any(x.rank != len(shape) for x in context.inputs) else None
    if context.x.has_value and isinstance(context.kind, layers.Dequantize):
        return None
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    groups = _runs(long_axes, lambda axis: [x.shape[axis] > 1 for x in inputs])
    if len(groups) > MAX_KERNEL_RANK:
        inputs = [shaping.broadcast_to(x, shape) for x in inputs]
        groups = [long_axes]
    return context.rebuild(*(x.reshape(_merged(x.shape, groups)) for x in inputs)).reshape(shape)


@rule(layers.Transpose)
def lower_transpose_rank(context: MatchContext[layers.Transpose]) -> Replacement:
    """Merge the axes that a Transpose keeps together and, if too many remain, transpose several times."""
    if _fits(context):
        return None
    # Axes that stay neighbours move as one.
    long_axes = [axis for axis, size in enumerate(context.x.shape) if size > 1]
    order = [long_axes.index(axis) for axis in context.kind.axes if axis in long_axes]
    blocks = [[order[place] for place in run] for run in _runs(range(len(order)), lambda place: order[place] - place)]
    current = sorted(blocks)

    def sizes(groups: Sequence[Sequence[Sequence[int]]]) -> list[int]:
        return _merged(context.x.shape, [[long_axes[axis] for block in group for axis in block] for group in groups])

    x = context.x
    if len(blocks) <= MAX_KERNEL_RANK:
        x = x.reshape(sizes([[block] for block in current]))
        return x.transpose(map(current.index, blocks) if blocks else [0]).reshape(context.info.shape)
    # Move one block at a time to its place, with a Transpose of four axes.
    for place, block in enumerate(blocks):
        found = current.index(block)
        if found != place:
            x = x.reshape(sizes([current[:place], current[place:found], [block], current[found + 1 :]]))
            x = x.transpose([0, 2, 1, 3])
            current.insert(place, current.pop(found))
    return x.reshape(context.info.shape)


@rule(SoftmaxFamily, layers.ChannelShuffle, layers.ArgMinMax, layers.Concat)
def lower_rank_around_axis(context: MatchContext[Any]) -> Replacement:
    """Run a layer that works along one axis on tensors of three axes."""
    if _fits(context):
        return None
    inputs = [_around(x, x.axis(context.kind.axis)) for x in context.inputs]
    return context.rebuild(*inputs, kind=dataclasses.replace(context.kind, axis=1)).reshape(context.info.shape)


@rule(layers.Gather)
def lower_gather_rank(context: MatchContext[layers.Gather]) -> Replacement:
    """Gather from a tensor of three axes, with a vector of indices."""
    if _fits(context):
        return None
    x, indices = context.inputs
    gathered = context.rebuild(_around(x, x.axis(context.kind.axis)), indices.reshape([-1]), kind=layers.Gather(1))
    return gathered.reshape(context.info.shape)


def _axis_by_axis(x: Tensor, settings: dict[int, Any], apply: Callable[[Tensor, dict[int, Any]], Tensor]) -> Tensor:
    """Apply a layer that treats each axis by itself, to as many of the axes in `settings` at once as fit."""
    pending = sorted(settings)
    while pending:
        for count in range(len(pending), 0, -1):
            groups = _groups_apart(x.shape, pending[:count])
            if len(groups) <= MAX_KERNEL_RANK:
                break
        positions = {axis: groups.index([axis]) for axis in pending[:count]}
        pending = pending[count:]
        result = apply(x.reshape(_merged(x.shape, groups)), {positions[axis]: settings[axis] for axis in positions})
        new_sizes = {axis: result.shape[position] for axis, position in positions.items()}
        x = result.reshape(new_sizes.get(axis, size) for axis, size in enumerate(x.shape))
    return x


def _groups_apart(shape: Shape, apart: Sequence[int]) -> list[list[int]]:
    """Each of these axes by itself, and the others merged where they are neighbours."""
    axes = [axis for axis, size in enumerate(shape) if size > 1 or axis in apart]
    return _runs(axes, lambda axis: axis if axis in apart else -1)


@rule(Slicing, layers.Pad, layers.Tile)
def lower_rank_axis_by_axis(context: MatchContext[_PerAxisKind]) -> Replacement:
    """Slice, pad or tile a few axes at a time, with the others merged."""
    if _fits(context):
        return None
    kind = context.kind
    shape = context.x.shape

    def apply(x: Tensor, now: dict[int, Any]) -> Tensor:
        settings = tuple(now.get(axis, _neutral_setting(kind, size)) for axis, size in enumerate(x.shape))
        return context.rebuild(x, kind=_with_settings(kind, settings))

    active = {
        axis: setting
        for axis, setting in enumerate(_settings(kind, shape))
        if setting != _neutral_setting(kind, shape[axis])
    }
    return _axis_by_axis(context.x, active, apply).reshape(context.info.shape)


def _settings(kind: _PerAxisKind, shape: Shape) -> Sequence[Any]:
    """What the layer does to each axis: a range, a pair of pads or a multiple."""
    if isinstance(kind, Slicing):
        return kind.ranges(shape)
    return kind.pads if isinstance(kind, layers.Pad) else kind.multiples


def _neutral_setting(kind: _PerAxisKind, size: int) -> object:
    """The setting that leaves an axis of this size unchanged."""
    if isinstance(kind, Slicing):
        return range(size)
    return (0, 0) if isinstance(kind, layers.Pad) else 1


def _with_settings(kind: _PerAxisKind, settings: tuple[Any, ...]) -> Kind:
    if isinstance(kind, Slicing):
        return slicing_kind(settings)
    return dataclasses.replace(kind, pads=settings) if isinstance(kind, layers.Pad) else layers.Tile(settings)


@rule(layers.Reduce)
def lower_reduce_rank(context: MatchContext[layers.Reduce]) -> Replacement:
    """Merge neighbouring axes that are both reduced or both kept, and reduce a few at a time."""
    if _fits(context):
        return None
    reduced = context.kind.reduced_axes(context.x.rank)
    groups = _runs(range(context.x.rank), reduced.__contains__)

    def apply(x: Tensor, now: dict[int, Any]) -> Tensor:
        return context.rebuild(x, kind=dataclasses.replace(context.kind, axes=tuple(now), keep_dims=True))

    active = dict.fromkeys(place for place, group in enumerate(groups) if group[0] in reduced)
    merged = context.x.reshape(_merged(context.x.shape, groups))
    return _axis_by_axis(merged, active, apply).reshape(context.info.shape)


@rule(layers.BatchMatMul)
def lower_matmul_rank(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    """Broadcast the batch axes, which CpuAcc does not, and merge them into one."""
    x, y = context.inputs
    may_broadcast = x.rank == y.rank and context.target.backend == "CpuRef"
    if not context.kind.layout_x.channels_first or (_fits(context) and (may_broadcast or x.shape[:-2] == y.shape[:-2])):
        return None
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    stacks = [shaping.broadcast_to(operand, (*batch, 1, 1)).reshape([-1, *operand.shape[-2:]]) for operand in (x, y)]
    return context.rebuild(*stacks).reshape(context.info.shape)


@rule(layers.ScatterNd)
def lower_scatter_rank(context: MatchContext[layers.ScatterNd]) -> Replacement:
    """Merge the axes that are not indexed, and those that list the indices."""
    x, indices, updates = context.inputs
    depth = indices.shape[-1]
    if _fits(context) or not context.kind.input_enabled or depth >= MAX_KERNEL_RANK:
        return None
    x = x.reshape([*x.shape[:depth], -1])
    indices = indices.reshape([-1, depth])
    return context.rebuild(x, indices, updates.reshape(replace_at(indices.shape, 1, -1))).reshape(context.info.shape)


RULES = (
    reshape_constant,
    lower_elementwise_rank,
    lower_transpose_rank,
    lower_rank_around_axis,
    lower_gather_rank,
    lower_rank_axis_by_axis,
    lower_reduce_rank,
    lower_matmul_rank,
    lower_scatter_rank,
)
