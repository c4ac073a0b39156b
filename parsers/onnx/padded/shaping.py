"""Operators that read shapes, or move elements by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armconv.base.errors import require
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import Size, data_of, shaping, sizes, sizes_of, slicing
from armconv.ir.lowering.padded.lengths import bounded
from armconv.ir.lowering.padded.tensor import stretch, with_sizes
from armconv.ir.lowering.padded.tracking import sizes_in
from armconv.parsers.onnx.op import OnnxOp
from armconv.parsers.onnx.operators.shaping import OPEN_ENDS
from armconv.parsers.onnx.padded.rules import Ints, ordinary, refuse_8_bit, rule


@rule("Shape")
def shape_of(op: OnnxOp, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The sizes of x's axes from `start` to `end`."""
    return shaping.shape_tensor(op.builder, sizes_of(x)[start:end])


@rule("Size")
def size_of(op: OnnxOp, x: Tensor) -> Tensor:
    """The number of x's elements."""
    return sizes.product(sizes_of(x)).tensor(op.builder).reshape([])


@rule("ConstantOfShape", shaped_by=[0], by_data=True)
def constant_of_shape(op: OnnxOp, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    """One value, repeated."""
    return shaping.broadcast_to(op.builder.full([], 0.0 if value is None else value.value), sizes_in(shape))


@rule("Range", shaped_by=[0, 1, 2], by_data=True)
def arange(op: OnnxOp, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """The numbers from start up to limit."""
    return slicing.arange(start, limit, delta)


@rule("Reshape", shaped_by=[1])
def reshape(op: OnnxOp, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """Give x another shape. A constant size of 0 is copied from x, unless `allowzero` is set."""
    listed = enumerate(sizes_in(shape))
    return shaping.reshape(x, [size if allowzero or size != Size(0) else sizes_of(x)[axis] for axis, size in listed])


@rule("Flatten")
def flatten(op: OnnxOp, x: Tensor, *, axis: int = 1) -> Tensor:
    """A matrix with the axes before `axis` as its rows, and the others as its columns."""
    require(abs(axis) <= data_of(x).rank, f"the axis {axis} is outside the {data_of(x).rank} axes of its input")
    return shaping.reshape(x, [sizes.product(sizes_of(x)[:axis]), sizes.product(sizes_of(x)[axis:])])


@rule("Squeeze", "Unsqueeze")
def change_rank(op: OnnxOp, x: Tensor, axes_input: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    """Drop or insert axes of size 1."""
    function = shaping.squeeze if op.type == "Squeeze" else shaping.unsqueeze
    return function(x, axes if axes_input is None else axes_input.ints())


@rule("Transpose")
def transpose(op: OnnxOp, x: Tensor, *, perm: Ints = ()) -> Tensor:
    """Reorder the axes, by default into the reverse order."""
    return shaping.transpose(x, perm or reversed(range(data_of(x).rank)))


@rule("Expand", shaped_by=[1], by_data=True)
def expand(op: OnnxOp, x: Tensor, shape: Tensor) -> Tensor:
    """Broadcast x against a shape."""
    return shaping.broadcast_to(x, sizes_in(shape))


@rule("Tile", shaped_by=[1], by_data=True)
def tile(op: OnnxOp, x: Tensor, repeats: Tensor) -> Tensor:
    """Repeat x along each axis."""
    for axis, (size, count) in enumerate(zip(sizes_of(x), sizes_in(repeats), strict=True)):
        if count != Size(1):
            require(size.is_fixed, "it repeats an axis whose size depends on the data")
            count = bounded(op.builder, count)
            apart = shaping.unsqueeze(x, [axis])
            copies = shaping.broadcast_to(apart, replace_at(sizes_of(apart), axis, count))
            x = shaping.reshape(copies, replace_at(sizes_of(x), axis, size * count))
    return x


@rule("Concat")
def concat(op: OnnxOp, *parts: Tensor, axis: int) -> Tensor:
    """Join tensors along an axis."""
    if not all(data_of(part).info.same_encoding(data_of(parts[0]).info) for part in parts):
        refuse_8_bit(*parts)
    return shaping.concat(parts, axis)


@rule("Split", shaped_by=[1])
def split_parts(
    op: OnnxOp, x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, **attributes: Any
) -> list[Tensor]:
    """Split x along an axis. One whose size depends on the data needs the lengths as an input."""
    axis = data_of(x).axis(axis)
    if sizes_of(x)[axis].is_fixed and (lengths is None or lengths.has_value):
        parts = ordinary(op, data_of(x), lengths, axis=axis, **attributes)
        return [with_sizes(part, replace_at(sizes_of(x), axis, Size(part.shape[axis]))) for part in parts]
    require(lengths is not None, "it splits an axis whose size depends on the data, and has no input for the lengths")
    assert lengths is not None
    listed = sizes_in(lengths)
    x = stretch(x, axis, sum(listed, Size(0)))
    results = []
    start = Size(0)
    for length in listed:
        results.append(slicing.window(x, axis, start, length))
        start += length
    return results


@rule("Slice")
def slice_by_attributes(op: OnnxOp, x: Tensor, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Tensor:
    """Slice as before opset 10, where the bounds are attributes."""
    return _slice(x, list(map(Size, starts)), list(map(Size, ends)), axes, ())


@rule("Slice", shaped_by=[1, 2], by_data=True, since=10)
def slice_by_inputs(
    op: OnnxOp, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """Slice x by starts and ends that may be sizes."""
    return _slice(x, sizes_in(starts), sizes_in(ends), axes.ints() if axes else (), steps.ints() if steps else ())


def _slice(x: Tensor, starts: Sequence[Size], ends: Sequence[Size], axes: Ints, steps: Ints) -> Tensor:
    count = len(starts)
    for axis, start, end, step in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        if step < 0:
            # Unlike Python, ONNX moves a start before the first element to it even when it steps backwards.
            start = sizes.maximum(start, sizes.minimum(sizes_of(x)[axis] * -1, Size(-1)))
        x = slicing.slice_axis(x, axis, start, None if end.is_fixed and end.constant in OPEN_ENDS else end, step)
    return x


@rule("Pad", shaped_by=[1], by_data=True, since=11)
def pad(
    op: OnnxOp,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Pad x by amounts that may be sizes."""
    refuse_8_bit(x)
    data = data_of(x)
    amounts = sizes_in(pads)
    listed = axes.ints() if axes else range(data.rank)
    require(len(amounts) == 2 * len(listed), f"{len(amounts)} pads do not fit {len(listed)} axes")
    pairs = [(Size(0), Size(0))] * data.rank
    for position, axis in enumerate(listed):
        pairs[data.axis(axis)] = (amounts[position], amounts[position + len(listed)])
    return shaping.pad(x, pairs, value.item() if value and value.size else 0, mode)
