"""Quantizes a transformer's product with a scale for each row, which the file computes as it runs.

x' = x / s                      s moves half of the spread of the channels into the weights (SmoothQuant)
t  = max |x'|, for each row     so x' / t lies from -1 to 1, whatever the token
v  = (x' / t) (W s / r)^T       in 8 bits; r is the range of each output channel, so v lies from -1 to 1 too
y  = v * r * t + b
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armconv.base.progress import Progress, track
from armconv.compiler.precision.observing import activations
from armconv.compiler.quantizer.schemes import Scheme
from armconv.compiler.quantizer.stored_weights import column_sizes, weight_matrix
from armconv.frontend.samples import Samples
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network, OutputSlot, TensorInfo
from armconv.ir.lowering import Tensor, arithmetic, reduction
from armconv.ir.runtime import decode, encode

# Is added to t, against a row of zeros. A typical channel of x' peaks at 1, and float16 still holds this.
_SMALLEST_ROW = 1e-4
_UNIT_RANGE = (-1.0, 1.0)
# An output channel's range is its peak times this, plus `_HEADROOM_OF_ONE_ROW` over the root of the rows seen.
_HEADROOM = 1.1
_HEADROOM_OF_ONE_ROW = 4.0
# So few rows say little about a single channel, which then gets at least the range that most channels fit in.
_FEW_ROWS = 64
_MOST_CHANNELS = 0.9
_SMALLEST_RANGE = 1e-20


@dataclass(frozen=True)
class RowScaledProduct:
    """The constants of one product, by the names of the formula above."""

    # 1 / s. It is the same for all products of one tensor.
    input_factors: Array
    weights: Array
    weights_info: TensorInfo
    # Is added to v, so that it shrinks with the row as the error does.
    correction: Array
    # r.
    output_ranges: Array
    bias: Array


@np.errstate(all="ignore")
def calibrate_products(
    network: Network, products: Sequence[Layer], samples: Samples, scheme: Scheme, progress: Progress
) -> dict[Layer, RowScaledProduct]:
    """The constants for each of these FullyConnected layers, except those that meet an infinity or a NaN."""
    if not products:
        return {}
    readers = defaultdict(list)
    for layer in products:
        readers[layer.inputs[0].source].append(layer)
    peaks = {tensor: np.zeros(tensor.info.shape[1], np.float32) for tensor in readers}
    for tensor, values in activations(network, track(progress, "measuring the inputs of products", samples)):
        if tensor in readers:
            peaks[tensor] = np.maximum(peaks[tensor], np.abs(values).max(axis=0))
    factors = {tensor: _input_factors(peaks[tensor], group) for tensor, group in readers.items()}

    output_peaks = {layer: np.zeros(layer.output.info.shape[1], np.float32) for layer in products}
    mean_rows = {tensor: np.zeros(tensor.info.shape[1], np.float32) for tensor in readers}
    row_scales: dict[OutputSlot, Array] = {}
    for tensor, values in activations(network, track(progress, "measuring the outputs of products", samples)):
        layer = tensor.owner
        if layer in output_peaks:
            scaled = (values - _bias(layer)) / row_scales[layer.inputs[0].source]
            output_peaks[layer] = np.maximum(output_peaks[layer], np.abs(scaled).max(axis=0))
        if tensor in readers:
            smoothed = values * factors[tensor]
            row_scales[tensor] = np.abs(smoothed).max(axis=1, keepdims=True) + _SMALLEST_ROW
            mean_rows[tensor] += (smoothed / row_scales[tensor]).mean(axis=0) / len(samples)

    found = {}
    for tensor, group in readers.items():
        for layer in group:
            if np.isfinite(output_peaks[layer]).all():
                ranges = _output_ranges(output_peaks[layer], len(samples) * tensor.info.shape[0])
                found[layer] = _rounded(layer, factors[tensor], ranges, mean_rows[tensor], scheme)
    return found


def _bias(layer: Layer) -> Array:
    values = layer.inputs[2].source.constant if len(layer.inputs) > 2 else None
    return np.zeros(layer.output.info.shape[1], np.float32) if values is None else values.ravel()


def _input_factors(peaks: Array, readers: Sequence[Layer]) -> Array:
    # A channel that is small on the samples may be as large as the others in use.
    typical = np.median(peaks[peaks > 0]) if (peaks > 0).any() else 1
    peaks = np.maximum(peaks, typical)
    factors = np.sqrt(column_sizes(readers) / peaks)
    return np.asarray(factors / np.median(factors * peaks), np.float32)


def _output_ranges(peaks: Array, rows: int) -> Array:
    least = max(np.quantile(peaks, _MOST_CHANNELS) * min(_FEW_ROWS / rows, 1), _SMALLEST_RANGE)
    headroom = _HEADROOM + _HEADROOM_OF_ONE_ROW / math.sqrt(rows)
    return np.asarray(np.maximum(peaks, least) * headroom, np.float32)


def _rounded(layer: Layer, factors: Array, ranges: Array, mean_row: Array, scheme: Scheme) -> RowScaledProduct:
    exact = weight_matrix(layer) / factors / ranges[:, None]
    info = scheme.weights_info(exact, 0, np.zeros(1))
    stored = encode(exact, info)
    # Bias correction: take back what the rounding errors of the weights add on average.
    correction = (exact - decode(stored, info)) @ mean_row
    return RowScaledProduct(factors, stored, info, correction, ranges, _bias(layer))


def quantize_rows(x: Tensor, product: RowScaledProduct, scheme: Scheme) -> tuple[Tensor, Tensor]:
    """x' / t, quantized and dequantized, and t."""
    smoothed = x * product.input_factors
    peaks = reduction.reduce(arithmetic.absolute(smoothed), layers.ReduceOperation.Max, [1], keep_dims=True)
    row_scales = peaks + _SMALLEST_ROW
    return _through_8_bits(smoothed / row_scales, scheme), row_scales


def multiply_rows(rows: Tensor, row_scales: Tensor, product: RowScaledProduct, scheme: Scheme) -> Tensor:
    """The product's result y, from what `quantize_rows` returned."""
    weights = arithmetic.dequantize(rows.builder.constant(product.weights, product.weights_info))
    unit = rows.apply(
        layers.FullyConnected(bias_enabled=True, transpose_weights=True),
        weights,
        rows.constant_like(product.correction),
    )
    return _through_8_bits(unit, scheme) * product.output_ranges * row_scales + product.bias


def _through_8_bits(x: Tensor, scheme: Scheme) -> Tensor:
    encoding = scheme.encoding(_UNIT_RANGE)
    return arithmetic.dequantize(arithmetic.quantize(x, encoding.dtype, encoding.quantization))
