"""Turns names and numbers from a model into C++, where they can only ever be a name or a value."""

from __future__ import annotations

import re
from collections.abc import Iterable

_LONGEST_IDENTIFIER = 60
_PLAIN_BYTE = re.compile(rb"[A-Za-z0-9_ .,:;/#@=+-]")


def string_literal(text: str) -> str:
    """A literal of the text's UTF-8 bytes. An octal escape ends after three digits, whatever follows it."""
    pieces = (bytes([byte]) for byte in text.encode(errors="replace"))
    return '"' + "".join(x.decode() if _PLAIN_BYTE.match(x) else f"\\{x[0]:03o}" for x in pieces) + '"'


def float_literal(number: float) -> str:
    """A literal that gives back the same float32."""
    return f"{number:#.9g}f"


def identifiers(prefix: str, names: Iterable[str]) -> list[str]:
    """A distinct identifier for each name. The prefix keeps them from being keywords or macros."""
    found: dict[str, None] = {}
    for name in names:
        words = re.findall(r"[A-Za-z0-9]+", name[:_LONGEST_IDENTIFIER])
        identifier = base = "_".join([prefix, *(words or ["0"])])
        number = 1
        while identifier in found:
            number += 1
            identifier = f"{base}_{number}"
        found[identifier] = None
    return list(found)
