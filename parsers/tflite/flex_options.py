"""Reads a custom operator's options as attributes, where they are a FlexBuffer map."""

from __future__ import annotations

from typing import Any

from flatbuffers import flexbuffers

from armconv.base.errors import MALFORMED

_MAX_NESTING = 32


def read_attributes(data: bytes) -> dict[str, Any]:
    """The map's entries as plain values, with vectors as tuples. Options in any other encoding give no attributes."""
    try:
        root = flexbuffers.GetRoot(data)
        return _Reader(len(data)).read_map(root, 0) if root.IsMap else {}
    except (*MALFORMED, AssertionError):
        return {}


class _Reader:
    def __init__(self, size: int) -> None:
        # Every value takes at least a byte. Damaged offsets could otherwise describe values without end.
        self._values_left = size

    def read_map(self, reference: Any, depth: int) -> dict[str, Any]:
        entries = reference.AsMap
        keys = entries.Keys
        values = entries.Values
        return {keys[index].AsKey: self._read(values[index], depth + 1) for index in range(len(entries))}

    def _read(self, reference: Any, depth: int) -> Any:
        self._values_left -= 1
        if self._values_left < 0 or depth > _MAX_NESTING:
            raise ValueError("the FlexBuffer is damaged")
        if reference.IsMap:
            return self.read_map(reference, depth)
        if reference.IsVector:
            items = reference.AsVector
        elif reference.IsTypedVector:
            items = reference.AsTypedVector
        elif reference.IsFixedTypedVector:
            items = reference.AsFixedTypedVector
        else:
            return bytes(reference.AsBlob) if reference.IsBlob else reference.Value
        return tuple(self._read(items[index], depth + 1) for index in range(len(items)))
