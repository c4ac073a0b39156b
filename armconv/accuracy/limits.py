"""How much two tensors may differ, by the precision of what computed them."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from armconv.accuracy.metrics import absolute_error
from armconv.base.wording import counted
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network, TensorInfo
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.recurrent import LstmFamily

# Larger values stand in for infinity, and say nothing of a tensor's scale.
_SENTINEL = 1e30
# A step of quantization gets a hundredth to spare, as decoding rounds too.
_STEP_MARGIN = 1.01
# However sparse a tensor is, its errors may not be larger than this share of its values.
_MOST_SIGNAL_LOST = 0.5
# Under a limit on the root mean square, one error stands out at this many times the limit.
_OUTLIER = 3
STEPS_IN_8_BITS = 255


class Precision(IntEnum):
    """How finely a layer is computed, from fine to coarse."""

    FLOAT32 = 0
    FLOAT16 = 1
    # Both sides round to the same steps.
    QUANTIZED = 2
    # Only one side rounds, or each does in its own way.
    APPROXIMATE = 3

    @property
    def has_steps(self) -> bool:
        """Whether it is that of integers with a scale, as opposed to floats."""
        return self >= Precision.QUANTIZED


@dataclass(frozen=True)
class Limit:
    """A tolerance, which is the sum of its terms.

    With `of_rms` it bounds the root mean square of the errors, and otherwise each error.
    """

    of_peak: float = 0.0
    of_value: float = 0.0
    of_rms: float = 0.0
    absolute: float = 1e-6
    steps: int = 0
    # Errors whose root mean square is at most this share of the values' are within it in any case.
    or_of_rms: float = 0.0

    def share(self, expected: Array, error: Array, info: TensorInfo) -> float:
        """The absolute errors as a share of what is allowed: above 1 is too much."""
        largest = float(error.max(initial=0))
        if largest == 0 or math.isinf(largest):
            return largest
        if self.or_of_rms:
            either = replace(self, or_of_rms=0), Limit(of_rms=self.or_of_rms)
            return min(limit.share(expected, error, info) for limit in either)
        magnitude = _magnitudes(expected, error)
        floor = self._floor(magnitude, info)
        if self.of_rms:
            share = _rms(error) / (floor + self.of_rms * _rms(magnitude))
            lost = _share_of_signal_lost(magnitude, error, floor)
            return max(share, lost) if lost > 1 else share
        if not self.of_value:
            return largest / floor if floor else math.inf
        with np.errstate(all="ignore"):
            return float(np.nanmax(error / (floor + self.of_value * np.abs(expected, dtype=error.dtype)), initial=0))

    def _floor(self, magnitude: Array, info: TensorInfo) -> float:
        return self.absolute + self.steps * step_size(info) + self.of_peak * float(magnitude.max(initial=0))

    def outliers(self, expected: Array, error: Array, info: TensorInfo) -> Array:
        """Which errors are too large by themselves."""
        magnitude = _magnitudes(expected, error)
        spread = _OUTLIER * self.of_rms * _rms(magnitude)
        return np.asarray(error > self._floor(magnitude, info) + spread + self.of_value * magnitude)

    def share_between(self, expected: Array, actual: Array, info: TensorInfo) -> float:
        """The share of the limit by which two tensors differ, which is infinite if their shapes do."""
        if expected.shape != actual.shape:
            return math.inf
        return self.share(expected, absolute_error(expected, actual), info)

    def with_step(self, step: float) -> Limit:
        """The same limit for values that are rounded to steps of this size, whatever type stores them."""
        return replace(self, absolute=self.absolute + self.steps * step, steps=0)

    def as_if_as_large(self, expected: Array, usual: Array) -> Limit:
        """The limit whose share of the RMS is taken of the usual values, if those are larger than the expected."""
        shortfall = _rms(usual) - _rms(expected) if self.of_rms else 0
        return replace(self, absolute=self.absolute + self.of_rms * shortfall) if 0 < shortfall < math.inf else self

    def describe(self, info: TensorInfo) -> str:
        """The limit in words, such as "6% of the RMS + 1 step"."""
        terms = []
        if self.of_peak:
            terms.append(f"{self.of_peak:.2%} of the peak".replace(".00%", "%"))
        if self.of_value:
            terms.append(f"{self.of_value:g} of the value")
        if self.of_rms:
            terms.append(f"{self.of_rms:.0%} of the RMS")
        if self.steps and info.is_scaled:
            terms.append(counted(self.steps, "step"))
        if self.absolute and not (self.of_peak or self.of_rms):
            terms.append(f"{self.absolute:g}")
        alternative = f", or {self.or_of_rms:.1%} of the RMS" if self.or_of_rms else ""
        return (" + ".join(terms) or "exact") + alternative


EXACT = Limit(absolute=0)
# For an output, with the errors of all the layers before it.
END_TO_END = {
    Precision.FLOAT32: Limit(of_peak=1e-3, steps=1),
    Precision.FLOAT16: Limit(of_peak=2e-2, steps=1),
    Precision.QUANTIZED: Limit(of_rms=0.06, steps=1),
    Precision.APPROXIMATE: Limit(of_rms=0.15, steps=1),
}
# For one layer, or the few between two checkpoints, when both start from the same values.
PER_SEGMENT = {
    Precision.FLOAT32: Limit(of_peak=1e-4, steps=1),
    Precision.FLOAT16: Limit(of_peak=5e-3, steps=1),
    Precision.QUANTIZED: Limit(of_peak=1e-4, steps=1),
    Precision.APPROXIMATE: Limit(of_rms=0.05, steps=1),
}


def _magnitudes(expected: Array, error: Array) -> Array:
    magnitude: Array = np.abs(expected, dtype=error.dtype)
    magnitude[~(magnitude < _SENTINEL)] = 0
    return magnitude


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))


def _share_of_signal_lost(magnitude: Array, error: Array, floor: float) -> float:
    """Compare the errors with the values, counting only what each has above `floor`. Above 1 is too much.

    In a sparse tensor, such as a quantized softmax over many classes, the zeros dilute a mean until any result passes.
    """
    signal = np.linalg.norm(np.maximum(magnitude - floor, 0).astype(np.float64))
    noise = np.linalg.norm(np.maximum(error - floor, 0).astype(np.float64))
    return float(noise / (floor + _MOST_SIGNAL_LOST * signal))


def step_size(info: TensorInfo) -> float:
    """The real difference that one step of quantization may make, or 0 if the tensor is not quantized."""
    return _STEP_MARGIN * info.quantization.scale if info.is_scaled else 0.0


def is_discrete(info: TensorInfo) -> bool:
    """Whether a tensor holds indices, counts or truth values, which must match exactly."""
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
    """The precision of a layer, judged by whether it touches a Float16 tensor."""
    return Precision.FLOAT16 if DataType.Float16 in _types(layer) else Precision.FLOAT32


def precision_after_quantizing(layer: Layer) -> Precision:
    """The precision of a layer in a file that was quantized from a float source."""
    return Precision.APPROXIMATE if any(dtype.is_quantized for dtype in _types(layer)) else float_precision(layer)


def precision_on_device(layer: Layer) -> Precision:
    """The precision with which two engines agree on a layer of one file."""
    return Precision.QUANTIZED if any(dtype.is_quantized for dtype in _types(layer)) else float_precision(layer)


def precision_of_loading(fp16_turbo: bool) -> Precision:
    """The finest precision that any layer has on a device under this load option."""
    return Precision.FLOAT16 if fp16_turbo else Precision.FLOAT32


def _is_dequantized(layer: Layer) -> bool:
    while layer.kind.copies_bytes and layer.inputs:
        layer = layer.producers[0]
    return isinstance(layer.kind, layers.Dequantize)


def precision_in_framework(layer: Layer) -> Precision:
    """The precision with which a source framework computes a parsed layer.

    Frameworks compute some layers in integers that the model does not describe.
    """
    if DataType.QSymmS16 in _types(layer):
        return Precision.APPROXIMATE
    if isinstance(layer.kind, Weighted | layers.BatchMatMul | LstmFamily):
        has_quantized_input, *has_quantized_weights = map(_is_dequantized, layer.producers)
        rounds_inside = isinstance(layer.kind, LstmFamily) or not has_quantized_input
        if any(has_quantized_weights) and rounds_inside:
            return Precision.APPROXIMATE
    return Precision.QUANTIZED if isinstance(layer.kind, layers.Quantize) else float_precision(layer)
