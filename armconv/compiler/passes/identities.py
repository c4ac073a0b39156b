"""Removes layers that change nothing."""

from __future__ import annotations

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Kind, TensorInfo
from armconv.ir.layers import ActivationFunction, BinaryOperation
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.slicing import Slicing
from armconv.ir.rewrite import MatchContext, Replacement, operand_orders, rule
from armconv.ir.runtime import encode

_NEUTRAL_ELEMENTS = {BinaryOperation.Add: 0, BinaryOperation.Sub: 0, BinaryOperation.Mul: 1, BinaryOperation.Div: 1}
# With the same tensor info in and out, these can only copy.
_IDENTITY_IF_UNCHANGED = (
    layers.Reshape,
    layers.Pad,
    layers.Tile,
    layers.Cast,
    layers.Quantize,
    layers.Concat,
    layers.Resize,
    layers.Reduce,
)


def saturation_implies(bounds: tuple[float, float], info: TensorInfo) -> bool:
    """Whether encoding as `info` already clamps to these bounds."""
    if not info.dtype.is_quantized:
        return False
    limits = np.iinfo(info.dtype.numpy)
    return bool(encode(np.array(bounds, np.float32), info).tolist() == [limits.min, limits.max])


def _only_copies(kind: Kind, info: TensorInfo) -> bool:
    """Whether a layer of this kind is the identity, given that its input and output both have this info."""
    match kind:
        case layers.Activation(ActivationFunction.Linear, a, b):
            return (a, b) == (1, 0)
        case layers.Activation():
            return kind.bounds is not None and saturation_implies(kind.bounds, info)
        case layers.Transpose():
            return kind.axes == tuple(range(info.rank))
        case Slicing():
            return kind.ranges(info.shape) == list(map(range, info.shape))
        case Pooling():
            is_one_cell = set(kind.size) == set(kind.strides) == {1}
            return is_one_cell and kind.algorithm is not layers.PoolingAlgorithm.L2
    return isinstance(kind, _IDENTITY_IF_UNCHANGED)


@rule(layers.Activation, layers.Transpose, Slicing, Pooling, *_IDENTITY_IF_UNCHANGED)
def drop_identity(context: MatchContext[Kind]) -> Replacement:
    """Remove a layer whose output equals its input."""
    return context.x if context.x.info == context.info and _only_copies(context.kind, context.info) else None


@rule(layers.ElementwiseBinary)
def drop_neutral_operand(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace x + 0, x - 0, x * 1 and x / 1 with x."""
    operation = context.kind.operation
    if operation not in _NEUTRAL_ELEMENTS:
        return None
    commutative = operation in (BinaryOperation.Add, BinaryOperation.Mul)
    for x, other in operand_orders(context.inputs, commutative):
        if x.info == context.info and other.is_filled_with(_NEUTRAL_ELEMENTS[operation]):
            return x
    return None
