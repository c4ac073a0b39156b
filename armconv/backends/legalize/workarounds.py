"""Makes rewrites of the constraints that have a workaround."""

from __future__ import annotations

from typing import Any

from armconv.backends.constraints.constraint import Constraint, LayerView
from armconv.backends.constraints.registry import CONSTRAINTS
from armconv.lowering.rewriting import Replacement, Rule, Site
from armconv.targets import Target


def workaround_rules(target: Target, late: bool) -> list[Rule]:
    """The workarounds that the target needs: those for the end of legalization, or the others."""
    return [
        _as_rule(constraint, target)
        for constraint in CONSTRAINTS
        if constraint.workaround and constraint.late == late and any(map(constraint.concerns, target.platforms))
    ]


def _as_rule(constraint: Constraint, target: Target) -> Rule:
    platforms = list(filter(constraint.concerns, target.platforms))

    def propose(site: Site[Any]) -> Replacement:
        assert constraint.workaround is not None
        if any(constraint.is_broken(LayerView(site.layer, platform)) for platform in platforms):
            return constraint.workaround(site)
        return None

    return Rule(f"avoid_{constraint.name}", constraint.kinds, propose)
