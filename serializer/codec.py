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

# The contents of a table, by field name.
Values = dict[str, Any]

# Offsets, and the lengths of vectors, are 32-bit.
_OFFSET_BYTES = 4
# A vtable is 16-bit numbers: its own size, the table's size, and then the offset of each field.
_VTABLE_HEADER_BYTES = 4
_VTABLE_ENTRY_BYTES = 2
# Tables can share their parts, so a small file could take any time to read. A decoder stops after this much work.
_BYTES_READ_PER_FILE_BYTE = 16
_BYTES_READ_ALLOWANCE = 4096
_BYTES_COUNTED_PER_TABLE = 16


def _scalar_of(field: Field) -> Scalar | None:
    """The scalar type that the field is stored as, or None if it is not a scalar or an enum."""
    if isinstance(field.type, Scalar):
        return field.type
    return I8 if isinstance(field.type, type) else None


def _python_value(field: Field, number: Any) -> Any:
    """A stored number as the field's enum member, as a bool, or as it is."""
    if isinstance(field.type, type):
        return field.type(number)
    return bool(number) if field.type is Scalar.BOOL else number


@functools.cache
def _absent_values(table: Table) -> Mapping[str, Any]:
    return {field.name: _python_value(field, field.default) if _scalar_of(field) else None for field in table.fields}


class Encoder:
    """Builds one FlatBuffer, children before their parents. Its methods return offsets into the buffer."""

    def __init__(self, capacity: int) -> None:
        self._builder = flatbuffers.Builder(0)
        # Allocate it all now, since growing copies the buffer.
        self._builder.Bytes = self._allocate(min(capacity, MAX_BYTES))
        self._builder.head = len(self._builder.Bytes)
        self._prepend = {
            Scalar.BOOL: self._builder.PrependBoolSlot,
            Scalar.U8: self._builder.PrependUint8Slot,
            Scalar.I8: self._builder.PrependInt8Slot,
            Scalar.U32: self._builder.PrependUint32Slot,
            Scalar.I32: self._builder.PrependInt32Slot,
            Scalar.F32: self._builder.PrependFloat32Slot,
        }
        self._table_count = 0

    def _allocate(self, size: int) -> memoryview:
        # Unlike a bytearray, NumPy does not touch each page.
        return np.zeros(size, np.uint8).data

    def array(self, value: Array) -> int:
        """Write an array, in any memory order, as a vector, without an intermediate copy."""
        builder = self._builder
        builder.StartVector(value.itemsize, value.size, max(_OFFSET_BYTES, value.itemsize))
        builder.head -= value.nbytes
        self._fill(value)
        return int(builder.EndVector())

    def _fill(self, value: Array) -> None:
        """Copy the array into the room that was just made for it."""
        destination = np.ndarray(value.shape, value.dtype.newbyteorder("<"), self._builder.Bytes, self._builder.head)
        destination[...] = value

    def table(self, table: Table, values: Mapping[str, Any]) -> int:
        """Write a table and its children. Fields that `values` lacks, or gives as None, are left out."""
        self._table_count += 1
        if self._table_count > MAX_TABLES:
            raise ConversionError(f"the result has too many layers: Arm NN loads at most {MAX_TABLES:,} tables")
        ready = []
        for slot, field in enumerate(table.fields):
            value = values.get(field.name)
            if value is not None:
                scalar = _scalar_of(field)
                ready.append((slot, field, scalar, value if scalar else self._child(field, value)))
        builder = self._builder
        builder.StartObject(len(table.fields))
        for slot, field, scalar, value in ready:
            if scalar:
                self._prepend[scalar](slot, value, field.default)
            elif field.type is CONNECTION:
                layer_index, output_index = value
                builder.PrependUint32(output_index)
                builder.PrependUint32(layer_index)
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
        if field.type is STRING:
            return self._builder.CreateString(value.encode(errors="replace"))
        return value

    def _offsets(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(_OFFSET_BYTES, len(offsets), _OFFSET_BYTES)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def finish(self, root: int) -> memoryview:
        """The finished file, with the table at `root` as its root."""
        self._builder.Finish(root, IDENTIFIER)
        return memoryview(self._builder.Bytes)[self._builder.head :].toreadonly()


class Decoder:
    """Reads one FlatBuffer. An offset outside the data raises struct.error or ValueError."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._bytes_left = _BYTES_READ_PER_FILE_BYTE * len(data) + _BYTES_READ_ALLOWANCE

    def _unpack(self, layout: str, position: int) -> Any:
        if position < 0:
            raise ConversionError("an offset points before the start of the file")
        return struct.unpack_from("<" + layout, self._data, position)

    def _count_read(self, size: int) -> None:
        self._bytes_left -= size
        require(self._bytes_left > 0, "its tables refer to the same data far too often")

    def follow(self, position: int) -> int:
        """The position that the offset stored at `position` points to."""
        return int(position + self._unpack("I", position)[0])

    def array(self, position: int, dtype: np.dtype[Any]) -> Array:
        """The vector at `position`, as a view of the data."""
        (length,) = self._unpack("I", position)
        return np.frombuffer(self._data, dtype.newbyteorder("<"), length, position + _OFFSET_BYTES)

    def table(self, table: Table, position: int) -> Values:
        """Read a table and its children. A scalar that is left out reads as its default, anything else as None."""
        self._count_read(_BYTES_COUNTED_PER_TABLE)
        vtable = position - self._unpack("i", position)[0]
        (vtable_size,) = self._unpack("H", vtable)
        entries = max(vtable_size - _VTABLE_HEADER_BYTES, 0) // _VTABLE_ENTRY_BYTES
        # A file of another release may have more fields than the schema, or fewer.
        present = min(entries, len(table.fields))
        offsets = self._unpack(f"{present}H", vtable + _VTABLE_HEADER_BYTES)
        values = dict(_absent_values(table))
        for field, offset in zip(table.fields, offsets, strict=False):
            if offset:
                values[field.name] = self._field(field, position + offset)
        return values

    def _field(self, field: Field, position: int) -> Any:
        if scalar := _scalar_of(field):
            return _python_value(field, self._unpack(scalar.value, position)[0])
        if field.type is CONNECTION:
            return self._unpack("II", position)
        target = self.follow(position)
        match field.type:
            case Table():
                return self.table(field.type, target)
            case Vector(Scalar() as scalar):
                return self._numbers(target, scalar)
            case Vector(Table() as element):
                return self._tables(element, target)
        if field.type is PAIRS:
            numbers = self._numbers(target, U32)
            return tuple(zip(numbers[::2], numbers[1::2], strict=True))
        if field.type is REFERENCE:
            return target
        return bytes(self._numbers(target, Scalar.U8)).decode(errors="replace")

    def _tables(self, table: Table, position: int) -> list[Values]:
        # Each offset counts from where it is stored.
        first = position + _OFFSET_BYTES
        offsets = self._numbers(position, U32)
        return [self.table(table, first + index * _OFFSET_BYTES + offset) for index, offset in enumerate(offsets)]

    def _numbers(self, position: int, scalar: Scalar) -> Any:
        (length,) = self._unpack("I", position)
        layout = f"{length}{scalar.value}"
        self._count_read(struct.calcsize(layout))
        return self._unpack(layout, position + _OFFSET_BYTES)
