"""Writes dictionaries as the FlatBuffer tables that a schema describes.

The flatbuffers package's builder needs the whole file in one buffer, and is much slower for small tables.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from armconv.base.errors import ConversionError
from armconv.ir.graph import Array
from armconv.serializer.schema import (
    CONNECTION,
    IDENTIFIER,
    MAX_BYTES,
    MAX_TABLES,
    OFFSET_BYTES,
    PAIRS,
    REFERENCE,
    STRING,
    U32,
    VTABLE_ENTRY_BYTES,
    VTABLE_HEADER_BYTES,
    Field,
    Scalar,
    Table,
    Vector,
)
from armconv.serializer.streaming import StreamedFile

# A smaller array is copied at once, as it is not worth a write of its own.
MIN_STREAMED_BYTES = 16 << 10
# That of the widest scalar. Distances from the end are aligned, so the file's length must be too.
_FILE_ALIGNMENT = 8


class FileTooLarge(ConversionError):
    """The file passes a limit of the format, for which no single layer is to blame."""


class _Layout(NamedTuple):
    """How a table is stored when it has just some of its fields."""

    # For the offset to the vtable, and then the fields.
    packing: struct.Struct
    vtable: int
    # Where each field starts in the table, in bytes.
    offsets: list[int]


class Encoder:
    """Builds one FlatBuffer from its end, children before their parents.

    Its methods return the address of what they wrote: the distance from its first byte to the end of the file.
    """

    def __init__(self) -> None:
        # Both are in the order of writing. The second holds what came after the last large array.
        self._parts: list[memoryview | Array] = []
        self._small_parts: list[bytes] = []
        self._size = 0
        self._table_count = 0
        self._layouts: dict[tuple[Table, tuple[Field, ...]], _Layout] = {}

    def _prepend(self, data: bytes) -> int:
        """Write bytes, with zeros after them that keep the alignment."""
        data += bytes(-len(data) % OFFSET_BYTES)
        self._small_parts.append(data)
        self._size += len(data)
        return self._size

    def array(self, value: Array) -> int:
        """Write an array, in any memory order, as a vector. A large one is read only when the file is."""
        padding = -(self._size + value.nbytes) % max(OFFSET_BYTES, value.itemsize)
        self._small_parts.append(bytes(padding))
        if value.nbytes < MIN_STREAMED_BYTES:
            self._small_parts.append(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        else:
            self._join_small_parts()
            self._parts.append(value)
        self._size += padding + value.nbytes
        self._check_size()
        return self._prepend(struct.pack("<I", value.size))

    def _join_small_parts(self) -> None:
        self._parts.append(memoryview(b"".join(reversed(self._small_parts))))
        self._small_parts = []

    def _check_size(self) -> None:
        if self._size > MAX_BYTES:
            raise FileTooLarge("the result would be larger than 2 GiB, which is the limit of the .armnn format")

    def table(self, table: Table, values: Mapping[str, Any]) -> int:
        """Write a table and its children. Fields that `values` lacks, or gives as None, are left out."""
        self._table_count += 1
        if self._table_count > MAX_TABLES:
            raise FileTooLarge(f"the result has too many layers: Arm NN loads at most {MAX_TABLES:,} tables")
        stored = {}
        for field in table.fields:
            value = values.get(field.name)
            if value is None or (field.scalar and value == field.default):
                continue
            stored[field] = value if field.scalar else self._child(field, value)
        layout = self._layout(table, tuple(stored))
        address = self._size + layout.packing.size
        numbers = [layout.vtable - address]
        for (field, value), offset in zip(stored.items(), layout.offsets, strict=True):
            if field.scalar:
                numbers.append(value)
            elif field.type is CONNECTION:
                numbers += value
            else:
                # An offset counts from where it is stored.
                numbers.append(address - offset - value)
        return self._prepend(layout.packing.pack(*numbers))

    def _layout(self, table: Table, fields: tuple[Field, ...]) -> _Layout:
        """The layout of a table with these fields. Its vtable is written when it is first needed."""
        if (table, fields) not in self._layouts:
            formats = ["i", *map(_format_of, fields)]
            *offsets, size = itertools.accumulate(struct.calcsize(f"<{each}") for each in formats)
            offset_of = dict(zip(fields, offsets, strict=True))
            entries = [offset_of.get(field, 0) for field in table.fields]
            vtable_size = VTABLE_HEADER_BYTES + VTABLE_ENTRY_BYTES * len(entries)
            vtable = self._prepend(struct.pack(f"<HH{len(entries)}H", vtable_size, size, *entries))
            self._layouts[table, fields] = _Layout(struct.Struct("<" + "".join(formats)), vtable, offsets)
        return self._layouts[table, fields]

    def _child(self, field: Field, value: Any) -> Any:
        """Write what a field points to, and return its address. A field that is stored in its table stays as it is."""
        if field.type is REFERENCE or field.type is CONNECTION:
            return value
        if isinstance(field.type, Table):
            return self.table(field.type, value)
        if isinstance(field.type, Vector):
            element = field.type.element
            if isinstance(element, Table):
                return self._offsets([self.table(element, entry) for entry in value])
            return self._numbers(value, element)
        if field.type is PAIRS:
            return self._numbers([number for pair in value for number in pair], U32)
        assert field.type is STRING
        text = value.encode(errors="replace")
        return self._prepend(struct.pack("<I", len(text)) + text + b"\0")

    def _numbers(self, numbers: Sequence[float], scalar: Scalar) -> int:
        return self._prepend(struct.pack(f"<I{len(numbers)}{scalar.code}", len(numbers), *numbers))

    def _offsets(self, addresses: Sequence[int]) -> int:
        first = self._size + OFFSET_BYTES * len(addresses)
        return self._numbers([first - OFFSET_BYTES * index - each for index, each in enumerate(addresses)], U32)

    def finish(self, root: int) -> StreamedFile:
        """The finished file, with the table at `root` as its root."""
        header_size = OFFSET_BYTES + len(IDENTIFIER)
        self._prepend(bytes(-(self._size + header_size) % _FILE_ALIGNMENT))
        self._prepend(struct.pack("<I", self._size + header_size - root) + IDENTIFIER)
        self._check_size()
        self._join_small_parts()
        return StreamedFile(self._parts[::-1])


def _format_of(field: Field) -> str:
    """The field's format in the struct module. A narrow scalar is padded, so that the next field is aligned."""
    if field.scalar:
        return field.scalar.code + "x" * (OFFSET_BYTES - field.scalar.size)
    return "II" if field.type is CONNECTION else "I"
