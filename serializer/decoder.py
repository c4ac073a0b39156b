"""Reads the FlatBuffer tables that a schema describes, as dictionaries."""

from __future__ import annotations

import functools
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from armconv.base.errors import ConversionError
from armconv.ir.graph import Array
from armconv.serializer.schema import (
    CONNECTION,
    OFFSET_BYTES,
    PAIRS,
    REFERENCE,
    U32,
    VTABLE_ENTRY_BYTES,
    VTABLE_HEADER_BYTES,
    Field,
    Scalar,
    Table,
    Values,
    Vector,
)

# Tables can share their contents, so a small file could take any time to read. A decoder stops after this much work.
_BYTES_READ_PER_FILE_BYTE = 16
_BYTES_READ_ALLOWANCE = 4096
_BYTES_COUNTED_PER_TABLE = 16
_OFFSET = struct.Struct("<I")
_OFFSET_TO_VTABLE = struct.Struct("<i")
_CONNECTION = struct.Struct("<II")


def _python_value(field: Field, number: Any) -> Any:
    """A stored number as the field's enum member, as a bool, or as it is."""
    if isinstance(field.type, type):
        return field.type(number)
    return bool(number) if field.type is Scalar.BOOL else number


@functools.cache
def _absent_values(table: Table) -> Mapping[str, Any]:
    return {field.name: _python_value(field, field.default) if field.scalar else None for field in table.fields}


class Decoder:
    """Reads one FlatBuffer. An offset outside the data raises struct.error or ValueError."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._bytes_left = _BYTES_READ_PER_FILE_BYTE * len(data) + _BYTES_READ_ALLOWANCE
        self._vtables: dict[tuple[Table, int], list[tuple[Field, int]]] = {}

    def _count_read(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left <= 0:
            raise ConversionError("its tables refer to the same data far too often")

    def follow(self, position: int) -> int:
        """The position that the offset stored at `position` points to."""
        offset: int = _OFFSET.unpack_from(self._data, position)[0]
        return position + offset

    def array(self, position: int, dtype: np.dtype[Any]) -> Array:
        """The vector at `position`, as a view of the data."""
        (length,) = _OFFSET.unpack_from(self._data, position)
        return np.frombuffer(self._data, dtype.newbyteorder("<"), length, position + OFFSET_BYTES)

    def table(self, table: Table, position: int) -> Values:
        """Read a table and its children. A scalar that is left out reads as its default, anything else as None."""
        self._count_read(_BYTES_COUNTED_PER_TABLE)
        vtable = position - _OFFSET_TO_VTABLE.unpack_from(self._data, position)[0]
        if (table, vtable) not in self._vtables:
            self._vtables[table, vtable] = self._read_vtable(table, vtable)
        values = dict(_absent_values(table))
        for field, offset in self._vtables[table, vtable]:
            values[field.name] = self._field(field, position + offset)
        return values

    def _read_vtable(self, table: Table, position: int) -> list[tuple[Field, int]]:
        """The fields that are stored, each with its offset in the table."""
        if position < 0:
            raise ConversionError("an offset points before the start of the file")
        (size,) = struct.unpack_from("<H", self._data, position)
        entries = max(size - VTABLE_HEADER_BYTES, 0) // VTABLE_ENTRY_BYTES
        # A file of another release may have more fields than the schema, or fewer.
        present = min(entries, len(table.fields))
        offsets = struct.unpack_from(f"<{present}H", self._data, position + VTABLE_HEADER_BYTES)
        return [(field, offset) for field, offset in zip(table.fields, offsets, strict=False) if offset]

    def _field(self, field: Field, position: int) -> Any:
        if field.scalar:
            return _python_value(field, struct.unpack_from("<" + field.scalar.code, self._data, position)[0])
        if field.type is CONNECTION:
            return _CONNECTION.unpack_from(self._data, position)
        target = self.follow(position)
        if field.type is REFERENCE:
            return target
        if isinstance(field.type, Table):
            return self.table(field.type, target)
        if isinstance(field.type, Vector):
            element = field.type.element
            return self._tables(element, target) if isinstance(element, Table) else self._numbers(target, element)
        if field.type is PAIRS:
            numbers = self._numbers(target, U32)
            return tuple(zip(numbers[::2], numbers[1::2], strict=True))
        return bytes(self._numbers(target, Scalar.U8)).decode(errors="replace")

    def _tables(self, table: Table, position: int) -> list[Values]:
        # Each offset counts from where it is stored.
        first = position + OFFSET_BYTES
        offsets = self._numbers(position, U32)
        return [self.table(table, first + index * OFFSET_BYTES + offset) for index, offset in enumerate(offsets)]

    def _numbers(self, position: int, scalar: Scalar) -> Any:
        (length,) = _OFFSET.unpack_from(self._data, position)
        self._count_read(length * scalar.size)
        return struct.unpack_from(f"<{length}{scalar.code}", self._data, position + OFFSET_BYTES)
