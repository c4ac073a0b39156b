"""armconv.check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from armconv.api.requests import takes
from armconv.api.requests.check import CheckRequest
from armconv.api.sources.contents import ON_A_CONVERTED_FILE, legalized
from armconv.api.sources.opening import open_source
from armconv.api.sources.parsing import goal_for
from armconv.armnn.constraints.lookup import Violation, describe_tensors
from armconv.armnn.constraints.registry import oldest_release, violations
from armconv.base.errors import UsageError
from armconv.base.options.groups import GoalOptions, TargetOptions
from armconv.base.targets import Platform
from armconv.ir.graph import Layer, Network
from armconv.serializer.quirks import Quirks

# The rules were compared with these builds of Arm NN, and with no others.
_BUILDS_RUN = {("CpuRef", "20.08"), ("CpuRef", "23.08"), ("CpuAcc", "23.08"), ("GpuAcc", "23.08")}


@dataclass(frozen=True)
class Problem:
    """A rule that a layer breaks, and what the layer has instead (`actual`).

    Arm NN turns down an "unsupported" layer. It may accept one that meets a bug, whose `type` is "fault", and then
    give wrong results or crash.
    """

    type: Literal["unsupported", "fault"]
    rule: str
    sentence: str
    actual: str


@dataclass(frozen=True)
class LayerVerdict:
    """A layer with its problems. `operator` and `node` are the type and name of its source operator, if known."""

    name: str
    kind: str
    operator: str | None
    node: str | None
    problems: list[Problem]


@dataclass(frozen=True)
class SupportReport:
    """What `check` found. `oldest_release` is the first Arm NN release that has all the layers."""

    source: str
    format: str
    backend: str
    target: str
    supported: bool
    oldest_release: str
    layers: list[LayerVerdict]
    notes: list[str]


@takes(CheckRequest)
def check(request: CheckRequest) -> SupportReport:
    """Tell, layer by layer and without Arm NN, whether a backend runs a model and computes it correctly.

    A .armnn file is judged as it is, and any other model as `convert` would write it if no backend were named. The
    verdict is the report's `supported`. `backend`, `target` and `cpu` default to those that a file was made for.
    """
    source = open_source(request.model, request)
    if source.armnn_file:
        for_conversion = ["optimize", "optimize_for", "costs", "fp16", "rename", "state", "embed_preprocessing"]
        request.refuse(for_conversion, ON_A_CONVERTED_FILE)
    options = GoalOptions.of(TargetOptions.of(source.provenance), request)
    backend = options.backend
    target = options.target
    if backend is None:
        raise UsageError(f"{source.name} was not made for one backend, so name the one to check with --backend")
    network, listed, quirks = legalized(source, goal_for(GoalOptions.of(options, backend=None)))
    problems = _problems(network, quirks, Platform.exactly(backend, target, options.cpu))
    shown = set(listed)
    return SupportReport(
        source=source.name,
        format=source.format,
        backend=backend,
        target=target,
        supported=not any(problems.values()),
        oldest_release=oldest_release(network),
        layers=[_verdict(layer, found) for layer, found in problems.items() if found or layer in shown],
        notes=_caveats(backend, target),
    )


def _problems(network: Network, quirks: Quirks, platform: Platform) -> dict[Layer, list[Problem]]:
    problems = {layer: list(map(_problem, violations(layer, platform))) for layer in network.topological_order()}
    for layer, quirk in quirks:
        is_reported = any(problem.rule == quirk.name for problem in problems[layer])
        if quirk.concerns(platform) and not is_reported:
            problems[layer].append(Problem("fault", quirk.name, quirk.sentence, describe_tensors(layer)))
    return problems


def _problem(violation: Violation) -> Problem:
    constraint = violation.constraint
    return Problem(constraint.severity.value, constraint.name, constraint.sentence, violation.actual)


def _verdict(layer: Layer, problems: list[Problem]) -> LayerVerdict:
    operator, node = layer.source or (None, None)
    return LayerVerdict(layer.name, layer.kind.name, operator, node, problems)


def _caveats(backend: str, release: str) -> list[str]:
    if (backend, release) in _BUILDS_RUN:
        return []
    return [f"{backend} of Arm NN {release} was never run: its rules are those of 23.08, with the known differences."]
