"""Tensors that know their value, and how far rounding errors can move it."""

from typing import NamedTuple

import numpy as np

# The exact run, one perturbed upward, one perturbed downward, and the rest perturbed with random signs.
FIXED_SIGNS = [0, 1, -1]
RANDOM_RUNS = 2
RUNS = len(FIXED_SIGNS) + RANDOM_RUNS


class Grid(NamedTuple):
    """The parameters of a quantized tensor. The type of the zero point is that of the stored integers."""

    scale: np.ndarray
    zero_point: np.ndarray

    @property
    def limits(self):
        return np.iinfo(self.zero_point.dtype)

    def quantize(self, value):
        steps = np.round(value / self.scale) + self.zero_point
        return np.asarray(np.clip(steps, self.limits.min, self.limits.max), self.zero_point.dtype)

    def dequantize(self, stored):
        return (stored.astype(np.float32) - self.zero_point) * self.scale

    def holds(self, value):
        """Whether every element lies on a step of the grid."""
        steps = value / self.scale
        return np.allclose(steps, np.round(steps), rtol=0, atol=0.001)


class Tensor:
    """A tensor's value in each of the runs.

    `value` is that of the exact run, `peak` its largest magnitude, and `noise` the farthest that a perturbed run is
    from it. `grid` is that of the quantized tensor that this one was dequantized, moved or averaged from.
    """

    def __init__(self, name, runs, grid=None):
        self.name = name
        self.runs = runs
        self.grid = grid
        self.value = runs[0]
        self.shape = list(self.value.shape)
        self.rank = self.value.ndim
        self.is_float = self.value.dtype == np.float32
        self.peak = float(np.abs(self.value.astype(float)).max())
        self.noise = max(float(np.abs(run.astype(float) - self.value).max()) for run in runs)


def perturb(runs, size, limits, numbers):
    """Move each element of each run but the exact one by `size`, within `limits`. `numbers` draws the signs."""
    random_signs = numbers.choice([-1, 1], [RANDOM_RUNS, *runs[0].shape])
    perturbed = []
    for run, sign in zip(runs, [*FIXED_SIGNS, *random_signs], strict=True):
        moved = run.astype(float) + sign * size
        perturbed.append(np.asarray(np.clip(moved, limits.min, limits.max), run.dtype))
    return perturbed
