"""The Fourier transform and its companions. A complex tensor has its two parts along a new first axis."""

from __future__ import annotations

import math

import numpy as np

from armconv.errors import require
from armconv.graph import Array
from armconv.layers import ComparisonOperation, MathOperation
from armconv.lowering import Tensor, arithmetic, logic, matrices, shaping
from armconv.parsers.tflite.call import Call, operator

MAX_FFT_LENGTH = 8192


def _fourier_matrices(frequencies: int, samples: int, length: int) -> tuple[Array, Array]:
    """The real and the imaginary part, each [frequencies, samples]."""
    angles = np.arange(length) * (-2 * np.pi / length)
    turns = np.outer(np.arange(frequencies, dtype=np.int32), np.arange(samples, dtype=np.int32)) % length
    return np.cos(angles).astype(np.float32)[turns], np.sin(angles).astype(np.float32)[turns]


@operator("RFFT2D", takes_complex=True)
def rfft_2d(op: Call) -> Tensor:
    """A matrix product for each axis. Padding with zeros takes no layer: the matrices just lack those columns."""
    x, lengths = op[0], op.ints(1)
    fits = len(lengths) == 2 and all(0 < length <= MAX_FFT_LENGTH for length in lengths)
    require(fits, f"it needs two lengths from 1 to {MAX_FFT_LENGTH}, not {lengths}")
    height, width = lengths
    x = shaping.index(x, ..., slice(height), slice(width))
    parts = [
        matrices.fully_connected(x, x.constant_like(part))
        for part in _fourier_matrices(width // 2 + 1, x.shape[-1], width)
    ]
    if height == 1:
        return shaping.stack(parts, 0)
    cosines, sines = _fourier_matrices(height, x.shape[-2], height)
    columns = shaping.concat(parts, -2).move_axis(-1, -2)
    parts = [
        matrices.fully_connected(columns, x.constant_like(np.hstack(row)))
        for row in ((cosines, -sines), (sines, cosines))
    ]
    return shaping.stack([part.move_axis(-1, -2) for part in parts], 0)


def _parts(op: Call) -> list[Tensor]:
    require(op.source(0).is_complex, "its input must be complex")
    return shaping.unstack(op[0], 0)


@operator("REAL", "IMAG", takes_complex=True)
def complex_part(op: Call) -> Tensor:
    return _parts(op)[op.name == "IMAG"]


@operator("COMPLEX_ABS", takes_complex=True)
def complex_abs(op: Call) -> Tensor:
    real, imaginary = _parts(op)
    return arithmetic.sqrt(arithmetic.square(real) + arithmetic.square(imaginary))


@operator("ATAN2")
def atan2(op: Call) -> Tensor:
    """The angle within the first eighth of the circle, mirrored into its own."""
    y, x = op[0], op[1]
    up, across = arithmetic.absolute(y), arithmetic.absolute(x)
    longer = arithmetic.maximum(arithmetic.maximum(up, across), float(np.finfo(np.float32).tiny))
    angle = arithmetic.math_function(arithmetic.minimum(up, across) / longer, MathOperation.Atan)
    for larger, smaller, mirror in (
        (up, across, math.pi / 2),
        (x.constant_like(0), x, math.pi),
        (y.constant_like(0), y, 0),
    ):
        flipped = arithmetic.to_float(logic.compare(larger, ComparisonOperation.Greater, smaller))
        angle = angle + flipped * arithmetic.linear(angle, -2, mirror)
    return angle
