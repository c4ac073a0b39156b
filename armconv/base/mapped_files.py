"""Maps large source files into memory, so that weights take no room until they are read, and none afterwards."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from armconv.base.errors import ConversionError
from armconv.base.files import MAX_SOURCE_BYTES, read_file

# Each map keeps a file open, and an ONNX model may have a file for every tensor.
MIN_MAPPED_BYTES = 16 << 20


class MappedFiles:
    """The maps of one conversion. Arrays that view them change with their files, so none may reach the caller."""

    def __init__(self) -> None:
        self._maps: dict[Path, mmap.mmap] = {}

    def map(self, path: Path) -> mmap.mmap | None:
        """The file's bytes, or None if it is small enough to read."""
        try:
            if path not in self._maps and path.stat().st_size >= MIN_MAPPED_BYTES:
                with path.open("rb") as file:
                    self._maps[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise ConversionError(f"cannot read {path}: {error.strerror}") from error
        return self._maps.get(path)

    def read(self, path: Path) -> bytes | mmap.mmap:
        """The bytes of a model's own file. As `read_file`, it refuses one that is too large."""
        mapped = self.map(path)
        return mapped if mapped and len(mapped) <= MAX_SOURCE_BYTES else read_file(path)

    def releasing(self, pieces: Iterable[memoryview]) -> Iterator[memoryview]:
        """Pass the pieces of a result on, and after each give back the pages that have been read."""
        for piece in pieces:
            yield piece
            if sys.platform != "win32":
                for mapped in self._maps.values():
                    mapped.madvise(mmap.MADV_DONTNEED)
