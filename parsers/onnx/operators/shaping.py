"""Operators that move elements by a rule that does not depend on the data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, logic, shaping
from armconv.ir.runtime import decode
from armconv.parsers.onnx.integers import apply_widened
from armconv.parsers.onnx.op import OnnxOp, operator

Ints = Sequence[int]
# ONNX Runtime reads these as "to the end" in either direction, and exporters rely on it.
OPEN_ENDS = (2**31 - 1, 2**63 - 1)


@operator("Reshape", since=5)
def reshape(op: OnnxOp, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """Give x a constant shape. A size of 0 is copied from x, unless `allowzero` is set."""
    return x.reshape(size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.ints()))


@operator("Flatten")
def flatten(op: OnnxOp, x: Tensor, *, axis: int = 1) -> Tensor:
    """A matrix with the axes before `axis` as its rows, and the others as its columns."""
    require(abs(axis) <= x.rank, f"the axis {axis} is outside the shape {list(x.shape)}")
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def squeeze(op: OnnxOp, x: Tensor, axes_input: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    """Drop the listed axes, or all of size 1."""
    return shaping.squeeze(x, (axes if axes_input is None else axes_input.ints()) or None)


@operator("Unsqueeze")
def unsqueeze(op: OnnxOp, x: Tensor, axes_input: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    """Insert axes of size 1."""
    return shaping.unsqueeze(x, axes if axes_input is None else axes_input.ints())


@operator("Transpose")
def transpose(op: OnnxOp, x: Tensor, *, perm: Ints = ()) -> Tensor:
    """Reorder the axes, by default into the reverse order."""
    return x.transpose(perm or reversed(range(x.rank)))


@operator("Expand")
def expand(op: OnnxOp, x: Tensor, shape: Tensor) -> Tensor:
    """Broadcast x against a constant shape."""
    return shaping.broadcast_to(x, shape.ints())


@operator("Tile", since=6)
def tile(op: OnnxOp, x: Tensor, repeats: Tensor) -> Tensor:
    """Repeat x along each axis."""
    return shaping.tile(x, repeats.ints())


@operator("Concat")
def concat(op: OnnxOp, *pieces: Tensor, axis: int) -> Tensor:
    """Join tensors along an axis."""
    if all(piece.info.same_encoding(pieces[0].info) for piece in pieces):
        return shaping.concat(pieces, axis)
    # Arm NN would requantize.
    return apply_widened(lambda *numbers: shaping.concat(numbers, axis), *pieces)


@operator("Split")
def split_parts(
    op: OnnxOp,
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
) -> list[Tensor]:
    """Split x along an axis into the listed sizes, or else evenly among the outputs."""
    count = len(op.outputs)
    listed = split if sizes is None else sizes.ints()
    stated = len(listed) or num_outputs or count
    require(stated == count, f"it has {count} outputs for {stated} pieces")
    if num_outputs and not listed:
        step = shaping.ceil_div(x.shape[x.axis(axis)], count)
        return [shaping.along(x, axis, slice(piece * step, (piece + 1) * step)) for piece in range(count)]
    return shaping.split(x, axis, listed or count)


@operator("Slice")
def slice_by_attributes(op: OnnxOp, x: Tensor, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Tensor:
    """Slice as before opset 10, where the bounds are attributes."""
    return _slice(x, starts, ends, axes, ())


@operator("Slice", since=10)
def slice_by_inputs(
    op: OnnxOp, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """Slice x by constant starts, ends and steps."""
    return _slice(x, starts.ints(), ends.ints(), axes.ints() if axes else (), steps.ints() if steps else ())


def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints, steps: Ints) -> Tensor:
    ranges = [range(size) for size in x.shape]
    count = len(starts)
    for axis, start, end, step in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        size = x.shape[x.axis(axis)]
        # Unlike Python, ONNX moves a start before the first element to it even when it steps backwards.
        ranges[axis] = range(size)[max(start, -size) : None if end in OPEN_ENDS else end : step]
    return shaping.slice_ranges(x, ranges)


@operator("Pad", since=2)
def pad_by_attributes(op: OnnxOp, x: Tensor, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Tensor:
    """Pad as before opset 11, where the pads are an attribute."""
    return _pad(x, pads, value, range(x.rank), mode)


@operator("Pad", since=11)
def pad_by_inputs(
    op: OnnxOp,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Pad x by constant amounts. A negative one crops."""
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
def trilu(op: OnnxOp, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    """Keep the upper or the lower triangle of each matrix, from the k-th diagonal, and zero the rest."""
    require(x.rank >= 2, f"it takes matrices, not a tensor of shape {list(x.shape)}")
    rows, columns = x.shape[-2:]
    diagonal = min(max(int(k.item()) if k else 0, -rows - 1), columns + 1)
    kept = ~np.tri(rows, columns, diagonal - 1, bool) if upper else np.tri(rows, columns, diagonal, bool)
    return apply_widened(lambda numbers: logic.select(op.builder.constant(kept), numbers, numbers.constant_like(0)), x)
