"""Expands the graph-only kinds into layers that the target has."""

from __future__ import annotations

from collections import Counter

from armconv.compiler.composites import functions, ordering, preprocessing, remainders, selection, sums
from armconv.compiler.goal import Goal
from armconv.ir.graph import Network
from armconv.ir.layers.composites import Composite
from armconv.ir.rewrite import rewrite

RULES = (
    remainders.expand_integer_remainder,
    functions.expand_math_function,
    functions.expand_remainder,
    ordering.expand_best_positions,
    ordering.expand_suppression,
    ordering.expand_true_positions,
    preprocessing.expand_preprocess,
    selection.find_closed_rows_by_element,
    selection.expand_nan_guard,
    selection.expand_select,
    sums.expand_cumsum,
    sums.expand_standardize,
    sums.expand_gru,
)


def expand_composites(network: Network, goal: Goal) -> Counter[str]:
    """Replace every composite layer, in place. Returns how often each expansion was used."""
    if not any(isinstance(layer.kind, Composite) for layer in network):
        return Counter()
    # From the outputs back, so that the value-range analysis sees exact kinds before each layer that it is asked about.
    return rewrite(network, RULES, goal.target, backwards=True)
