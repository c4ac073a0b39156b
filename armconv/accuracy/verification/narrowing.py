"""Finds the few layers of a file that a device gets wrong, by running subgraphs of it there.

Each is compared with the same subgraph on the reference runtime. Reading a tensor out changes how Arm NN stores it, and
can hide a bug of shared memory. So the search never reads inside a subgraph: it shortens it while it still fails.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from armconv.accuracy import limits
from armconv.accuracy.judging import Judge, Verdict
from armconv.accuracy.source_runs import SourceRun, real_outputs
from armconv.accuracy.standards import output_standards
from armconv.accuracy.verification.subgraphs import Subgraph, computing_layers, cut, nearest_first, with_random_values
from armconv.armnn.device.connecting import ConnectedDevice, connect
from armconv.armnn.device.runner import ArmnnError, Failure
from armconv.base.errors import ConversionError
from armconv.frontend.samples import Feeds
from armconv.ir.graph import Layer, Network
from armconv.ir.runtime import run
from armconv.serializer import serialize

# Up to this many layers, each is tried without.
_MOST_LAYERS_TRIED_SINGLY = 16


@dataclass(frozen=True)
class Symptom:
    """How a subgraph fails. `output` is its first wrong output, unless Arm NN gave none."""

    output: str | None
    detail: str


@dataclass(frozen=True)
class FailingFile:
    """A file, and the samples on which the device gets it wrong when they run one after the other."""

    data: memoryview
    samples: Sequence[Feeds]
    has_random_weights: bool


@dataclass(frozen=True)
class FailingSubgraph:
    """The fewest layers that were found to fail, in topological order, and the one that gives the wrong tensor."""

    layers: list[Layer]
    wrong_layer: Layer
    detail: str
    # It is right once all its tensors are outputs.
    is_hidden_by_exposing: bool


class Narrower:
    """Runs subgraphs of `whole` on a connected device, each in a runner of its own, as a bug may damage the heap.

    A subgraph fails if Arm NN refuses it, given `was_refused`, and otherwise if it is wrong or crashes.
    """

    def __init__(
        self,
        connected: ConnectedDevice,
        whole: Network,
        samples: Sequence[Feeds],
        was_refused: bool,
        progress: Callable[[str], None],
    ) -> None:
        self._device = connected.device
        self._release = connected.description.release
        self._whole = whole
        self._samples = samples
        self._was_refused = was_refused
        self._progress = progress
        self._symptoms: dict[frozenset[Layer], Symptom | None] = {}

    def narrow(self) -> FailingSubgraph | None:
        """The smallest failing subgraph, or None if the whole does not fail once it is written anew."""
        order = computing_layers(self._whole)
        if not order or not self._symptom(order):
            return None
        prefix = self._shortest_failing_start(order, len(order))
        last = prefix[-1]
        nearest = nearest_first(prefix, last)
        # Most bugs take few layers, and small subgraphs run quickly.
        count = 1
        while not self._symptom(nearest[:count]):
            count *= 2
        kept = self._without_needless_layers(self._shortest_failing_start(nearest, min(count, len(nearest))))

        symptom = self._symptom(kept)
        assert symptom is not None
        subgraph = cut(self._whole, kept)
        exposed = cut(self._whole, kept, expose_all=True)
        is_hidden = len(exposed.outputs) > len(subgraph.outputs) and not self._try(
            exposed.network, self._feeds(exposed)
        )
        return FailingSubgraph(
            layers=[layer for layer in prefix if layer in kept],
            wrong_layer=subgraph.outputs[symptom.output].owner if symptom.output else last,
            detail=symptom.detail,
            is_hidden_by_exposing=is_hidden,
        )

    def failing_file(self, failing: FailingSubgraph) -> FailingFile:
        """The subgraph as a file, with random weights and inputs if it fails with those too."""
        subgraph = cut(self._whole, failing.layers)
        samples = self._feeds(subgraph)
        randomized, random_samples = with_random_values(subgraph.network, samples)
        if self._try(randomized, random_samples):
            return FailingFile(serialize(randomized, self._release), random_samples, True)
        return FailingFile(serialize(subgraph.network, self._release), samples, False)

    def _shortest_failing_start(self, order: Sequence[Layer], failing_count: int) -> list[Layer]:
        count = bisect.bisect_left(range(failing_count), True, 1, key=lambda count: bool(self._symptom(order[:count])))
        return list(order[:count])

    def _without_needless_layers(self, nearest: list[Layer]) -> list[Layer]:
        kept = nearest
        if len(nearest) <= _MOST_LAYERS_TRIED_SINGLY:
            for needless in reversed(nearest[1:]):
                others = [layer for layer in kept if layer is not needless]
                if self._symptom(others):
                    kept = others
        return kept

    def _symptom(self, kept: Sequence[Layer]) -> Symptom | None:
        key = frozenset(kept)
        if key not in self._symptoms:
            self._progress(f"narrowing down: trying {len(key):,} of the layers")
            subgraph = cut(self._whole, key)
            self._symptoms[key] = self._try(subgraph.network, self._feeds(subgraph))
        return self._symptoms[key]

    def _feeds(self, subgraph: Subgraph) -> list[Feeds]:
        return [subgraph.feeds(self._whole, sample) for sample in self._samples]

    def _try(self, network: Network, samples: Sequence[Feeds]) -> Symptom | None:
        try:
            data = serialize(network, self._release)
            with connect(self._device) as connected:
                connected.load(data, network)
                results = [connected.runner.infer(feeds).outputs for feeds in samples]
                connected.runner.unload()
            return None if self._was_refused else self._first_wrong_output(network, samples, results)
        except ArmnnError as error:
            is_same_failure = (error.failure is Failure.REFUSED) == self._was_refused
            return Symptom(None, error.message) if is_same_failure else None
        except ConversionError:
            # The release cannot hold the subgraph, or a random value made an index that is out of range.
            return None

    def _first_wrong_output(
        self, network: Network, samples: Sequence[Feeds], results: Sequence[Feeds]
    ) -> Symptom | None:
        floor = limits.precision_of_loading(self._device.load.fp16_turbo)
        precisions = limits.coarsest(network, limits.precision_on_device)
        on_device = {layer.name: max(floor, precisions[layer]) for layer in network.outputs}
        judge = Judge(network, output_standards(network, on_device))
        for index, (feeds, outputs) in enumerate(zip(samples, results, strict=True)):
            expected = real_outputs(network, run(network, feeds))
            judge.add(SourceRun(network, feeds, expected), real_outputs(network, outputs), index)
        for name, ruling in judge.rulings().items():
            if ruling.verdict is Verdict.DIFFERS:
                return Symptom(name, f"{ruling.detail} (limit: {judge.standards[name].describe()})")
        return None
