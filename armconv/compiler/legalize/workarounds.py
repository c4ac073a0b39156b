"""Makes rewrites of the constraints that have a workaround."""

from __future__ import annotations

from typing import Any

from armconv.armnn.constraints.constraint import Constraint, LayerView
from armconv.armnn.constraints.registry import CONSTRAINTS
from armconv.base.targets import Target
from armconv.ir.rewrite import MatchContext, Replacement, RewriteRule


def workaround_rules(target: Target, late: bool) -> list[RewriteRule]:
    """The workarounds that the target needs: those for the end of legalization, or the others."""
    return [
        _as_rule(constraint, target)
        for constraint in CONSTRAINTS
        if constraint.workaround and constraint.late == late and any(map(constraint.concerns, target.platforms))
    ]


def _as_rule(constraint: Constraint, target: Target) -> RewriteRule:
    platforms = list(filter(constraint.concerns, target.platforms))

    def propose(context: MatchContext[Any]) -> Replacement:
        assert constraint.workaround is not None
        if any(constraint.is_broken(LayerView(context.layer, platform)) for platform in platforms):
            return constraint.workaround(context)
        return None

    return RewriteRule(f"avoid_{constraint.name}", constraint.kinds, propose)
