"""Slices and ranges, where a tensor is padded or a bound is computed from sizes."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, indexing, logic, shaping
from armconv.ir.lowering.intervals import MAX_EXACT_INTEGER
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.lengths import bounded
from armconv.ir.lowering.padded.shaping import squeeze, unsqueeze
from armconv.ir.lowering.padded.sizes import Size
from armconv.ir.lowering.padded.tensor import bounds_of, data_of, filled, positions, sizes_of, with_sizes
from armconv.ir.lowering.padded.tracking import follow, sizes_in
from armconv.ir.lowering.tensor import Builder, Tensor


def arange(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    """The numbers from `start` up to `stop`, a step apart."""
    builder = start.builder
    require(not step.is_filled_with(0), "its step is 0")
    first, limit, stride = map(_as_integer, (start, stop, step))
    if first and limit and stride and stride.has_value:
        (low,), (high,) = map(_followed_sizes, (first, limit))
        gap = int(stride.item())
        distance = high - low if gap > 0 else low - high
        count = distance if distance.is_from_data and abs(gap) == 1 else _step_count(low, high, gap)
    else:
        steps = arithmetic.ceil(arithmetic.to_float(stop - start) / arithmetic.to_float(step))
        (count,) = _followed_sizes(arithmetic.cast(arithmetic.clip(steps, 0, MAX_EXACT_INTEGER), DataType.Signed32))
    count = bounded(builder, count)
    numbers = positions(builder, *bounds_of([count]))
    numbers = arithmetic.to_float(numbers) if start.dtype.is_float else numbers
    return with_sizes(numbers * step.reshape([1]) + start.reshape([1]), [count], like=start)


def _as_integer(x: Tensor) -> Tensor | None:
    """The integer that a number is known to equal, as a size does that was cast to a float."""
    if x.dtype.is_integer:
        return x
    if x.has_value:
        return x.builder.constant(int(x.item())) if float(x.item()).is_integer() else None
    return x.operands[0] if isinstance(x.kind, layers.Cast) and x.operands[0].dtype.is_integer else None


def _followed_sizes(x: Tensor) -> list[Size]:
    follow(x)
    return sizes_in(x)


def _step_count(start: Size, stop: Size, step: int) -> Size:
    distance = sizes.maximum(stop - start if step > 0 else start - stop, Size(0))
    return (distance + abs(step) - 1) // abs(step)


def slice_axis(x: Tensor, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Tensor:
    """Slice one axis as Python does: a negative bound counts from the end, and one outside the axis moves to it."""
    require(step, "its step is 0")
    axis = data_of(x).axis(axis)
    size = sizes_of(x)[axis]
    lowest, highest = (Size(0), size) if step > 0 else (Size(-1), size - 1)

    def placed(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        if bound.high < -size.high:
            return lowest
        if bound == size:
            return highest
        return sizes.minimum(sizes.maximum(_from_front(x.builder, bound, size), lowest), highest)

    first = placed(start, lowest if step > 0 else highest)
    count = _step_count(first, placed(stop, highest if step > 0 else lowest), step)
    # Where a fixed start lies beyond the end, the slice is empty wherever it starts.
    is_from_front = step > 0 and start is not None and start.is_fixed and start.constant >= 0
    return window(x, axis, start if start and is_from_front else first, count, step)


def window(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    """`count` elements along an axis from `start` on, which all lie inside it."""
    data = data_of(x)
    length = data.shape[axis]
    if start.is_fixed and start.constant >= 0:
        data = shaping.along(data, axis, slice(start.constant, None, step))
    elif length:
        steps = positions(x.builder, min(max(count.high, 0), length)) * step
        data = indexing.gather(data, arithmetic.clip(steps + start.tensor(x.builder), 0, length - 1), axis)
    return with_sizes(data, replace_at(sizes_of(x), axis, count))


def _from_front(builder: Builder, bound: Size, size: Size) -> Size:
    if bound.low >= 0 or bound.high < 0:
        return bound if bound.low >= 0 else bound + size
    is_negative = builder.once(
        ("is negative", bound), lambda: logic.compare(bound.tensor(builder), ComparisonOperation.Less, 0)
    )
    return sizes.select(is_negative, bound + size, bound)


def slice_by_size(x: Tensor, begin: Sequence[Size], counts: Sequence[Size]) -> Tensor:
    """Slice x by a start and a size for each axis, as TensorFlow and TFLite do. A size of -1 reaches the end."""
    for axis, (start, count) in enumerate(zip(begin, counts, strict=True)):
        x = slice_axis(x, axis, start, None if count == Size(-1) else start + count)
    return x


def masked_slice(
    x: Tensor,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[int],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Slice x as TensorFlow's StridedSlice does. Bit i of each mask applies to entry i of the three lists."""
    named_axes = sum(not (ellipsis_mask | new_axis_mask) >> position & 1 for position in range(len(begin)))
    skipped = data_of(x).rank - named_axes
    axis = 0
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            axis += skipped
        elif new_axis_mask & bit:
            x = unsqueeze(x, [axis])
            axis += 1
        elif shrink_axis_mask & bit:
            rest = slice_axis(x, axis, None if begin_mask & bit else start, None)
            x = squeeze(slice_axis(rest, axis, None, Size(1)), [axis])
        else:
            x = slice_axis(x, axis, None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            axis += 1
    return x


def first_rows(x: Tensor, axis: int, count: int) -> tuple[Tensor, Size]:
    """An ordinary tensor with x's first `count` rows along an axis and then zeros, and how many rows are real."""
    head = slice_axis(x, axis, None, Size(count))
    data = filled(head, 0)
    pads = replace_at([(0, 0)] * data.rank, axis, (0, count - data.shape[axis]))
    return shaping.pad(data, pads), sizes_of(head)[axis]
