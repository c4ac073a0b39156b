"""The last word on a legalized network: every layer must run, and none may meet a fault of Arm NN."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.faults import find_faults
from armconv.backends.support import refusals
from armconv.errors import ConversionError
from armconv.graph import Network
from armconv.lowering.rewriting import blocker
from armconv.targets import Target

_PLACEHOLDERS = (kinds.Merge, kinds.Switch, kinds.StandIn)


def refuse_unless_right(network: Network, target: Target) -> None:
    """Without a named backend, it is enough that one of the two CPU backends runs a layer."""
    judges = [target.backend] if target.backend else list(target.backends)
    blockers = []
    lacking: dict[str, set[str]] = {backend: set() for backend in judges}
    for layer in network:
        refused = {backend: found for backend in judges if (found := refusals(layer, backend, target.release))}
        for backend in refused:
            lacking[backend].add(layer.kind.name)
        # A fallback helps with a layer that a backend refuses, but not with one that it gets wrong.
        fatal = [(backend, found[0]) for backend, found in refused.items() if all(one.silent for one in found)]
        if len(refused) == len(judges) and (target.backend or not isinstance(layer.kind, _PLACEHOLDERS)):
            fatal.append((judges[0], refused[judges[0]][0]))
        for backend, refusal in fatal[-1:]:
            verb = "miscomputes" if refusal.silent else "refuses"
            blockers.append(blocker(layer, f"{backend} {verb} its {layer.kind.name} layer. {refusal}"))
    for backend in judges:
        blockers += [blocker(layer, fault.sentence) for layer, fault in find_faults(network, backend, target.release)]
    if blockers:
        where = f"{target.backend} of Arm NN {target.release}" if target.backend else f"Arm NN {target.release}"
        raise ConversionError(f"{where} cannot run this model:", dict.fromkeys(blockers), _way_out(target))
    for backend, names in lacking.items():
        if names:
            network.note(
                f"{backend} does not run this file's {', '.join(sorted(names))}: list another backend after it."
            )


def _way_out(target: Target) -> str:
    ways = ["cut the model with --output-name"]
    ways += ["leave out --backend and list CpuRef as a fallback"] if target.backend not in (None, "CpuRef") else []
    ways += ["choose a later --target"] if target.before("23.08") else []
    return f"You can {', or '.join(ways)}."
