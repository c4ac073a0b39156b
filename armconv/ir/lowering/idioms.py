"""Recognises small groups of layers whose values obey more than each layer alone would show."""

from __future__ import annotations

import math

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, OutputSlot
from armconv.ir.layers import ActivationFunction, BinaryOperation, ComparisonOperation, ReduceOperation
from armconv.ir.lowering import matching

# From here on every float32 is a whole number.
WHOLE_FLOATS = 2.0**23
# As a bound, it can be taken off any larger float32 and added again. A power of two would make ties.
LARGEST_ODD_FLOAT = 2.0**24 - 1
# Adding less than this to a finite float32 cannot overflow.
MODERATE = 1e30
# An offset from this size on may cancel digits that matter, so it must be added just where the source adds it.
LARGE_OFFSET = 1000


def tested_for_nan(condition: OutputSlot) -> OutputSlot | None:
    """x, if the condition is x != x."""
    if condition.owner.kind != layers.Comparison(ComparisonOperation.NotEqual):
        return None
    a, b = matching.operands(condition.owner)
    return a if a is b else None


def is_excess_over_whole_floats(layer: Layer) -> bool:
    """Whether the layer is x - clip(x), with bounds so far out that every float beyond them is whole."""
    if not isinstance(layer.kind, layers.ElementwiseBinary) or layer.kind.operation is not BinaryOperation.Sub:
        return False
    x, clipped = matching.operands(layer)
    match clipped.owner.kind:
        case layers.Activation(ActivationFunction.BoundedReLu, high, low):
            return min(high, -low) >= WHOLE_FLOATS and matching.operands(clipped.owner)[0] is x
    return False


def subtracts_own_maximum(layer: Layer) -> bool:
    """Whether the layer, which is a subtraction, is x - max(x), as in a softmax."""
    x, peak = matching.operands(layer)
    match peak.owner.kind:
        case layers.Reduce(ReduceOperation.Max, keep_dims=True):
            return matching.operands(peak.owner)[0] is x
    return False


def constant_mask(scores: OutputSlot) -> tuple[OutputSlot, Array] | None:
    """If a constant masks the scores, by addition or selection: the unmasked scores, and where they are let through."""
    operands = matching.operands(scores.owner)
    match scores.owner.kind:
        case layers.ElementwiseBinary(BinaryOperation.Add) if scores.info.dtype is DataType.Float32:
            for unmasked, mask in (operands, operands[::-1]):
                if isinstance(mask.owner.kind, layers.Constant):
                    return unmasked, np.isfinite(mask.owner.kind.value)
        case layers.Select() if isinstance(operands[0].owner.kind, layers.Constant):
            condition = operands[0].owner.kind.value
            if matching.scalar(operands[1]) is not None:
                return operands[2], ~condition
            return operands[1], condition
    return None


def normalized_count(layer: Layer) -> int | None:
    """If the layer divides x by sqrt(mean(x * x) + epsilon), how many elements that mean is taken over."""
    for x, normalizer in matching.normalizations(layer.output):
        if matching.square_of(normalizer.squares) is x:
            return math.prod(x.info.shape[axis] for axis in normalizer.axes)
    return None
