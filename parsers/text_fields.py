"""Reads protobuf's text format without a schema, for the fields that ours lacks."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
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
_SEPARATORS = (":", ",", ";")
_QUOTES = ('"', "'")
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
MAX_NESTING = 100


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


class _Event(Enum):
    """What a token is to the field that it belongs to."""

    NAME = auto()
    LIST = auto()
    MESSAGE = auto()
    VALUE = auto()
    # A string that goes on from the one before, as in C.
    MORE_TEXT = auto()


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    """Each token and its line number, without comments."""
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            if not token.startswith("#"):
                yield number, token


def _events(text: str) -> Iterator[tuple[_Event, str, str, int, int]]:
    """Parse well-formed text as a stream. Each event comes with its token, its field's name, its depth and its line."""
    outer: list[tuple[str, bool]] = []
    name = previous = ""
    awaits_value = in_list = False
    for line, token in _tokens(text):
        if token in _SEPARATORS:
            pass
        elif token in _OPENING:
            yield _Event.MESSAGE, token, name, len(outer), line
            outer.append((name, in_list))
            awaits_value = in_list = False
        elif token in _CLOSING:
            name, in_list = outer.pop()
        elif token == "[":
            # Where no value is due, the brackets hold the name of an extension.
            if awaits_value:
                yield _Event.LIST, token, name, len(outer), line
                awaits_value, in_list = False, True
        elif token == "]":
            in_list = False
        elif token.startswith(_QUOTES) and previous.startswith(_QUOTES):
            yield _Event.MORE_TEXT, token, name, len(outer), line
        elif awaits_value or in_list:
            yield _Event.VALUE, token, name, len(outer), line
            awaits_value = False
        else:
            name, awaits_value = token, True
            yield _Event.NAME, token, name, len(outer), line
        previous = token


def unknown_in_text(path: Path, root: Any) -> Iterator[UnknownField]:
    """Each field of a text file that the schema of its `root` message lacks."""
    # The known fields at each depth. An opaque or unknown message has none to check.
    scopes = [root.DESCRIPTOR.fields_by_name]
    entry_counts: Counter[str] = Counter()
    entry = ""
    for event, _, name, depth, line in _events(read_text(path)):
        known = scopes[depth]
        if event is _Event.NAME and known and name not in known:
            yield UnknownField(name, line, entry, entry_counts[entry] - 1) if depth else UnknownField(name, line)
        elif event is _Event.MESSAGE:
            if depth == 0:
                entry = name
                entry_counts[entry] += 1
            message_type = known[name].message_type if known and name in known else None
            scopes[depth + 1 :] = [message_type.fields_by_name if message_type else None]


@dataclass
class _Message:
    """The fields of a message that is being read. A value is a message, or its token."""

    values: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    lists: set[str] = field(default_factory=set)

    def plain(self) -> dict[str, Any]:
        fields = {name: tuple(map(_plain_value, found)) for name, found in self.values.items()}
        return {name: found if name in self.lists or len(found) != 1 else found[0] for name, found in fields.items()}


def parse_fields(text: str) -> dict[str, Any]:
    """A well-formed message as plain values.

    A nested message is a dict, and an enum value a str. A field is a tuple if it stands more than once or has a list.
    """
    messages = [_Message()]
    for event, token, name, depth, _ in _events(text):
        found = messages[depth].values[name]
        if event is _Event.LIST:
            messages[depth].lists.add(name)
        elif event is _Event.VALUE:
            found.append(token)
        elif event is _Event.MORE_TEXT:
            found[-1] = found[-1][:-1] + token[1:]
        elif event is _Event.MESSAGE:
            require(depth < MAX_NESTING, f"the model's text nests more than {MAX_NESTING} messages deep")
            found.append(_Message())
            messages[depth + 1 :] = [found[-1]]
    return messages[0].plain()


def _plain_value(value: _Message | str) -> Any:
    if isinstance(value, _Message):
        return value.plain()
    if value.startswith(_QUOTES):
        return text_encoding.CUnescape(value[1:-1]).decode(errors="replace")
    return _scalar(value)


def _scalar(token: str) -> bool | int | float | str:
    """A Boolean, a number, or else the name of an enum value."""
    if token in _BOOLEANS:
        return _BOOLEANS[token]
    if re.fullmatch(r"[+-]?(0|[1-9]\d*|0[xX][\da-fA-F]+)", token):
        return int(token, 0)
    # A float may end in f, as in C.
    number = re.fullmatch(r"([+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|inf|infinity|nan))[fF]?", token)
    return float(number[1]) if number else token
