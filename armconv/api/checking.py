"""Whether a backend runs a model and computes it correctly, answered layer by layer without Arm NN."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Unpack

from armconv.api.pipeline import prepare
from armconv.api.sources import Source, SourceOptions, open_source, read_armnn
from armconv.backends.constraints.lookup import Violation, describe_tensors
from armconv.backends.constraints.registry import oldest_release, violations
from armconv.files import PathLike
from armconv.graph import Layer, Network
from armconv.serializer.quirks import Quirks
from armconv.serializer.reader import StoredNetwork
from armconv.serializer.writer import Conventions, written_layers
from armconv.targets import DEFAULT_RELEASE, Platform, Target

# The rules were compared with these builds of Arm NN, and with no others.
_BUILDS_RUN = {("CpuRef", "20.08"), ("CpuRef", "23.08"), ("CpuAcc", "23.08"), ("GpuAcc", "23.08")}


@dataclass(frozen=True)
class Problem:
    """Arm NN turns down an "unsupported" layer. One with a "fault" may pass, and then give wrong results or crash."""

    type: Literal["unsupported", "fault"]
    rule: str
    sentence: str
    actual: str


@dataclass(frozen=True)
class LayerVerdict:
    """`operator` and `node` are the type and the name of the source model's operator, where that is known."""

    name: str
    kind: str
    operator: str | None
    node: str | None
    problems: list[Problem]


@dataclass(frozen=True)
class SupportReport:
    source: str
    format: str
    backend: str
    target: str
    supported: bool
    oldest_release: str
    layers: list[LayerVerdict]
    notes: list[str]


def check(
    path: PathLike, backend: str, *, target: str = DEFAULT_RELEASE, **options: Unpack[SourceOptions]
) -> SupportReport:
    """Judge a .armnn file as it is, or a source model as `convert` would write it if no backend were named."""
    goal = Target(target, backend)
    source = open_source(path, **options)
    network, listed, quirks = _as_written(source, target)
    problems = _problems(network, quirks, Platform.exactly(backend, goal.release))
    shown = set(listed)
    return SupportReport(
        source=str(source.path),
        format=source.format,
        backend=backend,
        target=target,
        supported=not any(problems.values()),
        oldest_release=oldest_release(network),
        layers=[_verdict(layer, found) for layer, found in problems.items() if found or layer in shown],
        notes=_caveats(backend, target),
    )


def _as_written(source: Source, release: str) -> StoredNetwork:
    if source.model is not None:
        network = source.build()
        prepare(network, Target(release))
        return StoredNetwork(network, written_layers(network, Conventions.choose(network, release)), [])
    return read_armnn(source.path)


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
