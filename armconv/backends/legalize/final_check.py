"""Refuses a legalized network that still breaks a constraint."""

from __future__ import annotations

from armconv import layers
from armconv.backends.constraints.lookup import Violation
from armconv.backends.constraints.registry import violations
from armconv.errors import ConversionError
from armconv.graph import Layer, Network
from armconv.rewrite import blocker
from armconv.targets import Platform, Target

# These are for an application's own backend to replace.
_PLACEHOLDERS = (layers.Merge, layers.Switch, layers.StandIn)


def refuse_unless_right(network: Network, target: Target) -> None:
    """Raise ConversionError unless every layer runs and is right. Notes name the layers that need a fallback.

    A named backend must run every layer. Without one, CpuRef must, and CpuAcc and GpuAcc may leave some to it.
    """
    platforms = [Platform(target.backend, target.release, cpu=target.cpu)] if target.backend else target.platforms
    failures: dict[Layer, tuple[str, Violation]] = {}
    for platform in platforms:
        lacking = set()
        for layer in network:
            found = violations(layer, platform)
            unsupported = [violation for violation in found if violation.is_unsupported]
            if unsupported and _may_fall_back(layer, platform, target):
                lacking.add(layer.kind.name)
            elif found:
                failures.setdefault(layer, (platform.backend, found[0]))
        if lacking:
            names = ", ".join(sorted(lacking))
            network.note(f"{platform.backend} does not run this file's {names}: list another backend after it.")
    if failures:
        blockers = [blocker(layer, _describe(*failure)) for layer, failure in failures.items()]
        raise ConversionError(f"{target} cannot run this model:", dict.fromkeys(blockers))


def note_load_options(network: Network, target: Target) -> None:
    """Add a note if the file fails under a load option that applications commonly set."""
    has_sequence_lstm = any(isinstance(layer.kind, layers.UnidirectionalSequenceLstm) for layer in network)
    if has_sequence_lstm and target.backend != "CpuRef":
        network.note("Arm NN cannot load this file's sequence LSTM with ReduceFp32ToFp16: use --fp16 instead.")


def _may_fall_back(layer: Layer, platform: Platform, target: Target) -> bool:
    return target.backend is None and (platform.backend != "CpuRef" or isinstance(layer.kind, _PLACEHOLDERS))


def _describe(backend: str, violation: Violation) -> str:
    verb = "refuses" if violation.is_unsupported else "miscomputes"
    return f"{backend} {verb} its {violation.layer.kind.name} layer. {violation}"
