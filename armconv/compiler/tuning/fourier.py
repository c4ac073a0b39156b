"""Computes a product with a Fourier matrix in two stages, by one step of Cooley and Tukey's method.

With the length N = A * B, and the inputs numbered n = B * a + b:

    sum_n x[n] w^(k n) = sum_b w^(k b) * (sum_a x[B a + b] w^(B k a)),  where w = exp(-2 pi i / N).

The inner sum depends only on k mod A. So all outputs share A of them, and take about N * (A + 2 B) products, not N * N.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.compiler.tuning.choosing import cheapest, choice, reshaped
from armconv.ir import layers
from armconv.ir.graph import Array, DataType
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.lowering.matching import was_quantized
from armconv.ir.rewrite import MatchContext, Replacement

# Smaller matrices are quicker as they are.
_MIN_SIZE = 64
_MAX_LENGTH = 8192
# Of the largest weight. Rounding to float32 moves a weight by less.
_TOLERANCE = 2e-7
_FEW_COLUMNS = 8


class _Waves(NamedTuple):
    """A matrix whose row j is the real part of `amplitudes[j] * w^(frequencies[j] * n)`, for a transform's length."""

    length: int
    frequencies: Array
    amplitudes: Array


@choice(layers.FullyConnected, changes_rounding=True)
def transform_in_two_stages(context: MatchContext[layers.FullyConnected], costs: CostModel) -> Replacement:
    """Replace a product whose weights are sines and cosines by two small ones, with the rows along the last axis."""
    x, weights, *bias = context.inputs
    if x.dtype is not DataType.Float32 or bias or not weights.layer.is_constant or was_quantized(weights.layer):
        return None
    matrix = np.moveaxis(weights.value, context.kind.weights_output_axis, 0)
    waves = _as_waves(matrix) if min(matrix.shape) >= _MIN_SIZE else None
    if waves is None:
        return None
    root = math.isqrt(waves.length)
    sizes = [size for size in range(root // 2, 3 * root) if waves.length % size == 0]
    forms = [functools.partial(_in_two_stages, x, matrix.shape[1], waves, size) for size in sizes]
    return cheapest(context, costs, forms)


@np.errstate(all="ignore")
def _as_waves(matrix: Array) -> _Waves | None:
    """The matrix as whole frequencies of one transform, or None if it is not that."""
    peak = np.abs(matrix[:, :_FEW_COLUMNS]).max()
    # The first columns rule out trained weights without reading the rest.
    if not _recurrence(matrix[:, :_FEW_COLUMNS])[1] < 1e-3 * peak:
        return None
    matrix = np.where(np.abs(matrix).max(1, keepdims=True) > _TOLERANCE * peak / 2, matrix, 0)
    turns = np.arccos(np.clip(_recurrence(matrix)[0], -1, 1)) / (2 * np.pi)
    if not np.isfinite(turns).all():
        return None
    # The middle frequencies are estimated best.
    middle = np.unique(turns[(np.abs(turns - 1 / 4) < 1 / 8) & matrix.any(1)].round(9))
    from fractions import Fraction

    length = math.lcm(*(Fraction(turn).limit_denominator(_MAX_LENGTH).denominator for turn in middle))
    if not matrix.shape[1] <= length <= _MAX_LENGTH:
        return None
    frequencies = np.rint(turns * length).astype(np.int64)
    roots = _powers(np.outer(frequencies, np.arange(matrix.shape[1])), length)
    # A row is a * cos + b * sin, by least squares.
    basis = np.stack([roots.real, -roots.imag], 1)
    inverses = np.linalg.pinv(basis @ basis.transpose(0, 2, 1), 1e-12)
    amplitudes = (inverses @ (basis @ matrix[..., None]))[..., 0] @ np.array([1, 1j])
    error = np.abs((amplitudes[:, None] * roots).real - matrix).max()
    return _Waves(length, frequencies, amplitudes) if error <= _TOLERANCE * peak else None


def _recurrence(matrix: Array) -> tuple[Array, float]:
    """For each row the c that best fits r[n - 1] + r[n + 1] = 2 c r[n], as a wave does, and the largest misfit."""
    rows = matrix.astype(np.float64)
    inner = rows[:, 1:-1]
    means = (rows[:, :-2] + rows[:, 2:]) / 2
    cosines = (inner * means).sum(1) / np.maximum(np.square(inner).sum(1), np.finfo(np.float64).tiny)
    return cosines, float(np.abs(means - cosines[:, None] * inner).max())


def _powers(exponents: Array, length: int) -> Array:
    """w to these whole powers."""
    return np.asarray(np.exp(-2j * np.pi * np.arange(length) / length)[exponents % length])


def _in_two_stages(x: Tensor, depth: int, waves: _Waves, first: int) -> Tensor:
    """The product of x's rows with the waves. The first stage is a transform of the length `first`, A above."""
    second = waves.length // first
    count = x.size // depth
    lines = shaping.ceil_div(depth, second)
    columns = shaping.pad(reshaped(x, [count, depth]).transpose([1, 0]), [(0, lines * second - depth), (0, 0)])

    # The inputs are real, so the upper half of the inner sums mirrors the lower.
    groups = first // 2 + 1
    inner = _powers(np.outer(np.arange(groups), np.arange(lines)), first)
    inner_parts = np.stack([inner.real, inner.imag], 1).reshape(-1, lines)
    sums = x.constant_like(inner_parts).apply(layers.BatchMatMul(), columns.reshape([lines, -1]))

    outer_parts, places = _second_stage(waves, first)
    grouped = x.constant_like(outer_parts).apply(layers.BatchMatMul(), sums.reshape([groups, 2 * second, count]))
    return grouped.reshape([-1, count]).apply(layers.Gather(0), x.builder.constant(places)).transpose([1, 0])


def _second_stage(waves: _Waves, first: int) -> tuple[Array, Array]:
    """For each inner sum, the matrix from its real and imaginary parts to its outputs; and the place of each output."""
    second = waves.length // first
    remainders = waves.frequencies % first
    is_mirrored = remainders > first // 2
    groups = np.where(is_mirrored, first - remainders, remainders)
    weights = waves.amplitudes[:, None] * _powers(np.outer(waves.frequencies, np.arange(second)), waves.length)
    rows = np.hstack([weights.real, np.where(is_mirrored[:, None], weights.imag, -weights.imag)])

    # A row of zeros has no frequency, and joins the smallest group.
    is_zero = waves.amplitudes == 0
    sizes = np.bincount(groups[~is_zero], minlength=first // 2 + 1)
    for output in np.flatnonzero(is_zero):
        groups[output] = sizes.argmin()
        sizes[groups[output]] += 1

    places = np.empty(len(rows), np.int32)
    for group, size in enumerate(sizes):
        places[groups == group] = group * sizes.max() + np.arange(size)
    matrices = np.zeros((len(sizes) * sizes.max(), 2 * second))
    matrices[places] = rows
    return matrices.reshape(len(sizes), -1, 2 * second), places
