"""Keeps a network's record after the end of the FlatBuffer, where Arm NN does not look: JSON, its length, a mark."""

from __future__ import annotations

import dataclasses
import json
import struct
from typing import Any

from armconv.errors import ConversionError
from armconv.graph import Network
from armconv.graph.record import Distribution, Draw, Frame, Record

_MARK = b"armconv:record:1"
_LENGTH = struct.Struct("<I")


def append_record(data: memoryview, record: Record) -> memoryview:
    """The file with the record at its end. An empty record adds nothing."""
    if record == Record():
        return data
    text = json.dumps(dataclasses.asdict(record), separators=(",", ":")).encode()
    return memoryview(b"".join([data, text, _LENGTH.pack(len(text)), _MARK]))


def read_record_trailer(data: memoryview, network: Network) -> Record:
    """The record at the end of the file that holds `network`, or an empty one."""
    end = len(data) - len(_MARK) - _LENGTH.size
    if end < 0 or data[-len(_MARK) :] != _MARK:
        return Record()
    (length,) = _LENGTH.unpack_from(data, end)
    inputs = {layer.name for layer in network.inputs}
    try:
        fields = json.loads(data[max(end - length, 0) : end].tobytes())
        # The optimizer may have dropped an input.
        return Record(
            frames={name: _frame(each) for name, each in fields["frames"].items() if name in inputs},
            draws={name: _draw(each) for name, each in fields["draws"].items() if name in inputs},
            values=dict(fields["values"]),
            input_origins={name: str(origin) for name, origin in fields["input_origins"].items()},
            output_origins={name: str(origin) for name, origin in fields["output_origins"].items()},
        )
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ConversionError(f"armconv's record at the end of the file is damaged ({error})") from error


def _frame(fields: Any) -> Frame:
    shape = tuple(map(int, fields["picture_shape"]))
    if len(shape) not in (3, 4) or min(shape) < 1:
        raise ValueError(f"{list(shape)} is not the shape of a picture")
    return Frame(
        picture_shape=shape,
        channels_first=bool(fields["channels_first"]),
        mean=tuple(map(float, fields["mean"])),
        std=tuple(map(float, fields["std"])),
        bgr=bool(fields["bgr"]),
        frame_is_bgr=bool(fields["frame_is_bgr"]),
        stays_8_bit=bool(fields["stays_8_bit"]),
    )


def _draw(fields: Any) -> Draw:
    first, second = map(float, fields["parameters"])
    return Draw(Distribution(fields["distribution"]), (first, second), str(fields["tensor"]))
