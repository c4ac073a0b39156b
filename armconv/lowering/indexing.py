"""Reading and writing at indices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv import layers
from armconv.errors import require
from armconv.graph import Array, DataType
from armconv.layers import ArgMinMaxFunction, ComparisonOperation, ReduceOperation, ScatterNdFunction
from armconv.layers.rules import replace_at
from armconv.lowering import arithmetic, logic, reduction, shaping
from armconv.lowering.tensor import Tensor, check_size

MAX_TOP_K = 64
_MAX_SCATTER_REPEATS = 64
_MAX_SCATTER_PAIRS = 2**24


def wrap_negative(indices: Tensor, size: int | Array) -> Tensor:
    """Count negative indices from the end. CpuAcc does not, and returns zeros for them."""
    if indices.is_constant:
        values = indices.value
        require(((values >= -size) & (values < size)).all(), f"an index is outside an axis of size {size}")
        return indices.builder.constant(np.where(values < 0, values + size, values).astype(np.int32))
    return indices - arithmetic.clip(indices, -1, 0) * size


def gather(x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """Take slices of x along an axis, as np.take. Computed indices must not be negative.

    The first `batch_dims` axes are shared by x and the indices, and each batch has its own indices.
    """
    axis = x.axis(axis)
    length = x.shape[axis]
    shape = replace_at(x.shape, axis, *indices.shape[batch_dims:])
    if indices.is_constant:
        indices = wrap_negative(indices, length)
    if batch_dims:
        fits = batch_dims <= axis and x.shape[:batch_dims] == indices.shape[:batch_dims]
        require(
            fits, f"{list(x.shape)} and {list(indices.shape)} do not share {batch_dims} batch axes before axis {axis}"
        )
        batch = math.prod(x.shape[:batch_dims])
        between = math.prod(x.shape[batch_dims:axis])
        starts = np.arange(batch * between).reshape(batch, between, 1) * length
        rows = x.reshape([batch * between * length, -1])
        return gather(rows, indices.reshape([batch, 1, -1]) + starts).reshape(shape)
    if indices.is_constant and indices.size:
        flat = indices.value.ravel()
        step = int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step and (np.diff(flat) == step).all():
            # Evenly spaced indices are a slice.
            kept = range(int(flat[0]), int(flat[-1]) + (1 if step > 0 else -1), step)
            return shaping.slice_ranges(x, replace_at(list(map(range, x.shape)), axis, kept)).reshape(shape)
    return x.apply(layers.Gather(axis), indices.reshape([indices.size])).reshape(shape)


def ravel_indices(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """Turn index tuples along the last axis into positions in the flattened axes, as np.ravel_multi_index."""
    terms = [column * math.prod(sizes[axis + 1 :]) for axis, column in enumerate(shaping.unstack(indices, -1))]
    return sum(terms[1:], terms[0])


def _flat_indices(indices: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """As `ravel_indices`, for indices that may be negative."""
    return ravel_indices(wrap_negative(indices, np.array(sizes)), sizes)


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """Take the slices of x that the index tuples along the last axis of `indices` point to."""
    end = batch_dims + indices.shape[-1]
    require(batch_dims < end <= x.rank, f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}")
    flat = x.reshape([*x.shape[:batch_dims], math.prod(x.shape[batch_dims:end]), *x.shape[end:]])
    return gather(flat, _flat_indices(indices, x.shape[batch_dims:end]), batch_dims, batch_dims)


def element_positions(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The position in flattened x of each element that `gather_elements` reads."""
    axis = x.axis(axis)
    fits = indices.rank == x.rank and all(i == axis or indices.shape[i] <= x.shape[i] for i in range(x.rank))
    require(fits, f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}")
    strides = [math.prod(x.shape[other + 1 :]) for other in range(x.rank)]
    grids = np.indices(indices.shape, np.int32, sparse=True)
    base = sum((grids[other] * strides[other] for other in range(x.rank) if other != axis), np.zeros((), np.int32))
    return wrap_negative(indices, x.shape[axis]) * strides[axis] + base


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Take one element of x for each index along an axis, as np.take_along_axis."""
    return gather(x.reshape([-1]), element_positions(x, indices, axis))


def one_hot(indices: Tensor, depth: int, on: Tensor, off: Tensor, axis: int = -1) -> Tensor:
    """A new axis of `depth` values for each index: `on` at that index, and `off` elsewhere.

    An index outside [0, depth) gives a row of `off`.
    """
    column = shaping.unsqueeze(indices, [axis])
    check_size([indices.size, depth])
    positions = np.arange(depth).reshape(replace_at((1,) * column.rank, column.axis(axis), depth))
    return logic.select(logic.compare(column, ComparisonOperation.Equal, positions), on, off)


def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, function: ScatterNdFunction = ScatterNdFunction.Update
) -> Tensor:
    """Write the updates into x at the index tuples, or combine them with what is there."""
    return x.apply(layers.ScatterNd(function), indices, updates.reshape(updates.shape or [1])) if updates.size else x


def spelled_out_scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, function: ScatterNdFunction | None) -> Tensor:
    """Compute `scatter_nd` without a ScatterNd layer. A function of None multiplies."""
    sizes = x.shape[: indices.shape[-1]]
    flat_indices = _flat_indices(indices, sizes).reshape([-1])
    rows = x.reshape([math.prod(sizes), -1])
    changes = updates.reshape([flat_indices.size, -1])
    if not flat_indices.is_constant:
        return _scatter_at_computed_rows(rows, flat_indices, changes, function).reshape(x.shape)
    positions = flat_indices.value
    if function is ScatterNdFunction.Update:
        return _replace_rows(rows, positions, changes).reshape(x.shape)
    pending = np.arange(len(positions))
    repeats = np.bincount(positions).max()
    require(
        repeats <= _MAX_SCATTER_REPEATS,
        f"it updates one place too many times: {repeats}, and the limit is {_MAX_SCATTER_REPEATS}",
    )
    # Each round applies the first pending update of every place.
    while pending.size:
        places, firsts = np.unique(positions[pending], return_index=True)
        old = gather(rows, x.builder.constant(places))
        new = gather(changes, x.builder.constant(pending[firsts]))
        rows = _replace_rows(rows, places, old.combine(_SCATTER_KINDS[function], new))
        pending = np.delete(pending, firsts)
    return rows.reshape(x.shape)


_SCATTER_KINDS = {
    ScatterNdFunction.Add: layers.Addition(),
    ScatterNdFunction.Sub: layers.Subtraction(),
    ScatterNdFunction.Max: layers.Maximum(),
    ScatterNdFunction.Min: layers.Minimum(),
    None: layers.Multiplication(),
}


# How the updates of one place are combined.
_SCATTER_REDUCTIONS = {
    ScatterNdFunction.Add: ReduceOperation.Sum,
    ScatterNdFunction.Sub: ReduceOperation.Sum,
    ScatterNdFunction.Max: ReduceOperation.Max,
    ScatterNdFunction.Min: ReduceOperation.Min,
    None: ReduceOperation.Prod,
}


def _scatter_at_computed_rows(
    rows: Tensor, positions: Tensor, changes: Tensor, function: ScatterNdFunction | None
) -> Tensor:
    """Scatter by comparing every position with every row, so that repeated positions all count."""
    row_count, width = rows.shape
    is_update = function is ScatterNdFunction.Update
    pairs = row_count * positions.size * (1 if is_update else width)
    require(
        pairs <= _MAX_SCATTER_PAIRS,
        f"scattering at computed indices compares {pairs:,} pairs here, and the limit is {_MAX_SCATTER_PAIRS:,}",
    )
    every_row = np.arange(row_count).reshape(-1, 1)
    if is_update:
        # The last update wins, and ArgMax finds the first. A final column stands for "no update".
        hits = logic.compare(shaping.flip(positions, [0]), ComparisonOperation.Equal, every_row)
        scores = shaping.pad(arithmetic.to_float(hits), [(0, 0), (0, 1)], 0.5)
        from_end = reduction.arg_extreme(scores, ArgMinMaxFunction.Max, 1)
        is_untouched = arithmetic.clip(from_end - (positions.size - 1), 0, 1)
        sources = (positions.size - 1) - from_end + is_untouched * (every_row.ravel() + positions.size + 1)
        return gather(shaping.concat([changes, rows], 0), sources)
    operation = _SCATTER_REDUCTIONS[function]
    is_extreme = operation in (ReduceOperation.Max, ReduceOperation.Min)
    # The old value changes no extreme. The limits of Signed32 would not survive the way through float32.
    if is_extreme:
        neutral = shaping.unsqueeze(rows, [1])
    else:
        neutral = changes.constant_like(1 if operation is ReduceOperation.Prod else 0)
    hits = logic.compare(positions.reshape([1, -1, 1]), ComparisonOperation.Equal, every_row.reshape(-1, 1, 1))
    terms = logic.select(hits, changes, neutral)
    updated = rows.combine(_SCATTER_KINDS[function], reduction.reduce(terms, operation, [1]))
    if not is_extreme or not rows.dtype.is_float:
        return updated
    # CpuRef's maximum of nothing but -inf is finite, which would change a row without updates.
    any_hit = reduction.reduce(arithmetic.to_float(hits), ReduceOperation.Max, [1])
    return logic.select(logic.compare(any_hit, ComparisonOperation.Greater, 0), updated, rows)


def _replace_rows(rows: Tensor, positions: Array, changes: Tensor) -> Tensor:
    if (np.diff(positions) == 1).all():
        before = shaping.index(rows, slice(int(positions[0])))
        after = shaping.index(rows, slice(int(positions[-1]) + 1, None))
        return shaping.concat([before, changes, after], 0)
    sources = np.arange(rows.shape[0])
    sources[positions] = rows.shape[0] + np.arange(len(positions))
    return gather(shaping.concat([rows, changes], 0), rows.builder.constant(sources))


def top_k(x: Tensor, count: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `count` largest or smallest values along an axis, and their indices: best first, and ties in order.

    Arm NN cannot sort, so each round finds the best value and masks it.
    """
    axis = x.axis(axis)
    require(0 < count <= x.shape[axis], f"k must be from 1 to {x.shape[axis]}, not {count}")
    if x.is_constant:
        order = np.argsort(-x.value if largest else x.value, axis, kind="stable").take(range(count), axis)
        return x.constant_like(np.take_along_axis(x.value, order, axis)), x.builder.constant(order)
    require(count <= MAX_TOP_K, f"Arm NN cannot sort: k may be at most {MAX_TOP_K}, not {count}")
    real = arithmetic.to_float(x)
    # Kept finite, so that a value already taken loses even to one that was -inf.
    keys = arithmetic.maximum(real if largest else -real, -arithmetic.FLOAT_MAX)
    positions = np.arange(x.shape[axis]).reshape(replace_at((1,) * x.rank, axis, -1))
    found = [reduction.arg_extreme(keys, ArgMinMaxFunction.Max, axis, keep_dims=True)]
    while len(found) < count:
        distance = arithmetic.absolute(arithmetic.cast(found[-1], DataType.Float32) - positions)
        # -inf at the position just found, and +inf elsewhere.
        ceiling = arithmetic.linear(arithmetic.clip(distance, 0, 1), 2, -1) * math.inf
        keys = arithmetic.minimum(keys, ceiling)
        found.append(reduction.arg_extreme(keys, ArgMinMaxFunction.Max, axis, keep_dims=True))
    indices = shaping.concat(found, axis)
    if count == 1:
        return reduction.reduce(x, ReduceOperation.Max if largest else ReduceOperation.Min, [axis], True), indices
    return gather_elements(x, indices, axis), indices
