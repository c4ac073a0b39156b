"""Constant folding, for layers whose inputs became constant after they were built."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.graph import Kind
from armconv.lowering.rewriting import Replacement, Site, rule


@rule(Kind)
def fold_constants(site: Site[Kind]) -> Replacement:
    if not site.inputs or len(site.layer.outputs) != 1 or not all(x.is_constant for x in site.inputs):
        return None
    if isinstance(site.kind, kinds.Dequantize) and site.x.info.is_scaled:
        return None
    folded = site.rebuild()
    return folded if folded.is_constant else None
