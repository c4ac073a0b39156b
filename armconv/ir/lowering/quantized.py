"""Exact changes to how a quantized tensor is stored."""

from __future__ import annotations

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Quantization, TensorInfo
from armconv.ir.lowering import arithmetic
from armconv.ir.lowering.tensor import Builder, Operand, Tensor
from armconv.ir.runtime import decode


def with_signedness_of(info: TensorInfo, dtype: DataType) -> TensorInfo:
    """The encoding that holds the same real values in another type of the same width."""
    shift = int(np.iinfo(dtype.numpy).min) - int(np.iinfo(info.dtype.numpy).min)
    return info.with_type(dtype, Quantization(info.quantization.scale, info.quantization.offset + shift))


def as_type(x: Tensor, dtype: DataType) -> Tensor:
    """Store the same real values in another quantized type of the same width."""
    if x.dtype is dtype:
        return x
    info = with_signedness_of(x.info, dtype)
    if x.has_value and x.dtype.numpy == dtype.numpy:
        return x.builder.constant(x.value, info)
    return x.apply(layers.Quantize(), output=info)


def dequantize_as(x: Tensor, quantization: Quantization) -> Tensor:
    """The real values that x's stored values stand for under another per-tensor quantization than its own."""
    own = x.info.quantization
    shift = (own.offset - quantization.offset) * quantization.scale
    return arithmetic.linear(arithmetic.dequantize(x), quantization.scale / own.scale, shift)


def bias_quantization(x: TensorInfo, weights: TensorInfo) -> Quantization:
    """The quantization that backends assume of a bias: the input's scale times the weights'."""
    scales = np.float32(x.quantization.scale) * np.array(weights.quantization.scales, np.float32)
    return Quantization(scales, axis=0 if weights.is_per_axis else None)


def bias_for(bias: Tensor, x: TensorInfo, weights: TensorInfo) -> Tensor | None:
    """A constant bias at the scale that the backends assume, or None if it does not fit 32 bits there."""
    quantization = bias_quantization(x, weights)
    with np.errstate(all="ignore"):
        steps = np.rint(decode(bias.value, bias.info).ravel() / np.array(quantization.scales))
    if not (np.abs(steps) <= np.iinfo(np.int32).max).all():
        return None
    return bias.builder.constant(steps, TensorInfo(steps.shape, DataType.Signed32, quantization))


def real_weights(stored: Tensor, scale: Operand, zero: Operand) -> Tensor:
    """(stored - zero) * scale, for a constant that Arm NN has no encoding for. The result carries its steps."""
    counts = stored.builder.constant(stored.value, stored.info.with_type(stored.dtype, Quantization(1.0)))
    return (arithmetic.dequantize(counts) - zero) * scale


def coded_weights(builder: Builder, levels: Array, scales: Array) -> Tensor:
    """levels * scales, where the few levels are not evenly spaced. The result carries its scales as its steps."""
    values = levels * scales
    return builder.place(layers.Constant(values, TensorInfo(values.shape), steps=np.abs(scales)))[0]
