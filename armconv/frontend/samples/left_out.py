"""Puts into words which of a folder's files are no samples."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from armconv.base.wording import counted
from armconv.frontend.samples.picture_files import missing_decoder

_MOST_KINDS = 5


def describe_left_out(files: Sequence[Path]) -> str:
    """Such as "left out: 'a.HEIC' and 11 more like it, 'notes.txt'", and then what to install to read some of them."""
    by_suffix: dict[str, list[Path]] = {}
    # Pictures come first, as the user most likely meant them as samples.
    for file in sorted(files, key=lambda file: not missing_decoder(file)):
        by_suffix.setdefault(file.suffix.lower(), []).append(file)
    kinds = list(by_suffix.values())
    named = [
        f"{first.name!r} and {len(more):,} more like it" if more else repr(first.name)
        for first, *more in kinds[:_MOST_KINDS]
    ]
    if unnamed := sum(map(len, kinds[_MOST_KINDS:])):
        named.append(counted(unnamed, "other file"))
    advice = dict.fromkeys(filter(None, (missing_decoder(kind[0]) for kind in kinds)))
    return "; ".join([f"left out: {', '.join(named)}", *advice])
