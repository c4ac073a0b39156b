"""Measures how far rounding alone can move a tensor, by computing it again from slightly shaken values.

One measurement covers every harmless difference: a tie in an ArgMax, a value at the threshold of a comparison or a
Floor, a sum that cancels, and a step of quantization that later layers amplify.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container

import numpy as np

from armconv import layers
from armconv.errors import ConversionError
from armconv.graph import Array, DataType, Layer, OutputSlot, TensorInfo
from armconv.runtime import decode, encode, evaluate
from armconv.runtime.encoding import saturate
from armconv.verification.checkpoints import Place
from armconv.verification.limits import is_discrete
from armconv.verification.metrics import absolute_error

_TRIALS = 3
_MARGIN = 3
# Some units in the last place, as a sum's error grows with its length.
_RELATIVE_ERROR = {DataType.Float32: 2e-6, DataType.Float16: 1e-3}


class Stretch:
    """The layers that lead to a tensor from the nearest `starts`, whose real values `known` gives if it has them.

    `coarse` means that one side rounds its inputs and weights to 8 bits, and the other does not.
    """

    def __init__(
        self, end: Place, starts: Container[Layer], known: Callable[[Layer], Array | None], coarse: bool
    ) -> None:
        self._end = end.slot
        self._coarse = coarse
        self._starts: dict[OutputSlot, Array | None] = {}
        self._layers: dict[Layer, None] = {}
        pending = [(end.slot.owner, False)]
        while pending:
            layer, ready = pending.pop()
            if ready:
                self._layers[layer] = None
            elif (layer in starts and layer is not end.layer) or isinstance(layer.kind, layers.Input):
                self._starts[layer.output] = known(layer)
            elif layer not in self._layers:
                pending += [(layer, True), *((producer, False) for producer in layer.producers)]

    def leeway(self) -> Array | float:
        """For each element, the error that rounding explains."""
        if any(values is None for values in self._starts.values()):
            return 0.0
        try:
            with np.errstate(all="ignore"):
                calm = self._run(0, 0)
                moved = absolute_error(calm, calm)
                # Each shake goes both ways, so that one of the two crosses any threshold that is near.
                for seed, sign in ((seed, sign) for seed in range(_TRIALS) for sign in (1, -1)):
                    np.maximum(moved, absolute_error(calm, self._run(seed, sign)), out=moved)
        except ConversionError:
            # An index was shaken out of range.
            return 0.0
        if is_discrete(self._end.info):
            return np.where(moved > 0, np.inf, 0)
        # The typical movement stands in where an element happened to stay still.
        typical = float(np.median(moved))
        return _MARGIN * (moved + (typical if typical < np.inf else 0))

    def _run(self, seed: int, sign: int) -> Array:
        generator = np.random.default_rng(seed)

        def shaken(slot: OutputSlot, real: Array, rounded_here: bool) -> Array:
            if slot is self._end or not sign or (reach := self._reach(slot, real, rounded_here)) is None:
                return real
            shake = (generator.random(real.shape, np.float32) * 2 - 1) * reach
            return np.asarray(np.where(np.isfinite(real), real + sign * shake, real), np.float32)

        values = {slot: shaken(slot, real, False) for slot, real in self._starts.items() if real is not None}
        unread = Counter(slot.source for layer in self._layers for slot in layer.inputs)
        for layer in self._layers:
            results = _compute_unrounded(layer, [values[slot.source] for slot in layer.inputs])
            rounds = not layer.kind.copies_bytes
            values.update((slot, shaken(slot, real, rounds)) for slot, real in zip(layer.outputs, results, strict=True))
            for source in (slot.source for slot in layer.inputs):
                unread[source] -= 1
                if not unread[source]:
                    del values[source]
        return np.atleast_1d(values[self._end])

    def _reach(self, slot: OutputSlot, real: Array, rounded_here: bool) -> Array | None:
        """How far rounding may have moved the values, or None if both sides have them exactly."""
        info = slot.info
        if info.is_scaled:
            step = info.quantization.broadcast_scales(real.ndim)
            return step if rounded_here else step / 2 if self._coarse else None
        if is_discrete(info) or (info.dtype is DataType.Float32 and (real == np.rint(real)).all()):
            return None
        if self._coarse and slot in self._starts:
            return np.asarray(np.abs(real[np.isfinite(real)]).max(initial=0) / 255)
        return np.asarray(np.abs(real) * _RELATIVE_ERROR[info.dtype])


def _compute_unrounded(layer: Layer, reals: list[Array]) -> list[Array]:
    """From real values to real values, which saturate but are not rounded to steps."""
    inputs, outputs = layer.input_infos, layer.output_infos
    if layer.kind.reads_stored_values or isinstance(layer.kind, layers.Constant | layers.Pad):
        stored = [
            encode(np.atleast_1d(real), info).reshape(info.shape) for real, info in zip(reals, inputs, strict=True)
        ]
        return list(map(decode, evaluate(layer.kind, stored, inputs, outputs), outputs))
    results = evaluate(layer.kind, reals, list(map(_as_real, inputs)), list(map(_as_real, outputs)))
    return list(map(saturate, results, outputs))


def _as_real(info: TensorInfo) -> TensorInfo:
    return info if is_discrete(info) else TensorInfo(info.shape)
