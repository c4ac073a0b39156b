"""Reads protobuf files, binary or text, with message classes that are built from a table of fields."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, unknown_fields
from google.protobuf.message import DecodeError

from armconv.errors import ConversionError
from armconv.files import read_file
from armconv.parsers.formats import check_downloaded

# A message type whose contents do not matter, so that none of its fields counts as unknown.
OPAQUE = "Opaque"
_Field = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(r"(\d+|-) (\w+) (\w+)(\*?)(?:=([^\s,]+))?")
_FIRST_TEXT_ONLY_NUMBER = 500_000_000
_TEXT_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|[:{}<>]""")


def is_text(path: Path) -> bool:
    return not re.search(rb"[\x00-\x08\x0e-\x19]", read_file(path, 1 << 16))


@dataclass(frozen=True)
class Schema:
    """The first message is the one that a file holds.

    A field is `NUMBER NAME TYPE`, then `*` if it repeats or `=DEFAULT`. A number of `-` is known in text only.
    `floats` and `doubles` are numbers in text, and their packed bytes in binary, which NumPy takes as they are.
    An enum lists its values from 0.
    """

    messages: Mapping[str, str]
    enums: Mapping[str, str] = field(default_factory=dict)

    def root(self, text: bool) -> Any:
        """An empty message for a file."""
        file = descriptor_pb2.FileDescriptorProto(name="model", syntax="editions", edition=descriptor_pb2.EDITION_2023)
        for name, values in self.enums.items():
            # The names of values belong to the scope around their enum, so each enum needs one of its own.
            enum = file.message_type.add(name=name).enum_type.add(name="Value")
            for number, value in enumerate(values.split()):
                enum.value.add(name=value, number=number)
        for name, fields in {**self.messages, OPAQUE: ""}.items():
            declared = file.message_type.add(name=name).field
            declared.extend(
                self._field(position, text, *parts) for position, parts in enumerate(_FIELD.findall(fields))
            )
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(self.messages))))()

    def _field(self, position: int, text: bool, number: str, name: str, kind: str, star: str, default: str) -> _Field:
        label = _Field.LABEL_REPEATED if star else _Field.LABEL_OPTIONAL
        declared = _Field(name=name, label=label, default_value=default or None)
        declared.number = _FIRST_TEXT_ONLY_NUMBER + position if number == "-" else int(number)
        if kind in ("floats", "doubles"):
            kind = kind[:-1] if text else "bytes"
        if kind in self.enums:
            declared.type, declared.type_name = _Field.TYPE_ENUM, f".{kind}.Value"
        elif kind[0].isupper():
            declared.type, declared.type_name = _Field.TYPE_MESSAGE, f".{kind}"
        else:
            declared.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        return declared

    def read(self, path: Path, what: str) -> Any:
        """Unknown fields are skipped; see `unknown_in_text` and `unknown_in_binary`."""
        check_downloaded(path)
        text = is_text(path)
        root = self.root(text)
        try:
            if text:
                text_format.Parse(_read_text(path), root, allow_unknown_field=True)
            else:
                root.ParseFromString(read_file(path))
        except text_format.ParseError as error:
            # The library quotes the whole line, which can hold a tensor.
            reason = re.sub(r"\A\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)[:200]
            where = f" on line {error.GetLine()}" if error.GetLine() else ""
            raise ConversionError(f"{path} has a syntax error{where}: {reason}") from error
        except (DecodeError, RecursionError) as error:
            raise ConversionError(f"{path} is damaged, cut short, or no {what}") from error
        return root


def _read_text(path: Path) -> str:
    return io.TextIOWrapper(io.BytesIO(read_file(path)), "utf-8-sig", "replace").read()


def enum_name(message: Any, name: str) -> str:
    """The value of an enum field, by name."""
    number = getattr(message, name)
    value = message.DESCRIPTOR.fields_by_name[name].enum_type.values_by_number.get(number)
    if value is None:
        raise ConversionError(f"its {name} has the unknown value {number}")
    return str(value.name)


def unknown_in_binary(message: Any, prefix: str = "") -> list[str]:
    """The fields that the schema lacks, in this message and in the single messages inside it."""
    if message.DESCRIPTOR.name == OPAQUE:
        return []
    unknowns: Any = unknown_fields.UnknownFieldSet(message)
    found = [f"{prefix}number {unknown.field_number}" for unknown in unknowns]
    for declared, value in message.ListFields():
        if hasattr(value, "DESCRIPTOR"):
            found += unknown_in_binary(value, f"{declared.name}'s ")
    return list(dict.fromkeys(found))


def unknown_in_text(path: Path, root: Any) -> Iterator[tuple[tuple[str, int] | None, str]]:
    """Each field that the schema lacks, after the name and index of the top-level entry that it is in."""
    # The open messages, each with its field's name; an opaque or unknown one has no fields to check.
    scopes: list[tuple[str, Any]] = [("", root.DESCRIPTOR)]
    entries: Counter[str] = Counter()
    name, previous = "", ":"
    for number, line in enumerate(_read_text(path).split("\n"), 1):
        for token in (token for token in _TEXT_TOKEN.findall(line) if token[0] != "#"):
            known = scopes[-1][1] and scopes[-1][1].fields_by_name
            if token in ":{<" and previous not in ":{}<>":
                name = previous
                if known and name not in known:
                    entry = (scopes[1][0], entries[scopes[1][0]] - 1) if len(scopes) > 1 else None
                    yield entry, f"{name} (line {number})"
            if token in "{<":
                entries[name] += len(scopes) == 1
                scopes.append((name, known[name].message_type if known and name in known else None))
            elif token in "}>":
                # The next message of a list, as in `shape: [{}, {}]`, has no name in front.
                name, _ = scopes.pop()
            previous = token
