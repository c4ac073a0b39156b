"""A profile in Chrome's trace event format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

from armconv.api.profiler.profile import Profile
from armconv.api.profiler.timeline import BACKEND, Span

_TRACK = {"pid": 1, "tid": 1}
_NANOSECONDS_PER_MICROSECOND = 1e3


def chrome_trace(profile: Profile, engine: str = BACKEND) -> str:
    """The JSON text of a trace. The structure, which has no place on a timeline, goes under `metadata`."""
    metadata = {"network": dataclasses.asdict(profile.network)}
    return json.dumps({"traceEvents": list(_events(profile, engine)), "displayTimeUnit": "ms", "metadata": metadata})


def _slice(span: Span, name: str, category: str, details: Mapping[str, object]) -> dict[str, Any]:
    times = {
        "ts": span.start.time_ns / _NANOSECONDS_PER_MICROSECOND,
        "dur": span.nanoseconds / _NANOSECONDS_PER_MICROSECOND,
    }
    return {"ph": "X", "name": name, "cat": category, **times, **_TRACK, "args": {"guid": span.guid, **details}}


def _events(profile: Profile, engine: str) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", **_TRACK, "args": {"name": engine}}
    yield {"ph": "M", "name": "thread_name", **_TRACK, "args": {"name": "inferences"}}
    entities = {layer.guid: layer for layer in profile.network.layers}
    layer_of = {workload.guid: entities[workload.layer_guid] for workload in profile.network.workloads}
    costs = {cost.guid: cost for cost in profile.layers}
    for number, inference in enumerate(profile.inferences, 1):
        yield _slice(inference, f"inference {number}", "inference", {"network_guid": inference.network_guid})
        for execution in inference.executions:
            layer = layer_of[execution.workload_guid]
            details: dict[str, object] = {"workload_guid": execution.workload_guid, "layer_guid": layer.guid}
            if cost := costs.get(layer.guid):
                details |= {"multiply_accumulates": cost.multiply_accumulates, "weight_bytes": cost.weight_bytes}
                counts = {"instructions": cost.instructions, "kernel_launches": cost.kernel_launches}
                details |= {"backend": cost.backend} | {
                    name: count for name, count in counts.items() if count is not None
                }
                moment = execution.start.time_ns / _NANOSECONDS_PER_MICROSECOND
                yield {"ph": "C", "name": "live memory", "ts": moment, **_TRACK, "args": {"bytes": cost.live_bytes}}
            yield _slice(execution, layer.name, layer.type, details)
