"""Keeps a network's record after the end of the FlatBuffer, where Arm NN does not look: JSON, its length, a mark."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from armconv.base.errors import ConversionError, UsageError
from armconv.base.targets import SOURCE_FORMATS
from armconv.ir.graph import Layer, Network, TensorInfo
from armconv.ir.graph.record import (
    PRECISIONS,
    Distribution,
    Draw,
    Frame,
    InputRange,
    Provenance,
    RangeOrigin,
    Record,
    SourceIdentity,
    State,
    state_problem,
    whole_states,
)

# Format 1 has no record, and 2 has one without a number. 3 added `provenance`, and may gain more keys.
_FORMAT = 3
# The same in every format, so that armconv 0.2.0 still finds the keys that it knows.
_MARK = b"armconv:record:1"
_LENGTH = struct.Struct("<I")


def record_trailer(record: Record) -> bytes:
    """The bytes that follow the FlatBuffer."""
    if record == Record():
        return b""
    fields = dataclasses.asdict(dataclasses.replace(record, processors=None))
    del fields["processors"]
    text = json.dumps({"format": _FORMAT, **fields}, separators=(",", ":")).encode()
    return text + _LENGTH.pack(len(text)) + _MARK


def read_provenance(data: memoryview) -> Provenance | None:
    """How a file was made, if it says so. This reads nothing but the record."""
    with _refusing_damage():
        fields = _fields(data)
        return None if fields is None else _provenance(fields.get("provenance"))


def read_record_trailer(data: memoryview, network: Network) -> Record:
    """The record at the end of the file that holds `network`, or an empty one."""
    with _refusing_damage():
        fields = _fields(data)
        if fields is None:
            return Record()
        inputs = {layer.name: layer.bound_info for layer in network.inputs}
        # The optimizer may have dropped an input.
        return Record(
            provenance=_provenance(fields.get("provenance")),
            frames={name: _frame(each, inputs[name]) for name, each in fields["frames"].items() if name in inputs},
            draws={name: _draw(each, inputs[name]) for name, each in fields["draws"].items() if name in inputs},
            values={name: _value(each) for name, each in fields["values"].items()},
            input_origins=_origins(fields["input_origins"], network.inputs),
            output_origins=_origins(fields["output_origins"], network.outputs),
            # Files of 0.2.0 have none.
            ranges={name: _range(each) for name, each in fields.get("ranges", {}).items() if name in inputs},
            states=_states(fields.get("states", {}), network),
        )


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ConversionError(f"armconv's record at the end of the file is damaged (it lacks {error})") from error
    except (UsageError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ConversionError(f"armconv's record at the end of the file is damaged ({error})") from error


def _fields(data: memoryview) -> Any:
    """The JSON object of the record, or None if the file has none."""
    end = len(data) - len(_MARK) - _LENGTH.size
    if end < 0 or data[-len(_MARK) :] != _MARK:
        return None
    (length,) = _LENGTH.unpack_from(data, end)
    fields = json.loads(data[max(end - length, 0) : end].tobytes())
    if fields.get("format", 2) > _FORMAT:
        raise ConversionError(f"its record has format {fields['format']}, which needs a later armconv")
    return fields


def _provenance(fields: Any) -> Provenance | None:
    if fields is None:
        return None
    if fields["precision"] not in PRECISIONS:
        raise ValueError(f"{fields['precision']!r:.60} is no precision")
    return Provenance(
        version=_text(fields["version"]),
        source=None if fields["source"] is None else _source(fields["source"]),
        plugin_names=tuple(map(_text, fields["plugin_names"])),
        precision=fields["precision"],
        # The options check their own values. One that was added since the file was written has its default.
        **{name: fields.get(name) for name in Provenance.declared()},
    )


def _source(fields: Any) -> SourceIdentity:
    if fields["format"] not in SOURCE_FORMATS or not re.fullmatch(r"[0-9a-f]{64}", fields["sha256"]):
        raise ValueError("the source has no format or no SHA-256")
    return SourceIdentity(_text(fields["name"]), fields["format"], fields["sha256"])


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.60} is not text")
    return value


def _origins(fields: Any, bindings: Sequence[Layer]) -> dict[str, str]:
    origins = {name: str(origin) for name, origin in fields.items()}
    in_source = [*origins.values(), *(layer.name for layer in bindings if layer.name not in origins)]
    if len(set(in_source)) < len(in_source):
        raise ValueError("two bindings have one name in the source")
    return origins


def _frame(fields: Any, info: TensorInfo) -> Frame:
    shape = tuple(map(int, fields["picture_shape"]))
    if len(shape) not in (3, 4) or min(shape) < 1:
        raise ValueError(f"{list(shape)} is not the shape of a picture")
    frame = Frame(
        picture_shape=shape,
        channels_first=bool(fields["channels_first"]),
        mean=tuple(map(float, fields["mean"])),
        std=tuple(map(float, fields["std"])),
        bgr=bool(fields["bgr"]),
        frame_is_bgr=bool(fields["frame_is_bgr"]),
        stays_8_bit=bool(fields["stays_8_bit"]),
    )
    batch, _, _, channels = frame.nhwc_shape
    fits = info.rank == 4 and (info.shape[0], info.shape[3]) == (batch, channels)
    if not fits or channels not in (1, 3) or info.dtype.numpy != np.uint8:
        raise ValueError(f"{info} is not a frame for a picture of the shape {list(shape)}")
    are_finite = np.isfinite([*frame.mean, *frame.std]).all()
    if not are_finite or min(frame.std, default=1) <= 0 or not {len(frame.mean), len(frame.std)} <= {0, 1, channels}:
        raise ValueError(f"a frame's mean and standard deviation do not suit its {channels} channels")
    return frame


def _draw(fields: Any, info: TensorInfo) -> Draw:
    first, second = map(float, fields["parameters"])
    if info.dtype.is_integer and not -(2**63) <= int(first) < int(second) <= 2**63:
        raise ValueError(f"no integers can be drawn from {first:g} to {second:g}")
    return Draw(Distribution(fields["distribution"]), (first, second), str(fields["tensor"]))


def _range(fields: Any) -> InputRange:
    low, high = fields["low"], fields["high"]
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"an input cannot lie from {low} to {high}")
    return InputRange(low, high, RangeOrigin(fields["origin"]))


def _states(fields: Any, network: Network) -> dict[str, State]:
    inputs = {layer.name: layer.bound_info for layer in network.inputs}
    listed = {name: State(_text(each["output"]), tuple(_value(each["initial"]))) for name, each in fields.items()}
    states = whole_states(network, listed)
    if problem := state_problem(network, states):
        raise ValueError(problem)
    for name, state in states.items():
        # It raises for values that the input's type does not hold.
        state.initial_value(inputs[name])
    return states


def _value(value: Any) -> Any:
    """Check that a recorded value is numbers. Text would be taken for the path of a file to read."""
    if value is not None and np.asarray(value).dtype.kind not in "biuf":
        raise ValueError("the value of an input is not numbers")
    return value
