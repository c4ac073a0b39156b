"""Small helpers for the text of messages and reports."""

from __future__ import annotations

from collections.abc import Iterable

_SIZE_UNITS = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 sample" or "2,000 samples"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def quoted(names: Iterable[str]) -> str:
    """The names in quotes, with commas between them."""
    return ", ".join(map(repr, names))


def size_in_units(size: float) -> str:
    """A number of bytes in the largest unit that suits it, such as "1.5 MB"."""
    for unit, factor in _SIZE_UNITS:
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"
