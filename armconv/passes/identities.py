"""Layers that change nothing."""

from __future__ import annotations

import numpy as np

from armconv import layers
from armconv.graph import DataType, Kind, TensorInfo
from armconv.layers import ActivationFunction, BinaryOperation
from armconv.layers.pooling import Pooling
from armconv.layers.slicing import Slicing
from armconv.rewrite import MatchContext, Replacement, rule
from armconv.runtime import encode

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
            single = set(kind.size) == set(kind.strides) == {1}
            return single and kind.algorithm is not layers.PoolingAlgorithm.L2
    return isinstance(kind, _IDENTITY_IF_UNCHANGED)


@rule(layers.Activation, layers.Transpose, Slicing, Pooling, *_IDENTITY_IF_UNCHANGED)
def drop_identity(context: MatchContext[Kind]) -> Replacement:
    return context.x if context.x.info == context.info and _only_copies(context.kind, context.info) else None


@rule(layers.ElementwiseBinary)
def drop_neutral_operand(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """x + 0, x - 0, x * 1, x / 1."""
    operation = context.kind.operation
    if operation in _NEUTRAL_ELEMENTS:
        commutes = operation in (BinaryOperation.Add, BinaryOperation.Mul)
        for x, other in (context.inputs, context.inputs[::-1])[: 1 + commutes]:
            if x.info == context.info and other.is_filled_with(_NEUTRAL_ELEMENTS[operation]):
                return x
    return None


@rule(layers.Cast)
def cancel_inverse_casts(context: MatchContext[layers.Cast]) -> Replacement:
    """Only where the type in between holds every value."""
    if not isinstance(context.x.kind, layers.Cast) or (source := context.x.operands[0]).info != context.info:
        return None
    widened = np.can_cast(source.dtype.numpy, context.x.dtype.numpy) or source.dtype is DataType.Boolean
    return source if widened else None


RULES = (drop_identity, drop_neutral_operand, cancel_inverse_casts)
