"""The device's side of a verification: runs the samples through one load, and explains what goes wrong."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from armconv.accuracy.verification import cases
from armconv.accuracy.verification.narrowing import FailingSubgraph, Narrower
from armconv.accuracy.verification.results import DeviceFindings, NamedLayer, Narrowing
from armconv.armnn.constraints.registry import violations
from armconv.armnn.device.connecting import ConnectedDevice
from armconv.armnn.device.runner import ArmnnError, Failure
from armconv.base.targets import BACKENDS, Platform
from armconv.frontend.samples import Feeds, Samples
from armconv.ir.graph import Holding, Layer, Network
from armconv.serializer.reader import StoredNetwork

_MOST_KNOWN_PROBLEMS = 3


class DeviceCheck:
    """A file that is loaded on a device. Once Arm NN has refused it, crashed or hung, nothing more is run."""

    def __init__(self, connected: ConnectedDevice, data: bytes | memoryview, stored: StoredNetwork) -> None:
        self._connected = connected
        self._stored = stored
        self._failure: ArmnnError | None = None
        self._last_sample = 0
        with self._noting_failure():
            connected.load(data, stored.network)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except ArmnnError as failure:
            self._failure = failure

    def run(self, index: int, inferences: Sequence[Feeds]) -> list[Feeds]:
        """Run the inferences of the sample with this index, and return the outputs of those that Arm NN finishes."""
        results: list[Feeds] = []
        if self._failure is None:
            self._last_sample = index
            with self._noting_failure():
                for feeds in inferences:
                    results.append(self._connected.runner.infer(feeds).outputs)
        return results

    def findings(
        self,
        samples: Samples,
        wrong_sample: int | None,
        source: Network,
        case_folder: Path | None,
        progress: Callable[[str], None],
    ) -> DeviceFindings:
        """Unload the file and, if it failed, narrow that down. The smallest failing file goes into `case_folder`.

        `wrong_sample` is the first for which an output was wrong. `source` has the names of the source's operators.
        """
        if self._failure is None:
            with self._noting_failure():
                self._connected.runner.unload()
        failure = self._failure.failure if self._failure else None
        if failure is None and wrong_sample is None:
            return self._findings(None, [])
        index = self._last_sample if wrong_sample is None else wrong_sample
        # A bug may need an inference before it.
        pair = [samples[max(index - 1, 0)], samples[index]]
        narrower = Narrower(self._connected, self._stored.network, pair, failure is Failure.REFUSED, progress)
        # Each subgraph that hangs would take the whole timeout.
        subgraph = None if failure is Failure.HUNG else narrower.narrow()
        if subgraph is None:
            return self._findings(None, self._stored.network.layers)
        narrowing = _describe(subgraph, index, _source_operators(source))
        if case_folder is not None:
            narrowing = _save(narrowing, narrower, subgraph, case_folder)
        return self._findings(narrowing, subgraph.layers)

    def _findings(self, narrowing: Narrowing | None, suspects: Collection[Layer]) -> DeviceFindings:
        return DeviceFindings(
            title=self._connected.title,
            description=self._connected.description,
            load_options=self._connected.options,
            failure=self._failure.message if self._failure else None,
            narrowing=narrowing,
            known_problems=self._known_problems(suspects) if suspects else [],
        )

    def _known_problems(self, suspects: Collection[Layer]) -> list[str]:
        """What `check` says of these layers: a bug of any listed backend, or a limit of them all."""
        release = self._connected.description.release
        platforms = [Platform.exactly(name, release) for name in self._connected.options.backends if name in BACKENDS]
        problems: dict[str, Layer] = {}
        for layer in suspects:
            by_platform = [violations(layer, platform) for platform in platforms]
            lacks_backend = all(any(each.is_unsupported for each in found) for found in by_platform)
            for violation in (each for found in by_platform for each in found):
                if lacks_backend or not violation.is_unsupported:
                    problems.setdefault(violation.constraint.sentence, layer)
        for layer, quirk in self._stored.quirks:
            if any(map(quirk.concerns, platforms)):
                problems.setdefault(quirk.sentence, layer)
        return [f"{layer}: {sentence}" for sentence, layer in problems.items()][:_MOST_KNOWN_PROBLEMS]


def _source_operators(source: Network) -> dict[str, str]:
    return {layer.holds.tensor: layer.source.type for layer in source if layer.source}


def _describe(subgraph: FailingSubgraph, sample: int, operators: Mapping[str, str]) -> Narrowing:
    def named(layer: Layer) -> NamedLayer:
        return NamedLayer(layer.name, layer.kind.name, operators.get(Holding.from_name(layer.name).tensor))

    layers = list(map(named, subgraph.layers))
    return Narrowing(named(subgraph.wrong_layer), sample, subgraph.detail, layers, subgraph.is_hidden_by_exposing)


def _save(narrowing: Narrowing, narrower: Narrower, subgraph: FailingSubgraph, folder: Path) -> Narrowing:
    failing = narrower.failing_file(subgraph)
    model, inputs = cases.save_smallest(folder, failing.data, failing.samples)
    return dataclasses.replace(
        narrowing, saved_file=str(model), saved_inputs=str(inputs), has_random_weights=failing.has_random_weights
    )
