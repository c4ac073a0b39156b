"""Gathering and scattering."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation, ScatterNdFunction
from armconv.ir.lowering import Tensor, arithmetic, indexing, logic, shaping
from armconv.parsers.onnx.integers import apply_widened
from armconv.parsers.onnx.op import OnnxOp, operator
from armconv.parsers.onnx.operators.shaping import concat

# Scatters the second tensor into the first, at indices that it already has.
_Write = Callable[[Tensor, Tensor, ScatterNdFunction | None], Tensor]
_SCATTER_FUNCTIONS = {
    "none": ScatterNdFunction.Update,
    "add": ScatterNdFunction.Add,
    "mul": None,
    "max": ScatterNdFunction.Max,
    "min": ScatterNdFunction.Min,
}


@operator("Gather")
def gather(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take slices of x along an axis. Indices may be negative."""
    return indexing.gather(x, indexing.wrap_negative(indices, x.shape[x.axis(axis)]), axis)


@operator("GatherElements")
def gather_elements(op: OnnxOp, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take one element of x for each index along an axis."""
    return indexing.gather_elements(x, indices, axis)


@operator("GatherND")
def gather_nd(op: OnnxOp, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Take the slices of x that index tuples point to."""
    return indexing.gather_nd(x, indices, batch_dims)


@operator("OneHot")
def one_hot(op: OnnxOp, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """A new axis with the second value at each index, and the first elsewhere. Indices may be negative."""
    count = int(depth.item())
    whole = arithmetic.cast(indices, DataType.Signed32)
    require(
        count > 0 and values.shape == (2,), f"it needs a positive depth and two values, not {count} and {values.size}"
    )
    wrapped = whole - arithmetic.clip(whole, -1, 0) * count
    return apply_widened(lambda off, on: indexing.one_hot(wrapped, count, on, off, axis), *shaping.unstack(values, 0))


@operator("ReverseSequence")
def reverse_sequence(op: OnnxOp, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    """Reverse the first `length` time steps of each sequence of the batch."""
    require(
        {batch_axis, time_axis} == {0, 1}, f"the batch and time axes must be 0 and 1, not {batch_axis} and {time_axis}"
    )
    times = op.builder.constant(np.arange(x.shape[time_axis], dtype=np.int32))
    ends = lengths.reshape([-1, 1])
    sources = logic.select(logic.compare(times, ComparisonOperation.Less, ends), ends - 1 - times, times)
    return indexing.gather(x.move_axis(batch_axis, 0), sources, 1, batch_dims=1).move_axis(0, batch_axis)


@operator("ScatterND")
def scatter_nd(op: OnnxOp, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """Write or combine slices into x at index tuples."""
    *listed, depth = indices.shape
    fits = depth <= x.rank and updates.shape == (*listed, *x.shape[depth:])
    require(fits, f"indices of {list(indices.shape)} and updates of {list(updates.shape)} do not fit {list(x.shape)}")
    if depth:
        places = indexing.wrap_negative(indices, np.array(x.shape[:depth]))
    else:
        places = op.builder.full([*listed, 1], np.int32(0))

    def write(old: Tensor, new: Tensor, function: ScatterNdFunction | None) -> Tensor:
        return indexing.scatter_nd(old if depth else shaping.unsqueeze(old, [0]), places, new, function)

    return _scatter(write, x, updates, reduction).reshape(x.shape)


@operator("Scatter", "ScatterElements")
def scatter_elements(
    op: OnnxOp, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """Write or combine one element into x for each index along an axis."""
    require(indices.shape == updates.shape, f"indices of {list(indices.shape)} differ from {list(updates.shape)}")

    def write(old: Tensor, new: Tensor, function: ScatterNdFunction | None) -> Tensor:
        return indexing.scatter_elements(old, indices, new, axis, function)

    return _scatter(write, x, updates, reduction)


def _scatter(write: _Write, x: Tensor, updates: Tensor, reduction: str) -> Tensor:
    require(reduction in (*_SCATTER_FUNCTIONS, "mean"), f"the reduction {reduction!r} is not supported")
    if not updates.size:
        return x
    if reduction == "mean":
        require(x.dtype is not DataType.Boolean, "a mean takes numbers, not Booleans")
        return apply_widened(lambda old, new: _scatter_mean(write, old, new), x, updates)
    function = _SCATTER_FUNCTIONS[reduction]
    return apply_widened(lambda old, new: write(old, new, function), x, updates, overflows=reduction in ("add", "mul"))


def _scatter_mean(write: _Write, x: Tensor, updates: Tensor) -> Tensor:
    """The mean of each old value and its updates. That of integers is rounded down."""
    one = x.constant_like(1).value
    counts = write(x.builder.full(x.shape, one), x.builder.full(updates.shape, one), ScatterNdFunction.Add)
    totals = write(x, updates, ScatterNdFunction.Add)
    return totals / counts if x.dtype.is_float else arithmetic.floor_divide(totals, counts)


@operator("TensorScatter")
def tensor_scatter(
    op: OnnxOp, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    """Write an update into a cache at each batch's start. It gathers from both, so the starts may be computed."""
    require(mode in ("linear", "circular"), f"the mode {mode!r} is not supported")
    require(cache.axis(axis), f"its axis {axis} is the batch axis, which it cannot write along")
    length = cache.shape[axis]
    written = update.shape[axis]
    places = op.builder.constant(np.arange(length, dtype=np.int32))
    offsets = places - (starts or op.builder.full(cache.shape[:1], np.int32(0))).reshape([-1, 1])
    offsets = arithmetic.floor_mod(offsets, length) if mode == "circular" else offsets
    is_new = logic.compare(arithmetic.clip(offsets, 0, written - 1), ComparisonOperation.Equal, offsets)
    sources = logic.select(is_new, offsets + length, places)
    return indexing.gather(concat(op, cache, update, axis=axis), sources, axis, batch_dims=1) if written else cache
