"""Runs a file under Arm NN's own profiler, and gathers what each workload took."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armconv.api.profiler.armnn_output import (
    OptimizedLayer,
    ProfilerEvent,
    pair_with_layers,
    read_optimized_layers,
    read_workload_events,
)
from armconv.api.profiler.clocks import Counts, Effort, create_counts_file, time_taken, total_effort
from armconv.armnn.device.connecting import ConnectedDevice, connect
from armconv.armnn.device.options import Device, Emulator
from armconv.armnn.device.runner import Interval
from armconv.base.targets import RELEASES
from armconv.frontend.samples import Samples
from armconv.ir import layers
from armconv.ir.graph import DataType, Network, TensorInfo
from armconv.ir.lowering.tensor import Builder
from armconv.serializer import serialize

# The time that Arm NN takes to print its events grows with the square of their number.
MAX_PROFILED_INFERENCES = 10


@dataclass(frozen=True)
class DeviceRun:
    """What a device reported. `workloads` has, by a layer's GUID, its effort in each profiled inference."""

    connected: ConnectedDevice
    optimized: list[OptimizedLayer]
    load: Effort
    first: Effort
    later: list[Effort]
    workloads: dict[int, list[Effort]]
    memory_bytes: int | None


@dataclass(frozen=True)
class _Readings:
    connected: ConnectedDevice
    optimized: list[OptimizedLayer]
    load: list[Interval]
    first: Interval
    later: list[Interval]
    events: list[tuple[OptimizedLayer, ProfilerEvent]]
    memory_bytes: int | None


def run_on_device(device: Device, data: memoryview, network: Network, samples: Samples) -> DeviceRun:
    """Time or count a file's load, its inferences and, in further inferences, its workloads."""
    uses_gpu = "GpuAcc" in device.load.backends
    if not isinstance(device.place, Emulator):
        with connect(device, time_gpu_kernels=uses_gpu) as connected:
            readings = _take_readings(connected, data, network, samples)
        return _as_efforts(readings, time_taken, _timed_workloads([event for _, event in readings.events]))
    with tempfile.TemporaryDirectory() as scratch:
        threads = device.load.threads or 1
        counts_file = create_counts_file(Path(scratch, "counts"), threads)
        # Launches can be counted without running the kernels, unless another backend reads their results.
        with connect(device, counts=counts_file, dry_run=device.load.backends == ("GpuAcc",)) as connected:
            readings = _take_readings(connected, data, network, samples)
        counts = Counts(counts_file, threads)
    workloads = [
        [counts.between(event.interval(index)) for index in range(len(event.starts))] for _, event in readings.events
    ]
    return _as_efforts(readings, counts.between, workloads)


def _take_readings(connected: ConnectedDevice, data: memoryview, network: Network, samples: Samples) -> _Readings:
    runner = connected.runner
    idle = _idle_bytes(connected)
    loading = connected.load(data, network, describe=True)
    first = runner.infer(samples[0]).interval
    peak = runner.peak_bytes()
    later = [runner.infer(feeds).interval for feeds in samples]
    runner.start_profiler()
    for feeds in samples.evenly_spaced(MAX_PROFILED_INFERENCES):
        runner.infer(feeds)
    events = read_workload_events(runner.profile())
    runner.unload()
    optimized = read_optimized_layers(loading.dot)
    memory = None if peak is None or idle is None else peak - idle
    return _Readings(connected, optimized, loading.intervals, first, later, pair_with_layers(events, optimized), memory)


def _idle_bytes(connected: ConnectedDevice) -> int | None:
    """The runner's peak memory once it has run a network of one layer, which is what Arm NN itself takes."""
    builder = Builder()
    x = builder.input("x", TensorInfo((1, 4), DataType.Float32), 0)
    builder.network.add_output("y", x.apply(layers.Activation(layers.ActivationFunction.ReLu)).slot, 0)
    connected.load(serialize(builder.network, RELEASES[0]), builder.network)
    connected.runner.infer({"x": np.zeros(x.shape, np.float32)})
    connected.runner.unload()
    return connected.runner.peak_bytes()


def _as_efforts(readings: _Readings, measure: Callable[[Interval], Effort], workloads: list[list[Effort]]) -> DeviceRun:
    return DeviceRun(
        connected=readings.connected,
        optimized=readings.optimized,
        load=total_effort(map(measure, readings.load)),
        first=measure(readings.first),
        later=list(map(measure, readings.later)),
        workloads={layer.guid: efforts for (layer, _), efforts in zip(readings.events, workloads, strict=True)},
        memory_bytes=readings.memory_bytes,
    )


def _timed_workloads(events: Sequence[ProfilerEvent]) -> list[list[Effort]]:
    """For each event, its time in each inference.

    The processor only queues a GPU workload, and waits for them all at the next copy. So such a workload gets the time
    of its kernels, and the wait is taken off the copy.
    """
    efforts: list[list[Effort]] = [[] for _ in events]
    for inference in range(len(events[0].starts) if events else 0):
        busy_until = 0
        for event, found in zip(events, efforts, strict=True):
            queued = event.interval(inference)
            start = max(queued.start, busy_until)
            on_gpu = sum(kernel[inference] for kernel in event.gpu_kernels)
            busy_until = start + on_gpu if on_gpu else max(queued.end, start)
            taken = time_taken(Interval(start, busy_until))
            found.append(Effort(taken.time_ms, kernel_launches=len(event.gpu_kernels) or None))
    return efforts
