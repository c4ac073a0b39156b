"""Gives a file in pieces, so that its weights need not all be in memory at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from armconv.base.frozen import frozen
from armconv.ir.graph import Array

PIECE_BYTES = 16 << 20


@frozen
class StreamedFile:
    """A file as its sections, in order. Iterating gives its bytes in pieces, each made when it is asked for."""

    sections: Sequence[memoryview | Array]

    def __len__(self) -> int:
        return sum(section.nbytes for section in self.sections)

    def __iter__(self) -> Iterator[memoryview]:
        for section in self.sections:
            yield from [section] if isinstance(section, memoryview) else _pieces(section)

    def joined(self) -> memoryview:
        """The whole file in memory."""
        data = np.empty(len(self), np.uint8)
        position = 0
        for piece in self:
            data[position : position + len(piece)] = piece
            position += len(piece)
        return data.data.toreadonly()


def _pieces(value: Array) -> Iterator[memoryview]:
    """The bytes of an array in any memory order, some slices of its first axis at a time."""
    slices = np.atleast_1d(value.squeeze())
    count = max(PIECE_BYTES // slices[0].nbytes, 1)
    for start in range(0, len(slices), count):
        piece = np.ascontiguousarray(slices[start : start + count], value.dtype.newbyteorder("<"))
        yield piece.reshape(-1).view(np.uint8).data
