"""Finds the constants of row-scaled products, in three runs over the samples. `row_scaling` has their formula."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from armconv.base.progress import Progress, track
from armconv.compiler.precision.observing import activations
from armconv.compiler.quantizer.rounding import Correlations
from armconv.compiler.quantizer.row_scaling import ROTATION, RowScaledProduct, RowScaling
from armconv.compiler.quantizer.schemes import Scheme
from armconv.compiler.quantizer.stored_weights import column_sizes, weight_matrix
from armconv.frontend.samples import Samples
from armconv.ir.graph import Array, Layer, Network, OutputSlot
from armconv.ir.runtime import decode, encode

# A tensor has a floor if half of its channels come this near to its lowest value.
_NEAR_THE_FLOOR = 0.9
# Rows count as alike if they differ by less than this share of their peak.
_LEAST_SPREAD = 1e-3
# This share of a sample's rows lie below the least row scale.
_SMALL_ROWS = 0.25
# Against samples of zeros. Float16 still holds this.
_SMALLEST_ROW_SCALE = 1e-4
_SAMPLES_FOR_TRIALS = 8
# A pass over the input must divide the product's noise by this.
_GAIN_OF_A_PASS = 1.08
# With more rows, a product takes so little for each that a rotation would show.
_MOST_ROTATED_ROWS = 4
# Rotated rows are alike in their peaks, so the outputs clip less. The estimate of the noise leaves that out.
_UNSEEN_GAIN_OF_ROTATING = 1.8
# An output channel's range, in root mean squares. It serves only to estimate the noise.
_USUAL_OUTPUT_RANGE = 5
# The headroom is that which this share of the channels need, on samples that did not set their ranges.
_MOST_CHANNELS = 0.99
_LEAST_HEADROOM, _MOST_HEADROOM = 1.25, 2.5
# Samples resemble each other more than later inputs do. So the headroom is multiplied by the first of these, plus the
# second over the root of the rows seen.
_MARGIN, _MARGIN_OF_ONE_ROW = 1.05, 2.0
_SMALLEST_RANGE = 1e-20
# This many output channels are computed in float, if they would have this share of the rounding noise.
_OUTLIERS = 4
_LEAST_NOISE_OF_OUTLIERS = 0.5
# The range of the widest must also be this many times its mean size. That of a usual channel is about eight times.
_LEAST_CREST_OF_OUTLIERS = 25
# In W', no column of a tied table has less than this share of the usual gain.
_SMALLEST_TIED_COLUMN = 0.5
# Where all channels have one scale for their weights, this share of them sets it.
_CHANNELS_NOT_WIDENED = 0.75
# Up to this many inputs, weights are rounded by their correlations, if the samples have a row for every other input.
_MAX_CORRELATED_INPUTS = 2048


@np.errstate(all="ignore")
def calibrate_products(
    network: Network,
    products: Sequence[Layer],
    heads: Collection[Layer],
    tied: Mapping[Layer, Array],
    samples: Samples,
    scheme: Scheme,
    progress: Progress,
) -> dict[Layer, RowScaledProduct]:
    """The constants for each of these FullyConnected layers, except those that meet an infinity or a NaN.

    The weights of the `tied` ones are a table, times these gains for its columns, which `tied_tables` reads from them.
    """
    if not products:
        return {}
    outputs = {layer.output: _Product(layer, layer in heads, tied.get(layer)) for layer in products}
    readers = defaultdict(list)
    for product in outputs.values():
        readers[product.layer.inputs[0].source].append(product)

    channels = {tensor: _Channels(tensor) for tensor in readers}
    for tensor, values in activations(network, track(progress, "measuring the channels of products", samples)):
        if tensor in channels:
            channels[tensor].add(values)

    trials = {
        tensor: list(map(_Trial, _scalings_for(group, channels[tensor])))
        for tensor, group in readers.items()
        if channels[tensor].is_finite
    }
    some = list(samples.evenly_spaced(_SAMPLES_FOR_TRIALS))
    for tensor, values in activations(network, track(progress, "measuring the rows of products", some)):
        if tensor in outputs:
            outputs[tensor].add_moments(values)
        for trial in trials.get(tensor, ()):
            trial.add(values)

    rows = {}
    for tensor, tried in trials.items():
        best = min(tried, key=lambda trial: trial.weighted_noise(readers[tensor]))
        scaling = best.completed()
        scaling = replace(scaling, mirrors=_is_worth_mirroring(tensor, scaling))
        rows[tensor] = _Rows(scaling, readers[tensor][0].layer, len(samples))
    for tensor, values in activations(network, track(progress, "measuring the outputs of products", samples)):
        if tensor in outputs and (source := tensor.owner.inputs[0].source) in rows:
            outputs[tensor].add_peaks(values, rows[source])
        if tensor in rows:
            rows[tensor].add(values)

    return {
        product.layer: product.rounded(rows[tensor], scheme)
        for tensor in rows
        for product in readers[tensor]
        if product.is_finite
    }


def _scalings_for(products: Sequence[_Product], channels: _Channels) -> list[RowScaling]:
    """The scalings that are worth a trial, for the products of one input."""
    scalings = channels.scalings([product.layer for product in products])
    for product in products:
        if product.gains is not None:
            plain = [scaling for scaling in scalings if scaling.floor is None and not scaling.rotates]
            if plain and any(scaling.rotates for scaling in scalings):
                # Rotated channels are alike in their largest weights, which suits their one scale.
                scalings = [replace(scaling, rotates=True) for scaling in plain]
            scalings = [_keeping_columns(scaling, product.gains) for scaling in scalings]
    return scalings


def _keeping_columns(scaling: RowScaling, gains: Array) -> RowScaling:
    """The scaling, with smaller factors where a column of a tied table would be rounded away in W'."""
    sizes = np.abs(gains) if scaling.factors is None else np.abs(gains) / scaling.factors
    shares = sizes / (_SMALLEST_TIED_COLUMN * np.median(sizes))
    if shares.min() >= 1:
        return scaling
    return replace(scaling, factors=np.minimum(shares, 1) * (1 if scaling.factors is None else scaling.factors))


def _is_worth_mirroring(tensor: OutputSlot, scaling: RowScaling) -> bool:
    """Whether it is a single row in a network with state, which reads its own errors again.

    The product of a single row mostly loads its weights, so a second row adds less than half.
    """
    return bool(tensor.owner.network.record.states) and tensor.info.shape[0] == 1 and scaling.floor is None


class _Channels:
    """The extremes and the mean of each channel of an input."""

    def __init__(self, tensor: OutputSlot) -> None:
        width = tensor.info.shape[1]
        self._lows = np.full(width, np.inf, np.float32)
        self._highs = np.full(width, -np.inf, np.float32)
        self._means = np.zeros(width, np.float32)
        self._samples = 0

    def add(self, x: Array) -> None:
        self._lows = np.minimum(self._lows, x.min(axis=0))
        self._highs = np.maximum(self._highs, x.max(axis=0))
        self._samples += 1
        self._means += (x.mean(axis=0) - self._means) / self._samples

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self._lows, self._highs, self._means]).all())

    def scalings(self, readers: Sequence[Layer]) -> list[RowScaling]:
        """The scalings that are worth a trial."""
        sizes = column_sizes(readers)
        factors = _factors(np.maximum(self._highs, -self._lows), sizes)
        rows, width = readers[0].input_infos[0].shape
        may_rotate = rows <= _MOST_ROTATED_ROWS and width % len(ROTATION) == 0
        # Not centred: one row that stands out would leave its mark on all others.
        rotating = [RowScaling(None, factors, rotates=True)] if may_rotate else []
        lows = np.minimum(self._lows, 0)
        if np.median(lows) <= _NEAR_THE_FLOOR * lows.min():
            floor = float(lows.min()) / _NEAR_THE_FLOOR
            return [RowScaling(floor=floor), RowScaling(factors=factors, floor=floor * float(factors.max())), *rotating]
        if (self._highs - self._lows).max() <= _LEAST_SPREAD * np.abs(self._means).max():
            # Rows that are all alike would leave nothing to calibrate on, once they are centred.
            return [RowScaling(), RowScaling(None, factors)]
        centred_factors = _factors(np.maximum(self._highs - self._means, self._means - self._lows), sizes)
        return [
            RowScaling(),
            RowScaling(self._means),
            RowScaling(None, factors),
            RowScaling(self._means, centred_factors),
            *rotating,
        ]


def _factors(peaks: Array, weight_sizes: Array) -> Array:
    # A channel that is small on the samples may be as large as the others in use.
    typical = np.median(peaks[peaks > 0]) if (peaks > 0).any() else 1
    peaks = np.maximum(peaks, typical)
    factors = np.sqrt(weight_sizes / peaks)
    return np.asarray(factors / np.median(factors * peaks), np.float32)


class _Trial:
    """What the rows of an input are like under one scaling."""

    def __init__(self, scaling: RowScaling) -> None:
        self._scaling = scaling
        self._small_scales: list[float] = []
        self._squared_scale = 0.0
        self._squared_norm = 0.0

    def add(self, x: Array) -> None:
        smoothed = self._scaling.smooth(x)
        scales = self._scaling.row_scales(smoothed)
        self._small_scales.append(float(np.quantile(scales, _SMALL_ROWS)))
        self._squared_scale += float(np.square(scales, dtype=float).mean())
        self._squared_norm += float(np.vdot(smoothed, smoothed)) / len(x)

    def completed(self) -> RowScaling:
        """The scaling, with its least row scale."""
        least = max(float(np.median(self._small_scales)), -(self._scaling.floor or 0), _SMALLEST_ROW_SCALE)
        return replace(self._scaling, least_scale=least)

    def weighted_noise(self, products: Sequence[_Product]) -> float:
        """An estimate of these products' noise, in an arbitrary unit, and raised for each pass over the input."""
        scaling = self.completed()
        samples = len(self._small_scales)
        low, high = scaling.bounds
        squared_input_range = max(self._squared_scale / samples, scaling.least_scale**2) * ((high - low) / 2) ** 2
        noise = 0.0
        for product in products:
            weights = scaling.smooth_weights(product.weights)
            of_inputs = squared_input_range * float(np.vdot(weights, weights))
            of_weights = self._squared_norm / samples * float(np.square(np.abs(weights).max(axis=1)).sum())
            energy = product.energy / samples
            if scaling.means is not None:
                # The mean of |W x - W m|**2, multiplied out.
                shift = product.weights @ scaling.means
                energy += float(shift @ (shift - 2 * product.mean / samples))
            noise += of_inputs + of_weights + _USUAL_OUTPUT_RANGE**2 * max(energy, 0)
        passes = (scaling.means is not None) + (scaling.factors is not None)
        return noise * _GAIN_OF_A_PASS**passes / (_UNSEEN_GAIN_OF_ROTATING if scaling.rotates else 1)


class _Rows:
    """The rows x' / t of an input, under its chosen scaling."""

    def __init__(self, scaling: RowScaling, reader: Layer, samples: int) -> None:
        self.scaling = scaling
        self._samples = samples
        count, width = reader.input_infos[0].shape
        self.count = count * samples
        self.mean = np.zeros(width, np.float32)
        self._seen = 0
        # The t of the latest sample, and which half of the samples it is in.
        self.scales = np.ones((count, 1), np.float32)
        self.half = 0
        is_worthwhile = width <= min(_MAX_CORRELATED_INPUTS, 2 * self.count)
        self.correlations = Correlations(reader) if is_worthwhile else None

    def add(self, x: Array) -> None:
        smoothed = self.scaling.smooth(x)
        self.scales = self.scaling.row_scales(smoothed)
        self.half = 2 * self._seen // self._samples
        self._seen += 1
        rows = smoothed / self.scales
        self.mean += rows.mean(axis=0) / self._samples
        if self.correlations:
            self.correlations.add(rows)


def _outliers(ranges: Array, mean_sizes: Array) -> Array:
    """The output channels that are large in a few rows, and whose steps would drown them in all others.

    A decoder's first token makes some channels hundreds of times larger than any other token does.
    """
    noise = np.square(ranges, dtype=float)
    widest = np.argsort(-noise, kind="stable")[:_OUTLIERS]
    is_much = noise[widest].sum() >= _LEAST_NOISE_OF_OUTLIERS * noise.sum()
    is_rare = ranges[widest[0]] >= _LEAST_CREST_OF_OUTLIERS * mean_sizes[widest[0]]
    return widest if is_much and is_rare and len(ranges) > _OUTLIERS else widest[:0]


def _widened_for_one_scale(ranges: Array, weights: Array) -> Array:
    """Ranges that are wider for the few channels whose W' / r would make the steps of all others coarse."""
    peaks = np.abs(weights).max(axis=1) / ranges
    return np.asarray(ranges * np.maximum(peaks / (np.quantile(peaks, _CHANNELS_NOT_WIDENED) or 1), 1), np.float32)


class _Product:
    """The weights of a product, and what the samples show of its outputs."""

    def __init__(self, layer: Layer, is_head: bool, gains: Array | None) -> None:
        self.layer = layer
        self.gains = gains
        self.weights = weight_matrix(layer)
        bias = layer.inputs[2].source.constant if len(layer.inputs) > 2 else None
        self._bias = np.zeros(len(self.weights), np.float32) if bias is None else bias.ravel()
        # All logits of a row may rise and fall together, by far more than they differ.
        self._common_weights = self.weights.mean(axis=0) if is_head else None
        if self._common_weights is not None:
            self.weights = self.weights - self._common_weights
        # The mean of the rows W x and of their squared norms, each summed over the trials' samples.
        self.mean = np.zeros_like(self._bias)
        self.energy = 0.0
        # Each channel's largest v * r, in the first half of the samples and in the second.
        self._peaks = np.zeros((2, len(self.weights)), np.float32)
        # The sum over all rows of each channel's |v * r|.
        self._sizes = np.zeros(len(self.weights), np.float32)
        self._shift: Array | None = None

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._peaks).all())

    def add_moments(self, y: Array) -> None:
        sums = self._sums(y)
        self.mean += sums.mean(axis=0)
        self.energy += float(np.vdot(sums, sums)) / len(y)

    def add_peaks(self, y: Array, rows: _Rows) -> None:
        if self._shift is None:
            self._shift = self._of_means(rows.scaling)
        sizes = np.abs((self._sums(y) - self._shift) / rows.scales)
        peaks = self._peaks[rows.half]
        np.maximum(peaks, sizes.max(axis=0), out=peaks)
        self._sizes += sizes.sum(axis=0)

    def rounded(self, rows: _Rows, scheme: Scheme) -> RowScaledProduct:
        is_tied = self.gains is not None
        weights = rows.scaling.smooth_weights(self.weights)
        ranges = self._output_ranges(np.linalg.norm(weights, axis=1)) * (_MARGIN + _MARGIN_OF_ONE_ROW / rows.count**0.5)
        if is_tied:
            # A Gather reads no weights with a scale for each channel.
            ranges = _widened_for_one_scale(ranges, weights)
        exact = weights / ranges[:, None]
        info = scheme.symmetric_info(exact) if is_tied else scheme.weights_info(exact, 0, np.zeros(1))
        stored = rows.correlations.round_matrix(exact, info) if rows.correlations else encode(exact, info)
        # Bias correction: take back what the rounding errors of the weights add on average.
        correction = (exact - decode(stored, info)) @ rows.mean
        bias = self._bias + self._of_means(rows.scaling)
        outliers = np.zeros(0, int) if is_tied else _outliers(ranges, self._sizes / rows.count)
        ranges[outliers] = 0
        # Their float product reads inputs that are not centred.
        bias[outliers] = self._bias[outliers]
        return RowScaledProduct(
            scaling=rows.scaling,
            weights=stored,
            weights_info=info,
            correction=correction,
            output_ranges=ranges,
            bias=bias,
            common_weights=self._common_weights,
            outliers=outliers,
            outlier_weights=self.weights[outliers],
        )

    def _sums(self, y: Array) -> Array:
        """W x, from the layer's result."""
        sums: Array = y - self._bias
        return sums if self._common_weights is None else sums - sums.mean(axis=1, keepdims=True)

    def _of_means(self, scaling: RowScaling) -> Array:
        """W m."""
        return np.zeros_like(self._bias) if scaling.means is None else self.weights @ scaling.means

    def _output_ranges(self, norms: Array) -> Array:
        """r without its margin, given the norm of each channel's weights."""
        peaks = np.maximum(self._peaks, _SMALLEST_RANGE)
        for half in peaks:
            # A channel that is quiet on the samples may go as far as the others do, for the size of its weights.
            # Any logit may be the top one, which must not be clipped.
            reach = half[norms > 0] / norms[norms > 0] if norms.any() else np.zeros(1)
            np.maximum(half, norms * (np.median(reach) if self._common_weights is None else reach.max()), out=half)
        # How far each half of the samples goes beyond the other tells how far later inputs will go beyond both.
        excess = np.quantile(peaks.max(axis=0) / peaks.min(axis=0), _MOST_CHANNELS)
        return np.asarray(peaks.max(axis=0) * np.clip(excess, _LEAST_HEADROOM, _MOST_HEADROOM), np.float32)
