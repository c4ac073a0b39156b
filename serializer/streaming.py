"""Gives a file in pieces, so that its weights need not all be in memory at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from armconv.base.frozen import frozen
from armconv.ir.graph import Array

PIECE_BYTES = 16 << 20


@frozen
class StreamedFile:
    """A file as its parts, in order. Iterating gives its bytes in pieces, each made when it is asked for."""

    parts: Sequence[memoryview | Array]

    def __len__(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def __iter__(self) -> Iterator[memoryview]:
        for part in self.parts:
            yield from [part] if isinstance(part, memoryview) else _pieces(part)

    def joined(self) -> memoryview:
        """The whole file in memory."""
        data = np.empty(len(self), np.uint8)
        position = 0
        for piece in self:
            data[position : position + len(piece)] = piece
            position += len(piece)
        return data.data.toreadonly()


def _pieces(value: Array) -> Iterator[memoryview]:
    """The bytes of an array in any memory order, some rows at a time."""
    rows = np.atleast_1d(value.squeeze())
    step = max(PIECE_BYTES // rows[0].nbytes, 1)
    for start in range(0, len(rows), step):
        piece = np.ascontiguousarray(rows[start : start + step], value.dtype.newbyteorder("<"))
        yield piece.reshape(-1).view(np.uint8).data
