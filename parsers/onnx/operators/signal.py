"""Fourier transforms, as products with a constant matrix."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Array
from armconv.ir.lowering import Tensor, arithmetic, convolution, fourier, matrices, shaping
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.onnx.op import OnnxOp, operator
from armconv.parsers.onnx.tensors import computed_type

MAX_DFT_LENGTH = 4096
# The mel scale is proportional to log(1 + hertz / this).
_MEL_BREAK_HERTZ = 700


def _basis(length: int, outputs: int, inputs: int, inverse: bool = False) -> Array:
    """The matrix [outputs, 2, inputs, 2] from the real and imaginary parts of each input to those of each output."""
    require(0 < length <= MAX_DFT_LENGTH, f"a transform may have a length of 1 to {MAX_DFT_LENGTH}, not {length}")
    real, imaginary = fourier.dft_matrices(outputs, inputs, length, inverse)
    return np.array([[real, -imaginary], [imaginary, real]]).transpose(2, 0, 3, 1)


def _parts(x: Tensor) -> int:
    require(x.rank > 1 and x.shape[-1] in (1, 2), f"the last axis of {list(x.shape)} must hold 1 or 2 parts")
    return x.shape[-1]


@operator("DFT")
def dft(
    op: OnnxOp,
    x: Tensor,
    dft_length: Tensor | None = None,
    axis_input: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    """The discrete Fourier transform along an axis, or its inverse."""
    if op.opset >= 20:
        axis = int(axis_input.item()) if axis_input else -2
    axis = x.axis(axis)
    parts = _parts(x)
    to_real = inverse and onesided
    require(axis < x.rank - 1, "it cannot transform the last axis, which holds the real and imaginary parts")
    default_length = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    length = int(dft_length.item()) if dft_length else default_length
    half = length // 2 + 1
    inputs = min(x.shape[axis], half if to_real else length)
    basis = _basis(length, half if onesided and not inverse else length, inputs, bool(inverse))[..., :parts]
    if to_real:
        # A frequency also stands for its mirror image, unless it is its own.
        basis = basis[:, :1] * np.where(2 * np.arange(inputs) % length, 2, 1).astype(np.float32)[:, None]
    rows = shaping.along(x, axis, slice(inputs)).move_axis(axis, -2)
    result = matrices.fully_connected(
        rows.reshape([-1, inputs * parts]), x.constant_like(basis.reshape(-1, inputs * parts))
    )
    return result.reshape([*rows.shape[:-2], *basis.shape[:2]]).move_axis(-2, axis)


@operator("STFT")
def stft(
    op: OnnxOp,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    """The short-time Fourier transform, as a convolution with the windowed basis."""
    # PyTorch leaves out the last axis of a real signal.
    signal = shaping.unsqueeze(signal, [2]) if signal.rank == 2 else signal
    parts = _parts(signal)
    default_length = window.size if window else signal.shape[1]
    length = int(frame_length.item()) if frame_length else default_length
    basis = _basis(length, length // 2 + 1 if onesided else length, length)
    weights = signal.constant_like(basis[..., :parts].reshape(-1, length, parts))
    if window:
        weights = weights * window.reshape([length, 1])
    frames = convolution.convolve(signal, weights, strides=frame_step.ints())
    return frames.reshape([*frames.shape[:2], -1, 2])


@operator("MelWeightMatrix")
def mel_weight_matrix(
    op: OnnxOp,
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """The constant mel filter bank: triangles over whole frequency bins, evenly spaced in mel."""
    count = int(bands.item())
    length = int(dft_length.item())
    check_size([length // 2 + 1, count + 2], 32)
    ends = np.log1p(np.array([lowest.item(), highest.item()]) / _MEL_BREAK_HERTZ)
    hertz = _MEL_BREAK_HERTZ * np.expm1(np.linspace(ends[0], ends[1], count + 2, endpoint=False))
    edges = (length + 1) * hertz // sample_rate.item()
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < centre, centre - left, right - centre)
    triangles = np.maximum(1 - np.abs(bins - centre) / np.maximum(slopes, 1), 0)
    return arithmetic.cast(op.builder.constant(triangles), computed_type(output_datatype))
