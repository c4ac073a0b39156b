"""Legalization: narrows a valid network to what the target loads, runs and computes correctly, or refuses it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from armconv.backends import bindings, booleans, gate, ranks, substitutes, types
from armconv.backends.faults import routes
from armconv.graph import Network
from armconv.lowering.rewriting import Rule, rewrite
from armconv.targets import Target


def legalize(network: Network, target: Target, tidying: Sequence[Rule], final: bool = True) -> Counter[str]:
    """`tidying` clears away what the rewrites leave, and must at least merge reshapes.

    Unless `final`, layers that the target cannot run are left for a later call to judge.
    """
    bindings.make_bindable(network)
    rules = (*tidying, *substitutes.RULES, *ranks.RULES, *routes(target, late=False), *booleans.RULES, *types.RULES)
    fired = rewrite(network, rules, target)
    # These insert the very layers that tidying removes, or that it must not move.
    fired += rewrite(network, (booleans.boolean_as_number, *routes(target, late=True)), target)
    bindings.drop_unread_inputs(network)
    if final:
        gate.refuse_unless_right(network, target)
    return fired
