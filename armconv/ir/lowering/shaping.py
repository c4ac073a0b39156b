"""Slicing, joining, padding and broadcasting."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from types import EllipsisType

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.layers.rules import broadcast_shapes, normalize_axis, replace_at
from armconv.ir.layers.slicing import slicing_kind
from armconv.ir.lowering.tensor import Tensor, check_size
from armconv.ir.runtime import encode

Index = int | slice | EllipsisType | None

MAX_PARTS = 16_384


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide two Python integers, rounding up."""
    return -(-dividend // divisor)


def squeeze(x: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    """Drop these axes, which must have size 1. None means every axis of size 1."""
    dropped = {axis for axis, size in enumerate(x.shape) if size == 1} if axes is None else set(map(x.axis, axes))
    require(all(x.shape[axis] == 1 for axis in dropped), f"axes {sorted(dropped)} of {list(x.shape)} are not all 1")
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Insert axes of size 1, at these positions of the result."""
    shape = list(x.shape)
    for axis in sorted(normalize_axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return x.reshape(shape)


def keeps_order(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether this transposition moves only axes of size 1, and so is a reshape."""
    moved = [axis for axis in axes if shape[axis] != 1]
    return moved == sorted(moved)


def slice_ranges(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """Slice x by one range of indices for each axis."""
    whole = all(kept == range(size) for kept, size in zip(ranges, x.shape, strict=True))
    return x if whole else x.apply(slicing_kind(ranges))


def slice_by_size(x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
    """Slice x by a start and a size for each axis, as TensorFlow and TFLite do. A size of -1 reaches the end."""
    ranges = []
    for start, count, length in zip(begin, size, x.shape, strict=True):
        stop = length if count == -1 else start + count
        require(0 <= start <= stop <= length, f"a slice of {list(size)} at {list(begin)} lies outside {list(x.shape)}")
        ranges.append(range(start, stop))
    return slice_ranges(x, ranges)


def index(x: Tensor, *keys: Index) -> Tensor:
    """x[keys], as NumPy's basic indexing."""
    untouched = x.rank - sum(key is not None and key is not Ellipsis for key in keys)
    require(untouched >= 0 and keys.count(...) <= 1, f"too many indexes for a tensor of shape {list(x.shape)}")
    ellipsis_position = keys.index(...) if ... in keys else len(keys)
    ranges: list[range] = []
    shape = []
    for key in replace_at(keys, ellipsis_position, *[slice(None)] * untouched):
        if key is None:
            shape.append(1)
            continue
        size = x.shape[len(ranges)]
        if isinstance(key, slice):
            ranges.append(range(size)[key])
            shape.append(len(ranges[-1]))
        elif key is not Ellipsis:
            require(-size <= key < size, f"index {key} is outside an axis of size {size}")
            ranges.append(range(key % size, key % size + 1))
    return slice_ranges(x, ranges).reshape(shape)


def along(x: Tensor, axis: int, key: int | slice) -> Tensor:
    """Index one axis. An integer drops it."""
    return index(x, *[slice(None)] * x.axis(axis), key)


def masked_slice(
    x: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Slice x as TensorFlow's StridedSlice does. Bit i of each mask applies to entry i of the three lists."""
    keys: list[Index] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            keys.append(...)
        elif new_axis_mask & bit:
            keys.append(None)
        elif shrink_axis_mask & bit:
            keys.append(0 if begin_mask & bit else start)
        else:
            keys.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    return index(x, *keys)


def flip(x: Tensor, axes: Iterable[int]) -> Tensor:
    """Reverse the order of the elements along these axes."""
    flipped = set(map(x.axis, axes))
    return index(x, *(slice(None, None, -1 if axis in flipped else 1) for axis in range(x.rank)))


def _check_parts(count: int) -> None:
    require(count <= MAX_PARTS, f"a tensor may be split into {MAX_PARTS:,} parts at most, not {count:,}")


def split(x: Tensor, axis: int, sizes: Sequence[int] | int) -> list[Tensor]:
    """Split x along an axis into parts of these sizes, one of which may be -1, or into this many equal parts."""
    length = x.shape[x.axis(axis)]
    _check_parts(sizes if isinstance(sizes, int) else len(sizes))
    if isinstance(sizes, int):
        count = sizes
        divides = 0 < count <= max(length, 1) and length % count == 0
        require(divides, f"{length} does not split into {count} equal parts")
        sizes = [length // count] * count
    remainder = length - sum(size for size in sizes if size != -1)
    require(list(sizes).count(-1) <= 1, f"more than one of the sizes {list(sizes)} is -1")
    sizes = [remainder if size == -1 else size for size in sizes]
    require(sum(sizes) == length and min(sizes) >= 0, f"parts of {sizes} do not make up an axis of size {length}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [along(x, axis, slice(start, stop)) for start, stop in bounds]


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    """The slices of x along an axis, each without that axis."""
    length = x.shape[x.axis(axis)]
    _check_parts(length)
    return [along(x, axis, position) for position in range(length)]


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors along an existing axis. Empty ones are left out."""
    filled = [part for part in parts if part.size] or parts
    if len(filled) == 1:
        return filled[0]
    return filled[0].apply(layers.Concat(filled[0].axis(axis), len(filled)), *filled[1:])


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def tile(x: Tensor, multiples: Sequence[int]) -> Tensor:
    """Repeat x this many times along each axis."""
    counts = tuple(map(int, multiples))
    return x if counts == (1,) * x.rank else x.apply(layers.Tile(counts))


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcast x against the shape. The result is larger than the shape where that has a 1 and x has not."""
    result = broadcast_shapes(x.shape, tuple(map(int, shape)))
    x = x.with_rank(len(result))
    return tile(x, [new if old == 1 else 1 for old, new in zip(x.shape, result, strict=True)])


def pad(x: Tensor, pads: Sequence[Sequence[int]], value: float = 0.0, mode: str = "constant") -> Tensor:
    """Pad x as np.pad does, in the modes constant, reflect, symmetric, edge and wrap. A negative pad crops first."""
    require(len(pads) == x.rank, f"{len(pads)} pairs of pads do not fit a tensor of shape {list(x.shape)}")
    x = _crop(x, pads)
    pairs = tuple((max(int(before), 0), max(int(after), 0)) for before, after in pads)
    if not any(map(any, pairs)):
        return x
    if mode == "constant":
        stored_value = encode(np.array([value]), x.info)[0]
        require(not x.info.is_plain_integer or stored_value == value, f"its value {value} does not fit 32 bits")
        return x.apply(layers.Pad(pairs, float(stored_value)))
    if mode in ("reflect", "symmetric") and mirrors_once(x, pairs, mode):
        return x.apply(layers.Pad(pairs, mode=layers.PaddingMode[mode.title()]))
    check_size([size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)])
    for axis, pair in enumerate(pairs):
        if any(pair):
            indices = np.pad(np.arange(x.shape[axis], dtype=np.int32), pair, mode)  # type: ignore[call-overload]
            x = x.apply(layers.Gather(axis), x.builder.constant(indices))
    return x


def _crop(x: Tensor, pads: Sequence[Sequence[int]]) -> Tensor:
    """Apply the negative pads."""
    ranges = []
    for (before, after), size in zip(pads, x.shape, strict=True):
        start = max(-before, 0)
        stop = size + min(after, 0)
        require(start <= stop, f"the pads {[before, after]} crop more than an axis of size {size} has")
        ranges.append(range(start, stop))
    return slice_ranges(x, ranges)


def mirrors_once(x: Tensor, pads: Sequence[Sequence[int]], mode: str) -> bool:
    """Whether one mirror image of x fills each pad. The mode reflect leaves the edge out of that image."""
    edge = 1 if mode == "reflect" else 0
    return all(max(pair) <= size - edge for pair, size in zip(pads, x.shape, strict=False))


def shift(x: Tensor, axis: int, steps: int, fill: float, reverse: bool = False) -> Tensor:
    """Move the elements toward the end of an axis, or toward its start if `reverse`, and fill the gap."""
    no_pads = [(0, 0)] * x.rank
    if steps == x.shape[axis]:
        # Cropping first would leave nothing, and the file would lose its input.
        padded = pad(x, replace_at(no_pads, axis, (steps, 0)), fill)
        return along(padded, axis, slice(steps))
    pair = (-steps, steps) if reverse else (steps, -steps)
    return pad(x, replace_at(no_pads, axis, pair), fill)
