"""What a rewrite asks the constraints."""

from __future__ import annotations

from typing import Any

from armconv.armnn.constraints.registry import breaches, violations
from armconv.base.targets import Target
from armconv.ir.graph import Layer
from armconv.ir.rewrite import MatchContext


def refusing_backend(layer: Layer, target: Target) -> str | None:
    """The first of the target's backends on which the layer breaks a constraint that has no workaround of its own."""
    for backend, violation in breaches(layer, target):
        if violation.constraint.workaround is None:
            return backend
    return None


def is_refused(context: MatchContext[Any]) -> bool:
    """Whether the layer needs a substitute on any of the target's backends."""
    return refusing_backend(context.layer, context.target) is not None


def is_too_new(context: MatchContext[Any]) -> bool:
    """Whether the layer needs a substitute for the target's oldest release, but would not for a later one."""
    oldest = context.target.platforms[0]._replace(newest=context.target.release)
    return any(violation.constraint.fixed_in for violation in violations(context.layer, oldest))


def needs_more_workarounds(new: Layer, old: Layer, target: Target) -> bool:
    """Whether legalization would have to rewrite the new layer for a reason that the old one does not give it."""
    broken = _broken_names(new, target)
    return bool(broken and broken - _broken_names(old, target))


def _broken_names(layer: Layer, target: Target) -> set[str]:
    """The constraints that the layer breaks, without the late ones, whose neighbours may still change."""
    found = (violation.constraint for _, violation in breaches(layer, target))
    return {constraint.name for constraint in found if not constraint.late}
