"""The registry of these rules, and what they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, idioms
from armconv.ir.lowering.padded import Padded, data_of
from armconv.ir.lowering.padded.tensor import is_constant
from armconv.ir.lowering.value_ranges import value_range
from armconv.parsers.onnx.op import OPERATORS, OnnxOp
from armconv.parsers.padded_rules import PaddedRules

Ints = Sequence[int]
RULES = PaddedRules()
rule = RULES.rule
# These replace their inputs' padding, and compute their own from that.
_RENEW_PADDING = ("Conv", "ConvTranspose", "GRU", "LSTM", "MatMul", "RNN", "STFT", "Softmax")
# Their padding may hold an infinity of their own, or elements that the model leaves unread, which may be NaN.
_SPOIL_PADDING = """Gather GatherElements GatherND LogSoftmax MaxPool Scatter ScatterElements ScatterND TopK
    Where""".split()  # noqa: SIM905


def ordinary(op: OnnxOp, *inputs: Tensor | None, **attributes: Any) -> Sequence[Tensor]:
    """What the operator's own function makes of ordinary tensors."""
    handler = OPERATORS.find(op.type, "", op.opset)
    assert handler is not None
    return handler(op, inputs, attributes)


def refuse_8_bit(*tensors: Tensor) -> None:
    """Refuse 8-bit tensors. ONNX means their stored numbers, and lowering their real values."""
    is_8_bit = any(data_of(x).dtype.is_quantized for x in tensors)
    require(not is_8_bit, "it is not supported on 8-bit tensors whose shape depends on the data")


def with_padding_marked(operator_type: str, inputs: Sequence[Tensor | None], result: Tensor) -> Tensor:
    """A rule's result, which says whether its padding is computed, as `Padded` means it."""
    if not isinstance(result, Padded) or operator_type in _SPOIL_PADDING:
        return result
    padded = [x for x in inputs if isinstance(x, Padded)]
    are_computed = all(x.has_computed_padding or not x.data.dtype.is_float for x in padded)
    # A cut along an axis turns elements into padding.
    known = {size for x in padded for size in x.sizes}
    cuts = operator_type in ("Slice", "Split") and not all(n.is_fixed or n in known for n in result.sizes)
    is_computed = operator_type in _RENEW_PADDING or (are_computed and not cuts and not any(map(_is_mask, inputs)))
    return Padded(result.data, result.sizes, is_computed)


def _is_mask(x: Tensor | None) -> bool:
    """Whether it is a constant so large that two sums with it may overflow, in the padding alone."""
    return x is not None and is_constant(x) and x.dtype.is_float and value_range(x.slot).magnitude > idioms.MODERATE
