"""Reads a model's files, guards them against being overwritten, and writes results atomically."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from armconv.base.errors import ConversionError, OutputError, UsageError

PathLike = str | os.PathLike[str]
MAX_SOURCE_BYTES = 4 << 30
_TEMPORARY = ".armconv-{pid}-{unique}.tmp"


def as_paths(paths: PathLike | Iterable[PathLike] | None) -> list[Path]:
    """Turn an argument that names no file, one file or several into a list."""
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths or ()]


def read_file(path: Path, limit: int = -1) -> bytes:
    """Read a file, or its first `limit` bytes. Raises ConversionError if it cannot be read or is too large."""
    try:
        if path.exists() and not path.is_file():
            raise ConversionError(f"{path} is {_what_it_is(path)}, not a file")
        if limit < 0 and path.stat().st_size > MAX_SOURCE_BYTES:
            raise ConversionError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 30} GiB")
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror}") from error


def hash_files(paths: Iterable[Path]) -> str:
    """The SHA-256 of these files, one after the other. They are read in small pieces, and not kept."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        except OSError as error:
            raise ConversionError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()


def check_outputs(
    outputs: Iterable[PathLike | None], inputs: Iterable[Path], *, other_outputs: Iterable[Path] = ()
) -> None:
    """Raise UsageError if an output would overwrite an input or another output, or is not a regular file.

    Every command calls this before it writes, with all the files that it reads and writes. An output of None was not
    asked for. `other_outputs` are written by the same command, but are checked elsewhere.
    """
    paths = [Path(output) for output in outputs if output is not None]
    for path in paths:
        _check_is_file_or_absent(path)
    existing = {_identity(path): path for path in paths if path.exists()}
    for source in inputs:
        if overwriter := existing.get(_identity(source)):
            raise UsageError(f"the output {overwriter} would overwrite the source {source}; name another file")
    _check_are_distinct(paths, other_outputs)


def _check_are_distinct(outputs: Sequence[Path], other_outputs: Iterable[Path]) -> None:
    taken = set(map(_resolved, other_outputs))
    for path in outputs:
        if _resolved(path) in taken:
            raise UsageError(f"{path} would be written twice; name another file")
        taken.add(_resolved(path))
    folders = {folder for path in taken for folder in path.parents}
    for path in outputs:
        if _resolved(path) in folders:
            raise UsageError(f"the output {path} is also the folder of another output; name another file")


def _resolved(path: Path) -> Path:
    """Unlike Path.resolve, this does not raise for a loop of links."""
    return Path(os.path.realpath(path))


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name and link of one file, and None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _check_is_file_or_absent(output: Path) -> None:
    if output.exists() and not output.is_file():
        raise UsageError(f"the output {output} is {_what_it_is(output)}; name a file")


def _what_it_is(path: Path) -> str:
    return "a folder" if path.is_dir() else "a device or a pipe"


def write_file(path: Path, data: bytes | memoryview | Iterable[memoryview]) -> None:
    """Write the data, or its pieces, under a temporary name and rename, so that a failure keeps an earlier file."""
    _check_is_file_or_absent(path)
    temporary = path.with_name(_TEMPORARY.format(pid=os.getpid(), unique=os.urandom(4).hex()))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.writelines([data] if isinstance(data, bytes | memoryview) else data)
                file.flush()
                # Otherwise a power cut could leave the new name without its contents.
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def remove_temporaries(folder: Path, pid: int) -> None:
    """Remove the temporary files that `write_file` left in a process that was killed."""
    with contextlib.suppress(OSError):
        for path in folder.glob(_TEMPORARY.format(pid=pid, unique="*")):
            path.unlink()
