"""Between stored values and the real ones that kernels work on."""

from __future__ import annotations

import numpy as np

from armconv.graph import Array, DataType, TensorInfo
from armconv.kernels.special import round_half_away


def decode(stored: Array, info: TensorInfo) -> Array:
    """Quantized and Float16 values become float32. Plain integers and Booleans stay as they are."""
    if not info.is_scaled:
        return stored.astype(np.float32) if info.dtype is DataType.Float16 else stored
    real = stored.astype(np.float32)
    if info.quantization.offset:
        real -= info.quantization.offset
    real *= info.quantization.broadcast_scales(real.ndim)
    return real


@np.errstate(all="ignore")
def encode(real: Array, info: TensorInfo) -> Array:
    """Quantizing rounds halves away from zero, and saturates."""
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
