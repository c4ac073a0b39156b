"""Reads protobuf's text format without a schema, for the fields that ours lacks."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_encoding

from armconv.base.errors import require
from armconv.parsers.messages import read_text

_COMMENT = r"#.*"
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_TOKEN = re.compile(rf"{_COMMENT}|{_STRING}|[\w.+-]+|[:{{}}<>\[\],;]")
_OPENING = ("{", "<")
_CLOSING = ("}", ">")
_PUNCTUATION = (":", *_OPENING, *_CLOSING)
_SEPARATORS = (",", ";")
_QUOTES = ('"', "'")
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
_MAX_NESTING = 100


@dataclass(frozen=True)
class UnknownField:
    """A field that the schema lacks, and where it stands."""

    name: str
    line: int
    # The top-level field that it is inside, if any, and which of the fields of that name.
    entry: str | None = None
    entry_index: int = 0

    def __str__(self) -> str:
        return f"{self.name} (line {self.line})"


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    """Each token and its line number, without comments."""
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            if not token.startswith("#"):
                yield number, token


def unknown_in_text(path: Path, root: Any) -> Iterator[UnknownField]:
    """Each field of a text file that the schema of its `root` message lacks."""
    # The open messages, each with its field's name and its known fields. An opaque or unknown one has none to check.
    scopes: list[tuple[str, Any]] = [("", root.DESCRIPTOR.fields_by_name)]
    entry_counts: Counter[str] = Counter()
    name = ""
    previous = ":"
    for line, token in _tokens(read_text(path)):
        if token in ("[", "]", *_SEPARATORS):
            continue
        _, known = scopes[-1]
        is_top_level = len(scopes) == 1
        if (token == ":" or token in _OPENING) and previous not in _PUNCTUATION:
            name = previous
            if known and name not in known:
                entry = None if is_top_level else scopes[1][0]
                yield UnknownField(name, line, entry, entry_counts[entry] - 1 if entry else 0)
        if token in _OPENING:
            if is_top_level:
                entry_counts[name] += 1
            message_type = known[name].message_type if known and name in known else None
            scopes.append((name, message_type.fields_by_name if message_type else None))
        elif token in _CLOSING:
            # The next message of a list, as in `shape: [{}, {}]`, has no name in front.
            name, _ = scopes.pop()
        previous = token


def parse_fields(text: str) -> dict[str, Any]:
    """A well-formed message as plain values.

    A nested message is a dict, and an enum value a str. A field is a tuple if it stands more than once or has a list.
    """
    return _Parser(text).message(0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._pending = [token for _, token in _tokens(text)]
        self._pending.reverse()

    def _peek(self) -> str:
        return self._pending[-1] if self._pending else ""

    def _accept(self, *tokens: str) -> bool:
        """Take the next token if it is one of these."""
        if self._peek() not in tokens:
            return False
        self._pending.pop()
        return True

    def message(self, depth: int) -> dict[str, Any]:
        """The fields up to the closing bracket, or to the end of the text."""
        require(depth <= _MAX_NESTING, f"the model's text nests more than {_MAX_NESTING} messages deep")
        values: defaultdict[str, list[Any]] = defaultdict(list)
        lists = set()
        while self._pending and not self._accept(*_CLOSING):
            name = self._pending.pop()
            self._accept(":")
            found = values[name]
            if self._accept("["):
                lists.add(name)
                while not self._accept("]"):
                    found.append(self._value(depth))
                    self._accept(",")
            else:
                found.append(self._value(depth))
            self._accept(*_SEPARATORS)
        return {name: tuple(found) if name in lists or len(found) > 1 else found[0] for name, found in values.items()}

    def _value(self, depth: int) -> Any:
        if self._accept(*_OPENING):
            return self.message(depth + 1)
        token = self._pending.pop()
        if not token.startswith(_QUOTES):
            return _scalar(token)
        text = token[1:-1]
        # Neighbouring strings are one, as in C.
        while self._peek().startswith(_QUOTES):
            text += self._pending.pop()[1:-1]
        return text_encoding.CUnescape(text).decode(errors="replace")


def _scalar(token: str) -> bool | int | float | str:
    """A Boolean, a number, or else the name of an enum value."""
    if token in _BOOLEANS:
        return _BOOLEANS[token]
    if re.fullmatch(r"[+-]?(0|[1-9]\d*|0[xX][\da-fA-F]+)", token):
        return int(token, 0)
    # A float may end in f, as in C.
    number = re.fullmatch(r"([+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|inf|infinity|nan))[fF]?", token)
    return float(number[1]) if number else token
