"""Operators that change how numbers are stored."""

from __future__ import annotations

import math

import numpy as np
import tflite

from armconv.errors import require
from armconv.graph import DataType
from armconv.layers import ComparisonOperation
from armconv.lowering import Tensor, arithmetic, logic
from armconv.parsers.tflite.call import Call, Reading, operator
from armconv.parsers.tflite.encoding import wrap_round


@operator("QUANTIZE", "DEQUANTIZE")
def requantize(op: Call) -> Tensor:
    """All the work is in reading the input and storing the output."""
    return op.scaled(0)


@operator("DENSIFY", reading=Reading.COPIED)
def densify(op: Call) -> Tensor:
    """A sparse tensor is expanded as it is read."""
    return op[0]


@operator("CAST", reading=Reading.STORED)
def cast(op: Call) -> Tensor:
    x, output = op[0], op.record.outputs[0]
    dtype = DataType.Signed64 if output.type == "INT64" else output.encoding.dtype
    if dtype is DataType.Boolean:
        return x if x.dtype is dtype else logic.compare(x, ComparisonOperation.NotEqual, 0)
    if not dtype.is_quantized:
        return arithmetic.cast(x, dtype)
    limits, source = np.iinfo(dtype.numpy), op.stored(0).dtype
    whole = arithmetic.cast(arithmetic.clip(x, limits.min, limits.max) if source.is_float else x, DataType.Signed32)
    return whole if source.is_float or np.can_cast(source.numpy, dtype.numpy) else wrap_round(whole, dtype)


@operator("FAKE_QUANT")
def fake_quant(op: Call) -> Tensor:
    """The range is moved a little, so that zero falls on a step."""
    options = op.options(tflite.FakeQuantOptions)
    require(2 <= options.NumBits() <= 16, f"it must have 2 to 16 bits, not {options.NumBits()}")
    require(options.Min() < options.Max(), f"its range from {options.Min()} to {options.Max()} is empty")
    steps = (1 << options.NumBits()) - 1 - options.NarrowRange()
    scale = (np.float32(options.Max()) - np.float32(options.Min())) / steps
    below_zero = min(max(math.floor(-np.float32(options.Min()) / scale + 0.5), 0), steps)
    low, high = float(-below_zero * scale), float((steps - below_zero) * scale)
    position = arithmetic.linear(arithmetic.clip(op[0], low, high), float(1 / scale), below_zero + 0.5)
    return arithmetic.linear(arithmetic.floor(position), float(scale), low)
