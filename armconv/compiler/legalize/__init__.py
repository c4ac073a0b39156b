"""Legalization: narrows a valid network to what the target loads, runs and computes correctly, or refuses it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from armconv.compiler import composites
from armconv.compiler.goal import Goal
from armconv.compiler.legalize import bindings, booleans, final_check, integers, old_layout, ranks, substitutes, types
from armconv.compiler.legalize.substitutes.elementwise import restore_exact_gelu, spell_out_coarse_gelu
from armconv.compiler.legalize.workarounds import workaround_rules
from armconv.ir.graph import Network
from armconv.ir.rewrite import RewriteRule, cleanup, rewrite


def spell_out_gelu(network: Network, goal: Goal) -> Counter[str]:
    """Replace each Gelu activation that would be too coarse in float16 with its formula."""
    return rewrite(network, [spell_out_coarse_gelu], goal.target)


def narrow_float16(network: Network, goal: Goal) -> Counter[str]:
    """As `narrow`, once it is known which layers are float16."""
    return rewrite(network, [restore_exact_gelu], goal.target) + narrow(network, goal)


def narrow(network: Network, goal: Goal, extra_rules: Sequence[RewriteRule] = ()) -> Counter[str]:
    """Replace the layers that the target lacks or gets wrong. The result is still open to other rewrites.

    `extra_rules` may simplify what the rewrites leave. The result is right without them.
    """
    target = goal.target
    bindings.make_bindable(network)
    workarounds = workaround_rules(target, late=False)
    rules = (
        *composites.RULES,
        *extra_rules,
        *cleanup.RULES,
        *substitutes.RULES,
        *ranks.RULES,
        *integers.RULES,
        *workarounds,
        *booleans.RULES,
        *types.RULES,
    )
    fired = rewrite(network, rules, target)
    # A workaround can make the last bit matter in layers before it, which the walk has already passed.
    while fired and (renewed := rewrite(network, workarounds, target)):
        fired += renewed + rewrite(network, rules, target)
    return fired


def renew_workarounds(network: Network, goal: Goal) -> Counter[str]:
    """Work round the bugs that only the range of some values had ruled out, as a rewrite can make that less certain."""
    target = goal.target
    fired = rewrite(network, [integers.keep_integers_exact, *workaround_rules(target, late=False)], target)
    return fired + narrow(network, goal) if fired else fired


def finish(network: Network, goal: Goal) -> Counter[str]:
    """Shield a narrowed network from Arm NN's own rewrites, and refuse it if it still breaks a constraint.

    This adds the very layers that a clean-up removes, so no rewrite may follow.
    """
    target = goal.target
    fired = rewrite(network, [booleans.boolean_as_number], target)
    old_layout.flatten_constants(network, target)
    # A workaround can change what Optimize does to a layer that is not its neighbour.
    while applied := rewrite(network, workaround_rules(target, late=True), target):
        fired += applied
    bindings.drop_unread_inputs(network)
    final_check.refuse_unless_right(network, target)
    final_check.note_load_options(network, goal)
    return fired
