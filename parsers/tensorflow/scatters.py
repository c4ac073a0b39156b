"""Scatters, and reductions of segments."""

from __future__ import annotations

import math

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation, ReduceOperation, ScatterNdFunction
from armconv.ir.lowering import Tensor, arithmetic, indexing, logic, shaping
from armconv.parsers.tensorflow.op import TensorflowOp, check_choice, operator

_OPERATIONS = ("Sum", "Prod", "Max", "Min")


@operator(*(f"TensorScatter{function.name}" for function in ScatterNdFunction))
def tensor_scatter(
    op: TensorflowOp, x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    """Write or combine slices into x at index tuples."""
    return _scatter(x, indices, updates, ScatterNdFunction[op.type.removeprefix("TensorScatter")], bad_indices_policy)


@operator("ScatterNd")
def scatter_nd(
    op: TensorflowOp, indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    """Put slices into a tensor of zeros at index tuples. Those of one place add up."""
    require(min(shape.ints(), default=0) >= 0, f"{shape.ints()} is no shape")
    zeros = op.builder.full(shape.ints(), np.zeros((), updates.dtype.numpy))
    return _scatter(zeros, indices, updates, ScatterNdFunction.Add, bad_indices_policy)


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, function: ScatterNdFunction, policy: str) -> Tensor:
    check_choice("bad_indices_policy", policy or "DEFAULT", "DEFAULT", "ERROR", "IGNORE")
    require(x.dtype is not DataType.Boolean or function is not ScatterNdFunction.Sub, "it cannot subtract Booleans")
    *listed, depth = indices.shape or [0]
    fits = 0 < depth <= x.rank and updates.shape == (*listed, *x.shape[depth:])
    require(fits, f"indices of {list(indices.shape)} and updates of {list(updates.shape)} do not fit {list(x.shape)}")
    if not updates.size:
        return x
    sizes = x.shape[:depth]
    tuples = indices.reshape([-1, depth])
    if policy == "IGNORE":
        positions = indexing.ravel_or_drop(shaping.unstack(tuples, 1), sizes)
    else:
        is_inside = not tuples.has_value or ((tuples.value >= 0) & (tuples.value < sizes)).all()
        require(is_inside, f"an index is outside the shape {list(sizes)}")
        positions = indexing.ravel_indices(tuples, sizes)
    rows = x.reshape([math.prod(sizes), -1])
    return indexing.scatter_rows(rows, positions, updates.reshape([positions.size, -1]), function).reshape(x.shape)


@operator(*(f"UnsortedSegment{name}" for name in _OPERATIONS))
def unsorted_segments(op: TensorflowOp, data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    """Reduce the slices that have the same id, into a given number of segments. A negative id is left out."""
    operation = ReduceOperation[op.type.removeprefix("UnsortedSegment")]
    if op.builder.integer_type == "int64" and operation in (ReduceOperation.Max, ReduceOperation.Min):
        has_no_empty = ids.has_value and len({each for each in ids.ints() if each >= 0}) == count.item()
        require(has_no_empty, "a segment may be empty, and then holds the limit of int64, which does not fit 32 bits")
    return indexing.reduce_segments(data, ids, int(count.item()), operation)


@operator(*(f"Segment{name}" for name in (*_OPERATIONS, "Mean")))
def segments(op: TensorflowOp, data: Tensor, ids: Tensor) -> Tensor:
    """Reduce the slices that have the same constant id. An empty segment gives 0, or 1 for a product."""
    return _reduce(data, ids, _segment_count(ids), op.type.removeprefix("Segment"))


@operator(*(f"SparseSegment{name}{end}" for name in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")))
def sparse_segments(
    op: TensorflowOp,
    data: Tensor,
    indices: Tensor,
    ids: Tensor,
    count: Tensor | None = None,
    *,
    sparse_gradient: bool = False,
) -> Tensor:
    """Take rows of the data, and reduce those that have the same id, as a lookup of embeddings does."""
    name = op.type.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    return _reduce(indexing.gather(data, indices), ids, int(count.item()) if count else _segment_count(ids), name)


def _segment_count(ids: Tensor) -> int:
    require(ids.has_value, "the number of its segments depends on the data, and Arm NN's shapes are fixed")
    return max(ids.ints(), default=-1) + 1


def _reduce(data: Tensor, ids: Tensor, count: int, name: str) -> Tensor:
    """Reduce segments by the operation of this name. SqrtN divides their sums by the root of their sizes."""
    reduced = indexing.reduce_segments(data, ids, count, ReduceOperation[name if name in _OPERATIONS else "Sum"])
    if name in ("Sum", "Prod"):
        return reduced
    ones = data.builder.full(ids.shape, data.constant_like(1).value)
    sizes = indexing.reduce_segments(ones, ids, count, ReduceOperation.Sum).reshape([count] + [1] * (reduced.rank - 1))
    if name in ("Max", "Min"):
        return logic.select(logic.compare(sizes, ComparisonOperation.Greater, 0), reduced, reduced.constant_like(0))
    divisors = arithmetic.maximum(sizes, 1)
    return reduced / (arithmetic.sqrt(divisors) if name == "SqrtN" else divisors)
