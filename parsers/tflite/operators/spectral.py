"""The Fourier transform, and the operators that make real numbers of its result.

A complex tensor has its two parts along a new first axis.
"""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, arithmetic, fourier, matrices, shaping
from armconv.parsers.tflite.op import TfliteOp, operator

MAX_FFT_LENGTH = 8192


@operator("RFFT2D", takes_complex=True)
def rfft_2d(op: TfliteOp) -> Tensor:
    """The Fourier transform of real numbers over the last two axes, as a matrix product for each.

    Padding with zeros takes no layer: the matrices just lack those columns.
    """
    x = op[0]
    lengths = op.ints(1)
    fits = len(lengths) == 2 and all(0 < length <= MAX_FFT_LENGTH for length in lengths)
    require(fits, f"it needs two lengths from 1 to {MAX_FFT_LENGTH}, not {lengths}")
    height, width = lengths
    x = shaping.index(x, ..., slice(height), slice(width))
    parts = [
        matrices.fully_connected(x, x.constant_like(part))
        for part in fourier.dft_matrices(width // 2 + 1, x.shape[-1], width)
    ]
    if height == 1:
        return shaping.stack(parts, 0)
    cosines, sines = fourier.dft_matrices(height, x.shape[-2], height)
    columns = shaping.concat(parts, -2).move_axis(-1, -2)
    parts = [
        matrices.fully_connected(columns, x.constant_like(np.hstack(row)))
        for row in ((cosines, -sines), (sines, cosines))
    ]
    return shaping.stack([part.move_axis(-1, -2) for part in parts], 0)


def _parts(op: TfliteOp) -> list[Tensor]:
    require(op.input_record(0).is_complex, f"its input must be complex, not {op.input_record(0).type}")
    return shaping.unstack(op[0], 0)


@operator("REAL", "IMAG", takes_complex=True)
def complex_part(op: TfliteOp) -> Tensor:
    """The real or the imaginary part."""
    real, imaginary = _parts(op)
    return real if op.type == "REAL" else imaginary


@operator("COMPLEX_ABS", takes_complex=True)
def complex_abs(op: TfliteOp) -> Tensor:
    """The magnitude of complex numbers."""
    real, imaginary = _parts(op)
    return arithmetic.sqrt(arithmetic.square(real) + arithmetic.square(imaginary))
