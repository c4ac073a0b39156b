"""Constant folding, for layers whose inputs became constant after they were built."""

from __future__ import annotations

from armconv.ir import layers
from armconv.ir.graph import Kind
from armconv.ir.rewrite import MatchContext, Replacement, rule


@rule(Kind)
def fold_constants(context: MatchContext[Kind]) -> Replacement:
    """Replace a layer that reads only constants with its result. Quantized weights stay behind their Dequantize."""
    if not context.inputs or not context.x.has_value:
        return None
    if len(context.layer.outputs) != 1 or not all(x.has_value for x in context.inputs):
        return None
    if isinstance(context.kind, layers.Dequantize) and context.x.info.is_scaled:
        return None
    folded = context.rebuild()
    return folded if folded.has_value else None
