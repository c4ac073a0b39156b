"""Fourier transforms, as products with a constant matrix."""

from __future__ import annotations

import numpy as np

from armconv.errors import require
from armconv.graph import Array
from armconv.lowering import Tensor, arithmetic, convolution, matrices, shaping
from armconv.lowering.tensor import check_size
from armconv.parsers.onnx.registry import Op, operator
from armconv.parsers.onnx.tensors import computed_type

MAX_DFT_LENGTH = 4096


def _basis(length: int, outputs: int, inputs: int, inverse: bool = False) -> Array:
    """[outputs, 2, inputs, 2]: from the real and imaginary parts of each input to those of each output."""
    require(0 < length <= MAX_DFT_LENGTH, f"a transform may have a length of 1 to {MAX_DFT_LENGTH}, not {length}")
    angles = np.arange(length) * (2 * np.pi / length)
    cosine, sine = np.cos(angles), np.sin(angles) * (1 if inverse else -1)
    rotations = np.array([[cosine, -sine], [sine, cosine]]) / (length if inverse else 1)
    turns = np.outer(np.arange(outputs), np.arange(inputs)) % length
    return np.asarray(rotations.astype(np.float32)[:, :, turns].transpose(2, 0, 3, 1))


def _parts(x: Tensor) -> int:
    require(x.rank > 1 and x.shape[-1] in (1, 2), f"the last axis of {list(x.shape)} must hold 1 or 2 parts")
    return x.shape[-1]


@operator("DFT")
def dft(
    op: Op,
    x: Tensor,
    dft_length: Tensor | None = None,
    axis_input: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if op.opset >= 20:
        axis = int(axis_input.item()) if axis_input else -2
    axis, parts, to_real = x.axis(axis), _parts(x), inverse and onesided
    require(axis < x.rank - 1, "it cannot transform the last axis, which holds the real and imaginary parts")
    length = int(dft_length.item()) if dft_length else 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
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
    op: Op,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    # PyTorch leaves out the last axis of a real signal.
    signal = shaping.unsqueeze(signal, [2]) if signal.rank == 2 else signal
    parts = _parts(signal)
    length = int(frame_length.item()) if frame_length else window.size if window else signal.shape[1]
    basis = _basis(length, length // 2 + 1 if onesided else length, length)
    weights = signal.constant_like(basis[..., :parts].reshape(-1, length, parts))
    if window:
        weights = weights * window.reshape([length, 1])
    frames = convolution.convolve(signal, weights, strides=frame_step.ints())
    return frames.reshape([*frames.shape[:2], -1, 2])


@operator("MelWeightMatrix")
def mel_weight_matrix(
    op: Op,
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles over whole frequency bins, evenly spaced in mel."""
    count, length = int(bands.item()), int(dft_length.item())
    check_size([length // 2 + 1, count + 2], 32)
    ends = np.log1p(np.array([lowest.item(), highest.item()]) / 700)
    hertz = 700 * np.expm1(np.linspace(ends[0], ends[1], count + 2, endpoint=False))
    edges = (length + 1) * hertz // sample_rate.item()
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < centre, centre - left, right - centre)
    triangles = np.maximum(1 - np.abs(bins - centre) / np.maximum(slopes, 1), 0)
    return arithmetic.cast(op.builder.constant(triangles), computed_type(output_datatype))
