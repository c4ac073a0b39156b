"""Sequences and optionals. They exist only during conversion, so every position in them must be constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from armconv.base.errors import ConversionError, require
from armconv.ir.lowering import Tensor, shaping
from armconv.parsers.onnx.op import OnnxOp, Value, operator
from armconv.parsers.onnx.operators.shaping import concat

MAX_LOOP_STEPS = 4096


def as_tensor(value: Value) -> Tensor:
    """The value, which must be a tensor."""
    if not isinstance(value, Tensor):
        raise ConversionError("it needs a tensor, where it has a sequence or nothing")
    return value


def _as_sequence(value: Value) -> list[Tensor]:
    if not isinstance(value, list):
        raise ConversionError("it needs a sequence, where it has a tensor or nothing")
    return value


def check_iterations(count: int) -> None:
    """Refuse a loop or a sequence that is too long to unroll."""
    require(
        count <= MAX_LOOP_STEPS,
        f"loops and sequences are unrolled up to {MAX_LOOP_STEPS:,} iterations, and it reaches {count:,}",
    )


def _position(value: Value, length: int, last: int) -> int:
    """A constant position in a sequence, counted from the front. It may be `last` at most."""
    position = int(as_tensor(value).item())
    require(-length <= position <= last, f"the position {position} is outside a sequence of {length}")
    return position + length if position < 0 else position


@operator("Identity", sequences=True)
def identity(op: OnnxOp, value: Value) -> Value:
    """The value itself, be it a tensor, a sequence or an optional."""
    return value


@operator("SequenceEmpty", sequences=True)
def sequence_empty(op: OnnxOp, *, dtype: int = 1) -> Value:
    """A sequence without items."""
    return []


@operator("SequenceConstruct", sequences=True)
def sequence_construct(op: OnnxOp, *items: Value) -> Value:
    """A sequence of the inputs."""
    return list(map(as_tensor, items))


@operator("SequenceLength", sequences=True)
def sequence_length(op: OnnxOp, sequence: Value) -> Value:
    """The number of items, as a constant."""
    return op.builder.constant(np.int64(len(_as_sequence(sequence))))


@operator("SequenceAt", sequences=True)
def sequence_at(op: OnnxOp, sequence: Value, position: Value) -> Value:
    """The item at a constant position."""
    items = _as_sequence(sequence)
    return items[_position(position, len(items), len(items) - 1)]


@operator("SequenceInsert", sequences=True)
def sequence_insert(op: OnnxOp, sequence: Value, item: Value, position: Value = None) -> Value:
    """The sequence with another item, by default at its end."""
    items = _as_sequence(sequence)
    check_iterations(len(items) + 1)
    at = len(items) if position is None else _position(position, len(items), len(items))
    return [*items[:at], as_tensor(item), *items[at:]]


@operator("SequenceErase", sequences=True)
def sequence_erase(op: OnnxOp, sequence: Value, position: Value = None) -> Value:
    """The sequence without one item, by default its last."""
    items = list(_as_sequence(sequence))
    del items[-1 if position is None else _position(position, len(items), len(items) - 1)]
    return items


@operator("SplitToSequence", sequences=True)
def split_to_sequence(op: OnnxOp, value: Value, split: Value = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    """Split a tensor into pieces of the listed sizes, or of one size with a shorter last piece."""
    x = as_tensor(value)
    if split is not None and as_tensor(split).rank:
        check_iterations(as_tensor(split).size)
        return shaping.split(x, axis, as_tensor(split).ints())
    step = 1 if split is None else int(as_tensor(split).item())
    require(step > 0, f"the size of a piece must be positive, not {step}")
    starts = range(0, x.shape[x.axis(axis)], step)
    check_iterations(len(starts))
    if split is None and not keepdims:
        return shaping.unstack(x, axis)
    return [shaping.along(x, axis, slice(start, start + step)) for start in starts]


@operator("ConcatFromSequence", sequences=True)
def concat_from_sequence(op: OnnxOp, sequence: Value, *, axis: int, new_axis: int = 0) -> Tensor:
    """Join a sequence's items along an existing axis or a new one."""
    items = _as_sequence(sequence)
    require(items, "there is nothing to join")
    return concat(op, *(shaping.unsqueeze(item, [axis]) if new_axis else item for item in items), axis=axis)


@operator("Optional", sequences=True)
def optional(op: OnnxOp, value: Value = None, *, type: Any = None) -> Value:
    """An optional that holds the input, or nothing."""
    return value


@operator("OptionalHasElement", sequences=True)
def optional_has_element(op: OnnxOp, value: Value = None) -> Value:
    """Whether an optional holds a value, as a constant."""
    return op.builder.constant(value is not None)


@operator("OptionalGetElement", sequences=True)
def optional_get_element(op: OnnxOp, value: Value) -> Value:
    """The value that an optional holds."""
    require(value is not None, "the optional is empty")
    return value
