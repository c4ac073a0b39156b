"""Operators whose results are known once every shape is."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array
from armconv.ir.lowering import Tensor, arithmetic, shaping
from armconv.parsers.onnx.op import OnnxOp, operator
from armconv.parsers.onnx.tensors import computed_type

# An operator of a few bytes must not be able to fill the memory.
MAX_GENERATED_ELEMENTS = 1 << 26


def _check_generated(count: int) -> None:
    require(
        count <= MAX_GENERATED_ELEMENTS, f"it makes {count:,} elements, and the limit is {MAX_GENERATED_ELEMENTS:,}"
    )


@operator("Constant")
def constant(
    op: OnnxOp,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    """The value of whichever one attribute the node has."""
    plain = ((value_float, "float32"), (value_floats, "float32"), (value_int, "int64"), (value_ints, "int64"))
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [op.builder.constant(np.array(numbers, dtype)) for numbers, dtype in plain if numbers is not None]
    require(len(given) == 1, f"it needs one value, and has {len(given)}")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(op: OnnxOp, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    """A constant of this shape, filled with one value."""
    return op.builder.full(shape.ints(), 0.0 if value is None else value.value)


@operator("Shape")
def shape_of(op: OnnxOp, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The sizes of x's axes from `start` to `end`."""
    return op.builder.constant(np.array(x.shape[start:end], np.int64))


@operator("Size")
def size_of(op: OnnxOp, x: Tensor) -> Tensor:
    """The number of x's elements."""
    return op.builder.constant(np.int64(x.size))


@operator("Range")
def arange(op: OnnxOp, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """The numbers from start up to limit, delta apart."""
    first, last, step = start.item(), limit.item(), delta.item()
    require(step, "its delta is 0")
    distance = last - first
    steps = math.ceil(distance / step) if start.dtype.is_float else shaping.ceil_div(int(distance), int(step))
    count = max(steps, 0)
    _check_generated(count)
    counted: Array = np.arange(count, dtype=np.float32 if start.dtype.is_float else np.int64)
    return op.builder.constant(first + counted * step)


@operator("EyeLike")
def eye_like(op: OnnxOp, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    """A matrix of x's shape with ones on the k-th diagonal."""
    require(x.rank == 2, f"it takes a matrix, not a tensor of shape {list(x.shape)}")
    _check_generated(x.size)
    eye = op.builder.constant(np.eye(x.shape[0], x.shape[1], k, bool))
    return arithmetic.cast(eye, x.dtype if dtype is None else computed_type(dtype))
