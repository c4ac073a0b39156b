"""All constraints, and the one function that legalization, `check`, the quantizer and the manual ask."""

from __future__ import annotations

from armconv.backends.constraints.bugs import BUGS
from armconv.backends.constraints.constraint import LayerView
from armconv.backends.constraints.lookup import ConstraintSet
from armconv.backends.constraints.support import SUPPORT
from armconv.graph import Network
from armconv.targets import BACKENDS, RELEASES, Platform

CONSTRAINTS = ConstraintSet([*SUPPORT, *BUGS])
# What no choice of scales and no rewrite gets round, so that the quantizer must leave the layer float.
TYPE_LIMITS = ConstraintSet(constraint for constraint in CONSTRAINTS if constraint.rules_out_type)
violations = CONSTRAINTS.violations


def oldest_release(network: Network) -> str:
    """The first release that reads every kind, operation and field of a valid network as it is meant."""
    platform = Platform.exactly("CpuRef", RELEASES[0])
    needed = [RELEASES[0]]
    for layer in network:
        view = LayerView(layer, platform)
        for constraint in CONSTRAINTS.concerning(type(layer.kind), platform):
            if constraint.fixed_in and constraint.backends == BACKENDS and constraint.is_broken(view):
                needed.append(constraint.fixed_in)
    return max(needed)
