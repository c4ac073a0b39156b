"""Functions that NumPy lacks."""

from __future__ import annotations

import math

import numpy as np

from armconv.ir.kernels import Array

# erf(x) = tanh(x * P(x * x)) to within 6e-8 for |x| <= 4, past which it is 1 in float32.
# P, lowest power first, is a minimax fit. x * P(x * x) rises everywhere, so its tanh stays at 1 from there on.
ERF_POLYNOMIAL = (1.12837971, 0.102765481, -1.84382547e-4, -6.25720782e-4, 8.97131436e-5, -5.98580216e-6, 1.58968073e-7)
# Here the tanh is 1 in float64 too, which the value-range analysis computes in.
_ERF_LIMIT = 5.0


def erf(x: Array) -> Array:
    """The error function, to float32 precision."""
    x = np.clip(x, -_ERF_LIMIT, _ERF_LIMIT)
    return np.asarray(np.tanh(x * np.polyval(np.array(ERF_POLYNOMIAL[::-1], x.dtype), x * x)))


def erfc(x: Array) -> Array:
    """1 - erf(x), without losing its digits for a large x."""
    return np.asarray(np.vectorize(math.erfc, otypes=[x.dtype])(x))


def sigmoid(x: Array) -> Array:
    """The logistic function, 1 / (1 + exp(-x))."""
    return np.asarray(1 / (1 + np.exp(-x)))


def round_half_away(x: Array) -> Array:
    """Round to the nearest whole number, and halves away from zero, as C's round() does."""
    # Adding a full half would take 0.49999997 to 1.
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return np.asarray(np.trunc(x + np.copysign(almost_half, x)))


def adjugate(matrices: Array) -> Array:
    """The transposed cofactors of each square matrix in the last two axes."""
    size = matrices.shape[-1]
    if size == 1:
        # CpuRef leaves a 1x1 matrix as it is.
        return matrices
    others = np.array([np.delete(np.arange(size), index) for index in range(size)])
    minors = matrices[..., others[:, None, :, None], others[None, :, None, :]]
    signs = (-1.0) ** np.add.outer(np.arange(size), np.arange(size))
    return np.asarray(np.swapaxes(np.linalg.det(minors) * signs, -1, -2), np.float32)
