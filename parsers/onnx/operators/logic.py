"""Comparisons, Boolean operators, selection and casts."""

from __future__ import annotations

import math

from onnx import TensorProto

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation
from armconv.ir.lowering import Tensor, arithmetic, logic
from armconv.parsers.onnx.integers import apply_widened, widen
from armconv.parsers.onnx.op import OnnxOp, operator
from armconv.parsers.onnx.tensors import SHORT_INTEGERS, computed_type, type_name


@operator("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """Compare each pair of elements."""
    if a.dtype is DataType.Boolean and op.type == "Equal":
        return logic.logical_not(logical_xor(op, a, b))
    return logic.compare(widen(a), ComparisonOperation[op.type], widen(b))


@operator("And")
def logical_and(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """Where both are true."""
    return logic.logical_and(a, b)


@operator("Or")
def logical_or(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """Where either is true."""
    return logic.logical_or(a, b)


@operator("Xor")
def logical_xor(op: OnnxOp, a: Tensor, b: Tensor) -> Tensor:
    """Where just one is true."""
    return logic.logical_and(logic.logical_or(a, b), logic.logical_not(logic.logical_and(a, b)))


@operator("Not")
def logical_not(op: OnnxOp, x: Tensor) -> Tensor:
    """Where x is false."""
    return logic.logical_not(x)


@operator("IsNaN")
def is_nan(op: OnnxOp, x: Tensor) -> Tensor:
    """Where x is NaN."""
    return logic.is_nan(x)


@operator("IsInf")
def is_inf(op: OnnxOp, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    """Where x is an infinity of a sign that is asked for."""
    if not (detect_negative or detect_positive):
        return op.builder.full(x.shape, False)
    tested = arithmetic.absolute(x) if detect_negative and detect_positive else x
    return logic.compare(tested, ComparisonOperation.Equal, math.inf if detect_positive else -math.inf)


@operator("Where")
def where(op: OnnxOp, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a` where the condition holds, and `b` elsewhere."""
    return apply_widened(lambda *sides: logic.select(condition, *sides), a, b)


@operator("Cast", since=6)
def cast(op: OnnxOp, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Convert x to another type. `saturate` and `round_mode` concern only 8-bit floats, which are refused."""
    dtype = computed_type(to)
    if dtype.is_float and to != TensorProto.FLOAT and not x.has_value:
        op.builder.note(f"What the model casts to {type_name(to)} is computed in float32.")
    result = _convert(x, dtype)
    return arithmetic.wrap_around(result, type_name(to)) if to in SHORT_INTEGERS and _may_wrap(x) else result


@operator("CastLike")
def cast_like(op: OnnxOp, x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Convert x to the type of another tensor."""
    # A computed Signed32 tensor may stand for int64, so a constant keeps its width.
    return _convert(x, DataType.Signed64 if target.dtype.is_integer else target.dtype)


def _may_wrap(x: Tensor) -> bool:
    """Whether a cast to a narrower type wraps around. That of a float outside the range has no defined result."""
    return x.dtype.is_integer or x.dtype.is_quantized


def _convert(x: Tensor, dtype: DataType) -> Tensor:
    if x.dtype is dtype:
        return x
    if dtype is DataType.Boolean:
        return logic.compare(widen(x), ComparisonOperation.NotEqual, 0)
    if dtype.is_quantized and _may_wrap(x):
        x = arithmetic.wrap_around(widen(x), dtype.numpy)
    return arithmetic.cast(x, dtype)


@operator("Dropout", since=7)
def dropout(
    op: OnnxOp,
    x: Tensor,
    rate: Tensor | None = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """x itself, and a mask that keeps everything. The mask is Boolean from opset 10."""
    drops = training is not None and training.item() and (ratio if rate is None else rate.item())
    require(not drops, "it is in training mode; export the model for inference")
    return x, op.builder.full(x.shape, True if op.opset >= 10 else 1.0)
