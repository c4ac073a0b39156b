"""Reading a model's files, and writing results so that none is ever half there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from armconv.errors import ConversionError, OutputError, UsageError

PathLike = str | os.PathLike[str]
MAX_SOURCE_BYTES = 4 << 30
_TEMPORARY = ".armconv-{pid}-{unique}.tmp"


def read_file(path: Path, limit: int = -1) -> bytes:
    """The file, or its first `limit` bytes."""
    try:
        if path.exists() and not path.is_file():
            raise ConversionError(f"{path} is {'a folder' if path.is_dir() else 'a device or a pipe'}, not a file")
        if limit < 0 and path.stat().st_size > MAX_SOURCE_BYTES:
            raise ConversionError(f"{path} is larger than the limit of 4 GiB")
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror}") from error


def check_destination(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse at once what could only fail, or do harm, after the work."""
    if path.exists() and not path.is_file():
        raise UsageError(f"the output {path} is {'a folder' if path.is_dir() else 'a device or a pipe'}; name a file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise UsageError(f"the output {path} would overwrite the source; name another file")


def write_file(path: Path, data: bytes | memoryview) -> None:
    """Write under another name and rename, so that a failure leaves an earlier file as it was."""
    check_destination(path)
    temporary = path.with_name(_TEMPORARY.format(pid=os.getpid(), unique=os.urandom(4).hex()))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def remove_temporaries(folder: Path, pid: int) -> None:
    """Clear away what `write_file` left in a process that was killed."""
    with contextlib.suppress(OSError):
        for path in folder.glob(_TEMPORARY.format(pid=pid, unique="*")):
            path.unlink()
