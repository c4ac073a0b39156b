"""ONNX's registry, and what its functions are given. `parsers.registry` explains their signatures.

A graph attribute arrives as a Subgraph. Every float is Float32. int8 and uint8 are QAsymmS8 and QAsymmU8, and
stand for their stored values whatever their quantization. Other integers are Signed32, or Signed64 while constant.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from armconv.base.errors import require
from armconv.ir.lowering import Tensor
from armconv.parsers.registry import Function, Handler, Op, Registry

MICROSOFT = "com.microsoft"
CLASSICAL = "ai.onnx.ml"

# A tensor, a sequence, or an optional without a value.
Value: TypeAlias = Tensor | list[Tensor] | None


@dataclass(frozen=True)
class OnnxOp(Op):
    """The ONNX node that is being lowered."""

    # The version of the node's domain that the model imports.
    opset: int
    outputs: Sequence[str]
    _stored_types: Sequence[int] = ()

    def stored_type(self, position: int) -> int:
        """The element type of an input that is stored in 16-bit integers or in a packed type, and otherwise 0."""
        return self._stored_types[position] if position < len(self._stored_types) else 0

    def has_output(self, position: int) -> bool:
        """Whether the node names this optional output."""
        return position < len(self.outputs) and bool(self.outputs[position])


@dataclass(frozen=True)
class OnnxTraits:
    """What the parser needs to know of an operator besides its signature."""

    # Inputs may be any Value, and a returned list is one output.
    sequences: bool


OPERATORS: Registry[OnnxTraits] = Registry()


def operator(*types: str, since: int = 1, domain: str = "", sequences: bool = False) -> Callable[[Function], Function]:
    """Register the decorated function for these operators, from opset `since` up to their next registration."""
    return OPERATORS.register(types, OnnxTraits(sequences), domain, since)


def call_handler(
    handler: Handler[OnnxTraits], op: OnnxOp, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> Sequence[Value]:
    """Lower one node with its registered function, and return its outputs."""
    if not handler.traits.sequences:
        return handler(op, only_tensors(inputs), attributes)
    handler.check_input_count(len(inputs))
    result = handler.function(op, *inputs, **attributes)
    return result if isinstance(result, tuple) else [result]


def only_tensors(inputs: Sequence[Value]) -> list[Tensor | None]:
    """The inputs, of which none may be a sequence."""
    tensors = [value for value in inputs if not isinstance(value, list)]
    require(len(tensors) == len(inputs), "it takes tensors, not a sequence")
    return tensors
