"""Reshaping, joining and padding, where a tensor is padded or an amount is computed from sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.layers import ComparisonOperation
from armconv.ir.layers.ordering import TruePositions
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, indexing, logic, shaping
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.lengths import bounded
from armconv.ir.lowering.padded.sizes import Size, as_size
from armconv.ir.lowering.padded.tensor import (
    Sizes,
    bounds_of,
    broadcast_sizes,
    data_of,
    describe,
    filled,
    padded_with_zeros,
    positions,
    sizes_of,
    stretch,
    variable_axes,
    with_sizes,
)
from armconv.ir.lowering.tensor import Builder, Tensor

_ONE = Size(1)


def shape_tensor(builder: Builder, axis_sizes: Sequence[Size]) -> Tensor:
    """The sizes as a vector."""
    if all(size.is_fixed for size in axis_sizes):
        return builder.constant(np.array([size.constant for size in axis_sizes], np.int64))
    return shaping.concat([size.tensor(builder) for size in axis_sizes], 0)


def transpose(x: Tensor, axes: Iterable[int]) -> Tensor:
    """x with its axes in this order."""
    data = data_of(x)
    order = list(map(data.axis, axes))
    # `indexing.scatter` knows the coordinates of a mask by their tensor, which ONNX transposes there and back.
    undoes = isinstance(data.kind, layers.Transpose) and list(np.argsort(data.kind.axes)) == order
    return with_sizes(data.operands[0] if undoes else data.transpose(order), [sizes_of(x)[axis] for axis in order])


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Drop these axes, which have size 1."""
    require(axes, "without axes, the rank of its result would depend on the data")
    dropped = set(map(data_of(x).axis, axes))
    for axis in dropped:
        require(sizes_of(x)[axis].low <= 1 <= sizes_of(x)[axis].high, f"its axis {axis} does not have size 1")
        x = stretch(x, axis, _ONE)
    kept = [size for axis, size in enumerate(sizes_of(x)) if axis not in dropped]
    return with_sizes(shaping.squeeze(data_of(x), dropped), kept)


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Insert axes of size 1, at these positions of the result."""
    data = shaping.unsqueeze(data_of(x), axes)
    result_sizes = list(sizes_of(x))
    for axis in sorted(map(data.axis, axes)):
        result_sizes.insert(axis, _ONE)
    return with_sizes(data, result_sizes)


def reshape(x: Tensor, shape: Sequence[Size | int]) -> Tensor:
    """x in another shape, of which one size may be -1. The padding must stay at the end of an axis."""
    own = sizes_of(x)
    target = _without_unknown(own, tuple(bounded(x.builder, as_size(size)) for size in shape))
    data = data_of(x)
    if [size for size in own if size != _ONE] == [size for size in target if size != _ONE] or not data.size:
        return with_sizes(data.reshape(bounds_of(target)), target)
    # Either side is seen as rows that each end in their padding.
    row_counts = {_row_count(each) for each in (own, target) if not all(size.is_fixed for size in each)} or {1}
    rows = row_counts.pop()
    require(
        rows and not row_counts,
        f"reshaping [{describe(own)}] to [{describe(target)}] would mix an axis whose size depends on the data "
        "with those before it",
    )
    flat = with_sizes(data.reshape([rows, -1]), [Size(rows), sizes.product(own) // rows])
    stretched = stretch(flat, 1, sizes.product(target) // rows)
    return with_sizes(data_of(stretched).reshape(bounds_of(target)), target)


def _without_unknown(own: Sizes, target: Sizes) -> Sizes:
    """The target with its -1, if it has one, worked out."""
    if Size(-1) not in target:
        return target
    remaining = list(own)
    divisor = 1
    for size in target:
        if size.is_fixed:
            divisor *= abs(size.constant)
        else:
            require(size in remaining, "its size of -1 cannot be worked out from sizes that depend on the data")
            remaining.remove(size)
    require(divisor, "its shape has both a -1 and a 0")
    return replace_at(target, target.index(Size(-1)), sizes.product(remaining) // divisor)


def _row_count(axis_sizes: Sizes) -> int:
    """The product of the sizes before the only variable one, or 0 if there are several of those."""
    first, *others = (axis for axis, size in enumerate(axis_sizes) if not size.is_fixed)
    return 0 if others else math.prod(size.constant for size in axis_sizes[:first])


def broadcast_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast x against the shape."""
    target = broadcast_sizes(x.builder, sizes_of(x), [bounded(x.builder, size) for size in shape])
    x = unsqueeze(x, range(len(target) - data_of(x).rank))
    for axis, size in enumerate(target):
        x = stretch(x, axis, size)
    return x


def split(x: Tensor, axis: int, count: int) -> list[Tensor]:
    """Split an axis of a fixed size into this many equal parts."""
    axis = data_of(x).axis(axis)
    require(sizes_of(x)[axis].is_fixed, "it splits an axis whose size depends on the data")
    parts = shaping.split(data_of(x), axis, count)
    return [with_sizes(part, replace_at(sizes_of(x), axis, Size(part.shape[axis]))) for part in parts]


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors along an axis, with the padding of all at its end."""
    parts = [part for part in parts if data_of(part).size] or parts
    axis = data_of(parts[0]).axis(axis)
    for other in range(data_of(parts[0]).rank):
        if other != axis:
            common = min((sizes_of(part)[other] for part in parts), key=lambda size: (not size.is_fixed, size.high))
            parts = [stretch(part, other, common) for part in parts]
    lengths = tuple(sizes_of(part)[axis] for part in parts)
    if [length.is_fixed for length in lengths] == [False, True] and data_of(parts[0]).dtype.is_float:
        return _appended(parts[0], parts[1], axis)
    data = shaping.concat(list(map(data_of, parts)), axis)
    if not all(length.is_fixed for length in lengths[:-1]):
        order = data.builder.once(("joined", lengths), lambda: _real_positions(data.builder, lengths))
        data = indexing.gather(data, order, axis)
    return with_sizes(data, replace_at(sizes_of(parts[0]), axis, sum(lengths, Size(0))))


def _appended(old: Tensor, new: Tensor, axis: int) -> Tensor:
    """A fixed number of elements after a variable one, as a decoder's cache grows. Zeros are the result's padding."""
    builder = old.builder
    count = sizes_of(old)[axis]
    added = data_of(new).shape[axis]
    stored = data_of(old)
    # What was cut off the end is never gathered, so the cut need not be made.
    if stored.kind == layers.Slice((0,) * stored.rank, stored.shape):
        (whole,) = stored.operands
        stored = whole if replace_at(whole.shape, axis, count.high) == stored.shape else stored
    end = stored.shape[axis]

    def find_sources() -> Tensor:
        places = positions(builder, count.high + added)
        start = count.tensor(builder)
        is_new = arithmetic.clip(places - start + 1, 0, 1)
        return arithmetic.clip(places + is_new * (-start + end), 0, end + added)

    zeros = stored.constant_like(np.zeros(replace_at(stored.shape, axis, 1)))
    joined = shaping.concat([stored, data_of(new), zeros], axis)
    data = indexing.gather(joined, builder.once(("appended", count, added, end), find_sources), axis)
    result_sizes = replace_at(sizes_of(old), axis, count + added)
    if variable_axes(old) == [axis]:
        padded_with_zeros(builder).add((data.slot, result_sizes))
    return with_sizes(data, result_sizes)


def _real_positions(builder: Builder, lengths: Sizes) -> Tensor:
    """Where the real elements are once the data of parts of these lengths are joined."""
    bounds = [length.high for length in lengths]
    part_of_each = builder.constant(np.repeat(np.arange(len(bounds), dtype=np.int32), bounds))
    place_in_part = builder.constant(np.concatenate([np.arange(bound, dtype=np.int32) for bound in bounds]))
    length_of_each = indexing.gather(shape_tensor(builder, lengths), part_of_each)
    return logic.compare(place_in_part, ComparisonOperation.Less, length_of_each).apply(TruePositions())


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def pad(x: Tensor, pads: Sequence[tuple[Size, Size]], value: float = 0.0, mode: str = "constant") -> Tensor:
    """Pad x in the mode constant, edge or reflect. A negative pad crops."""
    require(len(pads) == data_of(x).rank, f"{len(pads)} pairs of pads do not fit {data_of(x).rank} axes")
    for axis, (before, after) in enumerate(pads):
        if (before, after) != (Size(0), Size(0)):
            x = (
                _pad_axis(x, axis, before, after, value)
                if mode == "constant"
                else _extend(x, axis, before, after, mode)
            )
    return x


def _pad_axis(x: Tensor, axis: int, before: Size, after: Size, value: float) -> Tensor:
    total = bounded(x.builder, before + sizes_of(x)[axis] + after)
    (bound,) = bounds_of([total])
    data = filled(x, value, [axis])
    length = data.shape[axis]
    no_pads = [(0, 0)] * data.rank
    if before.is_fixed:
        data = shaping.pad(data, replace_at(no_pads, axis, (max(before.constant, 0), bound)), value)
        data = shaping.along(data, axis, slice(max(-before.constant, 0), None))
    else:
        # Every position outside x reads the one value that is added on its side.
        sources = arithmetic.clip(positions(x.builder, bound) - (before - 1).tensor(x.builder), 0, length + 1)
        data = indexing.gather(shaping.pad(data, replace_at(no_pads, axis, (1, 1)), value), sources, axis)
    return with_sizes(data, replace_at(sizes_of(x), axis, total))


def _extend(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """Pad an axis with its own elements."""
    fits = mode in ("edge", "reflect") and before.low >= 0 and after.low >= 0
    require(fits, f"where a size depends on the data, it cannot crop, or pad in the mode {mode!r}")
    data, size = data_of(x), sizes_of(x)[axis]
    total = bounded(x.builder, before + size + after)
    if before.is_fixed and after.is_fixed and (size.is_fixed or not after.constant):
        pads = replace_at([(0, 0)] * data.rank, axis, (before.constant, after.constant))
        return with_sizes(shaping.pad(data, pads, mode=mode), replace_at(sizes_of(x), axis, total))
    last = sizes.maximum(size - 1, Size(0)).tensor(x.builder)
    sources = positions(x.builder, *bounds_of([total])) - before.tensor(x.builder)
    if mode == "reflect":
        period = arithmetic.maximum(last * 2, 1)
        sources = last - arithmetic.absolute(arithmetic.floor_mod(sources, period) - last)
    inside = arithmetic.clip(arithmetic.minimum(sources, last), 0, data.shape[axis] - 1)
    return with_sizes(indexing.gather(data, inside, axis), replace_at(sizes_of(x), axis, total))
