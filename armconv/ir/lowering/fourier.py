"""The matrices of the discrete Fourier transform, which Arm NN can only compute as matrix products."""

from __future__ import annotations

import numpy as np

from armconv.ir.graph import Array


def dft_matrices(outputs: int, inputs: int, length: int, inverse: bool = False) -> tuple[Array, Array]:
    """The real and the imaginary part of the transform of this length, each cut to [outputs, inputs]."""
    angles = np.arange(length) * (2 * np.pi / length)
    if inverse:
        real = np.cos(angles) / length
        imaginary = np.sin(angles) / length
    else:
        real = np.cos(angles)
        imaginary = -np.sin(angles)
    # There are only `length` different roots of unity, so each entry is looked up.
    roots = np.outer(np.arange(outputs, dtype=np.int32), np.arange(inputs, dtype=np.int32)) % length
    return real.astype(np.float32)[roots], imaginary.astype(np.float32)[roots]
