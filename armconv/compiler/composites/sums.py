"""Expansions of running sums, recurrences and normalizations."""

from __future__ import annotations

import numpy as np

from armconv.ir import layers
from armconv.ir.lowering import Tensor, matrices, recurrent, reduction
from armconv.ir.lowering.sensitivity import is_blurred
from armconv.ir.lowering.value_ranges import value_range
from armconv.ir.rewrite import MatchContext, Replacement, rule

MAX_CUMSUM_MATRIX = 256


@rule(layers.CumSum)
def expand_cumsum(context: MatchContext[layers.CumSum]) -> Replacement:
    """Replace a CumSum with a scan or, if the terms are finite (0 * inf is NaN), with a product with a triangle."""
    x = context.x
    kind = context.kind
    axis = x.axis(kind.axis)
    length = x.shape[axis]
    if x.dtype.is_float and length <= MAX_CUMSUM_MATRIX and value_range(x.slot).is_finite:
        triangle = np.tri(length, k=-1 if kind.exclusive else 0, dtype=np.float32)
        weights = x.constant_like(triangle.T if kind.reverse else triangle)
        return matrices.fully_connected(x.move_axis(axis, -1), weights).move_axis(-1, axis)
    return reduction.scan(x, axis, Tensor.__add__, 0, kind.exclusive, kind.reverse)


@rule(layers.Standardize)
def expand_standardize(context: MatchContext[layers.Standardize]) -> Replacement:
    """Subtract the mean, and divide by the root of the mean square of the rest.

    The variance as a difference of squares would lose its digits when the mean is large.
    """
    kind = context.kind
    x = context.x
    if kind.centred:
        # Raw measurements can have any offset, and trained features have a moderate one.
        x = reduction.centre(x, kind.axes, twice=not is_blurred(x.slot))
    return x * reduction.inverse_rms(x, kind.axes, kind.epsilon)


@rule(layers.Gru)
def expand_gru(context: MatchContext[layers.Gru]) -> Replacement:
    """Unroll a GRU, as Arm NN has neither that nor a loop."""
    return recurrent.join_steps(recurrent.unroll_gru(context.kind, *context.inputs))
