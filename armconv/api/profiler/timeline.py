"""A network and its inferences as Arm NN's profiler models them: entities with GUIDs, and start and end events."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from armconv.ir.graph import Array, Layer, Network
from armconv.ir.layers.conversion import producing_slot
from armconv.ir.runtime import Execution

BACKEND = "armconv reference runtime"


@dataclass(frozen=True)
class LayerEntity:
    """A layer of the network."""

    guid: int
    name: str
    type: str


@dataclass(frozen=True)
class Connection:
    """A link from one layer's output slot to another's input slot. The real Arm NN does not tell the former."""

    guid: int
    source_layer_guid: int
    output_slot: int | None
    destination_layer_guid: int
    input_slot: int


@dataclass(frozen=True)
class Workload:
    """The unit of work that a backend runs for a layer."""

    guid: int
    layer_guid: int
    backend: str


@dataclass(frozen=True)
class Structure:
    """The network: all that stays the same from one inference to the next."""

    guid: int
    layers: list[LayerEntity]
    connections: list[Connection]
    workloads: list[Workload]


@dataclass(frozen=True)
class Event:
    """A moment, counted from when the structure was recorded."""

    guid: int
    time_ns: int


@dataclass(frozen=True)
class Span:
    """Something that lasts from one event to another."""

    guid: int
    start: Event
    end: Event

    @property
    def nanoseconds(self) -> int:
        """How long it lasts."""
        return self.end.time_ns - self.start.time_ns


@dataclass(frozen=True)
class WorkloadExecution(Span):
    """One run of one workload."""

    workload_guid: int


@dataclass(frozen=True)
class Inference(Span):
    """One run of the network, with those of its workloads."""

    network_guid: int
    executions: list[WorkloadExecution]


class Recorder:
    """Records the listed layers of a network. GUIDs count from 1, so a file has the same ones in every profile."""

    def __init__(self, network: Network, listed: Sequence[Layer]) -> None:
        self._network = network
        self._guids = itertools.count(1)
        network_guid = next(self._guids)
        self.entities = {layer: LayerEntity(next(self._guids), layer.name, layer.kind.name) for layer in listed}
        self.workloads = {layer: Workload(next(self._guids), self.entities[layer].guid, BACKEND) for layer in listed}
        connections = [connection for layer in listed for connection in self._connections_into(layer)]
        self.structure = Structure(network_guid, [*self.entities.values()], connections, [*self.workloads.values()])
        self._origin = time.perf_counter_ns()

    def _connections_into(self, layer: Layer) -> list[Connection]:
        reader = self.entities[layer].guid
        return [
            Connection(next(self._guids), self.entities[source.owner].guid, source.index, reader, index)
            for index, source in enumerate(map(producing_slot, layer.inputs))
            if source.owner in self.entities
        ]

    def _event(self, clock: int) -> Event:
        return Event(next(self._guids), clock - self._origin)

    def record_inference(self, feeds: Mapping[str, Array]) -> Inference:
        """Run the network once, and time each layer."""
        execution = Execution(self._network, feeds)
        # Only the clock is read between layers; the events are made afterwards.
        start = time.perf_counter_ns()
        ends = {layer: time.perf_counter_ns() for layer in execution}
        end = time.perf_counter_ns()
        executions = [
            WorkloadExecution(next(self._guids), self._event(since), self._event(until), self.workloads[layer].guid)
            for layer, (since, until) in zip(ends, itertools.pairwise([start, *ends.values()]), strict=True)
            if layer in self.workloads
        ]
        return Inference(next(self._guids), self._event(start), self._event(end), self.structure.guid, executions)
