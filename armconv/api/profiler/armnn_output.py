"""Reads what Arm NN prints about a network: its layers as DOT, and its profiler's events.

Both look like standard formats, but have the layers' names in them unescaped. So they are read by their fixed words.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from armconv.armnn.device.runner import Interval

_NODE = re.compile(
    r'^    (?P<guid>\d+) \[label="\{\w+\|(?:(?!Layer(?:Name|Type) : ).)*'
    r"(?:LayerName : (?P<name>.*?)\\l)?LayerType : (?P<type>\w+)\\l(?:BackendID : (?P<backend>\w+)\\l)?",
    re.MULTILINE | re.DOTALL,
)
_EDGE = re.compile(r"^    (\d+) -> (\d+) \[", re.MULTILINE)
# What follows the label of an event or a measurement. The tabs give its depth.
_ENTRY = re.compile(
    r'_#\d+": \{\n(?:\t*"GUID": "\d+",\n)?(?P<tabs>\t*)"type": "(?P<type>Event|Measurement)"'
    r'(?:,\n\t*"raw": \[(?P<values>[^]]*)\])?'
)
_NANOSECONDS_PER_MICROSECOND = 1000
# The events of workloads are inside that of Execute, which is inside that of the inference.
_WORKLOAD_DEPTH = 2
# These have a workload only in some releases, or only if their tensors cannot share memory.
_OFTEN_WITHOUT_WORKLOAD = ("Constant", "Concat", "Splitter")
_COPYING_TYPES = ("Input", "Output", "MemCopy", "MemImport")


@dataclass(frozen=True)
class OptimizedLayer:
    """A layer of the network as Optimize left it. `producers` are the GUIDs of those that it reads, in slot order."""

    guid: int
    name: str
    type: str
    backend: str
    producers: list[int] = field(default_factory=list)

    @property
    def is_copy(self) -> bool:
        """Whether it only copies a tensor: into Arm NN, out of it, or between two backends."""
        return self.type in _COPYING_TYPES


@dataclass
class ProfilerEvent:
    """Something that Arm NN timed. Each list has an entry for each inference."""

    label: str
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    # For each of its OpenCL kernels, the nanoseconds that the GPU took.
    gpu_kernels: list[list[int]] = field(default_factory=list)

    def interval(self, inference: int) -> Interval:
        """When it ran on the processor."""
        return Interval(self.starts[inference], self.ends[inference])


def read_optimized_layers(dot: str) -> list[OptimizedLayer]:
    """The layers of an optimized network, in the order in which they run."""
    found = {}
    for node in _NODE.finditer(dot):
        name = (node["name"] or "").replace("\\<", "<").replace("\\>", ">")
        found[int(node["guid"])] = OptimizedLayer(int(node["guid"]), name, node["type"], node["backend"] or "")
    for producer, reader in (map(int, edge) for edge in _EDGE.findall(dot)):
        if producer in found and reader in found:
            found[reader].producers.append(producer)
    return list(found.values())


def read_workload_events(printed: str) -> list[ProfilerEvent]:
    """The events of an inference's workloads, in their order."""
    workloads = []
    # The last event at each depth.
    open_events = {0: ProfilerEvent("inference")}
    text = printed[printed.index('"inference_measurements') :]
    first, *entries = _ENTRY.finditer(text)
    label_start = first.end()
    for entry in entries:
        label = text[label_start : entry.start()].rpartition('\t"')[2]
        label_start = entry.end()
        depth = len(entry["tabs"]) - len(first["tabs"])
        if entry["type"] == "Event":
            open_events[depth] = ProfilerEvent(label)
            if depth == _WORKLOAD_DEPTH and label.endswith("_Execute"):
                workloads.append(open_events[depth])
        else:
            _add_measurement(open_events[depth - 1], label, entry["values"] or "")
    return workloads


def _add_measurement(event: ProfilerEvent, label: str, microseconds: str) -> None:
    values = [round(float(value) * _NANOSECONDS_PER_MICROSECOND) for value in re.findall(r"[\d.]+", microseconds)]
    if label == "Wall clock time (Start)":
        event.starts = values
    elif label == "Wall clock time (Stop)":
        event.ends = values
    elif label.startswith("OpenClKernelTimer/"):
        event.gpu_kernels.append(values)


def pair_with_layers(
    events: Sequence[ProfilerEvent], optimized: Sequence[OptimizedLayer]
) -> list[tuple[OptimizedLayer, ProfilerEvent]]:
    """Give each workload's event its layer. That goes by order, as events are named after layers only from 23.08 on."""
    remaining_layers = iter(optimized)
    pairs = []
    for event in events:
        layer = next((layer for layer in remaining_layers if _may_have_run(layer, event)), None)
        if layer:
            pairs.append((layer, event))
    return pairs


def _may_have_run(layer: OptimizedLayer, event: ProfilerEvent) -> bool:
    workload = event.label.removesuffix("_Execute").rpartition("_")[2]
    if layer.is_copy or workload.endswith("MemGeneric"):
        return layer.is_copy and workload.endswith("MemGeneric")
    return layer.type not in _OFTEN_WITHOUT_WORKLOAD or layer.type in workload
