"""Arithmetic on int8 and uint8, which in ONNX are plain numbers that wrap around, and in Arm NN quantized ones."""

from __future__ import annotations

from collections.abc import Callable

from armconv.ir.graph import DataType
from armconv.ir.lowering import Tensor, arithmetic


def widen(x: Tensor) -> Tensor:
    """An int8 or uint8 tensor as Signed32, and any other as it is."""
    return arithmetic.cast(x, DataType.Signed32) if x.dtype.is_quantized else x


def apply_widened(function: Callable[..., Tensor], *operands: Tensor, overflows: bool = False) -> Tensor:
    """Apply a function to the widened operands, and give its result the type of the first operand.

    With `overflows`, a result outside an 8-bit type's range wraps around.
    """
    dtype = operands[0].dtype
    result = function(*map(widen, operands))
    if not dtype.is_quantized:
        return result
    return arithmetic.cast(arithmetic.wrap_around(result, dtype.numpy) if overflows else result, dtype)
