"""Reads protobuf files, binary or text, with message classes that are built from a table of fields."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, unknown_fields
from google.protobuf.message import DecodeError

from armconv.base.errors import ConversionError
from armconv.base.files import read_file
from armconv.parsers.formats import check_downloaded

# A message type whose contents do not matter, so that none of its fields counts as unknown.
OPAQUE = "Opaque"
_Field = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(r"(\d+|-) (\w+) (\w+)(\*?)(?:=([^\s,]+))?")
_FIRST_TEXT_ONLY_NUMBER = 500_000_000
_HEAD_BYTES = 1 << 16
_MAX_REASON_LENGTH = 200


def is_text(path: Path) -> bool:
    """Whether a protobuf file is in the text format, judged by the control characters at its start."""
    return not re.search(rb"[\x00-\x08\x0e-\x19]", read_file(path, _HEAD_BYTES))


@dataclass(frozen=True)
class Schema:
    """The messages and enums of a protobuf format. The first message is the one that a file holds.

    A field is `NUMBER NAME TYPE`, then `*` if it repeats or `=DEFAULT`. A number of `-` is known in text only.
    `floats` and `doubles` are numbers in text, and their packed bytes in binary, which NumPy takes as they are.
    An enum lists its values from 0.
    """

    messages: Mapping[str, str]
    enums: Mapping[str, str] = field(default_factory=dict)

    def root(self, text: bool) -> Any:
        """An empty message of the type that a file holds, for reading text or for reading binary."""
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
            kind = kind.removesuffix("s") if text else "bytes"
        if kind in self.enums:
            declared.type = _Field.TYPE_ENUM
            declared.type_name = f".{kind}.Value"
        elif kind[0].isupper():
            declared.type = _Field.TYPE_MESSAGE
            declared.type_name = f".{kind}"
        else:
            declared.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        return declared

    def read(self, path: Path, what: str) -> Any:
        """Read a file, which messages call a `what`.

        Unknown fields are skipped; `unknown_in_binary` and `text_fields.unknown_in_text` list them.
        """
        check_downloaded(path)
        text = is_text(path)
        root = self.root(text)
        try:
            if text:
                text_format.Parse(read_text(path), root, allow_unknown_field=True)
            else:
                root.ParseFromString(read_file(path))
        except text_format.ParseError as error:
            # The library quotes the whole line, which can hold a tensor.
            reason = re.sub(r"\A\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)[:_MAX_REASON_LENGTH]
            where = f" on line {error.GetLine()}" if error.GetLine() else ""
            raise ConversionError(f"{path} has a syntax error{where}: {reason}") from error
        except (DecodeError, RecursionError) as error:
            raise ConversionError(f"{path} is damaged, cut short, or no {what}") from error
        return root


def read_text(path: Path) -> str:
    """A file as text, without a byte order mark and with plain line ends."""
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
