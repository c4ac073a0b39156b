"""Makes a profile of what a device reported: Arm NN's own view of a file, under the source's names."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from armconv.api.profiler import timeline
from armconv.api.profiler.armnn_output import OptimizedLayer
from armconv.api.profiler.clocks import NANOSECONDS_PER_MILLISECOND, Effort, median_effort, total_effort
from armconv.api.profiler.on_device import DeviceRun
from armconv.api.profiler.profile import Cost, LayerCost, Profile
from armconv.api.profiler.source_names import original_names
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.options import LoadOptions
from armconv.ir.graph import Holding, Layer, Network
from armconv.ir.runtime import cost

Figure = Literal["time_ms", "instructions", "kernel_launches"]
# How long one of each is on the timeline.
_NANOSECONDS: dict[Figure, float] = {"time_ms": NANOSECONDS_PER_MILLISECOND, "instructions": 1, "kernel_launches": 1000}


@dataclass(frozen=True, kw_only=True)
class KindTotal(Effort):
    """What all the workloads of one type on one backend take."""

    type: str
    backend: str
    count: int


@dataclass(frozen=True)
class DeviceProfile:
    """What a profile has only from the real Arm NN. The three efforts are measured with its profiler off."""

    title: str
    description: DeviceDescription
    load_options: LoadOptions
    # The field of an effort that orders the layers, and that the timeline is drawn by.
    figure: Figure
    load: Effort
    first_inference: Effort
    later_inference: Effort
    kinds: list[KindTotal]
    # The GUIDs of the layers that the first backend did not take, and of the copies between backends.
    fallbacks: list[int]
    copies: list[int]
    # The process's peak up to the end of the first inference, less that for a network of one layer. None if unknown.
    memory_bytes: int | None


def profile_device_run(run: DeviceRun, network: Network) -> tuple[Profile, DeviceProfile]:
    """The profile of the file that holds `network`, with medians over the inferences."""
    preferred = run.connected.options.backends[0]
    figure = _figure(run.load, preferred)
    by_name: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in network:
        by_name[layer.name].append(layer)
    live = cost.live_bytes(network)
    ran = [layer for layer in run.optimized if layer.guid in run.workloads]
    costs = [_layer_cost(layer, median_effort(run.workloads[layer.guid]), by_name, live) for layer in ran]
    costs.sort(key=lambda each: _rank(each, figure))
    total = Cost(
        **vars(total_effort(costs)),
        multiply_accumulates=sum(map(cost.multiply_accumulates, network)),
        weight_bytes=cost.weight_bytes(network),
        live_bytes=max(live.values()),
    )
    structure, inferences = _timeline(run, figure, {each.guid: each.name for each in costs})
    device = DeviceProfile(
        title=run.connected.title,
        description=run.connected.description,
        load_options=run.connected.options,
        figure=figure,
        load=run.load,
        first_inference=run.first,
        later_inference=median_effort(run.later),
        kinds=sorted(_kind_totals(costs), key=lambda each: _rank(each, figure)),
        fallbacks=[layer.guid for layer in ran if layer.backend != preferred and not layer.is_copy],
        copies=[layer.guid for layer in ran if layer.is_copy and layer.type not in ("Input", "Output")],
        memory_bytes=run.memory_bytes,
    )
    return Profile(total, costs, structure, inferences), device


def _figure(any_effort: Effort, preferred_backend: str) -> Figure:
    if any_effort.time_ms is not None:
        return "time_ms"
    return "kernel_launches" if preferred_backend == "GpuAcc" else "instructions"


def _rank(effort: Effort, figure: Figure) -> tuple[float, float]:
    return -getattr(effort, figure), -(effort.instructions or 0)


def _layer_cost(
    layer: OptimizedLayer, effort: Effort, by_name: dict[str, list[Layer]], live: dict[Layer, int]
) -> LayerCost:
    file_names = original_names(layer.name, by_name)
    # A copy or a conversion is named after a layer, but does none of its work.
    does_their_work = not layer.is_copy and not layer.type.startswith("Convert")
    in_file = [each for name in file_names for each in by_name[name]]
    working = in_file if does_their_work else []
    return LayerCost(
        **vars(effort),
        multiply_accumulates=sum(map(cost.multiply_accumulates, working)),
        weight_bytes=cost.weight_bytes(working),
        live_bytes=max((live.get(each, 0) for each in in_file), default=0),
        guid=layer.guid,
        name=" + ".join(dict.fromkeys(Holding.from_name(name).tensor for name in file_names)) or layer.name,
        type=layer.type,
        backend=layer.backend,
        file_layers=file_names,
    )


def _kind_totals(costs: Sequence[LayerCost]) -> Iterator[KindTotal]:
    groups: defaultdict[tuple[str, str], list[LayerCost]] = defaultdict(list)
    for each in costs:
        groups[each.type, each.backend].append(each)
    for (kind, backend), members in groups.items():
        yield KindTotal(**vars(total_effort(members)), type=kind, backend=backend, count=len(members))


def _timeline(
    run: DeviceRun, figure: Figure, shown_names: dict[int, str]
) -> tuple[timeline.Structure, list[timeline.Inference]]:
    """Lay the workloads end to end, each as long as its figure says. Layers keep Arm NN's GUIDs."""
    guids = itertools.count(max(layer.guid for layer in run.optimized) + 1)
    entities = [timeline.LayerEntity(x.guid, shown_names.get(x.guid, x.name), x.type) for x in run.optimized]
    connections = [
        timeline.Connection(next(guids), producer, None, layer.guid, slot)
        for layer in run.optimized
        for slot, producer in enumerate(layer.producers)
    ]
    workloads = [timeline.Workload(next(guids), x.guid, x.backend) for x in run.optimized if x.guid in run.workloads]
    structure = timeline.Structure(next(guids), entities, connections, workloads)

    inferences = []
    clock = 0
    for efforts in zip(*(run.workloads[workload.layer_guid] for workload in workloads), strict=True):
        began = timeline.Event(next(guids), clock)
        executions = []
        for workload, effort in zip(workloads, efforts, strict=True):
            start = timeline.Event(next(guids), clock)
            clock += round(getattr(effort, figure) * _NANOSECONDS[figure])
            executions.append(
                timeline.WorkloadExecution(next(guids), start, timeline.Event(next(guids), clock), workload.guid)
            )
        inferences.append(
            timeline.Inference(next(guids), began, timeline.Event(next(guids), clock), structure.guid, executions)
        )
    return structure, inferences
