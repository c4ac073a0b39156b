"""Valid graphs that Arm NN loads and computes wrongly. `convert` routes round them, and `check` reports them."""

from __future__ import annotations

from armconv.backends.faults import accelerated, accelerated_memory, loading, old_releases, optimizing, reference
from armconv.backends.faults.fault import Fault
from armconv.graph import Layer, Network
from armconv.lowering.rewriting import Rule
from armconv.targets import Target

__all__ = ["FAULTS", "Fault", "find_faults", "routes"]

FAULTS = tuple(
    value
    for module in (loading, optimizing, reference, accelerated, accelerated_memory, old_releases)
    for value in vars(module).values()
    if isinstance(value, Fault)
)


def find_faults(network: Network, backend: str, release: str) -> list[tuple[Layer, Fault]]:
    """The faults that a valid network meets on this backend, in this release or a later one."""
    faults = [fault for fault in FAULTS if fault.concerns([backend], release)]
    return [(layer, fault) for layer in network.topological_order() for fault in faults if fault.affects(layer)]


def routes(target: Target, late: bool) -> list[Rule]:
    return [
        fault.as_rule() for fault in FAULTS if fault.late == late and fault.concerns(target.backends, target.release)
    ]
