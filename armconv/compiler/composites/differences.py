"""Tells the user where a NaN that the model itself makes is compared by arithmetic, as old releases have to."""

from __future__ import annotations

from armconv.compiler.goal import Goal
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.lowering.idioms import tested_for_nan
from armconv.ir.lowering.value_ranges import ordinary_range


def note_differences(network: Network, goal: Goal) -> None:
    """Add one note that names the source operators concerned, if there are any."""
    if goal.target.has(layers.Reinterpret):
        return
    operators = {layer.source.type if layer.source else layer.kind.name for layer in network if _compares_nan(layer)}
    if operators:
        network.note(
            f"Results can differ from the source's for {', '.join(sorted(operators))} of NaN, "
            f"which is compared by arithmetic before Arm NN {layers.Reinterpret.since}."
        )


def _compares_nan(layer: Layer) -> bool:
    if not isinstance(layer.kind, layers.Comparison) or not _is_computed_with(layer) or _guards_softmax(layer):
        return False
    return any(ordinary_range(slot.source).may_be_nan for slot in layer.inputs)


def _guards_softmax(comparison: Layer) -> bool:
    """The expansion of such a guard has a note of its own, for where it is not exact."""
    tested = tested_for_nan(comparison.output)
    return tested is not None and isinstance(tested.owner.kind, layers.Softmax)


def _is_computed_with(layer: Layer) -> bool:
    return any(not isinstance(reader.kind, layers.Output) for reader in layer.consumers)
