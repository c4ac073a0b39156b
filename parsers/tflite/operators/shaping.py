"""Operators that only move elements: reshaping, slicing, joining and padding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tflite

from armconv.errors import require
from armconv.lowering import Tensor, arithmetic, convolution, indexing, logic, shaping
from armconv.lowering.tensor import check_size
from armconv.parsers.tflite.call import Call, Reading, operator
from armconv.parsers.tflite.storage import vector

_MIRROR_MODES = {tflite.MirrorPadMode.REFLECT: "reflect", tflite.MirrorPadMode.SYMMETRIC: "symmetric"}


@operator("RESHAPE", reading=Reading.COPIED)
def reshape(op: Call) -> Tensor:
    x = op[0]
    if op.has(1) and op.stored(1).rank == 1:
        return x.reshape(op.ints(1))
    shape = vector(op.options(tflite.ReshapeOptions).NewShapeAsNumpy()).tolist()
    # Old converters write a scalar as [0]; some others leave the shape to the output tensor.
    return x.reshape([] if shape == [0] else shape if shape or x.size == 1 else op.record.outputs[0].shape)


@operator("SQUEEZE", reading=Reading.COPIED)
def squeeze(op: Call) -> Tensor:
    return shaping.squeeze(op[0], vector(op.options(tflite.SqueezeOptions).SqueezeDimsAsNumpy()).tolist() or None)


@operator("EXPAND_DIMS", reading=Reading.COPIED)
def expand_dims(op: Call) -> Tensor:
    return shaping.unsqueeze(op[0], [op.integer(1)])


@operator("TRANSPOSE", reading=Reading.COPIED)
def transpose(op: Call) -> Tensor:
    return op[0].transpose(op.ints(1))


@operator("REVERSE_V2", reading=Reading.COPIED)
def reverse(op: Call) -> Tensor:
    return shaping.flip(op[0], op.ints(1))


@operator("TILE", reading=Reading.COPIED)
def tile(op: Call) -> Tensor:
    return shaping.tile(op[0], op.ints(1))


@operator("BROADCAST_TO", reading=Reading.COPIED)
def broadcast_to(op: Call) -> Tensor:
    x, shape = op[0], op.ints(1)
    result = shaping.broadcast_to(x, shape)
    require(list(result.shape) == shape, f"{list(x.shape)} does not broadcast to {shape}")
    return result


@operator("CONCATENATION")
def concatenation(op: Call) -> Tensor:
    options = op.options(tflite.ConcatenationOptions)
    parts = [part if part.rank else part.reshape([1]) for part in op.all()]
    return op.activate(shaping.concat(parts, options.Axis()), options)


@operator("PACK", reading=Reading.COPIED)
def pack(op: Call) -> Tensor:
    return shaping.stack(op.all(), op.options(tflite.PackOptions).Axis())


@operator("UNPACK", reading=Reading.COPIED)
def unpack(op: Call) -> Sequence[Tensor]:
    x, axis, count = op[0], op.options(tflite.UnpackOptions).Axis(), len(op.record.outputs)
    require(x.shape[x.axis(axis)] == count, f"axis {axis} of {list(x.shape)} does not unpack into {count} outputs")
    return shaping.unstack(x, axis)


@operator("SPLIT", reading=Reading.COPIED)
def split(op: Call) -> Sequence[Tensor]:
    return shaping.split(op[1], op.integer(0), len(op.record.outputs))


@operator("SPLIT_V", reading=Reading.COPIED)
def split_v(op: Call) -> Sequence[Tensor]:
    require(op.stored(1).size == len(op.record.outputs), "it needs one size for each output")
    return shaping.split(op[0], op.integer(2), op.ints(1))


@operator("SLICE", reading=Reading.COPIED)
def slice_(op: Call) -> Tensor:
    x, begins, sizes = op[0], op.indices(1).reshape([-1]), op.ints(2)
    require(begins.size == len(sizes) == x.rank, f"it needs a begin and a size for each axis of {list(x.shape)}")
    if begins.is_constant:
        bounds = list(zip(begins.ints(), sizes, x.shape, strict=True))
        ranges = [range(begin, length if size == -1 else begin + size) for begin, size, length in bounds]
        inside = all(0 <= kept.start <= kept.stop <= length for kept, length in zip(ranges, x.shape, strict=True))
        require(inside, f"a slice of {sizes} from {begins.ints()} is not inside {list(x.shape)}")
        return shaping.slice_ranges(x, ranges)
    for axis, (size, length) in enumerate(zip(sizes, x.shape, strict=True)):
        require(0 < size <= length, f"with a computed begin, a size must be from 1 to {length}, not {size}")
        if size < length:
            x = indexing.gather(x, shaping.index(begins, axis) + np.arange(size), axis)
    return x


@operator("STRIDED_SLICE", reading=Reading.COPIED)
def strided_slice(op: Call) -> Tensor:
    begin, end, options = op.ints(1), op.ints(2), op.options(tflite.StridedSliceOptions)
    return shaping.masked_slice(
        op[0],
        begin,
        [first + last for first, last in zip(begin, end, strict=True)] if options.Offset() else end,
        op.ints(3),
        begin_mask=options.BeginMask(),
        end_mask=options.EndMask(),
        ellipsis_mask=options.EllipsisMask(),
        new_axis_mask=options.NewAxisMask(),
        shrink_axis_mask=options.ShrinkAxisMask(),
    )


def _pad_with(x: Tensor, fill: Tensor, pads: Sequence[Sequence[int]], steps: Sequence[int] = ()) -> Tensor:
    """Put `fill` round x, and step - 1 times between its neighbours."""
    spaced = max(steps, default=1) > 1
    if fill.is_constant and (not spaced or fill.item() == 0):
        return shaping.pad(convolution.dilate(x, steps), pads, fill.item())
    inside = shaping.pad(convolution.dilate(x.builder.full(x.shape, np.True_), steps), pads)
    return logic.select(inside, shaping.pad(convolution.dilate(x, steps), pads), fill.reshape([]))


@operator("PAD", "PADV2", reading=Reading.COPIED)
def pad(op: Call) -> Tensor:
    x, pads = op[0], op.pairs(1)
    require(min(map(min, pads), default=0) >= 0, "its pads cannot be negative")
    return _pad_with(x, op[2], pads) if op.has(2) else shaping.pad(x, pads)


@operator("MIRROR_PAD", reading=Reading.COPIED)
def mirror_pad(op: Call) -> Tensor:
    x, pads, mode = op[0], op.pairs(1), _MIRROR_MODES[op.options(tflite.MirrorPadOptions).Mode()]
    limits = [size - (mode == "reflect") for size in x.shape]
    fits = all(0 <= cells <= limit for pair, limit in zip(pads, limits, strict=False) for cells in pair)
    require(fits, f"pads of {list(pads)} are more than {list(x.shape)} can mirror")
    return shaping.pad(x, pads, mode=mode)


@operator("DILATE", reading=Reading.COPIED)
def dilate(op: Call) -> Tensor:
    x, steps = op[0], op.ints(1)
    require(len(steps) == x.rank and min(steps, default=1) > 0, "it needs a positive dilation for each axis")
    return _pad_with(x, op[2], [(0, 0)] * x.rank, steps)


@operator("STABLEHLO_PAD", reading=Reading.COPIED)
def stablehlo_pad(op: Call) -> Tensor:
    x, options = op[0], op.options(tflite.StablehloPadOptions)
    before, after = vector(options.EdgePaddingLowAsNumpy()), vector(options.EdgePaddingHighAsNumpy())
    steps = [gap + 1 for gap in vector(options.InteriorPaddingAsNumpy()).tolist()]
    require(len(steps) == x.rank and min(steps, default=1) > 0, "it needs an interior padding for each axis")
    return _pad_with(x, op[1], list(zip(before.tolist(), after.tolist(), strict=True)), steps)


@operator("DYNAMIC_UPDATE_SLICE", reading=Reading.COPIED)
def dynamic_update_slice(op: Call) -> Tensor:
    """Starts are clamped so that the update fits. Each axis in turn widens the update with x's own elements."""
    x, update, starts = op[0], op[1], op.indices(2)
    fits = starts.size == update.rank == x.rank and all(map(int.__le__, update.shape, x.shape))
    require(fits, f"an update of {list(update.shape)} does not fit {list(x.shape)}")
    windows, places = [x], []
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
    size, length = update.shape[axis], x.shape[axis]
    if start.is_constant:
        first = int(start.item())
        before, after = shaping.along(x, axis, slice(first)), shaping.along(x, axis, slice(first + size, None))
        return shaping.concat([before, update, after], axis)
    offsets = np.arange(length) - start
    inside = arithmetic.clip(offsets + 1, 0, 1) * arithmetic.clip(size - offsets, 0, 1)
    return indexing.gather(shaping.concat([x, update], axis), inside * (length - start) + np.arange(length), axis)
