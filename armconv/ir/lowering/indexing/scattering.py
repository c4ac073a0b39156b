"""Writing at indices. Every form only selects and combines, so NaN or an infinity stays in the place it was sent to.

Throughout, a function of None multiplies.
"""

from __future__ import annotations

import math

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Array, DataType
from armconv.ir.layers import ArgMinMaxFunction, ComparisonOperation, ReduceOperation, ScatterNdFunction
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, logic, matrices, reduction, shaping
from armconv.ir.lowering.indexing.gathering import (
    element_positions,
    flat_indices,
    gather,
    gather_elements,
    wrap_negative,
)
from armconv.ir.lowering.indexing.sorting import MAX_LENGTH, top_k
from armconv.ir.lowering.tensor import Tensor, check_size, never_overflows
from armconv.ir.lowering.value_ranges import value_range

# Up to this many updates of one place at constant indices, each has a round of layers.
_MAX_ROUNDS = 8
# Up to this many pairs of a place and an update, all are compared. Beyond it, sorting the updates is cheaper.
_MAX_PAIRS = 2**21

_KINDS = {
    ScatterNdFunction.Add: layers.Addition(),
    ScatterNdFunction.Sub: layers.Subtraction(),
    ScatterNdFunction.Max: layers.Maximum(),
    ScatterNdFunction.Min: layers.Minimum(),
    None: layers.Multiplication(),
}
SCATTER_FUNCTIONS = {
    ReduceOperation.Sum: ScatterNdFunction.Add,
    ReduceOperation.Max: ScatterNdFunction.Max,
    ReduceOperation.Min: ScatterNdFunction.Min,
    ReduceOperation.Prod: None,
}
# How the updates of one place are combined.
_REDUCTIONS = {function: each for each, function in SCATTER_FUNCTIONS.items()} | {
    ScatterNdFunction.Sub: ReduceOperation.Sum
}


def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, function: ScatterNdFunction | None = ScatterNdFunction.Update
) -> Tensor:
    """Write the updates into x at the index tuples, or combine them with what is there."""
    if not updates.size:
        return x
    if function is None:
        return spelled_out_scatter_nd(x, indices, updates, function)
    return x.apply(layers.ScatterNd(function), indices, updates.reshape(updates.shape or [1]))


def spelled_out_scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, function: ScatterNdFunction | None) -> Tensor:
    """Compute `scatter_nd` without a ScatterNd layer."""
    if x.info.is_scaled and function in (ScatterNdFunction.Add, ScatterNdFunction.Sub, None):
        # The updates of one place are combined in steps, and only the last may round or saturate.
        real = spelled_out_scatter_nd(arithmetic.to_float(x), indices, arithmetic.to_float(updates), function)
        return arithmetic.convert_to(real, x.info)
    sizes = x.shape[: indices.shape[-1]]
    positions = flat_indices(indices, sizes).reshape([-1])
    rows = x.reshape([math.prod(sizes), -1])
    return scatter_rows(rows, positions, updates.reshape([positions.size, -1]), function).reshape(x.shape)


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, function: ScatterNdFunction | None
) -> Tensor:
    """Write or combine an update into x for each index along an axis, as np.put_along_axis. It may be negative."""
    axis = x.axis(axis)
    fills_other_axes = indices.rank == x.rank and replace_at(indices.shape, axis) == replace_at(x.shape, axis)
    if indices.has_value or not fills_other_axes or not updates.size:
        positions = element_positions(x, indices, axis).reshape([indices.size, 1])
        return scatter_nd(x.reshape([x.size]), positions, updates.reshape([updates.size]), function).reshape(x.shape)
    # Exporters repeat the indices across a row that moves as a whole.
    if isinstance(indices.kind, layers.Tile):
        source = indices.operands[0]
        if all(size in (1, full) for size, full in zip(source.shape, indices.shape, strict=True)):
            indices = source if source.shape[axis] == indices.shape[axis] else indices
    # Each line along the axis is a scatter of its own.
    lines = [other for other in range(x.rank) if other != axis and indices.shape[other] > 1]
    order = [*lines, axis, *(other for other in range(x.rank) if other != axis and other not in lines)]
    batch = math.prod(x.shape[other] for other in lines)
    positions = wrap_negative(indices, x.shape[axis]).transpose(order).reshape([batch, -1])
    changes = updates.transpose(order).reshape([*positions.shape, -1])
    moved = x.transpose(order)
    rows = _scatter_batches(moved.reshape([batch, x.shape[axis], -1]), positions, changes, function)
    return rows.reshape(moved.shape).transpose(np.argsort(order).tolist())


def scatter_rows(rows: Tensor, positions: Tensor, changes: Tensor, function: ScatterNdFunction | None) -> Tensor:
    """Write or combine each row of `changes` into the row at its position. A position outside the rows is left out."""
    if positions.has_value:
        kept = np.flatnonzero((positions.value >= 0) & (positions.value < rows.shape[0]))
        if not kept.size:
            return rows
        places = positions.value[kept]
        if function is ScatterNdFunction.Update:
            return _replace_rows(rows, places, gather(changes, rows.builder.constant(kept)))
        if np.bincount(places).max() <= _MAX_ROUNDS and rows.dtype is not DataType.Boolean:
            return _combine_by_rounds(rows, places, gather(changes, rows.builder.constant(kept)), function)
    scattered = _scatter_batches(rows.with_rank(3), positions.with_rank(2), changes.with_rank(3), function)
    return scattered.reshape(rows.shape)


def reduce_segments(data: Tensor, ids: Tensor, count: int, operation: ReduceOperation) -> Tensor:
    """Combine the slices of `data` that have the same id, into `count` segments. A negative id is left out.

    A segment without members holds 0 for Sum, 1 for Prod, and the lowest or highest finite number for Max or Min.
    """
    require(data.shape[: ids.rank] == ids.shape, f"ids of {list(ids.shape)} do not fit data of {list(data.shape)}")
    require(count >= 0, f"it cannot have {count} segments")
    require(not ids.has_value or (ids.value < count).all(), f"an index is outside its {count} places")
    shape = [count, *data.shape[ids.rank :]]
    check_size(shape, 8)
    changes = data.reshape([ids.size, math.prod(shape[1:])])
    is_float_sum = operation is ReduceOperation.Sum and data.dtype.is_float
    # A product with a matrix of 0 and 1 is fastest, but 0 * inf is NaN.
    if is_float_sum and 0 < count * ids.size <= _MAX_PAIRS and not ids.has_value and value_range(data.slot).is_finite:
        belongs = logic.compare(ids.reshape([1, -1]), ComparisonOperation.Equal, np.arange(count).reshape(-1, 1))
        return matrices.matmul(arithmetic.to_float(belongs), changes).reshape(shape)
    empty = shaping.broadcast_to(_neutral(changes, operation), [count, changes.shape[1]])
    if not empty.size or not changes.size:
        return empty.reshape(shape)
    return scatter_rows(empty, ids.reshape([-1]), changes, SCATTER_FUNCTIONS[operation]).reshape(shape)


def _neutral(like: Tensor, operation: ReduceOperation) -> Tensor:
    limits = np.finfo(np.float32) if like.dtype.is_float else np.iinfo(np.int32)
    neutrals = {
        ReduceOperation.Sum: 0,
        ReduceOperation.Prod: 1,
        ReduceOperation.Max: limits.min,
        ReduceOperation.Min: limits.max,
    }
    return like.constant_like(np.asarray(neutrals[operation]))


def _replace_rows(rows: Tensor, positions: Array, changes: Tensor) -> Tensor:
    if (np.diff(positions) == 1).all():
        before = shaping.index(rows, slice(int(positions[0])))
        after = shaping.index(rows, slice(int(positions[-1]) + 1, None))
        return shaping.concat([before, changes, after], 0)
    sources = np.arange(rows.shape[0])
    sources[positions] = rows.shape[0] + np.arange(len(positions))
    return gather(shaping.concat([rows, changes], 0), rows.builder.constant(sources))


def _combine_by_rounds(rows: Tensor, positions: Array, changes: Tensor, function: ScatterNdFunction | None) -> Tensor:
    """Each round applies the first pending update of every place."""
    pending = np.arange(len(positions))
    while pending.size:
        places, firsts = np.unique(positions[pending], return_index=True)
        old = gather(rows, rows.builder.constant(places))
        new = gather(changes, rows.builder.constant(pending[firsts]))
        rows = _replace_rows(rows, places, old.combine(_KINDS[function], new))
        pending = np.delete(pending, firsts)
    return rows


def _scatter_batches(rows: Tensor, positions: Tensor, changes: Tensor, function: ScatterNdFunction | None) -> Tensor:
    """As `scatter_rows`, with a first axis in all three tensors for scatters that have nothing in common."""
    _, row_count, width = rows.shape
    is_update = function is ScatterNdFunction.Update
    if rows.dtype is DataType.Boolean and not is_update:
        numbers = _scatter_batches(arithmetic.to_float(rows), positions, arithmetic.to_float(changes), function)
        return logic.compare(numbers, ComparisonOperation.Greater, 0)
    require(row_count <= MAX_LENGTH, f"it scatters into {row_count:,} places, and the limit is {MAX_LENGTH:,}")
    # Known bounds let a release without Cast turn the positions into floats.
    positions = arithmetic.clip(positions, -1, row_count)
    pairs = row_count * positions.size * (1 if is_update else width)
    if positions.has_value or (pairs > _MAX_PAIRS and positions.shape[1] > _MAX_ROUNDS):
        return _scatter_by_sorting(rows, positions, changes, function)
    if is_update:
        return _replace_by_comparing(rows, positions, changes)
    return _combine_by_comparing(rows, positions, changes, function)


@never_overflows
def _replace_by_comparing(rows: Tensor, positions: Tensor, changes: Tensor) -> Tensor:
    """Each row looks through all the positions for its last update."""
    count = positions.shape[1]
    every_row = np.arange(rows.shape[1])
    backwards = shaping.unsqueeze(shaping.flip(arithmetic.to_float(positions), [1]), [1])
    distances = arithmetic.squared_difference(backwards, every_row.reshape(-1, 1))
    # The last update wins, and ArgMin finds the first. A final column stands for "no update".
    from_end = reduction.arg_extreme(shaping.pad(distances, [(0, 0), (0, 0), (0, 1)], 0.5), ArgMinMaxFunction.Min, 2)
    is_untouched = arithmetic.clip(from_end - (count - 1), 0, 1)
    return _replace_from(rows, changes, (count - 1) - from_end + is_untouched, is_untouched)


@never_overflows
def _replace_from(rows: Tensor, changes: Tensor, sources: Tensor, is_untouched: Tensor) -> Tensor:
    """Replace each row with the change that `sources` names, where `is_untouched` is 0 and not 1."""
    if rows.dtype.is_integer:
        # Several releases cannot join integers.
        kept = shaping.unsqueeze(is_untouched, [2])
        return kept * rows + (1 - kept) * gather(changes, sources, 1, batch_dims=1)
    own_places = np.arange(rows.shape[1]) + changes.shape[1]
    places = sources + is_untouched * (own_places - sources)
    return gather(shaping.concat([changes, rows], 1), places, 1, batch_dims=1)


def _combine_by_comparing(
    rows: Tensor, positions: Tensor, changes: Tensor, function: ScatterNdFunction | None
) -> Tensor:
    """Each row combines all the updates, with a neutral value in place of those for other rows."""
    operation = _REDUCTIONS[function]
    is_extreme = operation in (ReduceOperation.Max, ReduceOperation.Min)
    # The old value changes no extreme.
    neutral = shaping.unsqueeze(rows, [2]) if is_extreme else _neutral(changes, operation)
    every_row = np.arange(rows.shape[1]).reshape(-1, 1, 1)
    hits = logic.compare(shaping.unsqueeze(positions, [1, 3]), ComparisonOperation.Equal, every_row)
    terms = logic.select(hits, shaping.unsqueeze(changes, [1]), neutral)
    updated = rows.combine(_KINDS[function], reduction.reduce(terms, operation, [2]))
    if not is_extreme or not rows.dtype.is_float:
        return updated
    # CpuRef's maximum of nothing but -inf is finite, which would change a row without updates.
    any_hit = reduction.reduce(arithmetic.to_float(hits), ReduceOperation.Max, [2])
    return logic.select(logic.compare(any_hit, ComparisonOperation.Greater, 0), updated, rows)


def _scatter_by_sorting(rows: Tensor, positions: Tensor, changes: Tensor, function: ScatterNdFunction | None) -> Tensor:
    """Sort the updates by position and combine each run of them. Each row then searches for the end of its run."""
    ascending, order = top_k(positions, positions.shape[1], largest=False)
    changes = gather(changes, order, 1, batch_dims=1)
    every_row = np.arange(rows.shape[1], dtype=np.int32).reshape(1, -1)
    last = _last_at_most(ascending, every_row)
    found = gather_elements(ascending, last, 1)
    if function is ScatterNdFunction.Update:
        return _replace_from(rows, changes, last, arithmetic.square(arithmetic.clip(found - every_row, -1, 1)))
    is_hit = logic.compare(found, ComparisonOperation.Equal, every_row)
    totals = gather(_scan_runs(changes, ascending, function), last, 1, batch_dims=1)
    return logic.select(shaping.unsqueeze(is_hit, [2]), rows.combine(_KINDS[function], totals), rows)


@never_overflows
def _last_at_most(ascending: Tensor, wanted: Array) -> Tensor:
    """By binary search, the index of the last number in each sorted list that is at most each wanted one, or 0."""
    batch, length = ascending.shape
    found = ascending.builder.full([batch, wanted.size], np.int32(0))
    for bit in reversed(range((length - 1).bit_length())):
        probe = arithmetic.minimum(found + (1 << bit), length - 1)
        is_at_most = arithmetic.clip((wanted + 1) - gather(ascending, probe, 1, batch_dims=1), 0, 1)
        found = arithmetic.maximum(found, probe * is_at_most)
    return found


def _scan_runs(changes: Tensor, ascending: Tensor, function: ScatterNdFunction | None) -> Tensor:
    """Combine each update with those before it that have the same position, doubling the reach in each round."""
    kind = _KINDS[SCATTER_FUNCTIONS[_REDUCTIONS[function]]]
    positions = shaping.unsqueeze(arithmetic.to_float(ascending), [2])
    for bit in range((changes.shape[1] - 1).bit_length()):
        # No position is -2.
        same_run = logic.compare(positions, ComparisonOperation.Equal, shaping.shift(positions, 1, 1 << bit, -2))
        changes = logic.select(same_run, shaping.shift(changes, 1, 1 << bit, 0).combine(kind, changes), changes)
    return changes
