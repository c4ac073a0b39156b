"""Gives a file in pieces, so that its weights need not all be in memory at once."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from armconv.graph import Array
from armconv.serializer.codec import Encoder

# A smaller array is copied into the buffer, as a gap of a page or two saves nothing.
MIN_GAP_BYTES = 16 << 10
PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class StreamedFile:
    """A file as its parts, in order. Iterating gives its bytes in pieces, each made when it is asked for."""

    parts: Sequence[memoryview | Array]

    def __len__(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def __iter__(self) -> Iterator[memoryview]:
        for part in self.parts:
            yield from [part] if isinstance(part, memoryview) else _pieces(part)


def _pieces(value: Array) -> Iterator[memoryview]:
    """The bytes of an array in any memory order, some rows at a time."""
    rows = np.atleast_1d(value.squeeze())
    step = max(PIECE_BYTES // rows[0].nbytes, 1)
    for start in range(0, len(rows), step):
        piece = np.ascontiguousarray(rows[start : start + step], value.dtype.newbyteorder("<"))
        yield piece.reshape(-1).view(np.uint8).data


class StreamingEncoder(Encoder):
    """An Encoder that leaves a gap in its buffer for each large array."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        # Each array, after the distance from its start to the end of the file.
        self._gaps: list[tuple[int, Array]] = []

    def _allocate(self, size: int) -> memoryview:
        # NumPy asks for huge pages, with which the tables between the gaps would bring in the gaps too.
        return memoryview(mmap.mmap(-1, size))

    def _fill(self, value: Array) -> None:
        if value.nbytes < MIN_GAP_BYTES:
            super()._fill(value)
        else:
            self._gaps.append((self._builder.Offset(), value))

    def parts(self, finished: memoryview) -> list[memoryview | Array]:
        """What `finish` returned, with the arrays in place of their gaps."""
        parts: list[memoryview | Array] = []
        position = 0
        for distance, value in reversed(self._gaps):
            start = len(finished) - distance
            parts += [finished[position:start], value]
            position = start + value.nbytes
        return [*parts, finished[position:]]
