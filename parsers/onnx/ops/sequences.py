"""Sequences and optionals. They exist only during conversion, so every position in them must be constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from armconv.errors import ConversionError, require
from armconv.lowering import Tensor, shaping
from armconv.parsers.onnx.ops.shaping import concat
from armconv.parsers.onnx.registry import Op, Value, operator

MAX_STEPS = 4096


def as_tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise ConversionError("it needs a tensor, where it has a sequence or nothing")
    return value


def _as_sequence(value: Value) -> list[Tensor]:
    if not isinstance(value, list):
        raise ConversionError("it needs a sequence, where it has a tensor or nothing")
    return value


def check_steps(count: int) -> None:
    require(count <= MAX_STEPS, f"loops and sequences are unrolled up to {MAX_STEPS:,} steps, and it takes more")


def _position(value: Value, length: int, last: int) -> int:
    position = int(as_tensor(value).item())
    require(-length <= position <= last, f"the position {position} is outside a sequence of {length}")
    return position + length if position < 0 else position


@operator("Identity", sequences=True)
def identity(op: Op, value: Value) -> Value:
    return value


@operator("SequenceEmpty", sequences=True)
def sequence_empty(op: Op, *, dtype: int = 1) -> Value:
    return []


@operator("SequenceConstruct", sequences=True)
def sequence_construct(op: Op, *items: Value) -> Value:
    return list(map(as_tensor, items))


@operator("SequenceLength", sequences=True)
def sequence_length(op: Op, sequence: Value) -> Value:
    return op.builder.constant(np.int64(len(_as_sequence(sequence))))


@operator("SequenceAt", sequences=True)
def sequence_at(op: Op, sequence: Value, position: Value) -> Value:
    items = _as_sequence(sequence)
    return items[_position(position, len(items), len(items) - 1)]


@operator("SequenceInsert", sequences=True)
def sequence_insert(op: Op, sequence: Value, item: Value, position: Value = None) -> Value:
    items = _as_sequence(sequence)
    check_steps(len(items) + 1)
    at = len(items) if position is None else _position(position, len(items), len(items))
    return [*items[:at], as_tensor(item), *items[at:]]


@operator("SequenceErase", sequences=True)
def sequence_erase(op: Op, sequence: Value, position: Value = None) -> Value:
    items = list(_as_sequence(sequence))
    del items[-1 if position is None else _position(position, len(items), len(items) - 1)]
    return items


@operator("SplitToSequence", sequences=True)
def split_to_sequence(op: Op, value: Value, split: Value = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    x = as_tensor(value)
    if split is not None and as_tensor(split).rank:
        check_steps(as_tensor(split).size)
        return shaping.split(x, axis, as_tensor(split).ints())
    step = 1 if split is None else int(as_tensor(split).item())
    require(step > 0, f"the size of a part must be positive, not {step}")
    starts = range(0, x.shape[x.axis(axis)], step)
    check_steps(len(starts))
    if split is None and not keepdims:
        return shaping.unstack(x, axis)
    return [shaping.along(x, axis, slice(start, start + step)) for start in starts]


@operator("ConcatFromSequence", sequences=True)
def concat_from_sequence(op: Op, sequence: Value, *, axis: int, new_axis: int = 0) -> Tensor:
    items = _as_sequence(sequence)
    require(items, "there is nothing to join")
    return concat(op, *(shaping.unsqueeze(item, [axis]) if new_axis else item for item in items), axis=axis)


@operator("Optional", sequences=True)
def optional(op: Op, value: Value = None, *, type: Any = None) -> Value:
    return value


@operator("OptionalHasElement", sequences=True)
def optional_has_element(op: Op, value: Value = None) -> Value:
    return op.builder.constant(value is not None)


@operator("OptionalGetElement", sequences=True)
def optional_get_element(op: Op, value: Value) -> Value:
    require(value is not None, "the optional is empty")
    return value
