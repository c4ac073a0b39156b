"""Recognises GELU, SiLU and normalizations that a model spells out, and gives each its one exact form."""

from __future__ import annotations

import math

from armconv.compiler.passes.polynomials import as_polynomial, as_scalar_affine, has_coefficients, is_about
from armconv.ir import layers
from armconv.ir.graph import DataType, OutputSlot
from armconv.ir.layers import ActivationFunction, BinaryOperation, MathOperation, UnaryOperation
from armconv.ir.layers.composites import GELU_CUBIC, GELU_SLOPE
from armconv.ir.lowering import Tensor, arithmetic, matching, reduction
from armconv.ir.lowering.matching import Normalizer
from armconv.ir.rewrite import MatchContext, Replacement, operand_orders, rule

_SQRT_HALF = math.sqrt(0.5)


def _is_float32(context: MatchContext[layers.ElementwiseBinary], operation: BinaryOperation) -> bool:
    return context.kind.operation is operation and context.info.dtype is DataType.Float32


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


def _standardization(normalizer: Normalizer) -> tuple[OutputSlot, layers.Standardize] | None:
    """The x whose variance or mean square the normalizer is, and the layer that divides x by its root."""
    squares, axes, epsilon = normalizer
    if difference := matching.binary(squares, BinaryOperation.SqDiff):
        x, mean = difference
        return (x, layers.Standardize(axes, epsilon)) if matching.mean_of(mean) == (x, axes) else None
    deviation = matching.square_of(squares)
    if deviation is None:
        return None
    uncentred = matching.centred_of(deviation, axes)
    return uncentred or deviation, layers.Standardize(axes, epsilon, centred=uncentred is not None)


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_normalization(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace (x - mean) / sqrt(variance + epsilon), or x / sqrt(mean(x * x) + epsilon), by a Standardize."""
    if context.info.dtype is not DataType.Float32:
        return None
    for deviation, normalizer in matching.normalizations(context.layer.output):
        found = _standardization(normalizer)
        if found is None:
            continue
        x, kind = found
        if x is (matching.centred_of(deviation, kind.axes) if kind.centred else deviation):
            return context.x.at(x).apply(kind)
    return None


@rule(layers.ElementwiseBinary, changes_rounding=True)
def recognise_normalization_by_moments(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace x * s + (beta - mean * s), with s = gamma / sqrt(variance + epsilon), as TensorFlow writes it."""
    if not _is_float32(context, BinaryOperation.Add):
        return None
    for scaled, offset in operand_orders(context.inputs):
        difference = matching.binary(offset.slot, BinaryOperation.Sub)
        scaled_mean = matching.binary(difference[1], BinaryOperation.Mul) if difference else None
        product = matching.binary(scaled.slot, BinaryOperation.Mul)
        if not product or not difference or not scaled_mean:
            continue
        for x, scale in operand_orders(product):
            found = _gamma_and_standardization(scaled.at(scale), x)
            if found is None:
                continue
            gamma, kind = found
            pairs = operand_orders(scaled_mean)
            if any(other is scale and matching.mean_of(mean) == (x, kind.axes) for mean, other in pairs):
                return reduction.layer_norm(scaled.at(x), kind.axes, kind.epsilon, gamma, scaled.at(difference[0]))
    return None


def _gamma_and_standardization(scale: Tensor, x: OutputSlot) -> tuple[Tensor, layers.Standardize] | None:
    """If the scale is gamma / sqrt(variance + epsilon) of x: gamma, and the layer that standardizes x."""
    is_product = matching.has_operation(scale.layer, BinaryOperation.Mul)
    for gamma, inverse in operand_orders(scale.operands if is_product else [scale.constant_like(1), scale]):
        normalizer = matching.normalizer(matching.rsqrt_of(inverse.slot))
        found = _standardization(normalizer) if normalizer else None
        if found and found[0] is x and found[1].centred:
            return gamma, found[1]
    return None


RULES = (recognise_gelu, recognise_sigmoid, recognise_normalization, recognise_normalization_by_moments)
