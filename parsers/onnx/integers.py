"""Arithmetic on int8 and uint8, which in ONNX are plain numbers that wrap round, and in Arm NN quantized ones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from armconv.graph import DataType
from armconv.lowering import Tensor, arithmetic


def widen(x: Tensor) -> Tensor:
    return arithmetic.cast(x, DataType.Signed32) if x.dtype.is_quantized else x


def wrap_round(x: Tensor, dtype: DTypeLike) -> Tensor:
    """What is left of integers in a type of 8 or 16 bits."""
    limits = np.iinfo(np.dtype(dtype).name)
    shifted = x - limits.min if limits.min else x
    return x - arithmetic.floor_divide(shifted, 1 << limits.bits) * (1 << limits.bits)


def on_numbers(function: Callable[..., Tensor], *operands: Tensor, overflows: bool = False) -> Tensor:
    """Apply a function whose result has the type of its first operand."""
    dtype, result = operands[0].dtype, function(*map(widen, operands))
    if not dtype.is_quantized:
        return result
    return arithmetic.cast(wrap_round(result, dtype.numpy) if overflows else result, dtype)
