"""Reading at indices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Array
from armconv.ir.layers import ComparisonOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, logic, shaping
from armconv.ir.lowering.tensor import Tensor, check_size, never_overflows


@never_overflows
def wrap_negative(indices: Tensor, size: int | Array) -> Tensor:
    """Count negative indices from the end. CpuAcc does not, and returns zeros for them."""
    if indices.has_value:
        values = indices.value
        require(((values >= -size) & (values < size)).all(), f"an index is outside an axis of size {size}")
        return indices.builder.constant(np.where(values < 0, values + size, values).astype(np.int32))
    # In the other order, releases from 24.05 on would need a workaround between the two.
    return indices - arithmetic.maximum(arithmetic.minimum(indices, 0), -1) * size


@never_overflows
def gather(x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """Take slices of x along an axis, as np.take. Computed indices must not be negative.

    The first `batch_dims` axes are shared by x and the indices, and each batch has its own indices.
    """
    axis = x.axis(axis)
    length = x.shape[axis]
    shape = replace_at(x.shape, axis, *indices.shape[batch_dims:])
    if indices.has_value:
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
    if indices.has_value and indices.size:
        flat = indices.value.ravel()
        step = int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step and (np.diff(flat) == step).all():
            # Evenly spaced indices are a slice.
            kept = range(int(flat[0]), int(flat[-1]) + (1 if step > 0 else -1), step)
            return shaping.slice_ranges(x, replace_at(list(map(range, x.shape)), axis, kept)).reshape(shape)
    return x.apply(layers.Gather(axis), indices.reshape([indices.size])).reshape(shape)


def ravel_indices(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """Turn index tuples along the last axis into positions in the flattened axes, as np.ravel_multi_index."""
    return ravel_columns(shaping.unstack(indices, -1), sizes)


def ravel_columns(columns: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """As `ravel_indices`, with the indices of each axis in a tensor of their own."""
    with columns[0].builder.integers_of(None):
        terms = [column * math.prod(sizes[axis + 1 :]) for axis, column in enumerate(columns)]
        return sum(terms[1:], terms[0])


def ravel_or_drop(columns: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """As `ravel_columns`, but an index outside its axis gives a position that `scatter_rows` leaves out."""
    if len(columns) == 1:
        return columns[0]
    inside = [arithmetic.clip(column, 0, size - 1) for column, size in zip(columns, sizes, strict=True)]
    positions = ravel_columns(inside, sizes)
    for column, clamped in zip(columns, inside, strict=True):
        is_outside = arithmetic.square(arithmetic.clip(column - clamped, -1, 1))
        positions = positions - is_outside * math.prod(sizes)
    return positions


def flat_indices(indices: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """As `ravel_indices`, for indices that may be negative."""
    return ravel_indices(wrap_negative(indices, np.array(sizes)), sizes)


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """Take the slices of x that the index tuples along the last axis of `indices` point to."""
    end = batch_dims + indices.shape[-1]
    require(batch_dims < end <= x.rank, f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}")
    flat = x.reshape([*x.shape[:batch_dims], math.prod(x.shape[batch_dims:end]), *x.shape[end:]])
    return gather(flat, flat_indices(indices, x.shape[batch_dims:end]), batch_dims, batch_dims)


@never_overflows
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


@never_overflows
def reverse_sequences(x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    """Reverse the first `length` steps of each sequence of the batch."""
    batch = x.axis(batch_axis)
    time = x.axis(time_axis)
    require(batch != time, f"its batch and time axes are both {batch}")
    order = [batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    positions = np.arange(x.shape[time])
    ends = lengths.reshape([x.shape[batch], 1])
    # 1 inside a sequence, where position p reads length - 1 - p, and 0 after it.
    reversing = arithmetic.clip(ends - positions, 0, 1)
    sources = reversing * (ends - (2 * positions + 1)) + positions
    return gather(x.transpose(order), sources, 1, 1).transpose(np.argsort(order).tolist())
