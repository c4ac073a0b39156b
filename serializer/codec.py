"""Writes dictionaries as the FlatBuffer tables that a schema describes, and reads them back."""

from __future__ import annotations

import functools
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from armconv.errors import ConversionError, require
from armconv.graph import Array
from armconv.serializer.schema import (
    CONNECTION,
    I8,
    IDENTIFIER,
    MAX_BYTES,
    MAX_TABLES,
    PAIRS,
    REFERENCE,
    STRING,
    U32,
    Field,
    Scalar,
    Table,
    Vector,
)

Values = dict[str, Any]
_BUILDER_NAMES = dict(zip(Scalar, ("Bool", "Uint8", "Int8", "Uint32", "Int32", "Float32"), strict=True))
TOO_LARGE = "the result would be larger than 2 GiB, which is the limit of the .armnn format"


def _scalar_of(field: Field) -> Scalar | None:
    return field.type if isinstance(field.type, Scalar) else I8 if isinstance(field.type, type) else None


def _typed(field: Field, value: Any) -> Any:
    return field.type(value) if isinstance(field.type, type) else bool(value) if field.type is Scalar.BOOL else value


@functools.cache
def _absent_values(table: Table) -> list[Any]:
    return [_typed(field, field.default) if _scalar_of(field) else None for field in table.fields]


class Encoder:
    def __init__(self, capacity: int) -> None:
        # Growing the builder would copy everything written so far.
        self._builder = flatbuffers.Builder(0)
        # NumPy's memory comes in huge pages and is not touched first, which a bytearray's is.
        self._builder.Bytes = np.zeros(min(capacity, MAX_BYTES), np.uint8).data
        self._builder.head = len(self._builder.Bytes)
        self._prepend = {kind: getattr(self._builder, f"Prepend{name}Slot") for kind, name in _BUILDER_NAMES.items()}
        self._tables = 0

    def array(self, value: Array) -> int:
        """Copy an array, in any memory order, straight into the buffer."""
        builder = self._builder
        builder.StartVector(value.itemsize, value.size, max(4, value.itemsize))
        builder.head -= value.nbytes
        np.ndarray(value.shape, value.dtype.newbyteorder("<"), builder.Bytes, builder.head)[...] = value
        return int(builder.EndVector())

    def table(self, table: Table, values: Mapping[str, Any]) -> int:
        """Fields that `values` lacks, or gives as None, are left out."""
        self._tables += 1
        if self._tables > MAX_TABLES:
            raise ConversionError(f"the result has too many layers: Arm NN loads at most {MAX_TABLES:,} tables")
        given = [(slot, field, values.get(field.name)) for slot, field in enumerate(table.fields)]
        ready = [(slot, field, self._child(field, value)) for slot, field, value in given if value is not None]
        builder = self._builder
        builder.StartObject(len(table.fields))
        for slot, field, value in ready:
            if scalar := _scalar_of(field):
                self._prepend[scalar](slot, value, field.default)
            elif field.type is CONNECTION:
                builder.PrependUint32(value[1])
                builder.PrependUint32(value[0])
                builder.Slot(slot)
            else:
                builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return int(builder.EndObject())

    def _child(self, field: Field, value: Any) -> Any:
        """Write what must come before its table, and return what goes in the table's slot."""
        match field.type:
            case Table():
                return self.table(field.type, value)
            case Vector(Scalar() as scalar):
                return self.array(np.array(value, scalar.value))
            case Vector(Table() as element):
                return self._offsets([self.table(element, entry) for entry in value])
        if field.type is PAIRS:
            return self.array(np.array(value, U32.value))
        return self._builder.CreateString(value.encode(errors="replace")) if field.type is STRING else value

    def _offsets(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def finish(self, root: int) -> memoryview:
        self._builder.Finish(root, IDENTIFIER)
        return memoryview(self._builder.Bytes)[self._builder.head :].toreadonly()


class Decoder:
    """An offset outside the data raises struct.error or ValueError."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        # Tables can point at one another's parts, so a small file could take any time to read.
        self._bytes_left = 16 * len(data) + 4096

    def _unpack(self, layout: str, position: int) -> Any:
        require(position >= 0, "an offset points before the start of the file")
        return struct.unpack_from("<" + layout, self._data, position)

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        require(self._bytes_left > 0, "its tables refer to the same data far too often")

    def follow(self, position: int) -> int:
        return int(position + self._unpack("I", position)[0])

    def array(self, position: int, dtype: np.dtype[Any]) -> Array:
        """A view of the vector, not a copy."""
        return np.frombuffer(self._data, dtype.newbyteorder("<"), self._unpack("I", position)[0], position + 4)

    def table(self, table: Table, position: int) -> Values:
        """A scalar that is left out reads as its default, anything else as None."""
        self._spend(16)
        vtable = position - self._unpack("i", position)[0]
        present = min(max(self._unpack("H", vtable)[0] - 4, 0) // 2, len(table.fields))
        offsets = self._unpack(f"{present}H", vtable + 4) + (0,) * (len(table.fields) - present)
        return {
            field.name: self._field(field, position + offset) if offset else absent
            for field, offset, absent in zip(table.fields, offsets, _absent_values(table), strict=True)
        }

    def _field(self, field: Field, position: int) -> Any:
        if scalar := _scalar_of(field):
            return _typed(field, self._unpack(scalar.value, position)[0])
        if field.type is CONNECTION:
            return self._unpack("II", position)
        target = self.follow(position)
        match field.type:
            case Table():
                return self.table(field.type, target)
            case Vector(Scalar() as scalar):
                return self._numbers(target, scalar)
            case Vector(Table() as element):
                offsets = enumerate(self._numbers(target, U32), 1)
                return [self.table(element, target + 4 * index + offset) for index, offset in offsets]
        if field.type is PAIRS:
            numbers = self._numbers(target, U32)
            return tuple(zip(numbers[::2], numbers[1::2], strict=True))
        if field.type is REFERENCE:
            return target
        return bytes(self._numbers(target, Scalar.U8)).decode(errors="replace")

    def _numbers(self, position: int, scalar: Scalar) -> Any:
        layout = f"{self._unpack('I', position)[0]}{scalar.value}"
        self._spend(struct.calcsize(layout))
        return self._unpack(layout, position + 4)
