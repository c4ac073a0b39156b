"""Lists the user's folders, without what operating systems and file servers leave in them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Thumbnails, deleted files and snapshots, in lower case. A name that starts with a dot is passed over anyway.
_BOOKKEEPING = frozenset({
    "@eadir", "@tmp", "@sharebin", "#recycle", "#snapshot",  # Synology
    "@__thumb", "@recycle", "@recently-snapshot", "@transcode",  # QNAP
    "~snapshot", "lost+found",  # NetApp, Linux
    "__macosx", "icon\r", "network trash folder", "temporary items",  # macOS
    "$recycle.bin", "recycler", "system volume information", "thumbs.db", "ehthumbs.db", "desktop.ini",  # Windows
})  # fmt: skip


@dataclass(frozen=True)
class Listing:
    """What one folder holds, in an order in which 2.npy comes before 10.npy."""

    folder: Path
    files: list[Path] = field(default_factory=list)
    subfolders: list[Path] = field(default_factory=list)
    # Why it could not be read, as a message.
    problem: str = ""


def list_folder(folder: Path) -> Listing:
    """List a folder, without hidden entries and bookkeeping."""
    try:
        paths = sorted(filter(_is_the_users, folder.iterdir()), key=_natural_order)
    except OSError as error:
        return Listing(folder, problem=f"cannot read {folder}: {error.strerror}")
    listing = Listing(folder)
    for path in paths:
        (listing.subfolders if os.path.isdir(path) else listing.files).append(path)
    return listing


def walk(root: Path) -> Iterator[Listing]:
    """List a folder and all below it, depth first. Links are followed, and each folder is listed once."""
    pending = [root]
    seen = set()
    while pending:
        folder = pending.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        listing = list_folder(folder)
        pending += reversed(listing.subfolders)
        yield listing


def _is_the_users(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower() not in _BOOKKEEPING


def _natural_order(path: Path) -> tuple[list[tuple[int, str]], str]:
    parts = [(int(number or -1), text) for number, text in re.findall(r"([0-9]+)|([^0-9]+)", path.name)]
    return parts, path.name
