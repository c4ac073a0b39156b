"""Sliding-window reductions, one axis at a time."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from armconv.ir.kernels import Array


def reduce_windows(x: Array, axis: int, size: int, stride: int, before: int, count: int, maximum: bool) -> Array:
    """The maximum or the sum of `count` windows, the first of which starts `before` cells ahead of the data."""
    combine = np.maximum if maximum else np.add
    fill = -np.inf if maximum else 0.0
    after = max(0, (count - 1) * stride + size - before - x.shape[axis])
    if before or after:
        x = np.pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.ndim)], constant_values=fill)
    leading_axes = [slice(None)] * axis
    windows = sliding_window_view(x, size, axis)[*leading_axes, : count * stride : stride]
    # NumPy is fastest when its own loop is the long one.
    if size > count:
        return np.asarray(combine.reduce(windows, axis=-1))
    result = windows[..., 0].copy()
    for tap in range(1, size):
        combine(result, windows[..., tap], out=result)
    return result


def cells_per_window(length: int, size: int, stride: int, pads: tuple[int, int], count: int, padded: bool) -> Array:
    """How many cells of the data, or of the padded data, each window covers."""
    starts = np.arange(count) * stride - pads[0]
    low, high = (-pads[0], length + pads[1]) if padded else (0, length)
    covered = np.minimum(starts + size, high) - np.maximum(starts, low)
    return np.asarray(np.maximum(covered, 0), np.float32)
