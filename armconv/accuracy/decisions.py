"""Finds the decisions that an output rests on, and which of them are so near a tie or a threshold as to be open.

Only a network's *head* is looked at: the layers after its last trained weights. The head is run again on scores that
are moved by as much as a right file's may differ, and what changes then is open.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from armconv.accuracy.limits import Precision, step_size
from armconv.accuracy.metrics import finite
from armconv.accuracy.perturbation import Perturbation, Shake, float_error, is_exact
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, OutputSlot
from armconv.ir.graph.walks import reachable
from armconv.ir.lowering.sensitivity import has_trained_weights, is_discontinuous

_TRIALS = 8
# How far a score moves at most. In floats that is a share of the tensor's peak. With steps it is a share of its
# standard deviation, twice the limit for an output, as the offset that logits share says nothing of their errors.
_REACH = {Precision.FLOAT32: 2e-4, Precision.FLOAT16: 1e-2, Precision.QUANTIZED: 0.12, Precision.APPROXIMATE: 0.3}

Values = Mapping[OutputSlot, Array]


def decisions_before(tensor: OutputSlot) -> set[Layer]:
    """The layers of the head at which this tensor can jump: comparisons, roundings, ArgMax and suppressions."""
    return set(filter(_decides, _head([tensor])))


def _head(ends: Collection[OutputSlot]) -> list[Layer]:
    """The layers that lead to the ends, back to and including the last ones with trained weights."""
    return reachable((end.owner for end in ends), lambda layer: () if has_trained_weights(layer) else layer.producers)


def _decides(layer: Layer) -> bool:
    return is_discontinuous(layer) or isinstance(layer.kind, layers.DetectionPostProcess)


class MovedScores(Perturbation):
    """The head before the `ends`, for one sample. `inputs` are the network's real inputs by name."""

    def __init__(self, ends: Collection[OutputSlot], inputs: Mapping[str, Array], precision: Precision) -> None:
        super().__init__(ends, has_trained_weights, lambda _: None)
        self._starts |= Perturbation(self._starts, lambda _: False, lambda slot: inputs[slot.owner.name]).run()
        self._precision = precision
        self._last_decisions: dict[Layer, Sequence[Array]] = {}
        self._repeats_decisions = False

    @functools.cached_property
    def unmoved(self) -> Values:
        """The ends for the scores as they are."""
        return self.run()

    def trials(self) -> Iterator[Values]:
        """The ends for scores that are moved at random. Each move goes both ways, to cross any threshold nearby."""
        for seed, sign in itertools.product(range(_TRIALS), (1, -1)):
            yield self.run(seed, sign)

    def changes(self, end: OutputSlot) -> Iterator[Array]:
        """For each trial, which elements of the end change because a decision does."""
        unmoved = self.unmoved[end]
        for trial in self.trials():
            moved = self._with_last_decisions()[end] if trial[end].dtype.kind == "f" else trial[end]
            yield (moved != unmoved) & ~(np.isnan(moved) & np.isnan(unmoved))

    def _with_last_decisions(self) -> Values:
        """The ends for the scores as they are, but with each decision as in the last run."""
        self._repeats_decisions = True
        try:
            return self.run()
        finally:
            self._repeats_decisions = False

    def _perturbed_start(self, slot: OutputSlot, real: Array, shake: Shake) -> Array:
        if is_exact(real, slot.info) or not real.size:
            return real
        if isinstance(slot.owner.kind, layers.Input) and self._precision is Precision.FLOAT32:
            # No sum of products lies between, so only the last bits can differ.
            return shake(slot, real, float_error(real, slot.info))
        scale = finite(real).std() if self._precision.has_steps else np.abs(finite(real)).max()
        return shake(slot, real, np.maximum(_REACH[self._precision] * scale, step_size(slot.info)))

    def _compute_perturbed(self, layer: Layer, operands: list[Array], shake: Shake) -> Sequence[Array]:
        if self._repeats_decisions and layer in self._last_decisions:
            return self._last_decisions[layer]
        results = super()._compute_perturbed(layer, operands, shake)
        if _decides(layer):
            self._last_decisions[layer] = results
        return results
