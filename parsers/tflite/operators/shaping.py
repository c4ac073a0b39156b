"""Operators that only move elements: reshaping, slicing, joining and padding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tflite

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, arithmetic, convolution, indexing, logic, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tflite.op import Reading, TfliteOp, operator
from armconv.parsers.tflite.storage import vector

_MIRROR_MODES = {tflite.MirrorPadMode.REFLECT: "reflect", tflite.MirrorPadMode.SYMMETRIC: "symmetric"}


@operator("RESHAPE", reading=Reading.COPIED)
def reshape(op: TfliteOp) -> Tensor:
    """Give the input the shape in its second input, or else that in its options."""
    x = op[0]
    if op.has(1) and op.stored(1).rank == 1:
        return x.reshape(op.ints(1))
    shape = vector(op.options(tflite.ReshapeOptions).NewShapeAsNumpy()).tolist()
    if shape == [0]:
        # Old converters write a scalar's shape so.
        return x.reshape([])
    if not shape and x.size != 1:
        # Some converters leave the shape to the output tensor.
        return x.reshape(op.record.outputs[0].shape)
    return x.reshape(shape)


@operator("SQUEEZE", reading=Reading.COPIED)
def squeeze(op: TfliteOp) -> Tensor:
    """Drop the listed axes, or all of size 1."""
    return shaping.squeeze(op[0], vector(op.options(tflite.SqueezeOptions).SqueezeDimsAsNumpy()).tolist() or None)


@operator("EXPAND_DIMS", reading=Reading.COPIED)
def expand_dims(op: TfliteOp) -> Tensor:
    """Insert an axis of size 1."""
    return shaping.unsqueeze(op[0], [op.integer(1)])


@operator("TRANSPOSE", reading=Reading.COPIED)
def transpose(op: TfliteOp) -> Tensor:
    """Reorder the axes."""
    return op[0].transpose(op.ints(1))


@operator("REVERSE_V2", reading=Reading.COPIED)
def reverse(op: TfliteOp) -> Tensor:
    """Reverse the input along the axes."""
    return shaping.flip(op[0], op.ints(1))


@operator("TILE", reading=Reading.COPIED)
def tile(op: TfliteOp) -> Tensor:
    """Repeat the input along each axis."""
    return shaping.tile(op[0], op.ints(1))


@operator("BROADCAST_TO", reading=Reading.COPIED)
def broadcast_to(op: TfliteOp) -> Tensor:
    """Broadcast the input to a constant shape."""
    x = op[0]
    shape = op.ints(1)
    result = shaping.broadcast_to(x, shape)
    require(list(result.shape) == shape, f"{list(x.shape)} does not broadcast to {shape}")
    return result


@operator("CONCATENATION")
def concatenation(op: TfliteOp) -> Tensor:
    """Join the inputs along an axis, and apply the fused activation."""
    options = op.options(tflite.ConcatenationOptions)
    pieces = [piece if piece.rank else piece.reshape([1]) for piece in op.all()]
    return op.activate(shaping.concat(pieces, options.Axis()), options)


@operator("PACK", reading=Reading.COPIED)
def pack(op: TfliteOp) -> Tensor:
    """Join the inputs along a new axis."""
    return shaping.stack(op.all(), op.options(tflite.PackOptions).Axis())


@operator("UNPACK", reading=Reading.COPIED)
def unpack(op: TfliteOp) -> Sequence[Tensor]:
    """The slices of the input along an axis."""
    x = op[0]
    axis = op.options(tflite.UnpackOptions).Axis()
    count = len(op.record.outputs)
    require(x.shape[x.axis(axis)] == count, f"axis {axis} of {list(x.shape)} does not unpack into {count} outputs")
    return shaping.unstack(x, axis)


@operator("SPLIT", reading=Reading.COPIED)
def split(op: TfliteOp) -> Sequence[Tensor]:
    """Split input 1 into equal pieces, along the axis in input 0."""
    return shaping.split(op[1], op.integer(0), len(op.record.outputs))


@operator("SPLIT_V", reading=Reading.COPIED)
def split_v(op: TfliteOp) -> Sequence[Tensor]:
    """Split the input into pieces of constant sizes."""
    size_count = op.stored(1).size
    output_count = len(op.record.outputs)
    require(size_count == output_count, f"it has {size_count} sizes for {output_count} outputs")
    return shaping.split(op[0], op.integer(2), op.ints(1))


@operator("SLICE", reading=Reading.COPIED)
def slice_(op: TfliteOp) -> Tensor:
    """Slice the input by a start and a constant size for each axis. Computed starts take a Gather."""
    x = op[0]
    begins = op.indices(1).reshape([-1])
    sizes = op.ints(2)
    require(begins.size == len(sizes) == x.rank, f"it needs a begin and a size for each axis of {list(x.shape)}")
    if begins.has_value:
        return shaping.slice_by_size(x, begins.ints(), sizes)
    for axis, (size, length) in enumerate(zip(sizes, x.shape, strict=True)):
        require(0 < size <= length, f"with a computed begin, a size must be from 1 to {length}, not {size}")
        if size < length:
            x = indexing.gather(x, shaping.index(begins, axis) + np.arange(size), axis)
    return x


def slice_masks(options: tflite.StridedSliceOptions) -> dict[str, int]:
    """The masks of a STRIDED_SLICE, as `masked_slice` takes them."""
    return {
        "begin_mask": options.BeginMask(),
        "end_mask": options.EndMask(),
        "ellipsis_mask": options.EllipsisMask(),
        "new_axis_mask": options.NewAxisMask(),
        "shrink_axis_mask": options.ShrinkAxisMask(),
    }


@operator("STRIDED_SLICE", reading=Reading.COPIED)
def strided_slice(op: TfliteOp) -> Tensor:
    """Slice the input as Python's indexing does. With the option `offset`, each end counts from its begin."""
    begin, end = op.ints(1), op.ints(2)
    options = op.options(tflite.StridedSliceOptions)
    return shaping.masked_slice(
        op[0],
        begin,
        [first + last for first, last in zip(begin, end, strict=True)] if options.Offset() else end,
        op.ints(3),
        **slice_masks(options),
    )


def pad_with(x: Tensor, fill: Tensor, pads: Sequence[Sequence[int]], dilations: Sequence[int] = ()) -> Tensor:
    """Put `fill` around x, and dilation - 1 times between its neighbours."""
    spaced = max(dilations, default=1) > 1
    if fill.has_value and (not spaced or fill.item() == 0):
        return shaping.pad(convolution.dilate(x, dilations), pads, fill.item())
    inside = shaping.pad(convolution.dilate(x.builder.full(x.shape, np.True_), dilations), pads)
    return logic.select(inside, shaping.pad(convolution.dilate(x, dilations), pads), fill.reshape([]))


@operator("PAD", "PADV2", reading=Reading.COPIED)
def pad(op: TfliteOp) -> Tensor:
    """Pad the input with zero, or with the value in input 2."""
    x = op[0]
    pads = op.pairs(1)
    require(min(map(min, pads), default=0) >= 0, f"its pads {list(pads)} cannot be negative")
    return pad_with(x, op[2], pads) if op.has(2) else shaping.pad(x, pads)


@operator("MIRROR_PAD", reading=Reading.COPIED)
def mirror_pad(op: TfliteOp) -> Tensor:
    """Pad the input with its mirror image."""
    x = op[0]
    pads = op.pairs(1)
    mode = _MIRROR_MODES[op.options(tflite.MirrorPadOptions).Mode()]
    require(min(map(min, pads), default=0) >= 0, f"its pads {list(pads)} cannot be negative")
    require(shaping.mirrors_once(x, pads, mode), f"pads of {list(pads)} are more than {list(x.shape)} can mirror")
    return shaping.pad(x, pads, mode=mode)


@operator("DILATE", reading=Reading.COPIED)
def dilate(op: TfliteOp) -> Tensor:
    """Put a value between the neighbours along each axis."""
    x = op[0]
    dilations = op.ints(1)
    require(
        len(dilations) == x.rank and min(dilations, default=1) > 0,
        f"it needs a positive dilation for each of {x.rank} axes, not {dilations}",
    )
    return pad_with(x, op[2], [(0, 0)] * x.rank, dilations)


@operator("STABLEHLO_PAD", reading=Reading.COPIED)
def stablehlo_pad(op: TfliteOp) -> Tensor:
    """Put a value around the input, and between its neighbours."""
    x = op[0]
    options = op.options(tflite.StablehloPadOptions)
    before = vector(options.EdgePaddingLowAsNumpy())
    after = vector(options.EdgePaddingHighAsNumpy())
    gaps = vector(options.InteriorPaddingAsNumpy()).tolist()
    dilations = [gap + 1 for gap in gaps]
    require(
        len(dilations) == x.rank and min(dilations, default=1) > 0,
        f"it needs an interior padding for each of {x.rank} axes, not {gaps}",
    )
    return pad_with(x, op[1], list(zip(before.tolist(), after.tolist(), strict=True)), dilations)


@operator("DYNAMIC_UPDATE_SLICE", reading=Reading.COPIED)
def dynamic_update_slice(op: TfliteOp) -> Tensor:
    """Overwrite a block of x with the update, at starts that are clamped so that it fits.

    Along each axis in turn, the update is widened with x's own elements.
    """
    x, update, starts = op[0], op[1], op.indices(2)
    fits = starts.size == update.rank == x.rank and all(map(int.__le__, update.shape, x.shape))
    require(fits, f"an update of {list(update.shape)} does not fit {list(x.shape)}")
    windows = [x]
    places = []
    for axis, (size, length) in enumerate(zip(update.shape, x.shape, strict=True)):
        if size < length:
            check_size([length], 8)
            start = arithmetic.clip(shaping.index(starts.reshape([-1]), axis), 0, length - size)
            places.append((axis, start))
            windows.append(indexing.gather(windows[-1], start + np.arange(size), axis))
    for (axis, start), window in zip(reversed(places), reversed(windows[:-1]), strict=True):
        update = _overwrite(window, update, axis, start)
    return update


def _overwrite(x: Tensor, update: Tensor, axis: int, start: Tensor) -> Tensor:
    """x with the update in place of its slices from `start` on, along one axis."""
    size = update.shape[axis]
    length = x.shape[axis]
    if start.has_value:
        first = int(start.item())
        before = shaping.along(x, axis, slice(first))
        after = shaping.along(x, axis, slice(first + size, None))
        return shaping.concat([before, update, after], axis)
    offsets = np.arange(length) - start
    inside = arithmetic.clip(offsets + 1, 0, 1) * arithmetic.clip(size - offsets, 0, 1)
    return indexing.gather(shaping.concat([x, update], axis), inside * (length - start) + np.arange(length), axis)
