"""Recognises GELU, SiLU and normalizations that a model spells out, and gives each its one exact form."""

from __future__ import annotations

import math

from armconv.compiler.passes.polynomials import as_polynomial, as_scalar_affine, has_coefficients, is_about, scalar_of
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import ActivationFunction, BinaryOperation, MathOperation, ReduceOperation, UnaryOperation
from armconv.ir.layers.composites import GELU_CUBIC, GELU_SLOPE
from armconv.ir.lowering import Tensor, arithmetic, reduction
from armconv.ir.rewrite import MatchContext, Replacement, operand_orders, rule

_SQRT_HALF = math.sqrt(0.5)


def _is_float32(context: MatchContext[layers.ElementwiseBinary], operation: BinaryOperation) -> bool:
    return context.kind.operation is operation and context.info.dtype is DataType.Float32


def _operands_of(tensor: Tensor, operation: BinaryOperation) -> list[Tensor] | None:
    is_match = isinstance(tensor.kind, layers.ElementwiseBinary) and tensor.kind.operation is operation
    return tensor.operands if is_match else None


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_gelu(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace x * Phi(x) by a Gelu, where Phi is written with Erf, Erfc, TanH or Sigmoid, wherever factors stand."""
    if not _is_float32(context, BinaryOperation.Mul):
        return None
    for left, right in operand_orders(context.inputs):
        value = as_scalar_affine(left)
        gate = as_scalar_affine(right)
        if value.shift or gate.x.is_shared or value.x.shape != context.info.shape:
            continue
        found = _multiple_of_phi(gate.x, gate.slope, gate.shift, value.x)
        if found is not None:
            multiple, is_approximate = found
            factor = multiple * value.slope
            return arithmetic.linear(arithmetic.gelu(value.x, is_approximate), 1 if is_about(factor, 1) else factor)
    return None


def _multiple_of_phi(function: Tensor, slope: float, shift: float, x: Tensor) -> tuple[float, bool] | None:
    """If slope * function + shift is c * Phi(x): c, and whether that is the tanh form of Phi."""

    def argument_is(*coefficients: float) -> bool:
        return has_coefficients(as_polynomial(function.operands[0], x), *coefficients)

    match function.kind:
        case layers.MathFunction(MathOperation.Erf) if is_about(slope, shift) and argument_is(0, _SQRT_HALF):
            return 2 * slope, False
        case layers.MathFunction(MathOperation.Erfc) if not shift and argument_is(0, -_SQRT_HALF):
            return 2 * slope, False
        case layers.Activation(ActivationFunction.TanH, 1, 1) if is_about(slope, shift):
            return (2 * slope, True) if argument_is(0, GELU_SLOPE / 2, 0, GELU_SLOPE / 2 * GELU_CUBIC) else None
        case layers.Activation(ActivationFunction.Sigmoid) if not shift:
            return (slope, True) if argument_is(0, GELU_SLOPE, 0, GELU_SLOPE * GELU_CUBIC) else None
    return None


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_sigmoid(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace a / (1 + exp(-x)) by a * sigmoid(x). With x for a, that is SiLU."""
    if not _is_float32(context, BinaryOperation.Div):
        return None
    numerator, denominator = context.inputs
    power, slope, shift = as_scalar_affine(denominator)
    if (slope, shift) != (1, 1) or power.single_use_producer(layers.ElementwiseUnary) is None:
        return None
    if power.kind != layers.ElementwiseUnary(UnaryOperation.Exp):
        return None
    (exponent,) = power.operands
    x, slope, shift = as_scalar_affine(exponent)
    # An offset stays where it is: multiplied out, a large one would cancel the digits of x.
    negated = arithmetic.linear(exponent, -1) if shift else arithmetic.linear(x, -slope)
    return numerator * arithmetic.sigmoid(negated)


def _mean_of(tensor: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """What the tensor is the mean of, and over which axes."""
    match tensor.kind:
        case layers.Reduce(ReduceOperation.Mean, keep_dims=True) as kind:
            (x,) = tensor.operands
            return x, tuple(kind.reduced_axes(x.rank))
    return None


def _before_centring(a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    """x, if a - b is x less its mean over these axes."""
    mean = _mean_of(b)
    return a if mean is not None and mean[0].slot is a.slot and mean[1] == axes else None


def _uncentred(deviation: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    operands = _operands_of(deviation, BinaryOperation.Sub)
    return _before_centring(operands[0], operands[1], axes) if operands else None


def _radicand(tensor: Tensor, is_inverse: bool) -> Tensor | None:
    """What the tensor is the square root of, or with `is_inverse` one over that."""
    match tensor.kind:
        case layers.ElementwiseUnary(UnaryOperation.Rsqrt) if is_inverse:
            return tensor.operands[0]
        case layers.ElementwiseBinary(BinaryOperation.Div) if is_inverse and scalar_of(tensor.operands[0]) == 1:
            return _radicand(tensor.operands[1], is_inverse=False)
        case layers.ElementwiseUnary(UnaryOperation.Sqrt) | layers.Activation(ActivationFunction.Sqrt) if (
            not is_inverse
        ):
            return tensor.operands[0]
    return None


def _standardization(scale: Tensor, is_inverse: bool) -> tuple[Tensor, layers.Standardize] | None:
    """If the tensor is sqrt(variance + epsilon) of some x, or one over that: x, and the layer that divides by it."""
    radicand = _radicand(scale, is_inverse)
    if radicand is None:
        return None
    variance, slope, epsilon = as_scalar_affine(radicand)
    mean = _mean_of(variance)
    if mean is None or slope != 1 or epsilon <= 0:
        return None
    squares, axes = mean
    match squares.kind:
        case layers.ElementwiseBinary(BinaryOperation.SqDiff):
            x = _before_centring(squares.operands[0], squares.operands[1], axes)
            return None if x is None else (x, layers.Standardize(axes, epsilon))
        case layers.Activation(ActivationFunction.Square) | layers.ElementwiseBinary(BinaryOperation.Mul):
            deviation = squares.operands[0]
            if deviation.slot is not squares.operands[-1].slot:
                return None
            x = _uncentred(deviation, axes)
            return x or deviation, layers.Standardize(axes, epsilon, centred=x is not None)
    return None


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_normalization(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace (x - mean) / sqrt(variance + epsilon), or x / sqrt(mean(x * x) + epsilon), by a Standardize."""
    is_product = _is_float32(context, BinaryOperation.Mul)
    if not is_product and not _is_float32(context, BinaryOperation.Div):
        return None
    for deviation, scale in operand_orders(context.inputs, commutative=is_product):
        found = _standardization(scale, is_inverse=is_product)
        if found is None:
            continue
        x, kind = found
        source = _uncentred(deviation, kind.axes) if kind.centred else deviation
        if source is not None and source.slot is x.slot:
            return x.apply(kind)
    return None


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_normalization_by_moments(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace x * s + (beta - mean * s), with s = gamma / sqrt(variance + epsilon), as TensorFlow writes it."""
    if not _is_float32(context, BinaryOperation.Add):
        return None
    for scaled, offset in operand_orders(context.inputs):
        product = _operands_of(scaled, BinaryOperation.Mul)
        difference = _operands_of(offset, BinaryOperation.Sub)
        scaled_mean = _operands_of(difference[1], BinaryOperation.Mul) if difference else None
        if not product or not difference or not scaled_mean:
            continue
        for x, scale in operand_orders(product):
            means = [mean for mean, other in operand_orders(scaled_mean) if other.slot is scale.slot]
            found = _gamma_and_standardization(scale)
            if means and found and found[1].slot is x.slot and _before_centring(x, means[0], found[2].axes):
                gamma, _, kind = found
                return reduction.layer_norm(x, kind.axes, kind.epsilon, gamma, difference[0])
    return None


def _gamma_and_standardization(scale: Tensor) -> tuple[Tensor, Tensor, layers.Standardize] | None:
    factors = _operands_of(scale, BinaryOperation.Mul) or [scale.constant_like(1), scale]
    for gamma, inverse in operand_orders(factors):
        found = _standardization(inverse, is_inverse=True)
        if found and found[1].centred:
            return gamma, *found
    return None


RULES = (recognise_gelu, recognise_sigmoid, recognise_normalization, recognise_normalization_by_moments)
