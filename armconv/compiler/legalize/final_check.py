"""Refuses a legalized network that still breaks a constraint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from armconv.armnn.constraints.lookup import Violation
from armconv.armnn.constraints.registry import violations
from armconv.base.errors import ConversionError
from armconv.base.targets import Platform, Target
from armconv.compiler.goal import Goal
from armconv.ir import layers
from armconv.ir.graph import Layer, Mark, Network
from armconv.ir.rewrite import blocker

# These are for an application's own backend to replace.
_PLACEHOLDERS = (layers.Merge, layers.Switch, layers.StandIn)


def refuse_unless_right(network: Network, target: Target) -> None:
    """Raise ConversionError unless every layer runs and is right. Notes name the layers that need a fallback.

    A named backend must run every layer. Without one, CpuRef must, and CpuAcc and GpuAcc may leave some to it.
    Either way, each backend must be right on every layer that it takes.
    """
    failures: dict[Layer, tuple[str, Violation]] = {}
    lacking: dict[str, set[str]] = defaultdict(set)
    for platform in target.platforms:
        for layer in network:
            found = violations(layer, platform)
            is_turned_down = any(violation.is_unsupported for violation in found)
            if is_turned_down and _may_fall_back(layer, platform, target):
                lacking[platform.backend].add(layer.kind.name)
            elif found:
                failures.setdefault(layer, (platform.backend, found[0]))
    if target.backend is None:
        _note_fallbacks(network, lacking)
    if failures:
        blockers = [blocker(layer, _describe(*failure)) for layer, failure in failures.items()]
        raise ConversionError(f"{target} cannot run this model:", dict.fromkeys(blockers))


def _note_fallbacks(network: Network, lacking: Mapping[str, set[str]]) -> None:
    """Name the kinds that each backend lacks. Backends that lack the same share a note."""
    fallback = "a backend that does" if "CpuRef" in lacking else "CpuRef"
    for kinds in lacking.values():
        backends = [backend for backend, others in lacking.items() if others == kinds]
        subject = f"{' and '.join(backends)} {'does' if len(backends) == 1 else 'do'}"
        network.note(f"{subject} not run this file's {', '.join(sorted(kinds))}: list {fallback} last.")


def note_load_options(network: Network, goal: Goal) -> None:
    """Add a note if the file fails under a load option that applications commonly set."""
    advice = "" if goal.fp16 else ": use --fp16 instead"
    if any(Mark.COUNTS in layer.marks for layer in network):
        network.note(f"The file counts in float32, so do not load it with ReduceFp32ToFp16{advice}.")
    has_sequence_lstm = any(isinstance(layer.kind, layers.UnidirectionalSequenceLstm) for layer in network)
    if has_sequence_lstm and goal.target.backend != "CpuRef":
        network.note(f"Arm NN cannot load this file's sequence LSTM with ReduceFp32ToFp16{advice}.")


def _may_fall_back(layer: Layer, platform: Platform, target: Target) -> bool:
    if target.backend:
        return platform.backend != target.backend
    return platform.backend != "CpuRef" or isinstance(layer.kind, _PLACEHOLDERS)


def _describe(backend: str, violation: Violation) -> str:
    verb = "refuses" if violation.is_unsupported else "miscomputes"
    return f"{backend} {verb} its {violation.layer.kind.name} layer. {violation}"
