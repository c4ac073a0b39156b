"""Quantizes a transformer's product with a scale for each row, which the file computes as it runs.

x' = ((x - m) * f) H            m is each channel's mean; f moves half of their spread into the weights (SmoothQuant)
t  = max |x'|, for each row     so x' / t lies from -1 to 1, whatever the token
v  = (x' / t) (W' / r)^T        in 8 bits; r is the range of each output channel, so v lies from -1 to 1 too
y  = v * r * t + (b + W m)

W' is (W / f) H. The rotation H spreads a channel that stands out in one row over its neighbours (QuaRot).
A mirrored product takes each row twice, the second time negated, and adds a quarter of a step before each rounding.
Half the difference of the two results is then rounded to half a step, as in 9 bits.
`row_calibration` finds the constants.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from armconv.compiler.quantizer.schemes import Scheme
from armconv.ir import layers
from armconv.ir.graph import Array, TensorInfo
from armconv.ir.lowering import Tensor, arithmetic, matrices, reduction, shaping

Rows = TypeVar("Rows", Array, Tensor)
# Hadamard's matrix for blocks of 16 channels. Larger blocks take longer, and hardly gain.
ROTATION = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 4) / 4


@dataclass(frozen=True)
class RowScaling:
    """How the rows of a tensor are brought into 8 bits. It is the same for all products of that tensor."""

    # m and f. Each takes a pass over the tensor, and is None where that gains little.
    means: Array | None = None
    factors: Array | None = None
    # The lowest x' of a tensor that hardly goes below zero, as after a GELU. All 8 bits then serve the other side.
    floor: float | None = None
    # The least t. Rows below it would gain digits that do not matter, and widen the ranges of the outputs.
    least_scale: float = 0
    rotates: bool = False
    mirrors: bool = False

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of x' / t."""
        return (-1 if self.floor is None else self.floor / self.least_scale), 1

    def smooth(self, x: Rows) -> Rows:
        """x'."""
        centred = x if self.means is None else x - self.means
        return self._rotated(centred if self.factors is None else centred * self.factors)

    def smooth_weights(self, weights: Array) -> Array:
        """W'."""
        return self._rotated(weights if self.factors is None else weights / self.factors)

    def restore_weights(self, smoothed: Rows) -> Rows:
        """W, from W'. The rotation is its own inverse."""
        turned_back = self._rotated(smoothed)
        return turned_back if self.factors is None else turned_back * self.factors

    def _rotated(self, x: Rows) -> Rows:
        if not self.rotates:
            return x
        blocks = x.reshape([-1, len(ROTATION)])
        if isinstance(blocks, Tensor):
            return matrices.matmul(blocks, blocks.constant_like(ROTATION)).reshape(x.shape)
        return np.asarray(blocks @ ROTATION).reshape(x.shape)

    def row_scales(self, smoothed: Array) -> Array:
        """t, as a column."""
        sizes = np.abs(smoothed) if self.floor is None else smoothed
        return np.asarray(np.maximum(sizes.max(axis=1, keepdims=True), self.least_scale))


@dataclass(frozen=True)
class RowScaledProduct:
    """The constants of one product, by the names of the formula above."""

    scaling: RowScaling
    weights: Array
    weights_info: TensorInfo
    # Is added to v, so that it shrinks with the row as the error does.
    correction: Array
    # r.
    output_ranges: Array
    bias: Array
    # For logits, the weights that all outputs have in common. They are left out of W, and multiplied in float.
    common_weights: Array | None
    # The few output channels that are computed in float, for which r is 0, and their rows of the weights.
    outliers: Array
    outlier_weights: Array


def quantize_rows(x: Tensor, scaling: RowScaling, scheme: Scheme) -> tuple[Tensor, Tensor]:
    """x' / t, quantized and dequantized, and t."""
    smoothed = scaling.smooth(x)
    sizes = arithmetic.absolute(smoothed) if scaling.floor is None else smoothed
    peaks = reduction.reduce(sizes, layers.ReduceOperation.Max, [1], keep_dims=True)
    row_scales = arithmetic.clip(peaks, low=scaling.least_scale)
    rows = smoothed / row_scales
    encoding = scheme.encoding(scaling.bounds)
    if scaling.mirrors:
        rows = shaping.concat([arithmetic.linear(rows, sign, _quarter_step(encoding)) for sign in (1, -1)], 0)
    return _through_8_bits(rows, encoding), row_scales


def multiply_rows(
    x: Tensor, rows: Tensor, row_scales: Tensor, stored: Tensor, product: RowScaledProduct, scheme: Scheme
) -> Tensor:
    """The product's result y, from x, what `quantize_rows` made of it, and the constant that holds its weights."""
    weights = arithmetic.dequantize(stored)
    encoding = scheme.encoding((-1, 1))
    mirrors = product.scaling.mirrors
    # The difference of mirrored results would cancel the correction.
    offsets = np.full_like(product.correction, _quarter_step(encoding)) if mirrors else product.correction
    kind = layers.FullyConnected(bias_enabled=True, transpose_weights=True)
    unit = _through_8_bits(rows.apply(kind, weights, rows.constant_like(offsets)), encoding)
    if mirrors:
        plain, negated = shaping.split(unit, 0, 2)
        result = (plain - negated) * (product.output_ranges / 2) * row_scales
    else:
        result = unit * product.output_ranges * row_scales
    if product.common_weights is not None:
        result = result + reduction.reduce_sum(x * product.common_weights, [1])
    if not product.outliers.size:
        return result + product.bias
    thin = matrices.fully_connected(x, x.constant_like(product.outlier_weights))
    places = np.equal.outer(np.arange(len(product.bias)), product.outliers)
    return result + matrices.fully_connected(thin, x.constant_like(places), x.constant_like(product.bias))


def _quarter_step(encoding: TensorInfo) -> float:
    return encoding.quantization.scale / 4


def _through_8_bits(x: Tensor, encoding: TensorInfo) -> Tensor:
    return arithmetic.dequantize(arithmetic.quantize(x, encoding.dtype, encoding.quantization))
