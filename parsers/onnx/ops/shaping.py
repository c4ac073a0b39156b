"""Operators that move elements by a rule that does not depend on the data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.errors import require
from armconv.lowering import Tensor, logic, shaping
from armconv.parsers.onnx.integers import on_numbers
from armconv.parsers.onnx.registry import Op, operator
from armconv.runtime import decode

Ints = Sequence[int]
# ONNX Runtime reads these as "to the end" in either direction, and exporters rely on it.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


@operator("Reshape", since=5)
def reshape(op: Op, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return x.reshape(size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.ints()))


@operator("Flatten")
def flatten(op: Op, x: Tensor, *, axis: int = 1) -> Tensor:
    require(abs(axis) <= x.rank, f"the axis {axis} is outside the shape {list(x.shape)}")
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def squeeze(op: Op, x: Tensor, given: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    return shaping.squeeze(x, (axes if given is None else given.ints()) or None)


@operator("Unsqueeze")
def unsqueeze(op: Op, x: Tensor, given: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    return shaping.unsqueeze(x, axes if given is None else given.ints())


@operator("Transpose")
def transpose(op: Op, x: Tensor, *, perm: Ints = ()) -> Tensor:
    return x.transpose(perm or reversed(range(x.rank)))


@operator("Expand")
def expand(op: Op, x: Tensor, shape: Tensor) -> Tensor:
    return shaping.broadcast_to(x, shape.ints())


@operator("Tile", since=6)
def tile(op: Op, x: Tensor, repeats: Tensor) -> Tensor:
    return shaping.tile(x, repeats.ints())


@operator("Concat")
def concat(op: Op, *parts: Tensor, axis: int) -> Tensor:
    if all(part.info.same_encoding(parts[0].info) for part in parts):
        return shaping.concat(parts, axis)
    # Arm NN would requantize.
    return on_numbers(lambda *numbers: shaping.concat(numbers, axis), *parts)


@operator("Split")
def split_parts(
    op: Op, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, split: Ints = (), num_outputs: int | None = None
) -> list[Tensor]:
    count, listed = len(op.outputs), split if sizes is None else sizes.ints()
    stated = len(listed) or num_outputs or count
    require(stated == count, f"it has {count} outputs for {stated} parts")
    if num_outputs and not listed:
        step = -(-x.shape[x.axis(axis)] // count)
        return [shaping.along(x, axis, slice(part * step, (part + 1) * step)) for part in range(count)]
    return shaping.split(x, axis, listed or count)


@operator("Slice")
def slice_by_attributes(op: Op, x: Tensor, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Tensor:
    return _slice(x, starts, ends, axes, ())


@operator("Slice", since=10)
def slice_by_inputs(
    op: Op, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    return _slice(x, starts.ints(), ends.ints(), axes.ints() if axes else (), steps.ints() if steps else ())


def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints, steps: Ints) -> Tensor:
    ranges = [range(size) for size in x.shape]
    count = len(starts)
    for axis, start, end, step in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        size = x.shape[x.axis(axis)]
        # Unlike Python, ONNX moves a start before the first element to it even when it steps backwards.
        ranges[axis] = range(size)[max(start, -size) : None if end in _OPEN_ENDS else end : step]
    return shaping.slice_ranges(x, ranges)


@operator("Pad", since=2)
def pad_by_attributes(op: Op, x: Tensor, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Tensor:
    return _pad(x, pads, value, range(x.rank), mode)


@operator("Pad", since=11)
def pad_by_inputs(
    op: Op, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    fill = value.item() if value and value.size and mode == "constant" else 0
    return _pad(x, pads.ints(), fill, axes.ints() if axes else range(x.rank), mode)


def _pad(x: Tensor, pads: Ints, stored: float, axes: Ints, mode: str) -> Tensor:
    require(mode in ("constant", "edge", "reflect", "wrap"), f"the mode {mode!r} is not supported")
    require(len(pads) == 2 * len(axes), f"{len(pads)} pads do not fit {len(axes)} axes")
    pairs = [(0, 0)] * x.rank
    for position, axis in enumerate(axes):
        pairs[x.axis(axis)] = (pads[position], pads[position + len(axes)])
    real = decode(np.array([stored], x.dtype.numpy), x.info.with_shape([1])).item()
    if mode == "constant" and any(size + min(pair) < 0 for size, pair in zip(x.shape, pairs, strict=True)):
        # The crop reaches into the padding at the other end.
        padded = shaping.pad(x, [(max(before, 0), max(after, 0)) for before, after in pairs], real)
        return shaping.pad(padded, [(min(before, 0), min(after, 0)) for before, after in pairs])
    return shaping.pad(x, pairs, real, mode)


@operator("Trilu")
def trilu(op: Op, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.rank >= 2, f"it takes matrices, not a tensor of shape {list(x.shape)}")
    rows, columns = x.shape[-2:]
    diagonal = min(max(int(k.item()) if k else 0, -rows - 1), columns + 1)
    kept = ~np.tri(rows, columns, diagonal - 1, bool) if upper else np.tri(rows, columns, diagonal, bool)
    return on_numbers(lambda numbers: logic.select(op.builder.constant(kept), numbers, numbers.constant_like(0)), x)
