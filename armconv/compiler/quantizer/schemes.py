"""The integer types of activations and weights, and how a range of real values maps to each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armconv.frontend.samples import Range
from armconv.ir.graph import Array, DataType, Quantization, TensorInfo

# Small enough to lose nothing that matters, and large enough that a product of two scales is a normal float32.
_SMALLEST_SCALE = 1e-15
# Half of what Signed32 holds, which leaves the other half to the sum that the bias is added to.
_LARGEST_BIAS = 2.0**30
# Per-axis weights are QSymmS8.
_LARGEST_WEIGHT = 127


@dataclass(frozen=True)
class Scheme:
    """A quantization scheme, defined by the type of its activations."""

    activations: DataType

    @property
    def is_symmetric(self) -> bool:
        """Whether the offset is always 0."""
        return self.activations is DataType.QSymmS16

    @property
    def steps(self) -> int:
        """The number of steps from the lowest stored value to the highest."""
        limits = np.iinfo(self.activations.numpy)
        return int(limits.max - limits.min)

    def encoding(self, bounds: Range) -> TensorInfo:
        """The type and quantization that cover the range. Zero is always exact, as padding needs."""
        low = min(bounds[0], 0.0)
        high = max(bounds[1], 0.0)
        if low == high:
            high = 1.0
        limits = np.iinfo(self.activations.numpy)
        if self.is_symmetric:
            peak = max(-low, high)
            return TensorInfo((), self.activations, Quantization(max(peak / limits.max, _SMALLEST_SCALE)))
        scale = max((high - low) / self.steps, _SMALLEST_SCALE)
        offset = limits.min + round(-low / scale)
        return TensorInfo((), self.activations, Quantization(scale, offset))

    def unit_encoding(self, signed: bool) -> TensorInfo:
        """The encoding from 0, or from -1 if `signed`, to one step short of 1. Its scale is a power of two."""
        if self.is_symmetric:
            return TensorInfo((), self.activations, Quantization(2 / (self.steps + 1)))
        low = -1 if signed else 0
        step = (1 - low) / (self.steps + 1)
        return self.encoding((low, 1 - step))

    def constant_info(self, values: Array) -> TensorInfo:
        """The tensor info, with one scale, that covers all of these values."""
        return self.encoding((float(values.min()), float(values.max()))).with_shape(values.shape)

    def symmetric_info(self, weights: Array) -> TensorInfo:
        """The tensor info for weights with one scale, and with zero in the middle, which spares a product some sums."""
        scale = max(float(np.abs(weights).max()) / _LARGEST_WEIGHT, _SMALLEST_SCALE)
        middle = int(np.iinfo(self.activations.numpy).max) - _LARGEST_WEIGHT
        return TensorInfo(weights.shape, self.activations, Quantization(scale, middle))

    def weights_info(self, weights: Array, axis: int | None, scaled_bias: Array) -> TensorInfo:
        """The tensor info for weights: with a scale for each index along `axis`, if given and the scheme allows it.

        `scaled_bias` is the bias divided by the input's scale. A channel with tiny weights gets a coarser scale than
        they need, so that its bias fits 32 bits.
        """
        smallest_scales = np.maximum(np.abs(scaled_bias) / _LARGEST_BIAS, _SMALLEST_SCALE)
        if axis is None or self.is_symmetric:
            info = self.constant_info(weights)
            scale = max(info.quantization.scale, float(smallest_scales.max()))
            return info.with_type(info.dtype, Quantization(scale, info.quantization.offset))
        peaks = np.abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).max(axis=1)
        # A channel of zeros takes the largest scale of the others, which spares the backend a scale near zero.
        peaks = np.where(peaks > 0, peaks, peaks.max() or 1)
        scales = np.maximum(peaks / _LARGEST_WEIGHT, smallest_scales)
        return TensorInfo(weights.shape, DataType.QSymmS8, Quantization(scales, axis=axis))


SCHEMES = {"int8": Scheme(DataType.QAsymmS8), "uint8": Scheme(DataType.QAsymmU8), "int16": Scheme(DataType.QSymmS16)}
