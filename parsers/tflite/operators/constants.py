"""Operators whose results are known before the model runs, so that shape arithmetic folds away."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array
from armconv.ir.layers.rules import broadcast_shapes
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.tflite.op import Reading, TfliteOp, operator


def _integers(op: TfliteOp, values: Sequence[int] | Array | int) -> Tensor:
    return op.builder.constant(np.asarray(values, np.int64 if op.record.outputs[0].type == "INT64" else np.int32))


@operator("SHAPE", takes_complex=True)
def shape(op: TfliteOp) -> Tensor:
    """The input's shape."""
    sizes = op.stored(0).shape
    # The first axis of a complex tensor holds its two parts.
    return _integers(op, sizes[1:] if op.input_record(0).is_complex else sizes)


@operator("RANK")
def rank(op: TfliteOp) -> Tensor:
    """The number of the input's axes."""
    return _integers(op, op.stored(0).rank)


@operator("BROADCAST_ARGS")
def broadcast_args(op: TfliteOp) -> Tensor:
    """The shape that two shapes broadcast to."""
    shapes = tuple(op.ints(0)), tuple(op.ints(1))
    return _integers(op, broadcast_shapes(*shapes))


@operator("FILL", reading=Reading.COPIED)
def fill(op: TfliteOp) -> Tensor:
    """A tensor of a constant shape, filled with one value."""
    sizes = op.ints(0)
    value = op[1].reshape([])
    require(min(sizes, default=0) >= 0, f"{sizes} is no shape")
    return op.builder.full(sizes, value.value) if value.has_value else shaping.broadcast_to(value, sizes)


@operator("ZEROS_LIKE", reading=Reading.STORED)
def zeros_like(op: TfliteOp) -> Tensor:
    """Stored zeros of the input's shape."""
    x = op[0]
    return op.builder.full(x.shape, np.zeros((), x.dtype.numpy))


@operator("RANGE")
def range_(op: TfliteOp) -> Tensor:
    """The numbers from start up to limit, delta apart."""
    start, limit, delta = (op[position].item() for position in range(3))
    require(delta and (limit - start) * delta >= 0, f"steps of {delta} do not lead from {start} to {limit}")
    dtype = op[0].dtype.numpy
    # The count and the values come out of LiteRT's float32 arithmetic, which adds delta again and again.
    count = math.ceil((dtype.type(limit) - dtype.type(start)) / dtype.type(delta))
    check_size([count], 8)
    steps = np.full(count, delta, dtype)
    steps[:1] = start
    return op.builder.constant(np.cumsum(steps, dtype=dtype))


def _constant_input(op: TfliteOp) -> Array:
    x = op[0]
    require(x.has_value, "the shape of its result depends on the model's input, and Arm NN's shapes are static")
    check_size([x.size, x.rank], 8)
    return x.value


@operator("WHERE", reading=Reading.STORED)
def where(op: TfliteOp) -> Tensor:
    """The coordinates of the true elements."""
    # This is for a constant. `tflite.padded` has the rule for a computed tensor.
    return _integers(op, np.argwhere(_constant_input(op)))


@operator("UNIQUE", reading=Reading.COPIED)
def unique(op: TfliteOp) -> Sequence[Tensor]:
    """A constant's different values, in the order in which they first appear, and each element's index among them."""
    values, firsts, inverse = np.unique(_constant_input(op), return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return op.builder.constant(values[order]), op.builder.constant(np.argsort(order)[inverse].astype(np.int32))
