"""Rules that remove the reshapes, transposes and casts which other rules wrap round a layer.

Legalization needs them to be correct: only merging leaves no tensor of a rank or type that Arm NN lacks.
The optimizer uses them too.
"""

from __future__ import annotations

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.lowering import shaping
from armconv.ir.rewrite.rules import MatchContext, Replacement, rule


@rule(layers.Reshape)
def merge_reshapes(context: MatchContext[layers.Reshape]) -> Replacement:
    """Replace two consecutive Reshapes with one."""
    if not isinstance(context.x.kind, layers.Reshape):
        return None
    return context.x.operands[0].reshape(context.info.shape)


@rule(layers.Transpose)
def merge_transposes(context: MatchContext[layers.Transpose]) -> Replacement:
    """Replace two consecutive Transposes with one, or with none if they cancel."""
    first = context.x.kind
    if not isinstance(first, layers.Transpose):
        return None
    return context.x.operands[0].transpose(first.axes[axis] for axis in context.kind.axes)


@rule(layers.Transpose)
def transpose_as_reshape(context: MatchContext[layers.Transpose]) -> Replacement:
    """Replace a Transpose that moves only axes of size 1 with a Reshape."""
    if not shaping.keeps_order(context.x.shape, context.kind.axes):
        return None
    return context.x.reshape(context.info.shape)


@rule(layers.Cast)
def cancel_inverse_casts(context: MatchContext[layers.Cast]) -> Replacement:
    """Remove a Cast and the Cast back, if the type in between holds every value."""
    if not isinstance(context.x.kind, layers.Cast):
        return None
    source = context.x.operands[0]
    is_lossless = np.can_cast(source.dtype.numpy, context.x.dtype.numpy) or source.dtype is DataType.Boolean
    return source if is_lossless and source.info == context.info else None


RULES = (merge_reshapes, merge_transposes, transpose_as_reshape, cancel_inverse_casts)
