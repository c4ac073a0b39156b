"""A tensor as the file describes it: its type, its quantization and its stored values."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags, Uint32Flags

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import Array, DataType, Quantization, Shape, TensorInfo
from armconv.ir.lowering.tensor import MAX_MODEL_RANK, check_size
from armconv.parsers.source import Declared
from armconv.parsers.tflite.storage import STORAGE, densify, unpack, vector


def enum_names(enum: Any) -> dict[int, str]:
    """The name of each value of an enum class of the `tflite` package."""
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_TYPE_NAMES = enum_names(tflite.TensorType) | {19: "INT2", 20: "UINT4"}
# What a computed tensor of each type is held in. A complex one has its two parts along a new first axis.
_COMPUTED_AS = {
    **dict.fromkeys(("FLOAT32", "FLOAT64", "BFLOAT16", "COMPLEX64"), DataType.Float32),
    **dict.fromkeys(("INT32", "INT64"), DataType.Signed32),
    "FLOAT16": DataType.Float16,
    "BOOL": DataType.Boolean,
    "UINT8": DataType.QAsymmU8,
    "INT8": DataType.QAsymmS8,
    "INT16": DataType.QSymmS16,
}
_REPLACED = ("FLOAT64", "BFLOAT16", "INT64")
_EXTERNAL_BUFFER_FIELD = 24
# Newer than the schema of the `tflite` package. The fields are two tensors' indexes, and the size of a block.
_BLOCKWISE = 2
_BLOCKWISE_FIELDS = (4, 6, 8)
_BLOCK_SHAPE_FIELD = 10
MAX_STRUCTURE_BYTES = 64 << 20


class Scaling(NamedTuple):
    """A tensor's quantization as the file states it, with a zero point for each scale."""

    scales: Array
    zero_points: Array
    axis: int


class Blocks(NamedTuple):
    """The scale and the zero point of each weight, from those of its block."""

    scales: Array
    zero_points: Array


class FileBytes:
    """The bytes of a file, with a budget for how much structure may be read from them."""

    def __init__(self, data: bytes | mmap.mmap, root: Any) -> None:
        self._bytes = np.frombuffer(data, np.uint8)
        self._root = root
        # Tables may share their vectors and strings, so a small file could describe an endless structure.
        self._allowance = min(4 * len(data) + (1 << 16), MAX_STRUCTURE_BYTES)

    def spend(self, size: int) -> None:
        """Count this many bytes of names or lists against the budget."""
        self._allowance -= size
        require(self._allowance >= 0, "the model is damaged, or its lists and names take more than 64 MiB")

    def text(self, stored: bytes | None) -> str:
        """A stored string, which may be absent."""
        self.spend(len(stored or b""))
        return (stored or b"").decode(errors="replace")

    def part(self, offset: int, size: int) -> Array:
        """A view of the bytes at an offset in the file."""
        require(offset + size <= self._bytes.size, "the file is cut short: its weights lie beyond its end")
        return self._bytes[offset : offset + size]

    def buffer(self, index: int) -> Array:
        """A view of a buffer's bytes, which are in the FlatBuffer or, in a large model, after it."""
        if index == 0 and not self._root.BuffersLength():
            return self._bytes[:0]
        require(index < self._root.BuffersLength(), f"the model is damaged: it has no buffer {index}")
        table = self._root.Buffers(index)
        return self.part(table.Offset(), table.Size()) if table.Offset() > 1 else vector(table.DataAsNumpy())


class TensorRecord:
    """A tensor as the file describes it. Its fields are read, and checked, when they are first asked for."""

    def __init__(self, index: int, table: Any, file: FileBytes, sibling: Callable[[int], TensorRecord]) -> None:
        self._sibling = sibling
        self.index = index
        self.name = file.text(table.Name())
        self.type = _TYPE_NAMES.get(table.Type()) or f"type {table.Type()}"
        self.is_variable = bool(table.IsVariable())
        self._table = table
        self._file = file

    def __str__(self) -> str:
        return f"the tensor {self.name!r}" if self.name else f"tensor {self.index}"

    @property
    def is_complex(self) -> bool:
        """Whether its values are complex numbers."""
        return self.type == "COMPLEX64"

    @cached_property
    def shape(self) -> Shape:
        """The stored shape, in which converters write 1 for a dynamic size."""
        sizes = vector(self._table.ShapeAsNumpy())
        require(sizes.size <= MAX_MODEL_RANK, f"{self} has {sizes.size} axes, and the limit is {MAX_MODEL_RANK}")
        return tuple(sizes.tolist())

    @cached_property
    def _bytes(self) -> Array:
        external = self._table._tab.GetSlot(_EXTERNAL_BUFFER_FIELD, 0, Uint32Flags)
        require(not external, f"the values of {self} are in another file; export the model as one file")
        return self._file.buffer(self._table.Buffer())

    @property
    def is_stored(self) -> bool:
        """Whether the file holds its values."""
        return bool(self._bytes.size or self._table.Sparsity() or 0 in self.shape)

    def check_type(self) -> None:
        """Refuse a type that can be neither computed nor, in a stored tensor, converted to one that can."""
        if self.type not in _COMPUTED_AS and not (self.type in STORAGE and self.is_stored):
            raise ConversionError(f"{self} is {self.type}, which Arm NN does not have")

    @cached_property
    def scaling(self) -> Scaling | None:
        """The quantization, if the tensor has one."""
        table = self._table.Quantization()
        if table is None or "INT" not in self.type:
            return None
        if self.has_blocks:
            return None
        require(not table.DetailsType(), f"{self} has a custom quantization, or blocks outside stored weights")
        scales = vector(table.ScaleAsNumpy())
        zero_points = vector(table.ZeroPointAsNumpy())
        if not scales.any():
            return None
        require(
            zero_points.size in (0, 1, scales.size),
            f"{self} has {zero_points.size} zero points for {scales.size} scales",
        )
        require((np.isfinite(scales) & (scales >= 0)).all(), f"{self} has a negative or infinite quantization scale")
        # Older converters give a depthwise bias the axis of its weights.
        axis = table.QuantizedDimension() if len(self.shape) > 1 else 0
        fits = scales.size == 1 or (0 <= axis < len(self.shape) and self.shape[axis] == scales.size)
        require(fits, f"the {scales.size} quantization scales of {self} do not fit axis {axis} of {list(self.shape)}")
        return Scaling(scales, np.broadcast_to(zero_points if zero_points.size else 0, scales.shape), axis)

    @property
    def has_blocks(self) -> bool:
        """Whether it is stored weights that have a scale for each block."""
        table = self._table.Quantization()
        return bool(table and table.DetailsType() == _BLOCKWISE and self.is_stored and self.shape)

    def blocks(self) -> Blocks:
        """The quantization of a tensor that `has_blocks`."""
        details = self._table.Quantization().Details()
        require(details, f"{self} has a blockwise quantization without its details")
        scales, zero_points, size = (details.GetSlot(field, 0, Int32Flags) for field in _BLOCKWISE_FIELDS)
        block = (*[1] * (len(self.shape) - 1), size)
        if offset := details.Offset(_BLOCK_SHAPE_FIELD):
            block = tuple(details.GetVectorAsNumpy(Int32Flags, offset).tolist()) or block
        fits = len(block) == len(self.shape) and min(block) > 0
        require(fits, f"blockwise scales for blocks of {list(block)} do not fit {self}, which is {list(self.shape)}")
        counts = [-(-length // each) for length, each in zip(self.shape, block, strict=True)]
        owners = np.ix_(*(np.arange(length) // each for length, each in zip(self.shape, block, strict=True)))

        def spread(index: int) -> Array:
            values = self._sibling(index).values()
            require(values.size == math.prod(counts), f"{values.size} values do not fit the {counts} blocks of {self}")
            return np.asarray(values.astype(np.float32).reshape(counts)[owners])

        return Blocks(spread(scales), spread(zero_points) if zero_points >= 0 else np.zeros((), np.float32))

    @property
    def is_per_axis(self) -> bool:
        """Whether it has more than one scale."""
        return self.scaling is not None and self.scaling.scales.size > 1

    @cached_property
    def encoding(self) -> TensorInfo:
        """How the tensor is held when it is computed. Signed32 tensors are plain numbers, whatever their scale."""
        self.check_type()
        dtype = _COMPUTED_AS.get(self.type)
        if dtype is None:
            raise ConversionError(f"{self} is {self.type}, which Arm NN cannot compute")
        if not dtype.is_quantized or self.scaling is None:
            return TensorInfo((), dtype)
        scales, zero_points, _ = self.scaling
        require(scales.size == 1, f"{self} is quantized per axis, which Arm NN allows for weights only")
        info = TensorInfo((), dtype, Quantization(scales, zero_points[0]))
        info.check()
        return info

    def declared(self) -> Declared:
        """Its shape, with None for each dynamic size, and the encoding that it is bound in."""
        require(not self.is_complex, f"{self} is complex, and Arm NN cannot bind complex numbers")
        signature = vector(self._table.ShapeSignatureAsNumpy())
        sizes = signature.tolist() if signature.size == len(self.shape) else self.shape
        shape = [None if dynamic < 0 else size for dynamic, size in zip(sizes, self.shape, strict=True)]
        return Declared(shape, self.encoding, self.type.lower() if self.type in _REPLACED else "")

    def values(self) -> Array:
        """The stored values: a view of the file, unless they are sparse, packed or misaligned."""
        self.check_type()
        require(min(self.shape, default=0) >= 0, f"{self} has the shape {list(self.shape)}")
        check_size(self.shape, 1)
        flat = unpack(self._bytes, self.type)
        size = math.prod(self.shape)
        if sparsity := self._table.Sparsity():
            return densify(flat, self.shape, sparsity)
        require(flat.size >= size, f"{self} has the shape {list(self.shape)}, but only {flat.size} values")
        return flat[:size].reshape(self.shape)
