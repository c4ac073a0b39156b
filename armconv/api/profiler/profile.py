"""Joins the counted costs and the measured times into one profile."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from armconv.api.profiler.clocks import NANOSECONDS_PER_MILLISECOND, Effort, total_effort
from armconv.api.profiler.timeline import BACKEND, Inference, Recorder, Structure
from armconv.frontend.samples import Samples
from armconv.ir.graph import Layer, Network
from armconv.ir.runtime import cost, run


@dataclass(frozen=True, kw_only=True)
class Cost(Effort):
    """What a layer, or a whole inference, takes in time, arithmetic and memory."""

    multiply_accumulates: int
    weight_bytes: int
    live_bytes: int


@dataclass(frozen=True, kw_only=True)
class LayerCost(Cost):
    """The cost of one layer, with its identity in the profile's `network`."""

    guid: int
    name: str
    type: str
    backend: str
    # The names of the file's layers that it stands for. Arm NN fuses some.
    file_layers: list[str]


@dataclass(frozen=True)
class Profile:
    """The costs of a network, and the timeline that its times come from.

    `total` sums the layers, but counts shared weights once and has the peak of live memory. `layers` starts with the
    slowest. It leaves out Constant layers, whose bytes are their readers' weights.
    """

    total: Cost
    layers: list[LayerCost]
    network: Structure
    inferences: list[Inference]


def profile_network(network: Network, listed: Sequence[Layer], samples: Samples) -> Profile:
    """Profile the `listed` layers, with median times over the samples.

    One more inference goes first, untimed, to load the weights and warm the caches.
    """
    run(network, samples[0])
    recorder = Recorder(network, listed)
    inferences = [recorder.record_inference(feeds) for feeds in samples]
    times: dict[int, list[int]] = {}
    for inference in inferences:
        for execution in inference.executions:
            times.setdefault(execution.workload_guid, []).append(execution.nanoseconds)
    live = cost.live_bytes(network)
    layers = [
        LayerCost(
            time_ms=statistics.median(times[recorder.workloads[layer].guid]) / NANOSECONDS_PER_MILLISECOND,
            multiply_accumulates=cost.multiply_accumulates(layer),
            weight_bytes=cost.weight_bytes([layer]),
            live_bytes=live[layer],
            **vars(recorder.entities[layer]),
            backend=BACKEND,
            file_layers=[layer.name],
        )
        for layer in listed
        if not layer.is_constant
    ]
    total = Cost(
        time_ms=total_effort(layers).time_ms,
        multiply_accumulates=sum(layer.multiply_accumulates for layer in layers),
        weight_bytes=cost.weight_bytes(listed),
        live_bytes=max(live.values()),
    )
    return Profile(total, sorted(layers, key=lambda layer: -(layer.time_ms or 0)), recorder.structure, inferences)
