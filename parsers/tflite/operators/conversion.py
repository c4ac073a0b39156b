"""Operators that change how numbers are stored."""

from __future__ import annotations

import math

import numpy as np
import tflite

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.ir.layers import ComparisonOperation
from armconv.ir.lowering import Tensor, arithmetic, logic
from armconv.parsers.tflite.op import Reading, TfliteOp, operator


@operator("QUANTIZE", "DEQUANTIZE")
def requantize(op: TfliteOp) -> Tensor:
    """Convert between real values and quantized ones."""
    # Reading the input and storing the output do all the work.
    return op.scaled(0)


@operator("DENSIFY", reading=Reading.COPIED)
def densify(op: TfliteOp) -> Tensor:
    """The input itself, since a sparse tensor is expanded as it is read."""
    return op[0]


@operator("CAST", reading=Reading.STORED)
def cast(op: TfliteOp) -> Tensor:
    """Convert stored values to another type. Into a narrow integer type, floats saturate and integers wrap around."""
    x = op[0]
    output = op.record.outputs[0]
    dtype = DataType.Signed64 if output.type == "INT64" else output.encoding.dtype
    if dtype is DataType.Boolean:
        return x if x.dtype is dtype else logic.compare(x, ComparisonOperation.NotEqual, 0)
    if not dtype.is_quantized:
        return arithmetic.cast(x, dtype)
    source = op.stored(0).dtype
    if source.is_float:
        limits = np.iinfo(dtype.numpy)
        return arithmetic.cast(arithmetic.clip(x, limits.min, limits.max), DataType.Signed32)
    whole = arithmetic.cast(x, DataType.Signed32)
    return whole if np.can_cast(source.numpy, dtype.numpy) else arithmetic.wrap_around(whole, dtype.numpy)


@operator("FAKE_QUANT")
def fake_quant(op: TfliteOp) -> Tensor:
    """Round the input, in float, to a grid over the range that is nudged to hold zero."""
    options = op.options(tflite.FakeQuantOptions)
    require(2 <= options.NumBits() <= 16, f"it must have 2 to 16 bits, not {options.NumBits()}")
    require(options.Min() < options.Max(), f"its range from {options.Min()} to {options.Max()} is empty")
    steps = 2 ** options.NumBits() - (2 if options.NarrowRange() else 1)
    scale = (np.float32(options.Max()) - np.float32(options.Min())) / steps
    below_zero = min(max(math.floor(-np.float32(options.Min()) / scale + 0.5), 0), steps)
    low = float(-below_zero * scale)
    high = float((steps - below_zero) * scale)
    position = arithmetic.linear(arithmetic.clip(op[0], low, high), float(1 / scale), below_zero + 0.5)
    return arithmetic.linear(arithmetic.floor(position), float(scale), low)
