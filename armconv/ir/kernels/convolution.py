"""Convolutions over any number of spatial axes, with channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from armconv.ir.kernels import Array, Pads
from armconv.ir.kernels.padding import pad

# About this many elements of patches are copied at a time, so that memory does not grow with the kernel's area.
_PATCH_ELEMENTS = 1 << 21


def _windows(x: Array, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads) -> Array:
    """The sliding windows of x, as a view of the shape [batch, *output, *kernel, channels]."""
    x = pad(x, ((0, 0), *pads, (0, 0)))
    batch, *sizes, channels = x.shape
    batch_step, *steps, channel_step = x.strides
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    output = [(size - span) // stride + 1 for size, span, stride in zip(sizes, spans, strides, strict=True)]
    # A stride or a dilation beyond the size is never taken, and its step might not fit 64 bits.
    window_steps = [step * min(stride, size) for step, stride, size in zip(steps, strides, sizes, strict=True)]
    tap_steps = [step * min(dilation, size) for step, dilation, size in zip(steps, dilations, sizes, strict=True)]
    shape = (batch, *output, *kernel, channels)
    return as_strided(x, shape, (batch_step, *window_steps, *tap_steps, channel_step), writeable=False)


def convolve(x: Array, weights: Array, strides: Sequence[int], dilations: Sequence[int], pads: Pads) -> Array:
    """A convolution, as a matrix product of patches. The weights are [outputs, *kernel, inputs]."""
    windows = _windows(x, weights.shape[1:-1], strides, dilations, pads)
    matrix = weights.reshape(len(weights), -1).T
    result = np.empty((*windows.shape[: x.ndim - 1], len(weights)), np.float32)
    rows = max(1, _PATCH_ELEMENTS // math.prod(windows.shape[2:]))
    for sample, target in zip(windows, result, strict=True):
        for row in range(0, len(sample), rows):
            patches = np.ascontiguousarray(sample[row : row + rows]).reshape(-1, len(matrix))
            np.matmul(patches, matrix, out=target[row : row + rows].reshape(-1, len(weights)))
    return result


def convolve_depthwise(x: Array, weights: Array, strides: Sequence[int], dilations: Sequence[int], pads: Pads) -> Array:
    """A 2-D depthwise convolution. The weights are [height, width, inputs * multiplier]."""
    multiplier = weights.shape[-1] // x.shape[-1]
    x = np.repeat(x, multiplier, axis=-1) if multiplier > 1 else np.ascontiguousarray(x)
    windows = _windows(x, weights.shape[:-1], strides, dilations, pads)
    batch, height, width, _, _, channels = windows.shape
    if weights.shape[:2] == (1, 1):
        return np.asarray(windows[..., 0, 0, :] * weights[0, 0])
    if strides[1] > 1:
        return np.asarray(np.einsum("nhwyxc,yxc->nhwc", windows, np.ascontiguousarray(weights)))
    # Whole rows make a long inner loop, which stays fast even with few channels.
    rows = np.moveaxis(windows, 2, 4).reshape(batch, height, *weights.shape[:2], width * channels)
    result = np.einsum("nhyxr,yxr->nhr", rows, np.tile(weights, width))
    return np.reshape(result, (batch, height, width, channels))


def convolve_transposed(x: Array, weights: Array, strides: Sequence[int], pads: Pads) -> Array:
    """A transposed 2-D convolution, cropped by `pads`. The weights are [outputs, height, width, inputs]."""
    batch, height, width, channels = x.shape
    outputs, kernel_height, kernel_width, _ = weights.shape
    rows = (height - 1) * strides[0] + 1
    columns = (width - 1) * strides[1] + 1
    full = np.zeros((batch, rows + kernel_height - 1, columns + kernel_width - 1, outputs), np.float32)
    pixels = x.reshape(-1, channels)
    for dy, dx in np.ndindex(kernel_height, kernel_width):
        tap = (pixels @ weights[:, dy, dx].T).reshape(batch, height, width, outputs)
        full[:, dy : dy + rows : strides[0], dx : dx + columns : strides[1]] += tap
    (top, bottom), (left, right) = pads
    return full[:, top : full.shape[1] - bottom, left : full.shape[2] - right]
