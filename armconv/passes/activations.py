"""Recognises activations that a model spells out in float, and puts them where a backend can fuse them."""

from __future__ import annotations

import math

import numpy as np

from armconv import layers
from armconv.graph import Array, DataType, Kind
from armconv.layers import ActivationFunction as Function
from armconv.layers import BinaryOperation
from armconv.layers.convolution import Weighted
from armconv.lowering import Tensor, arithmetic
from armconv.passes.weights import as_affine
from armconv.rewrite import MatchContext, Replacement, rule

_MAX_PRELU_DEPTH = 6


def _is_float32(context: MatchContext[Kind]) -> bool:
    return context.info.dtype is DataType.Float32


def _linear_parts(x: Tensor) -> tuple[Tensor, float, float]:
    """The input, slope and shift of an unshared Linear layer; any other tensor is itself with slope 1."""
    match x.single_use_producer(layers.Activation):
        case layers.Activation(Function.Linear, a, b):
            return x.operands[0], a, b
    return x, 1.0, 0.0


def _clamp_bounds(x: Tensor) -> tuple[float, float] | None:
    clamp = x.single_use_producer(layers.Activation)
    return clamp.bounds if clamp else None


def _both_orders(context: MatchContext[Kind]) -> tuple[list[Tensor], list[Tensor]]:
    return context.inputs, context.inputs[::-1]


def _ends_hard_swish(x: Tensor, divisor: float) -> bool:
    source = _linear_parts(x)[0].kind
    return (
        divisor == 6
        and isinstance(source, layers.Activation)
        and (source.function is Function.HardSwish or source.bounds == (0, 6))
    )


@rule(layers.ElementwiseBinary)
def scalar_operand_as_activation(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    x, scalar = context.inputs[::-1] if context.x.is_constant else context.inputs
    if not (_is_float32(context) and scalar.is_constant and scalar.size == 1 and x.shape == context.info.shape):
        return None
    number = scalar.item()
    # A clamp is finite on both sides, so it would turn an infinity of x into the largest float.
    if (
        context.kind.operation is BinaryOperation.Maximum
        and (number == 0 or _clamp_bounds(x))
        and math.isfinite(number)
    ):
        return arithmetic.clip(x, low=number)
    if context.kind.operation is BinaryOperation.Minimum and _clamp_bounds(x) and math.isfinite(number):
        return arithmetic.clip(x, high=number)
    # A rounded reciprocal can put a whole quotient just under its value, where a later Floor would show it.
    inexact = context.kind.operation is BinaryOperation.Div and abs(math.frexp(number)[0]) != 0.5
    if (affine := as_affine(context)) is None or (inexact and not _ends_hard_swish(x, number)):
        return None
    return arithmetic.linear(x, affine[1].item(), affine[2].item())


@rule(layers.Activation)
def merge_linears(context: MatchContext[layers.Activation]) -> Replacement:
    """Not across a shift: adding and then subtracting a large number is how some models round."""
    x, slope, shift = _linear_parts(context.x)
    if context.kind.function is not Function.Linear or x is context.x or shift or not _is_float32(context):
        return None
    product = slope * context.kind.a
    if not all(1e-15 < abs(factor) < 1e15 for factor in (slope, context.kind.a)):
        return None
    return arithmetic.linear(x, 1 if math.isclose(product, 1, rel_tol=1e-7) else product, context.kind.b)


@rule(layers.Activation)
def merge_clamps(context: MatchContext[layers.Activation]) -> Replacement:
    outer = context.kind.bounds
    if outer is None or not _is_float32(context):
        return None
    if inner := _clamp_bounds(context.x):
        return arithmetic.clip(context.x.operands[0], *(min(max(bound, outer[0]), outer[1]) for bound in inner))
    if (
        minimum := context.x.single_use_producer(layers.ElementwiseBinary)
    ) and minimum.operation is BinaryOperation.Minimum:
        x, limit = context.x.operands
        if limit.is_constant and limit.size == 1 and x.shape == context.info.shape and limit.item() >= outer[0]:
            return arithmetic.clip(x, outer[0], min(limit.item(), outer[1]))
    return None


@rule(layers.ElementwiseBinary)
def recognise_hard_swish(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """x * clip(a x + 3a, 0, 6a) = 6a * hard_swish(x), with any factor on either side."""
    if context.kind.operation is not BinaryOperation.Mul or not _is_float32(context):
        return None
    for left, right in _both_orders(context):
        (x, left_factor, left_shift), (gate, right_factor, right_shift) = _linear_parts(left), _linear_parts(right)
        if left_shift or right_shift or (bounds := _clamp_bounds(gate)) is None:
            continue
        source, slope, shift = _linear_parts(gate.operands[0])
        if source.slot is x.slot and slope > 0 and np.allclose([shift, *bounds], [3 * slope, 0, 6 * slope], 1e-6, 0):
            factor = 6 * slope * left_factor * right_factor
            swish = arithmetic.activation(x, Function.HardSwish)
            return swish if math.isclose(factor, 1, rel_tol=1e-6) else arithmetic.linear(swish, factor)
    return None


@rule(layers.ElementwiseBinary, layers.Prelu)
def recognise_leaky_relu(context: MatchContext[Kind]) -> Replacement:
    """max(x, a x) for a slope up to 1, and a Prelu with one slope."""
    if not _is_float32(context):
        return None
    if isinstance(context.kind, layers.ElementwiseBinary):
        for x, scaled in _both_orders(context) if context.kind.operation is BinaryOperation.Maximum else ():
            source, slope, shift = _linear_parts(scaled)
            if source.slot is x.slot and not shift and 0 < slope < 1:
                return arithmetic.activation(x, Function.LeakyReLu, slope)
        return None
    x, alpha = context.inputs
    if alpha.is_constant and x.shape == context.info.shape and alpha.is_filled_with(slope := alpha.value.flat[0]):
        return arithmetic.activation(x, Function.LeakyReLu, slope)
    return None


def _is_abs_of(tensor: Tensor, x: Tensor) -> bool:
    match tensor.kind:
        case layers.Activation(Function.Abs) | layers.ElementwiseUnary(layers.UnaryOperation.Abs):
            return tensor.operands[0].slot is x.slot
    return False


def _multiple_of_negative_part(tensor: Tensor, x: Tensor, depth: int = _MAX_PRELU_DEPTH) -> Array | float | None:
    """The constant c for which the tensor is c * min(x, 0)."""
    if tensor.is_shared or not depth:
        return None
    operands = tensor.operands
    factor: Array | float
    match tensor.kind:
        case layers.Activation(Function.ReLu):
            source, slope, shift = _linear_parts(operands[0])
            negated = (
                isinstance(source.kind, layers.ElementwiseUnary) and source.kind.operation is layers.UnaryOperation.Neg
            )
            source, slope = (source.operands[0], -slope) if negated else (source, slope)
            return slope if source.slot is x.slot and slope < 0 and not shift else None
        case layers.Activation(Function.BoundedReLu, 0, lowest) if lowest <= -arithmetic.FLOAT_MAX:
            return 1.0 if operands[0].slot is x.slot else None
        case layers.ElementwiseBinary(BinaryOperation.Minimum):
            found = any(a.slot is x.slot and b.is_filled_with(0) for a, b in (operands, operands[::-1]))
            return 1.0 if found and tensor.shape == x.shape else None
        case layers.ElementwiseBinary(BinaryOperation.Sub):
            return 2.0 if operands[0].slot is x.slot and _is_abs_of(operands[1], x) else None
        case layers.Activation(Function.Linear, slope, 0):
            inner, factor = operands[0], slope
        case layers.ElementwiseBinary(BinaryOperation.Mul) if any(operand.is_constant for operand in operands):
            inner, constant = sorted(operands, key=lambda operand: operand.is_constant)
            factor = constant.value
        case _:
            return None
    multiple = _multiple_of_negative_part(inner, x, depth - 1)
    return None if multiple is None else multiple * factor


@rule(layers.ElementwiseBinary)
def recognise_prelu(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """relu(x) + alpha * min(x, 0), however the second term is written."""
    adds = context.kind.operation is BinaryOperation.Add
    if not _is_float32(context) or not (adds or context.kind.operation is BinaryOperation.Sub):
        return None
    for positive, negative in _both_orders(context)[: 1 + adds]:
        if _clamp_bounds(positive) == (0, math.inf):
            x = positive.operands[0]
            if (alpha := _multiple_of_negative_part(negative, x)) is not None:
                return arithmetic.prelu(x, alpha if adds else -alpha)
    return None


@rule(layers.Activation)
def activate_before_reshaping(context: MatchContext[layers.Activation]) -> Replacement:
    """A backend fuses an activation only into the layer right before it."""
    if not context.x.single_use_producer(layers.Reshape) or not (product := context.x.operands[0]).single_use_producer(
        Weighted
    ):
        return None
    return context.rebuild(product).reshape(context.info.shape)


RULES = (
    scalar_operand_as_activation,
    merge_linears,
    merge_clamps,
    recognise_hard_swish,
    recognise_leaky_relu,
    recognise_prelu,
    activate_before_reshaping,
)
