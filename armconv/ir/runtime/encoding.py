"""Converts between stored values and the real values that kernels work on."""

from __future__ import annotations

import numpy as np

from armconv.ir.graph import Array, DataType, TensorInfo
from armconv.ir.kernels.special import round_half_away


def decode(stored: Array, info: TensorInfo) -> Array:
    """Turn stored values into real ones.

    Quantized and Float16 values become float32. Plain integers and Booleans stay as they are.
    """
    if not info.is_scaled:
        return stored.astype(np.float32) if info.dtype is DataType.Float16 else stored
    real = stored.astype(np.float32)
    if info.quantization.offset:
        real -= info.quantization.offset
    real *= info.quantization.broadcast_scales(real.ndim)
    return real


def encode(real: Array, info: TensorInfo) -> Array:
    """Turn real values into stored ones. Quantizing rounds halves away from zero, and saturates."""
    is_stored_as_it_is = real.dtype == info.dtype.numpy and not info.is_scaled
    return real if is_stored_as_it_is else _convert(real, info)


@np.errstate(all="ignore")
def _convert(real: Array, info: TensorInfo) -> Array:
    if not info.is_scaled:
        return real.astype(info.dtype.numpy, copy=False)
    # float32 cannot count every step of a Signed32 bias.
    precision = np.float64 if info.dtype is DataType.Signed32 else np.float32
    steps = round_half_away(real.astype(precision, copy=False) / info.quantization.broadcast_scales(real.ndim))
    # Casting NaN is undefined, and zero is the one value that every quantization has.
    steps[np.isnan(steps)] = 0
    steps += info.quantization.offset
    limits = np.iinfo(info.dtype.numpy)
    return np.clip(steps, limits.min, limits.max, out=steps).astype(info.dtype.numpy)


def quantized_range(info: TensorInfo) -> tuple[float, float]:
    """The lowest and the highest real value that a quantized tensor with one scale can hold."""
    limits = np.iinfo(info.dtype.numpy)
    ends = decode(np.array([limits.min, limits.max]), info)
    return float(ends.min()), float(ends.max())


def saturate(real: Array, info: TensorInfo) -> Array:
    """Clip real values to what a quantized tensor can hold, without rounding them to its steps."""
    if not info.dtype.is_quantized or info.is_per_axis:
        return real
    low, high = np.array(quantized_range(info), np.float32)
    return np.asarray(np.clip(real, low, high))
