"""Reading and writing at indices."""

from __future__ import annotations

import math

import tflite

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation, ReduceOperation, ScatterNdFunction
from armconv.ir.lowering import Tensor, arithmetic, indexing, logic, shaping
from armconv.parsers.tflite.op import Reading, TfliteOp, operator

_SEGMENT_OPERATIONS = {
    "UNSORTED_SEGMENT_SUM": ReduceOperation.Sum,
    "UNSORTED_SEGMENT_PROD": ReduceOperation.Prod,
    "UNSORTED_SEGMENT_MAX": ReduceOperation.Max,
    "UNSORTED_SEGMENT_MIN": ReduceOperation.Min,
}


@operator("GATHER", reading=Reading.COPIED)
def gather(op: TfliteOp) -> Tensor:
    """Take slices of the input along an axis."""
    indices = op.indices(1)
    options = op.options(tflite.GatherOptions)
    batch_dims = options.BatchDims() + (indices.rank if options.BatchDims() < 0 else 0)
    require(0 <= batch_dims <= indices.rank, f"batch_dims of {options.BatchDims()} does not fit its indices")
    return indexing.gather(op[0], indices, options.Axis(), batch_dims)


@operator("GATHER_ND", reading=Reading.COPIED)
def gather_nd(op: TfliteOp) -> Tensor:
    """Take the slices of the input that index tuples point to."""
    return indexing.gather_nd(op[0], op.indices(1))


@operator("EMBEDDING_LOOKUP", reading=Reading.COPIED)
def embedding_lookup(op: TfliteOp) -> Tensor:
    """Take rows of a table, which may be quantized although the result is not."""
    return indexing.gather(op.weights(1), op.indices(0))


@operator("ONE_HOT", reading=Reading.COPIED)
def one_hot(op: TfliteOp) -> Tensor:
    """A new axis with the `on` value at each index, and the `off` value elsewhere."""
    on = op[2].reshape([])
    off = op[3].reshape([])
    depth = op.integer(1)
    require(depth >= 0, f"its depth cannot be {depth}")
    return indexing.one_hot(op.indices(0), depth, on, off, op.options(tflite.OneHotOptions).Axis())


@operator("REVERSE_SEQUENCE", reading=Reading.COPIED)
def reverse_sequence(op: TfliteOp) -> Tensor:
    """Reverse the first `length` time steps of each sequence of the batch."""
    options = op.options(tflite.ReverseSequenceOptions)
    return indexing.reverse_sequences(op[0], op.indices(1), options.BatchDim(), options.SeqDim())


@operator(*_SEGMENT_OPERATIONS)
def unsorted_segments(op: TfliteOp) -> Tensor:
    """Reduce the slices that have the same id, into a given number of segments."""
    return indexing.reduce_segments(op[0], op.indices(1), op.integer(2), _SEGMENT_OPERATIONS[op.type])


@operator("SEGMENT_SUM")
def segment_sum(op: TfliteOp) -> Tensor:
    """Sum the slices that have the same constant id."""
    return indexing.reduce_segments(op[0], op.indices(1), max(op.ints(1), default=-1) + 1, ReduceOperation.Sum)


def _positions(indices: Tensor, sizes: list[int]) -> Tensor:
    """Turn index tuples along the last axis into positions in the flattened axes of these sizes."""
    require(0 < indices.shape[-1] == len(sizes), f"indices of shape {list(indices.shape)} do not fit {sizes}")
    if indices.has_value:
        require(((indices.value >= 0) & (indices.value < sizes)).all(), f"an index is outside the shape {sizes}")
    return indexing.ravel_indices(indices, sizes)


@operator("SCATTER_ND", reading=Reading.STORED)
def scatter_nd(op: TfliteOp) -> Tensor:
    """Put updates into a tensor of zeros at index tuples. Updates of one place add up."""
    indices, updates, shape = op.indices(0), op[1], op.ints(2)
    sizes = shape[: indices.shape[-1]]
    numbers = arithmetic.to_float(updates) if updates.dtype is DataType.Boolean else updates
    positions = _positions(indices, sizes)
    total = indexing.reduce_segments(numbers, positions, math.prod(sizes), ReduceOperation.Sum).reshape(shape)
    return total if numbers is updates else logic.compare(total, ComparisonOperation.Greater, 0)


@operator("SPARSE_TO_DENSE", reading=Reading.COPIED)
def sparse_to_dense(op: TfliteOp) -> Tensor:
    """Put values into a tensor of a default value. Where several name one place, the last wins."""
    shape = op.ints(1)
    positions = _positions(op.indices(0).reshape([-1, len(shape)]), shape)
    defaults = shaping.broadcast_to(op[3].reshape([]), [math.prod(shape), 1])
    values = shaping.broadcast_to(op[2], positions.shape).reshape([positions.size, 1])
    return indexing.scatter_rows(defaults, positions, values, ScatterNdFunction.Update).reshape(shape)
