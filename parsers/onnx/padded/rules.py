"""The registry of these rules, and what they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armconv.base.errors import require
from armconv.ir.lowering import Tensor
from armconv.ir.lowering.padded import data_of
from armconv.parsers.onnx.op import OPERATORS, OnnxOp
from armconv.parsers.padded_rules import PaddedRules

Ints = Sequence[int]
RULES = PaddedRules()
rule = RULES.rule


def ordinary(op: OnnxOp, *inputs: Tensor | None, **attributes: Any) -> Sequence[Tensor]:
    """What the operator's own function makes of ordinary tensors."""
    handler = OPERATORS.find(op.type, "", op.opset)
    assert handler is not None
    return handler(op, inputs, attributes)


def refuse_8_bit(*tensors: Tensor) -> None:
    """Refuse 8-bit tensors. ONNX means their stored numbers, and lowering their real values."""
    is_8_bit = any(data_of(x).dtype.is_quantized for x in tensors)
    require(not is_8_bit, "it is not supported on 8-bit tensors whose shape depends on the data")
