"""Computes tensors again from slightly perturbed values, to see how far rounding alone can move them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence

import numpy as np

from armconv.accuracy.limits import STEPS_IN_8_BITS, Precision, is_discrete
from armconv.accuracy.metrics import finite
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, OutputSlot, TensorInfo
from armconv.ir.lowering.sensitivity import has_trained_weights, is_discontinuous
from armconv.ir.runtime import decode, encode, evaluate
from armconv.ir.runtime.encoding import saturate
from armconv.ir.runtime.liveness import last_uses

# Some units in the last place, as a sum's error grows with its length.
_RELATIVE_ERROR = {DataType.Float32: 2e-6, DataType.Float16: 1e-3}
# A float below this is hardly ever whole by chance.
_SMALL_NUMBER = 4096

# Moves a tensor's values by up to an amplitude, if there is one.
Shake = Callable[[OutputSlot, Array, Array | None], Array]


class Perturbation:
    """The layers that lead to the `ends` from the nearest starts, run on real values. Subclasses add the noise.

    `known` gives the values of a start, if it has them. An input is always a start.
    """

    def __init__(
        self,
        ends: Collection[OutputSlot],
        is_start: Callable[[Layer], bool],
        known: Callable[[OutputSlot], Array | None],
    ) -> None:
        self._ends = set(ends)
        self._starts: dict[OutputSlot, Array | None] = {}
        # In topological order: a layer is added once its producers have been.
        self._layers: dict[Layer, None] = {}
        pending = [(end, False) for end in ends]
        while pending:
            slot, producers_are_done = pending.pop()
            layer = slot.owner
            if producers_are_done:
                self._layers[layer] = None
            elif is_start(layer) or isinstance(layer.kind, layers.Input):
                self._starts[slot] = known(slot)
            elif layer not in self._layers:
                pending.append((slot, True))
                pending += [(operand.source, False) for operand in layer.inputs]

    @np.errstate(all="ignore")
    def run(self, seed: int = 0, sign: int = 0, only: Container[OutputSlot] | None = None) -> dict[OutputSlot, Array]:
        """Compute the ends, with `sign` times a random error added to the tensors before them, or to `only` some."""
        generator = np.random.default_rng(seed)

        def shake(slot: OutputSlot, real: Array, amplitude: Array | None) -> Array:
            if amplitude is None or slot in self._ends or not sign or (only is not None and slot not in only):
                return real
            noise = (generator.random(real.shape, np.float32) * 2 - 1) * amplitude
            return np.asarray(np.where(np.isfinite(real), real + sign * noise, real), np.float32)

        values = {
            slot: self._perturbed_start(slot, real, shake) for slot, real in self._starts.items() if real is not None
        }
        for layer, dead in last_uses(list(self._layers), keep=self._ends):
            operands = [values[slot.source] for slot in layer.inputs]
            if layer.outputs[0] in self._ends and (undefined := cast_overflows(layer, operands)).any():
                # No source defines such a result, so it must count as one that moves.
                operands = [np.where(undefined, np.float32(abs(sign)), operands[0])]
            results = self._compute_perturbed(layer, operands, shake)
            values.update(zip(layer.outputs, results, strict=True))
            for slot in dead:
                del values[slot]
        return {end: values[end] for end in self._ends}

    def _perturbed_start(self, slot: OutputSlot, real: Array, shake: Shake) -> Array:
        return real

    def _compute_perturbed(self, layer: Layer, operands: list[Array], shake: Shake) -> Sequence[Array]:
        return list(map(_rounded, compute_unrounded(layer, operands), layer.output_infos))


class OtherRounding(Perturbation):
    """A network from its inputs on, where every layer may round otherwise, as another engine's would.

    `inputs` are real values by name. `precision` says how finely the network's own engine computes a layer.
    """

    def __init__(
        self, ends: Collection[OutputSlot], inputs: Mapping[str, Array], precision: Callable[[Layer], Precision]
    ) -> None:
        super().__init__(ends, lambda _: False, lambda slot: inputs[slot.owner.name])
        self._precision = precision
        # What follows from indices and truth values alone is the same on any engine.
        self._inexact = {slot.owner for slot in self._starts if not is_discrete(slot.info)}
        for layer in self._layers:
            carries_errors = not self._inexact.isdisjoint(layer.producers) and not is_discontinuous(layer)
            if carries_errors or has_trained_weights(layer):
                self._inexact.add(layer)

    def _compute_perturbed(self, layer: Layer, operands: list[Array], shake: Shake) -> Sequence[Array]:
        if layer not in self._inexact or is_copy(layer):
            return super()._compute_perturbed(layer, operands, shake)
        if len(operands) > 1 and self._precision(layer) is Precision.APPROXIMATE:
            # The engine quantizes what such a product reads, by a scale of its own.
            operands[0] = shake(layer.inputs[0].source, operands[0], half_step_in_8_bits(operands[0]))
        results = []
        for slot, real in zip(layer.outputs, compute_unrounded(layer, operands), strict=True):
            results.append(_rounded(shake(slot, real, _rounding_error(real, slot.info)), slot.info))
        return results


def _rounding_error(real: Array, info: TensorInfo) -> Array | None:
    """An error that leaves as it is what needs no rounding, such as a class beside a box."""
    if info.is_scaled:
        return np.asarray(info.quantization.broadcast_scales(real.ndim) / 2)
    error = float_error(real, info)
    return None if error is None else np.where((real == np.rint(real)) & (np.abs(real) < _SMALL_NUMBER), 0, error)


def is_copy(layer: Layer) -> bool:
    """Whether the layer rounds nothing, as it only moves values or reads a Boolean as a byte."""
    return layer.kind.copies_bytes or isinstance(layer.kind, layers.Reinterpret)


def is_exact(real: Array, info: TensorInfo) -> bool:
    """Whether every engine has these very values, as they are integers or whole float32 numbers."""
    return is_discrete(info) or (info.dtype is DataType.Float32 and bool((real == np.rint(real)).all()))


def float_error(real: Array, info: TensorInfo) -> Array | None:
    """How far rounding may have moved the values of a tensor that is not quantized, or None if they are exact."""
    return None if is_exact(real, info) else np.asarray(np.abs(real) * _RELATIVE_ERROR[info.dtype])


def half_step_in_8_bits(real: Array) -> Array:
    """The error of rounding the values to 8 bits, symmetric about zero."""
    return np.asarray(np.abs(finite(real)).max(initial=0) / STEPS_IN_8_BITS)


def cast_overflows(layer: Layer, operands: Sequence[Array]) -> Array:
    """Where the layer casts a float to integers that do not hold it, or casts a NaN."""
    is_cast_of_floats = isinstance(layer.kind, layers.Cast) and layer.input_infos[0].dtype.is_float
    if not is_cast_of_floats or layer.output.info.dtype.numpy.kind not in "iu":
        return np.array(False)
    dtype = layer.output.info.dtype
    limits = np.iinfo(np.int32 if dtype.is_integer else dtype.numpy)
    return np.asarray(~((operands[0] >= limits.min) & (operands[0] < limits.max)))


def compute_unrounded(layer: Layer, reals: list[Array]) -> list[Array]:
    """Run a layer from real values to real values, which saturate but are not rounded to steps."""
    inputs = layer.input_infos
    outputs = layer.output_infos
    if layer.kind.reads_stored_values or isinstance(layer.kind, layers.Constant | layers.Pad):
        stored = list(map(_stored, reals, inputs))
        return list(map(decode, evaluate(layer.kind, stored, inputs, outputs), outputs))
    results = evaluate(layer.kind, reals, list(map(_as_real, inputs)), list(map(_as_real, outputs)))
    return list(map(saturate, results, outputs))


def _stored(real: Array, info: TensorInfo) -> Array:
    return encode(np.atleast_1d(real), info).reshape(info.shape)


def _rounded(real: Array, info: TensorInfo) -> Array:
    return decode(_stored(real, info), info)


def _as_real(info: TensorInfo) -> TensorInfo:
    return info if is_discrete(info) else TensorInfo(info.shape)
