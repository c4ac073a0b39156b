"""How much two tensors may differ, by the precision of what computed them."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from armconv import layers
from armconv.graph import Array, DataType, Layer, Network, TensorInfo
from armconv.layers.convolution import Weighted
from armconv.layers.recurrent import LstmFamily

# Larger values stand in for infinity, and say nothing of a tensor's scale.
_SENTINEL = 1e30


class Precision(IntEnum):
    """From fine to coarse."""

    FLOAT32 = 0
    FLOAT16 = 1
    # Both sides round to the same steps.
    QUANTIZED = 2
    # Only one side rounds, or each does in its own way.
    APPROXIMATE = 3


@dataclass(frozen=True)
class Limit:
    """The terms add up. With `of_rms` they bound the root mean square of the errors, and otherwise every error."""

    of_peak: float = 0.0
    of_value: float = 0.0
    of_rms: float = 0.0
    absolute: float = 1e-6
    steps: float = 0.0

    def share(self, expected: Array, error: Array, info: TensorInfo) -> float:
        """The error as a share of what is allowed: above 1 is too much."""
        if not (largest := float(error.max(initial=0))) or math.isinf(largest):
            return largest
        magnitude = np.abs(expected, dtype=error.dtype)
        magnitude[~(magnitude < _SENTINEL)] = 0
        # A hundredth of a step to spare, as decoding rounds too.
        step = 1.01 * info.quantization.scale if info.is_scaled else 0
        allowed = self.absolute + self.steps * step + self.of_peak * float(magnitude.max())
        if self.of_rms:
            return _rms(error) / (allowed + self.of_rms * _rms(magnitude))
        if not self.of_value:
            return largest / allowed if allowed else math.inf
        with np.errstate(all="ignore"):
            return float(np.nanmax(error / (allowed + self.of_value * np.abs(expected, dtype=error.dtype)), initial=0))

    def describe(self, info: TensorInfo) -> str:
        terms = (
            self.of_peak and f"{self.of_peak:.2%} of the peak".replace(".00%", "%"),
            self.of_value and f"{self.of_value:g} of the value",
            self.of_rms and f"{self.of_rms:.0%} of the RMS",
            info.is_scaled and self.steps and f"{self.steps:g} step{'s' * (self.steps != 1)}",
            not (self.of_peak or self.of_rms) and self.absolute and f"{self.absolute:g}",
        )
        return " + ".join(term for term in terms if term) or "exact"


EXACT = Limit(absolute=0)
# For an output, with all that came before it.
END_TO_END = {
    Precision.FLOAT32: Limit(of_peak=1e-3, steps=1),
    Precision.FLOAT16: Limit(of_peak=2e-2, steps=1),
    Precision.QUANTIZED: Limit(of_rms=0.06, steps=1),
    Precision.APPROXIMATE: Limit(of_rms=0.15, steps=1),
}
# For one layer, or the few between two tensors that both sides have, when both start from the same values.
ONE_STRETCH = {
    Precision.FLOAT32: Limit(of_peak=1e-4, steps=1),
    Precision.FLOAT16: Limit(of_peak=5e-3, steps=1),
    Precision.QUANTIZED: Limit(of_peak=1e-4, steps=1),
    Precision.APPROXIMATE: Limit(of_rms=0.05, steps=1),
}


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))


def is_discrete(info: TensorInfo) -> bool:
    """Indices, counts and truth values, which are right or wrong but never near."""
    return not (info.dtype.is_float or info.is_scaled)


def coarsest(
    network: Network, precision_of: Callable[[Layer], Precision], starts: Container[Layer] = ()
) -> dict[Layer, Precision]:
    """For each layer, the coarsest precision of it and of the layers before it, back to the `starts`."""
    found: dict[Layer, Precision] = {}
    for layer in network.topological_order():
        before = (found[producer] for producer in layer.producers if producer not in starts)
        found[layer] = max((precision_of(layer), *before))
    return found


def _types(layer: Layer) -> list[DataType]:
    return [info.dtype for info in (*layer.input_infos, *layer.output_infos)]


def float_precision(layer: Layer) -> Precision:
    return Precision.FLOAT16 if DataType.Float16 in _types(layer) else Precision.FLOAT32


def precision_after_quantizing(layer: Layer) -> Precision:
    """Of a layer in a file that was quantized from a float source."""
    return Precision.APPROXIMATE if any(dtype.is_quantized for dtype in _types(layer)) else float_precision(layer)


def _was_quantized(layer: Layer) -> bool:
    while layer.kind.copies_bytes and layer.inputs:
        layer = layer.producers[0]
    return isinstance(layer.kind, layers.Dequantize)


def precision_in_framework(layer: Layer) -> Precision:
    """Of a layer as it was parsed. Frameworks compute some in integers that the model does not describe."""
    if DataType.QSymmS16 in _types(layer):
        return Precision.APPROXIMATE
    if isinstance(layer.kind, Weighted | layers.BatchMatMul | LstmFamily):
        x, *weights = map(_was_quantized, layer.producers)
        rounds_inside = isinstance(layer.kind, LstmFamily) or not x
        if any(weights) and rounds_inside:
            return Precision.APPROXIMATE
    return Precision.QUANTIZED if isinstance(layer.kind, layers.Quantize) else float_precision(layer)
