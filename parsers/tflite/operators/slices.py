"""StableHLO's gather and scatter, which read and write a slice at each vector of start indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from armconv.base.errors import require
from armconv.ir.layers import ScatterNdFunction
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, indexing, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tflite import regions
from armconv.parsers.tflite.op import Reading, TfliteOp, operator
from armconv.parsers.tflite.storage import vector


def _axes(stored: Any, rank: int, name: str, ascending: bool = True) -> list[int]:
    """An option that lists different axes of a tensor of this rank."""
    axes: list[int] = vector(stored).tolist()
    fits = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(fits and (axes == sorted(axes) or not ascending), f"its {name} {axes} do not fit {rank} axes")
    return axes


def _starts(indices: Tensor, vector_axis: int, axes: Sequence[int]) -> tuple[dict[int, Tensor], tuple[int, ...]]:
    """The start indices for each of these axes, and the shape that all of them have."""
    require(0 <= vector_axis <= indices.rank, f"its index_vector_dim {vector_axis} does not fit {list(indices.shape)}")
    if vector_axis == indices.rank:
        indices = shaping.unsqueeze(indices, [-1])
    require(indices.shape[vector_axis] == len(axes), f"indices of {list(indices.shape)} do not fit the axes {axes}")
    return dict(zip(axes, shaping.unstack(indices, vector_axis), strict=True)), replace_at(indices.shape, vector_axis)


@operator("STABLEHLO_GATHER", reading=Reading.COPIED)
def gather(op: TfliteOp) -> Tensor:
    """Take a slice at each vector of starts, which is first clamped so that the slice fits."""
    x = op[0]
    options = op.options(tflite.StablehloGatherOptions)
    sizes = vector(options.SliceSizesAsNumpy()).tolist()
    fits = len(sizes) == x.rank and all(0 < size <= length for size, length in zip(sizes, x.shape, strict=True))
    require(fits, f"slices of {sizes} do not fit {list(x.shape)}")
    collapsed = _axes(options.CollapsedSliceDimsAsNumpy(), x.rank, "collapsed_slice_dims")
    require(all(sizes[axis] == 1 for axis in collapsed), f"it cannot collapse the axes {collapsed} of {sizes}")
    start_axes = _axes(options.StartIndexMapAsNumpy(), x.rank, "start_index_map", ascending=False)
    starts, batch_shape = _starts(op.indices(1), options.IndexVectorDim(), start_axes)
    slice_shape = [size for axis, size in enumerate(sizes) if axis not in collapsed]
    rank = len(batch_shape) + len(slice_shape)
    offset_axes = _axes(options.OffsetDimsAsNumpy(), rank, "offset_dims")
    require(len(offset_axes) == len(slice_shape), f"its offset_dims {offset_axes} do not fit slices of {slice_shape}")
    slices = _slices_at(x, starts, sizes, math.prod(batch_shape)).reshape([*batch_shape, *slice_shape])
    places = [axis for axis in range(rank) if axis not in offset_axes] + offset_axes
    return slices.transpose(np.argsort(places).tolist())


def _slices_at(x: Tensor, starts: dict[int, Tensor], sizes: Sequence[int], count: int) -> Tensor:
    """The `count` slices of these sizes, along a new first axis. They start at 0 on an axis without `starts`."""
    indexed = sorted(axis for axis in starts if sizes[axis] < x.shape[axis])
    x = shaping.slice_ranges(x, [range(x.shape[axis] if axis in indexed else sizes[axis]) for axis in range(x.rank)])
    if not indexed:
        return shaping.broadcast_to(x, [count, *sizes])
    lengths = [x.shape[axis] for axis in indexed]
    window = [sizes[axis] for axis in indexed]
    clamped = [arithmetic.clip(starts[axis], 0, x.shape[axis] - sizes[axis]).reshape([count]) for axis in indexed]
    corners = indexing.ravel_columns(clamped, lengths).reshape([count, 1])
    check_size([count, *window], 8)
    offsets = np.ravel_multi_index(tuple(np.indices(window)), lengths).ravel()
    # The indexed axes become one, where the first of them is, so that neighbouring ones need no transpose.
    first = indexed[0]
    order = [*range(first), *indexed, *(axis for axis in range(first, x.rank) if axis not in indexed)]
    rows = x.transpose(order).reshape([math.prod(x.shape[:first]), math.prod(lengths), -1])
    taken = indexing.gather(rows, corners + offsets if offsets.size > 1 else corners, 1)
    slices = taken.move_axis(1, 0).reshape([count, *(sizes[axis] for axis in order)])
    return slices.transpose([0, *(1 + order.index(axis) for axis in range(x.rank))])


@operator("STABLEHLO_SCATTER", reading=Reading.COPIED)
def scatter(op: TfliteOp) -> Tensor:
    """Write or combine a window of updates at each vector of starts. An element that falls outside is left out."""
    require(len(op.inputs) == 3, f"it must scatter one tensor, but has {len(op.inputs)} inputs")
    options = op.options(tflite.StablehloScatterOptions)
    operation = regions.operation_of(op, options.UpdateComputationSubgraphIndex())
    x = regions.operand(op, 0, operation)
    updates = regions.operand(op, 2, operation)
    window_axes = _axes(options.UpdateWindowDimsAsNumpy(), updates.rank, "update_window_dims")
    inserted = _axes(options.InsertedWindowDimsAsNumpy(), x.rank, "inserted_window_dims")
    start_axes = _axes(options.ScatterDimsToOperandDimsAsNumpy(), x.rank, "scatter_dims_to_operand_dims", False)
    starts, batch_shape = _starts(op.indices(1), options.IndexVectorDim(), start_axes)
    listed = tuple(size for axis, size in enumerate(updates.shape) if axis not in window_axes)
    fits = listed == batch_shape and len(window_axes) + len(inserted) == x.rank
    require(fits, f"updates of {list(updates.shape)} do not fit its indices and {list(x.shape)}")
    if updates.size:
        axis_in_updates = dict(zip((axis for axis in range(x.rank) if axis not in inserted), window_axes, strict=True))
        function = ScatterNdFunction.Update if operation is None else indexing.SCATTER_FUNCTIONS[operation]
        x = _scatter_windows(x, starts, updates, axis_in_updates, function)
    return regions.result(op, x, operation)


def _scatter_windows(
    x: Tensor,
    starts: dict[int, Tensor],
    updates: Tensor,
    axis_in_updates: dict[int, int],
    function: ScatterNdFunction | None,
) -> Tensor:
    """Scatter rows, which are made of the axes of x that every window covers from end to end."""
    whole = [
        axis for axis, other in axis_in_updates.items() if axis not in starts and updates.shape[other] == x.shape[axis]
    ]
    indexed = [axis for axis in range(x.rank) if axis not in whole]
    within_rows = [axis_in_updates[axis] for axis in whole]
    # These keep their order, in which LiteRT lets the last update of a place win.
    across_rows = [axis for axis in range(updates.rank) if axis not in within_rows]
    grid = [updates.shape[axis] for axis in across_rows]
    starts_shape = [1 if axis in axis_in_updates.values() else updates.shape[axis] for axis in across_rows]
    columns = []
    for axis in indexed:
        column = starts[axis].reshape(starts_shape) if axis in starts else x.builder.constant(np.int32(0))
        if axis in axis_in_updates:
            place = across_rows.index(axis_in_updates[axis])
            offsets = np.arange(grid[place]).reshape(replace_at([1] * len(grid), place, -1))
            # Clamped, so that the sum cannot overflow.
            column = arithmetic.clip(column, -grid[place], x.shape[axis]) + offsets
        columns.append(column)
    lengths = [x.shape[axis] for axis in indexed]
    positions = indexing.ravel_or_drop(columns, lengths) if columns else x.builder.constant(np.int32(0))
    moved = x.transpose([*indexed, *whole])
    changes = updates.transpose([*across_rows, *within_rows]).reshape([math.prod(grid), -1])
    positions = shaping.broadcast_to(positions, grid).reshape([-1])
    rows = indexing.scatter_rows(moved.reshape([math.prod(lengths), -1]), positions, changes, function)
    return rows.reshape(moved.shape).transpose(np.argsort([*indexed, *whole]).tolist())
