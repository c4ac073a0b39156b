"""The expansion of a Remainder of integers."""

from __future__ import annotations

from armconv.armnn.precise import integer_division
from armconv.ir import layers
from armconv.ir.lowering import arithmetic
from armconv.ir.lowering.value_ranges import value_range
from armconv.ir.rewrite import MatchContext, Replacement, rule


@rule(layers.Remainder)
def expand_integer_remainder(context: MatchContext[layers.Remainder]) -> Replacement:
    """Compute an integer remainder from the quotient."""
    a, b = context.inputs
    if not a.dtype.is_integer:
        return None
    # The clamp changes nothing, but keeps the range known, which the layers after it rely on.
    known = value_range(context.layer.output)
    return arithmetic.clip(integer_division.remainder(a, b, context.kind.floored), known.low, known.high)
