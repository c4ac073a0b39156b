"""Operators whose results are known before the model runs, so that shape arithmetic folds away."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.errors import require
from armconv.graph import Array
from armconv.layers.rules import broadcast_shapes
from armconv.lowering import Tensor, shaping
from armconv.lowering.tensor import check_size
from armconv.parsers.tflite.call import Call, Reading, operator


def _integers(op: Call, values: Sequence[int] | Array | int) -> Tensor:
    return op.builder.constant(np.asarray(values, np.int64 if op.record.outputs[0].type == "INT64" else np.int32))


@operator("SHAPE", takes_complex=True)
def shape(op: Call) -> Tensor:
    return _integers(op, op.stored(0).shape[op.source(0).is_complex :])


@operator("RANK")
def rank(op: Call) -> Tensor:
    return _integers(op, op.stored(0).rank)


@operator("BROADCAST_ARGS")
def broadcast_args(op: Call) -> Tensor:
    shapes = tuple(op.ints(0)), tuple(op.ints(1))
    return _integers(op, broadcast_shapes(*shapes))


@operator("FILL", reading=Reading.COPIED)
def fill(op: Call) -> Tensor:
    sizes, value = op.ints(0), op[1].reshape([])
    require(min(sizes, default=0) >= 0, f"{sizes} is no shape")
    return op.builder.full(sizes, value.value) if value.is_constant else shaping.broadcast_to(value, sizes)


@operator("ZEROS_LIKE", reading=Reading.STORED)
def zeros_like(op: Call) -> Tensor:
    x = op[0]
    return op.builder.full(x.shape, np.zeros((), x.dtype.numpy))


@operator("RANGE")
def range_(op: Call) -> Tensor:
    start, limit, delta = (op[position].item() for position in range(3))
    require(delta and (limit - start) * delta >= 0, f"steps of {delta} do not lead from {start} to {limit}")
    dtype = op[0].dtype.numpy
    # The count and the values come out of LiteRT's float32 arithmetic, which adds step by step.
    count = math.ceil((dtype.type(limit) - dtype.type(start)) / dtype.type(delta))
    check_size([count], 8)
    steps = np.full(count, delta, dtype)
    steps[:1] = start
    return op.builder.constant(np.cumsum(steps, dtype=dtype))


def _known(op: Call) -> Array:
    x = op[0]
    require(x.is_constant, "the shape of its result depends on the model's input, and Arm NN's shapes are static")
    check_size([x.size, x.rank], 8)
    return x.value


@operator("WHERE", reading=Reading.STORED)
def where(op: Call) -> Tensor:
    return _integers(op, np.argwhere(_known(op)))


@operator("UNIQUE", reading=Reading.COPIED)
def unique(op: Call) -> Sequence[Tensor]:
    """The values come in the order in which they first appear."""
    values, firsts, inverse = np.unique(_known(op), return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return op.builder.constant(values[order]), op.builder.constant(np.argsort(order)[inverse].astype(np.int32))
