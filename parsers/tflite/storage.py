"""From a buffer's bytes to numbers: plain, packed and sparse."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tflite

from armconv.base.errors import require
from armconv.ir.graph import Array, Shape
from armconv.ir.lowering.tensor import MAX_MODEL_RANK, check_size

_PLAIN = "FLOAT16 FLOAT32 FLOAT64 COMPLEX64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32"
STORAGE = {name: name.lower() for name in _PLAIN.split()} | {
    "BOOL": "uint8",
    "BFLOAT16": "uint16",
    "INT4": "int8",
    "INT2": "int8",
    "UINT4": "uint8",
}
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def vector(stored: Any) -> Array:
    """What an `AsNumpy` accessor gives, which is the number 0 for a vector that is absent."""
    return stored if isinstance(stored, np.ndarray) else np.zeros(0, np.uint8)


def unpack(data: Array, type_name: str) -> Array:
    """The flat values in a buffer's bytes. Packed integers are widened to 8 bits, and bfloat16 to float32."""
    dtype = np.dtype(STORAGE[type_name])
    values: Array = np.require(np.frombuffer(data, dtype, data.size // dtype.itemsize), requirements="A")
    if bits := _PACKED_BITS.get(type_name):
        # The lowest bits come first. Shifting up and down again extends the sign.
        shifts = np.arange(8 - bits, -1, -bits).astype(dtype)
        return np.ravel((values[:, None] << shifts) >> (8 - bits))
    if type_name == "BFLOAT16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(bool) if type_name == "BOOL" else values


def densify(values: Array, shape: Shape, sparsity: Any) -> Array:
    """Expand a sparse tensor. Each level of its traversal is an axis or a block, and is dense or compressed."""
    check_size(shape, max(values.itemsize, 4))
    order = vector(sparsity.TraversalOrderAsNumpy())
    blocked = vector(sparsity.BlockMapAsNumpy())
    count = len(shape) + blocked.size
    require(
        count <= 2 * MAX_MODEL_RANK and sparsity.DimMetadataLength() == count, "a sparse tensor's levels do not fit it"
    )
    require(np.array_equal(np.sort(order), range(count)), "a sparse tensor's traversal order is no permutation")
    levels = {int(axis): sparsity.DimMetadata(level) for level, axis in enumerate(order)}
    sizes = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis in blocked.tolist():
        block = levels[len(sizes)].DenseSize()
        require(0 <= axis < len(shape) and block > 0 and sizes[axis] % block == 0, "a sparse block does not fit")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    positions: Array = np.zeros(1, np.int32)
    for axis, level in levels.items():
        positions = _descend(positions, level, sizes[axis], strides[axis])
    require(positions.size <= values.size, f"a sparse tensor has {values.size} values for {positions.size} indices")
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[positions] = values[: positions.size]
    return dense


def _descend(positions: Array, level: Any, size: int, stride: int) -> Array:
    """The dense positions of the entries on this level, given the positions at which their rows begin."""
    if level.Format() == tflite.DimensionType.DENSE:
        check_size([positions.size, size])
        return np.add.outer(positions, np.arange(size, dtype=np.int32) * stride).ravel()
    bounds = _indexes(level.ArraySegmentsType(), level.ArraySegments())[: positions.size + 1]
    indices = _indexes(level.ArrayIndicesType(), level.ArrayIndices())
    ordered = bounds.size == positions.size + 1 and (np.diff(bounds.astype(np.int64), prepend=0) >= 0).all()
    inside = ordered and bounds[-1] <= indices.size and ((indices >= 0) & (indices < size)).all()
    require(inside, "a sparse tensor's indices do not fit its shape")
    return np.asarray(np.repeat(positions, np.diff(bounds)) + indices[bounds[0] : bounds[-1]] * stride)


def _indexes(union_type: int, table: Any) -> Array:
    require(table and union_type in _INDEX_VECTORS, "a sparse tensor has no indices")
    indexes = _INDEX_VECTORS[union_type]()
    indexes.Init(table.Bytes, table.Pos)
    return vector(indexes.ValuesAsNumpy()).astype(np.int32)
