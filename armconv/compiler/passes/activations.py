"""Recognises activations that a model spells out in float, and puts them where a backend can fuse them."""

from __future__ import annotations

import math

import numpy as np

from armconv.compiler.passes.polynomials import ScalarAffine
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Kind
from armconv.ir.layers import ActivationFunction as Function
from armconv.ir.layers import BinaryOperation
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering import Tensor, arithmetic, matching
from armconv.ir.rewrite import MatchContext, Replacement, operand_orders, rule

_MAX_PRELU_DEPTH = 6
# The product of two slopes within this range is far from float32's overflow and underflow.
_MIN_SLOPE, _MAX_SLOPE = 1e-15, 1e15


def _as_linear(tensor: Tensor) -> ScalarAffine:
    """Look through a Linear layer with one reader. Any other tensor is itself, with slope 1."""
    match tensor.single_use_producer(layers.Activation):
        case layers.Activation(Function.Linear, slope, shift):
            return ScalarAffine(tensor.operands[0], slope, shift)
    return ScalarAffine(tensor, 1.0, 0.0)


def _clamp_bounds(x: Tensor) -> tuple[float, float] | None:
    """The bounds of the clamp that computes x, if it has no other reader."""
    clamp = x.single_use_producer(layers.Activation)
    return clamp.bounds if clamp else None


def _is_float32(context: MatchContext[Kind]) -> bool:
    return context.info.dtype is DataType.Float32


def _is_power_of_two(number: float) -> bool:
    mantissa, _ = math.frexp(number)
    return abs(mantissa) == 0.5


@rule(layers.ElementwiseBinary)
def scalar_operand_as_activation(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace arithmetic with one number by a Linear activation, and its minimum or maximum by a clamp."""
    x, scalar = context.inputs[::-1] if context.x.has_value else context.inputs
    if not (_is_float32(context) and scalar.has_value and scalar.size == 1 and x.shape == context.info.shape):
        return None
    operation = context.kind.operation
    number = scalar.item()
    # A clamp is finite on both sides, so it would turn an infinity of x into the largest float.
    may_clamp = _clamp_bounds(x) is not None and math.isfinite(number)
    if operation is BinaryOperation.Maximum and (may_clamp or number == 0):
        return arithmetic.clip(x, low=number)
    if operation is BinaryOperation.Minimum and may_clamp:
        return arithmetic.clip(x, high=number)
    if operation is BinaryOperation.Div and not _is_power_of_two(number):
        return None
    affine = matching.affine(context.layer.output)
    if affine is None:
        return None
    return arithmetic.linear(x, affine.scale.item(), affine.shift.item())


@rule(layers.ElementwiseBinary, changes_rounding=True)
def divide_hard_swish(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace the division by 6 in a hard swish with a Linear activation, which `recognise_hard_swish` knows."""
    x, divisor = context.inputs
    if (
        context.kind.operation is not BinaryOperation.Div
        or not _is_float32(context)
        or matching.scalar(divisor.slot) != 6
    ):
        return None
    producer = _as_linear(x).x.kind
    if x.shape != context.info.shape or not isinstance(producer, layers.Activation):
        return None
    is_hard_swish = producer.function is Function.HardSwish or producer.bounds == (0, 6)
    return arithmetic.linear(x, 1 / 6) if is_hard_swish else None


@rule(layers.Activation)
def merge_exact_linears(context: MatchContext[layers.Activation]) -> Replacement:
    """Replace two consecutive Linear activations with one, if one of them only multiplies by a power of two."""
    outer = context.kind
    outer_is_exact = _is_power_of_two(outer.a) and not outer.b
    return _merged_linears(context) if outer_is_exact or _is_power_of_two(_as_linear(context.x).slope) else None


@rule(layers.Activation, changes_rounding=True)
def merge_linears(context: MatchContext[layers.Activation]) -> Replacement:
    """Replace any other two consecutive Linear activations with one, which rounds once instead of twice."""
    return _merged_linears(context)


def _merged_linears(context: MatchContext[layers.Activation]) -> Tensor | None:
    outer = context.kind
    inner = _as_linear(context.x)
    if outer.function is not Function.Linear or inner.x is context.x or not _is_float32(context):
        return None
    # Adding and then subtracting a large number is how some models round.
    if inner.shift:
        return None
    if not all(_MIN_SLOPE < abs(slope) < _MAX_SLOPE for slope in (inner.slope, outer.a)):
        return None
    slope = inner.slope * outer.a
    return arithmetic.linear(inner.x, 1 if math.isclose(slope, 1, rel_tol=1e-7) else slope, outer.b)


@rule(layers.Activation)
def merge_clamps(context: MatchContext[layers.Activation]) -> Replacement:
    """Replace a clamp of a clamp, or of a minimum with one number, by a single clamp."""
    if context.kind.bounds is None or not _is_float32(context):
        return None
    low, high = context.kind.bounds
    inner_bounds = _clamp_bounds(context.x)
    if inner_bounds:
        merged = [min(max(bound, low), high) for bound in inner_bounds]
        return arithmetic.clip(context.x.operands[0], *merged)
    producer = context.x.single_use_producer(layers.ElementwiseBinary)
    if producer and producer.operation is BinaryOperation.Minimum:
        x, limit = context.x.operands
        if limit.has_value and limit.size == 1 and x.shape == context.info.shape and limit.item() >= low:
            return arithmetic.clip(x, low, min(limit.item(), high))
    return None


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_hard_swish(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace x * clip(a x + 3a, 0, 6a), with any factor on either side, by 6a * hard_swish(x)."""
    if context.kind.operation is not BinaryOperation.Mul or not _is_float32(context):
        return None
    for left, right in operand_orders(context.inputs):
        value = _as_linear(left)
        gate = _as_linear(right)
        bounds = _clamp_bounds(gate.x)
        if value.shift or gate.shift or bounds is None:
            continue
        source, slope, shift = _as_linear(gate.x.operands[0])
        if source.slot is not value.x.slot or slope <= 0:
            continue
        if np.allclose([shift, *bounds], [3 * slope, 0, 6 * slope], rtol=1e-6, atol=0):
            factor = 6 * slope * value.slope * gate.slope
            swish = arithmetic.activation(value.x, Function.HardSwish)
            return swish if math.isclose(factor, 1, rel_tol=1e-6) else arithmetic.linear(swish, factor)
    return None


@rule(layers.ElementwiseBinary, layers.Prelu)
def recognise_leaky_relu(context: MatchContext[Kind]) -> Replacement:
    """Replace max(x, a x) for a slope between 0 and 1, or a Prelu with a single slope, by a LeakyReLu."""
    if not _is_float32(context):
        return None
    match context.kind:
        case layers.ElementwiseBinary(BinaryOperation.Maximum):
            for x, scaled in operand_orders(context.inputs):
                source, slope, shift = _as_linear(scaled)
                if source.slot is x.slot and not shift and 0 < slope < 1:
                    return arithmetic.activation(x, Function.LeakyReLu, slope)
        case layers.Prelu():
            x, alpha = context.inputs
            if alpha.has_value and x.shape == context.info.shape and alpha.is_filled_with(alpha.value.flat[0]):
                return arithmetic.activation(x, Function.LeakyReLu, alpha.value.flat[0])
    return None


def _is_abs_of(tensor: Tensor, x: Tensor) -> bool:
    match tensor.kind:
        case layers.Activation(Function.Abs) | layers.ElementwiseUnary(layers.UnaryOperation.Abs):
            return tensor.operands[0].slot is x.slot
    return False


def _negative_slope(tensor: Tensor, x: Tensor) -> float | None:
    """The constant c below 0 for which the tensor is c * x."""
    source, slope, shift = _as_linear(tensor)
    match source.kind:
        case layers.ElementwiseUnary(layers.UnaryOperation.Neg):
            source = source.operands[0]
            slope = -slope
    return slope if source.slot is x.slot and slope < 0 and not shift else None


def _multiple_of_negative_side(tensor: Tensor, x: Tensor, depth: int = _MAX_PRELU_DEPTH) -> Array | float | None:
    """The constant c for which the tensor is c * min(x, 0)."""
    if tensor.is_shared or not depth:
        return None
    operands = tensor.operands
    factor: Array | float
    match tensor.kind:
        case layers.Activation(Function.ReLu):
            return _negative_slope(operands[0], x)
        case layers.Activation(Function.BoundedReLu, 0, lowest) if lowest <= -arithmetic.FLOAT_MAX:
            return 1.0 if operands[0].slot is x.slot else None
        case layers.ElementwiseBinary(BinaryOperation.Minimum):
            found = any(a.slot is x.slot and b.is_filled_with(0) for a, b in operand_orders(operands))
            return 1.0 if found and tensor.shape == x.shape else None
        case layers.ElementwiseBinary(BinaryOperation.Sub):
            return 2.0 if operands[0].slot is x.slot and _is_abs_of(operands[1], x) else None
        case layers.Activation(Function.Linear, slope, 0):
            inner = operands[0]
            factor = slope
        case layers.ElementwiseBinary(BinaryOperation.Mul) if any(operand.has_value for operand in operands):
            inner, constant = sorted(operands, key=lambda operand: operand.has_value)
            factor = constant.value
        case _:
            return None
    multiple = _multiple_of_negative_side(inner, x, depth - 1)
    return None if multiple is None else multiple * factor


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_prelu(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace relu(x) + alpha * min(x, 0), however the second term is written, by a Prelu."""
    operation = context.kind.operation
    if not _is_float32(context) or operation not in (BinaryOperation.Add, BinaryOperation.Sub):
        return None
    is_sum = operation is BinaryOperation.Add
    for positive, negative in operand_orders(context.inputs, commutative=is_sum):
        if _clamp_bounds(positive) != (0, math.inf):
            continue
        x = positive.operands[0]
        alpha = _multiple_of_negative_side(negative, x)
        if alpha is not None:
            return arithmetic.prelu(x, alpha if is_sum else -alpha)
    return None


@rule(layers.Activation)
def activate_before_reshaping(context: MatchContext[layers.Activation]) -> Replacement:
    """Move an activation in front of a Reshape, as a backend fuses it only into the layer right before it."""
    if not context.x.single_use_producer(layers.Reshape):
        return None
    product = context.x.operands[0]
    if not product.single_use_producer(Weighted):
        return None
    return context.rebuild(product).reshape(context.info.shape)
