"""All constraints, and the one function that legalization, `check`, the quantizer and the manual ask."""

from __future__ import annotations

from collections.abc import Iterator

from armconv.armnn.constraints.bugs import BUGS
from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.lookup import ConstraintSet, Violation
from armconv.armnn.constraints.support import SUPPORT
from armconv.base.targets import BACKENDS, RELEASES, Platform, Target
from armconv.ir.graph import Layer, Network

CONSTRAINTS = ConstraintSet([*SUPPORT, *BUGS])
# What no choice of scales and no rewrite gets round, so that the quantizer must leave the layer float.
TYPE_LIMITS = ConstraintSet(constraint for constraint in CONSTRAINTS if constraint.rules_out_type)
violations = CONSTRAINTS.violations


def breaches(layer: Layer, target: Target, constraints: ConstraintSet = CONSTRAINTS) -> Iterator[tuple[str, Violation]]:
    """What the layer breaks, each with its backend. One that the target does not serve may turn the layer down."""
    for platform in target.platforms:
        found = constraints.violations(layer, platform)
        if target.serves(platform.backend) or not any(violation.is_unsupported for violation in found):
            yield from ((platform.backend, violation) for violation in found)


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
