"""Measures how far rounding alone can move the tensor at the end of a segment.

One measurement covers every harmless difference: a tie in an ArgMax, a value at the threshold of a comparison or a
Floor, a sum that cancels, and a step of quantization that later layers amplify.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Sequence

import numpy as np

from armconv.accuracy.limits import is_discrete
from armconv.accuracy.metrics import absolute_error
from armconv.accuracy.perturbation import (
    Perturbation,
    Shake,
    compute_unrounded,
    float_error,
    half_step_in_8_bits,
    is_copy,
    is_exact,
)
from armconv.accuracy.verification.checkpoints import Location
from armconv.accuracy.verification.ties import with_later_rows_open
from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, OutputSlot

# A few trials do not find the worst case, so the slack is this many times what they show.
MARGIN = 3


class Segment(Perturbation):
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
        super().__init__([end.slot], lambda layer: layer in starts and layer is not end.layer, lambda x: known(x.owner))
        self._end = end.slot
        self._coarse = coarse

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
        """Compute the end. With `only_boxes`, only the boxes that a suppression reads are perturbed."""
        boxes = {layer.inputs[0].source for layer in self._layers if isinstance(layer.kind, layers.NonMaxSuppression)}
        return np.atleast_1d(self.run(seed, sign, boxes if only_boxes else None)[self._end])

    def _perturbed_start(self, slot: OutputSlot, real: Array, shake: Shake) -> Array:
        return shake(slot, real, self._rounding_error(slot, real, rounded_here=False))

    def _compute_perturbed(self, layer: Layer, operands: list[Array], shake: Shake) -> Sequence[Array]:
        rounds = not is_copy(layer)
        results = zip(layer.outputs, self._compute(layer, operands), strict=True)
        return [shake(slot, real, self._rounding_error(slot, real, rounded_here=rounds)) for slot, real in results]

    def _compute(self, layer: Layer, operands: list[Array]) -> Sequence[Array]:
        return compute_unrounded(layer, operands)

    def _rounding_error(self, slot: OutputSlot, real: Array, rounded_here: bool) -> Array | None:
        """How far rounding may have moved the values, or None if both sides have them exactly."""
        info = slot.info
        if info.is_scaled:
            step = info.quantization.broadcast_scales(real.ndim)
            if rounded_here:
                return step
            return step / 2 if self._coarse else None
        if self._coarse and slot in self._starts and not is_exact(real, info):
            return half_step_in_8_bits(real)
        return float_error(real, info)
