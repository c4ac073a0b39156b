"""Finds the layers of a file behind one that Arm NN's Optimize made and named."""

from __future__ import annotations

import re
from collections.abc import Container

# The names that Optimize gives: of one layer that it replaces, and of two, with the word between them.
_OF_ONE = re.compile(r"(?:as_reshape|moved_up|convert_fp\d\d_to_fp\d\d-\d+)-(.*)", re.DOTALL)
_OF_TWO = {"fused-": "-into-", "folded-": "-into-", "merged-": "-with-"}
_COPY = re.compile(r"\[ (.*?) \(\d+\) -> .* \(\d+\) \]", re.DOTALL)


def original_names(name: str, known: Container[str]) -> list[str]:
    """The `known` names that this one is made of. A copy between backends gets that of its producer."""
    found = []
    pending = [name]
    while pending:
        piece = pending.pop()
        if piece in known:
            found.append(piece)
        else:
            pending += _pieces(piece, known)
    return found


def _pieces(name: str, known: Container[str]) -> list[str]:
    if match := _OF_ONE.fullmatch(name) or _COPY.fullmatch(name):
        return [match[1]]
    for prefix, separator in _OF_TWO.items():
        if name.startswith(prefix):
            rest = name.removeprefix(prefix)
            splits = [[rest[: match.start()], rest[match.end() :]] for match in re.finditer(separator, rest)]
            # One of the two may itself be such a name, with the same word in it.
            return next(
                (split for split in splits if split[0] in known or split[1] in known), splits[0] if splits else []
            )
    return []
