"""Keeps the state of the standard streams, be they closed or of a narrow encoding, from ending a command."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import TextIO


def prepare_streams() -> None:
    """Open the streams that the program was started without, and have characters that an encoding lacks spelled out."""
    # In this order each gets its own descriptor, which a library could otherwise print through into some other file.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def discard(stream: TextIO) -> None:
    """Point a stream that cannot be written at nothing, since Python flushes it as it exits, which would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def dropping_unwritable(stream: TextIO) -> Iterator[None]:
    """Go on without what the block prints, if the stream cannot be written."""
    try:
        yield
    except OSError:
        discard(stream)
