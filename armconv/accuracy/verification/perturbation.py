"""Measures how far rounding alone can move a tensor, by computing it again from slightly perturbed values.

One measurement covers every harmless difference: a tie in an ArgMax, a value at the threshold of a comparison or a
Floor, a sum that cancels, and a step of quantization that later layers amplify.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Sequence

import numpy as np

from armconv.accuracy.limits import is_discrete
from armconv.accuracy.metrics import absolute_error
from armconv.accuracy.verification.checkpoints import Location
from armconv.accuracy.verification.detections import with_later_rows_open
from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, OutputSlot, TensorInfo
from armconv.ir.runtime import decode, encode, evaluate
from armconv.ir.runtime.encoding import saturate
from armconv.ir.runtime.liveness import last_uses

# A few trials do not find the worst case, so the slack is this many times what they show.
MARGIN = 3
_STEPS_IN_8_BITS = 255
# Some units in the last place, as a sum's error grows with its length.
_RELATIVE_ERROR = {DataType.Float32: 2e-6, DataType.Float16: 1e-3}

# Moves a tensor's values by up to an amplitude, if there is one.
Shake = Callable[[OutputSlot, Array, Array | None], Array]


class Segment:
    """The layers that lead to the tensor at `end` from the nearest `starts` or inputs.

    `known` gives the real values of such a start, if it has them. `coarse` means that one side of the comparison
    rounds its inputs and weights to 8 bits, and the other does not.
    """

    trials = 3
    # Whether the file's own layers are perturbed too, and not only the source's.
    includes_file = True

    def __init__(
        self, end: Location, starts: Container[Layer], known: Callable[[Layer], Array | None], coarse: bool
    ) -> None:
        self._end = end.slot
        self._coarse = coarse
        self._starts: dict[OutputSlot, Array | None] = {}
        # In topological order: a layer is added once its producers have been.
        self._layers: dict[Layer, None] = {}
        pending = [(end.slot.owner, False)]
        while pending:
            layer, producers_are_done = pending.pop()
            if producers_are_done:
                self._layers[layer] = None
            elif (layer in starts and layer is not end.layer) or isinstance(layer.kind, layers.Input):
                self._starts[layer.output] = known(layer)
            elif layer not in self._layers:
                pending.append((layer, True))
                pending += [(producer, False) for producer in layer.producers]

    def slack(self) -> Array | float:
        """For each element of the end, the error that rounding explains."""
        if any(values is None for values in self._starts.values()):
            return 0.0
        try:
            movement = self._largest_movement()
        except ConversionError:
            # A perturbed index was out of range.
            return 0.0
        if is_discrete(self._end.info):
            return np.where(movement > 0, np.inf, 0)
        # The typical movement stands in where an element happened not to move.
        typical = float(np.median(movement))
        return MARGIN * (movement + (typical if typical < np.inf else 0))

    @np.errstate(all="ignore")
    def _largest_movement(self) -> Array:
        baseline = self._run(seed=0, sign=0)
        movement = self._movement_from(baseline, only_boxes=False)
        if any(isinstance(layer.kind, layers.NonMaxSuppression) for layer in self._layers):
            # Two close scores only trade places, but an overlap at the threshold changes all that follows.
            by_boxes = self._movement_from(baseline, only_boxes=True)
            return np.asarray(np.maximum(movement, with_later_rows_open(by_boxes, baseline)))
        return movement

    def _movement_from(self, baseline: Array, only_boxes: bool) -> Array:
        movement = absolute_error(baseline, baseline)
        # Each perturbation goes both ways, so that one of the two crosses any threshold that is near.
        for seed, sign in itertools.product(range(self.trials), (1, -1)):
            np.maximum(movement, absolute_error(baseline, self._run(seed, sign, only_boxes)), out=movement)
        return movement

    def _run(self, seed: int, sign: int, only_boxes: bool = False) -> Array:
        """Compute the end, with `sign` times a random rounding error added to every tensor before it.

        With `only_boxes`, it is added only to the boxes that a suppression reads.
        """
        generator = np.random.default_rng(seed)
        boxes = {layer.inputs[0].source for layer in self._layers if isinstance(layer.kind, layers.NonMaxSuppression)}

        def shake(slot: OutputSlot, real: Array, amplitude: Array | None) -> Array:
            if amplitude is None or slot is self._end or not sign or (only_boxes and slot not in boxes):
                return real
            noise = (generator.random(real.shape, np.float32) * 2 - 1) * amplitude
            return np.asarray(np.where(np.isfinite(real), real + sign * noise, real), np.float32)

        values = {
            slot: self._perturbed_start(slot, real, shake) for slot, real in self._starts.items() if real is not None
        }
        for layer, dead in last_uses(list(self._layers), keep=[self._end]):
            operands = [values[slot.source] for slot in layer.inputs]
            if layer is self._end.owner and (undefined := cast_overflows(layer, operands)).any():
                # No source defines such a result, so it must count as one that moves.
                operands = [np.where(undefined, np.float32(abs(sign)), operands[0])]
            results = self._compute_perturbed(layer, operands, shake)
            values.update(zip(layer.outputs, results, strict=True))
            for slot in dead:
                del values[slot]
        return np.atleast_1d(values[self._end])

    def _perturbed_start(self, slot: OutputSlot, real: Array, shake: Shake) -> Array:
        return shake(slot, real, self._rounding_error(slot, real, rounded_here=False))

    def _compute_perturbed(self, layer: Layer, operands: list[Array], shake: Shake) -> Sequence[Array]:
        # A Boolean that is read as a byte is no more rounded than a copy is.
        is_copy = layer.kind.copies_bytes or isinstance(layer.kind, layers.Reinterpret)
        results = zip(layer.outputs, self._compute(layer, operands), strict=True)
        return [shake(slot, real, self._rounding_error(slot, real, rounded_here=not is_copy)) for slot, real in results]

    def _compute(self, layer: Layer, operands: list[Array]) -> Sequence[Array]:
        return _compute_unrounded(layer, operands)

    def _rounding_error(self, slot: OutputSlot, real: Array, rounded_here: bool) -> Array | None:
        """How far rounding may have moved the values, or None if both sides have them exactly."""
        info = slot.info
        if info.is_scaled:
            step = info.quantization.broadcast_scales(real.ndim)
            if rounded_here:
                return step
            return step / 2 if self._coarse else None
        if is_discrete(info) or (info.dtype is DataType.Float32 and (real == np.rint(real)).all()):
            return None
        if self._coarse and slot in self._starts:
            return np.asarray(np.abs(real[np.isfinite(real)]).max(initial=0) / _STEPS_IN_8_BITS)
        return np.asarray(np.abs(real) * _RELATIVE_ERROR[info.dtype])


def cast_overflows(layer: Layer, operands: Sequence[Array]) -> Array:
    """Where the layer casts a float to integers that do not hold it, or casts a NaN."""
    is_cast_of_floats = isinstance(layer.kind, layers.Cast) and layer.input_infos[0].dtype.is_float
    if not is_cast_of_floats or layer.output.info.dtype.numpy.kind not in "iu":
        return np.array(False)
    dtype = layer.output.info.dtype
    limits = np.iinfo(np.int32 if dtype.is_integer else dtype.numpy)
    return np.asarray(~((operands[0] >= limits.min) & (operands[0] < limits.max)))


def _compute_unrounded(layer: Layer, reals: list[Array]) -> list[Array]:
    """Run a layer from real values to real values, which saturate but are not rounded to steps."""
    inputs = layer.input_infos
    outputs = layer.output_infos
    if layer.kind.reads_stored_values or isinstance(layer.kind, layers.Constant | layers.Pad):
        stored = [
            encode(np.atleast_1d(real), info).reshape(info.shape) for real, info in zip(reals, inputs, strict=True)
        ]
        return list(map(decode, evaluate(layer.kind, stored, inputs, outputs), outputs))
    results = evaluate(layer.kind, reals, list(map(_as_real, inputs)), list(map(_as_real, outputs)))
    return list(map(saturate, results, outputs))


def _as_real(info: TensorInfo) -> TensorInfo:
    return info if is_discrete(info) else TensorInfo(info.shape)
