"""The source's outputs for one sample, and how else they could have come out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from armconv.accuracy.decisions import MovedScores
from armconv.accuracy.limits import Precision, float_precision
from armconv.accuracy.perturbation import OtherRounding
from armconv.frontend.samples import Feeds
from armconv.ir.graph import Array, Layer, Network, OutputSlot
from armconv.ir.runtime import decode

# Real values by the output's name.
Outputs = Mapping[str, Array]

# The movement of a small output varies fourfold from one trial to the next.
_ROUNDING_TRIALS = 6


def real_outputs(network: Network, stored: Feeds) -> Outputs:
    """The real values of the network's outputs, from the values as it stores them."""
    return {layer.name: np.atleast_1d(decode(stored[layer.name], layer.bound_info)) for layer in network.outputs}


class SourceRun:
    """One sample, as the network's stored inputs, and the `outputs` that the source's own engine gave for it.

    `precision` says how finely that engine computes a layer. All else is computed when it is first asked for.
    """

    def __init__(
        self,
        network: Network,
        feeds: Feeds,
        outputs: Outputs,
        precision: Callable[[Layer], Precision] = float_precision,
    ) -> None:
        self.outputs = outputs
        self._network = network
        self._feeds = feeds
        self._precision = precision
        self._moved_scores: dict[tuple[frozenset[OutputSlot], Precision], MovedScores] = {}
        self._roundings: dict[tuple[int, int], Outputs] = {}

    @functools.cached_property
    def inputs(self) -> dict[str, Array]:
        """The sample's real values."""
        infos = {layer.name: layer.bound_info for layer in self._network.inputs}
        return {name: decode(self._feeds[name].reshape(info.shape), info) for name, info in infos.items()}

    @functools.cached_property
    def _tensors(self) -> dict[str, OutputSlot]:
        """The tensor of each output, but for any that the source's engine gives in another size."""
        tensors = {layer.name: layer.inputs[0].source for layer in self._network.outputs}
        return {name: tensors[name] for name, values in self.outputs.items() if values.size == tensors[name].info.size}

    def moved_scores(self, ends: Collection[OutputSlot], precision: Precision) -> MovedScores:
        """The network's head before these tensors, with scores that may move as far as in a file of this precision."""
        key = frozenset(ends), precision
        if key not in self._moved_scores:
            self._moved_scores[key] = MovedScores(ends, self.inputs, precision)
        return self._moved_scores[key]

    def named(self, values: Mapping[OutputSlot, Array]) -> Outputs:
        """The outputs that are among these tensors, in the shapes of `outputs`."""
        names = [name for name, tensor in self._tensors.items() if tensor in values]
        return {name: values[self._tensors[name]].reshape(self.outputs[name].shape) for name in names}

    def rounded(self, seed: int = 0, sign: int = 0) -> Outputs:
        """The outputs on the reference runtime: as it rounds or, with a `sign`, as it might."""
        if (seed, sign) not in self._roundings:
            network = OtherRounding(list(self._tensors.values()), self.inputs, self._precision)
            self._roundings[seed, sign] = self.named(network.run(seed, sign))
        return self._roundings[seed, sign]

    def other_roundings(self) -> Iterator[Outputs]:
        """The outputs when every layer rounds otherwise, in a few ways and in the opposite of each."""
        return (self.rounded(seed, sign) for seed in range(_ROUNDING_TRIALS) for sign in (1, -1))
