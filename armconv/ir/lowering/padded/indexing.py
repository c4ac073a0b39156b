"""Masks, gathers and scatters, where a tensor or its indices are padded."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from armconv.base.errors import require
from armconv.base.targets import MAX_LISTED
from armconv.ir.graph import DataType, OutputSlot
from armconv.ir.layers import ComparisonOperation
from armconv.ir.layers.ordering import TruePositions
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, indexing, logic, reduction, shaping
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.sizes import Size
from armconv.ir.lowering.padded.tensor import data_of, filled, is_constant, sizes_of, stretch, variable_axes, with_sizes
from armconv.ir.lowering.tensor import Builder, Tensor
from armconv.ir.lowering.value_ranges import value_range

# Writes updates into a tensor at index tuples, as one of the format's scatters does.
Scatter = Callable[[Tensor, Tensor, Tensor], Tensor]


def true_positions(mask: Tensor) -> Tensor:
    """The positions of the true elements in the mask's flattened data."""

    def compute() -> Tensor:
        flat = filled(mask, False).reshape([-1])
        found, count = flat.builder.add_multiple(TruePositions(), flat)
        return with_sizes(found, [Size.held_by(count, 0, flat.size)])

    return mask.builder.once(("true positions", data_of(mask).slot, sizes_of(mask)), compute)


def argwhere(x: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, a row for each, as np.argwhere."""
    data = data_of(x)
    require(data.size <= MAX_LISTED, f"it chooses among {data.size:,} elements, and the limit is {MAX_LISTED:,}")
    if is_constant(x):
        return x.builder.constant(np.argwhere(x.value))
    require(data.rank and data.size, f"it needs a tensor with axes and elements, not the shape {list(data.shape)}")

    def compute() -> Tensor:
        is_boolean = data.dtype is DataType.Boolean
        mask = x if is_boolean else with_sizes(logic.compare(data, ComparisonOperation.NotEqual, 0), sizes_of(x))
        found = true_positions(mask)
        coordinates = shaping.stack(unravel(data_of(found), data.shape), 1)
        _masks(x.builder)[coordinates.slot] = mask
        return with_sizes(coordinates, [*sizes_of(found), Size(data.rank)])

    return x.builder.once(("argwhere", data.slot, sizes_of(x)), compute)


def _masks(builder: Builder) -> dict[OutputSlot, Tensor]:
    """For each result of `argwhere`, its mask."""
    return builder.once("masks", dict)


def unravel(flat: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """The coordinate along each axis for positions in a flattened tensor, as np.unravel_index."""
    coordinates = []
    for axis in range(1, len(shape)):
        stride = math.prod(shape[axis:])
        coordinate = flat / stride if stride > 1 else flat
        coordinates.append(coordinate)
        flat = flat - coordinate * stride
    return [*coordinates, flat]


def _inside(indices: Tensor, size: Size) -> Tensor:
    """Indices counted from the front, and moved into an axis of this size, as those that are padding may not be."""
    builder = indices.builder

    def compute() -> Tensor:
        bounds = value_range(indices.slot)
        result = indices
        if bounds.low < 0:
            result = arithmetic.relu(indices - arithmetic.clip(indices, -1, 0) * size.tensor(builder).reshape([]))
        if bounds.low >= 0 and size.is_fixed and bounds.high < size.constant:
            return result
        return arithmetic.minimum(result, sizes.maximum(size - 1, Size(0)).tensor(builder).reshape([]))

    return builder.once(("inside", indices.slot, size), compute)


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Take slices of x along an axis, as np.take."""
    data = data_of(x)
    axis = data.axis(axis)
    size = sizes_of(x)[axis]
    index_data = data_of(indices)
    if not (is_constant(indices) and size.is_fixed):
        index_data = _inside(index_data, size)
    return with_sizes(indexing.gather(data, index_data, axis), replace_at(sizes_of(x), axis, *sizes_of(indices)))


def compress(x: Tensor, condition: Tensor, axis: int) -> Tensor:
    """Keep the slices along an axis for which a vector is true, as np.compress."""
    return gather(x, true_positions(condition), axis)


def _flat_indices(x: Tensor, indices: Tensor) -> Tensor:
    """For index tuples along the last axis, the position in as many of the first axes of x's data, flattened."""
    depth = sizes_of(indices)[-1]
    fits = depth.is_fixed and 0 < depth.constant <= data_of(x).rank
    require(fits, f"indices of shape {list(data_of(indices).shape)} do not fit {list(data_of(x).shape)}")
    columns = x.builder.once(("columns", data_of(indices).slot), lambda: shaping.unstack(data_of(indices), -1))
    flat = _inside(columns[0], sizes_of(x)[0])
    for axis, column in enumerate(columns[1:], 1):
        flat = flat * data_of(x).shape[axis] + _inside(column, sizes_of(x)[axis])
    return flat


def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    """Take the slices of x that the index tuples along the last axis of `indices` point to."""
    flat = _flat_indices(x, indices)
    data = data_of(x)
    depth = data_of(indices).shape[-1]
    rows = data.reshape([math.prod(data.shape[:depth]), *data.shape[depth:]])
    return with_sizes(indexing.gather(rows, flat), [*sizes_of(indices)[:-1], *sizes_of(x)[depth:]])


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Take one element of x for each index along an axis, as np.take_along_axis."""
    axis = data_of(x).axis(axis)
    for other in variable_axes(x) + variable_axes(indices):
        # Along the other axes x is at least as long as the indices, and only its start is read.
        x = x if other == axis else stretch(x, other, sizes_of(indices)[other])
    inside = _inside(data_of(indices), sizes_of(x)[axis])
    return with_sizes(indexing.gather_elements(data_of(x), inside, axis), sizes_of(indices))


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, scatter: Scatter, replaces: bool) -> Tensor:
    """Write updates into x at index tuples with `scatter`, which `replaces` or combines. Padding writes nothing."""
    flat = _flat_indices(x, indices)
    data = data_of(x)
    *listed, depth = sizes_of(indices)
    row_shape = data.shape[depth.constant :]
    require(data_of(updates).rank == len(listed) + len(row_shape), "its updates do not fit its indices")
    for axis, size in enumerate([*listed, *sizes_of(x)[depth.constant :]]):
        updates = stretch(updates, axis, size)
    mask = _masks(x.builder).get(data_of(indices).slot)
    is_whole_mask = mask is not None and sizes_of(true_positions(mask)) == tuple(listed)
    if mask is not None and is_whole_mask and replaces and sizes_of(mask) == sizes_of(x)[: depth.constant]:
        return _assign(x, mask, data_of(updates))
    # One more row takes what the padding writes.
    rows = data.reshape([-1, *row_shape])
    count = rows.shape[0]
    longer = shaping.pad(rows, replace_at([(0, 0)] * rows.rank, 0, (0, 1)))
    places = filled(with_sizes(flat, listed), count)
    written = scatter(longer, shaping.unsqueeze(places, [-1]), data_of(updates))
    return with_sizes(shaping.along(written, 0, slice(count)).reshape(data.shape), sizes_of(x))


def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int, scatter: Scatter) -> Tensor:
    """Write one update into x for each index along an axis, with `scatter`. Padding writes nothing."""
    axis = data_of(x).axis(axis)
    for each, size in enumerate(sizes_of(indices)):
        updates = stretch(updates, each, size)
        fits = each == axis or size == sizes_of(x)[each] or (size.is_fixed and sizes_of(x)[each].is_fixed)
        require(fits, f"along axis {each}, it is not clear that its indices fit the tensor that it writes to")
    data = data_of(x)
    length = data.shape[axis]
    # One more slice takes what the padding writes.
    longer = shaping.pad(data, replace_at([(0, 0)] * data.rank, axis, (0, 1)))
    places = filled(with_sizes(_inside(data_of(indices), sizes_of(x)[axis]), sizes_of(indices)), length)
    return with_sizes(shaping.along(scatter(longer, places, data_of(updates)), axis, slice(length)), sizes_of(x))


def _assign(x: Tensor, mask: Tensor, updates: Tensor) -> Tensor:
    """x[mask] = updates. The update for a place is found by counting the true elements before it."""
    data = data_of(x)
    flags = filled(mask, False)
    before = reduction.cumsum(arithmetic.cast(flags, DataType.Signed32).reshape([-1]), 0, exclusive=True)
    new = indexing.gather(updates, before).reshape(data.shape)
    condition = flags.reshape([*flags.shape, *[1] * (data.rank - flags.rank)])
    return with_sizes(logic.select(condition, new, data), sizes_of(x))
