"""Padding with a constant."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.ir.kernels import Array


def pad(x: Array, pads: Sequence[tuple[int, int]], fill: float = 0) -> Array:
    """As `np.pad` with a constant, which is slow on small arrays. Without any padding, it is x itself."""
    if not any(map(any, pads)):
        return x
    shape = [before + size + after for size, (before, after) in zip(x.shape, pads, strict=True)]
    inside = [slice(before, before + size) for size, (before, _) in zip(x.shape, pads, strict=True)]
    padded = np.full(shape, fill, x.dtype)
    padded[*inside] = x
    return padded
