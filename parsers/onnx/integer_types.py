"""Follows the type of each computed integer tensor. All are Signed32 in the network, and a Cast adds no layer."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from onnx import NodeProto

from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.lowering.padded import Padded, data_of
from armconv.parsers.onnx.op import Value
from armconv.parsers.onnx.tensors import type_name

_SHORT = ("int16", "uint16")
_UNSIGNED = ("uint32", "uint64")
_TYPES = ("int32", "int64", *_SHORT, *_UNSIGNED)
# The input that has the type of the result, where that is not the first.
_TYPED_LIKE = {"CastLike": 1, "OneHot": 2, "Where": 1}
# The operators whose integer results are not of their data's type. Theirs count as int64, which is the safe guess.
_OTHER_TYPE = ("ArgMax", "ArgMin", "EyeLike", "If", "Loop", "NonZero", "Scan", "Shape", "Size")
_MAY_LEAVE_16_BITS = ("Abs", "Add", "CastLike", "Div", "Einsum", "Mul", "Neg", "Sub")


def arithmetic_type(integer_type: str | None) -> str | None:
    """The type that layers compute these integers in. Those of 16 bits are wrapped round afterwards."""
    return "int32" if integer_type in _SHORT else integer_type


class IntegerTypes:
    """The types of one network's tensors."""

    def __init__(self) -> None:
        self._types: dict[Tensor, str] = {}

    def computed_by(self, operator: str, inputs: Sequence[Value], cast_to: int | None) -> str | None:
        """The type of the integers that an operator computes with, if it does."""
        if cast_to is not None:
            return type_name(cast_to) if type_name(cast_to) in _TYPES else None
        if operator in ("ConvInteger", "MatMulInteger"):
            return "int32"
        position = _TYPED_LIKE.get(operator, 0)
        data = inputs[position] if position < len(inputs) else None
        if operator in _OTHER_TYPE or not isinstance(data, Tensor) or not data_of(data).dtype.is_integer:
            return None
        return self._types.get(data) or _evident_type(data_of(data))

    def mark_constant(self, constant: Tensor, stored_type: str) -> None:
        """Remember the type that a constant is stored in."""
        if stored_type in _TYPES:
            self._types[constant] = stored_type

    def mark(self, node: NodeProto, results: Sequence[Value], integer_type: str | None) -> list[Value]:
        """The node's results, of which the first is from now on known to have this type."""
        first = results[0] if results else None
        if not integer_type or not isinstance(first, Tensor) or not data_of(first).info.is_plain_integer:
            return list(results)
        if not isinstance(first, Padded):
            if integer_type in _SHORT and node.op_type in _MAY_LEAVE_16_BITS:
                first = arithmetic.wrap_around(first, integer_type)
            elif integer_type in _UNSIGNED and node.op_type in ("Cast", "CastLike") and not first.has_value:
                # A layer of this type, at which a negative number counts as an overflow.
                first = first + 0
        # The same tensor may have another type under another name.
        typed = copy.copy(first) if not isinstance(first, Padded) else Padded(first.data, first.sizes)
        self._types[typed] = integer_type
        return [typed, *results[1:]]


def _evident_type(x: Tensor) -> str:
    """The type of a constant or an input. Any other tensor counts as int64."""
    if x.has_value:
        return x.dtype.numpy.name
    return "int64" if x.operands else x.layer.integer_type or "int64"
