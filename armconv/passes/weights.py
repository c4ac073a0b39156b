"""Folds constant arithmetic into the weights before it: s * (W x + b) + t = (s W) x + (s b + t)."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from armconv import layers
from armconv.graph import Array, DataType, Kind
from armconv.layers import ActivationFunction, BinaryOperation
from armconv.layers.convolution import Weighted
from armconv.layers.rules import inverse_permutation, replace_at
from armconv.lowering import Tensor, reduction
from armconv.rewrite import MatchContext, Replacement, rule

_ONE, _ZERO = np.ones((), np.float32), np.zeros((), np.float32)


def as_affine(context: MatchContext[Kind]) -> tuple[Tensor, Array, Array] | None:
    """x, scale and shift, if the layer computes x * scale + shift in float32 with finite constants."""
    if context.info.dtype is not DataType.Float32:
        return None
    match context.kind:
        case layers.Activation(ActivationFunction.Linear, a, b):
            x, scale, shift = context.x, _ONE * a, _ONE * b
        case layers.ElementwiseBinary(operation) if any(x.is_constant for x in context.inputs):
            constant_first = context.x.is_constant
            x, constant = context.inputs[::-1] if constant_first else context.inputs
            if operation is BinaryOperation.Add:
                scale, shift = _ONE, constant.value
            elif operation is BinaryOperation.Sub:
                scale, shift = (-_ONE, constant.value) if constant_first else (_ONE, -constant.value)
            elif operation is BinaryOperation.Mul:
                scale, shift = constant.value, _ZERO
            elif operation is BinaryOperation.Div and not constant_first and (np.abs(constant.value) > 1e-30).all():
                scale, shift = 1 / constant.value, _ZERO
            else:
                return None
        case _:
            return None
    fits = x.shape == context.info.shape and np.isfinite(scale).all() and np.isfinite(shift).all()
    return (x, np.asarray(scale), np.asarray(shift)) if fits else None


def _per_channel(constant: Array, seen: Tensor, product: Tensor, channel_axis: int) -> Array | None:
    """The constant as a vector over the product's channels. It broadcasts against `seen`, the product reshaped."""
    if constant.size == 1:
        return constant.reshape(1)
    shape = (1,) * (seen.rank - constant.ndim) + constant.shape
    if constant.size != product.shape[channel_axis] or constant.size not in shape:
        return None
    aligned = math.prod(seen.shape[: shape.index(constant.size)]) == math.prod(product.shape[:channel_axis])
    return constant.ravel() if aligned else None


@rule(layers.ElementwiseBinary, layers.Activation)
def fold_affine_into_weights(context: MatchContext[Kind]) -> Replacement:
    seen = next((x for x in context.inputs if not x.is_constant), context.x)
    product = seen.operands[0] if seen.single_use_producer(layers.Reshape) else seen
    kind = product.single_use_producer(Weighted)
    if kind is None or (affine := as_affine(context)) is None:
        return None
    x, weights, *bias = context.absorb(product)
    scale, shift = (_per_channel(constant, seen, product, kind.output_channel_axis) for constant in affine[1:])
    if scale is None or shift is None or not all(tensor.is_constant for tensor in (weights, *bias)):
        return None
    if (scale != 1).any():
        weights = weights * scale.reshape(replace_at((1,) * weights.rank, kind.weights_output_axis, -1))
    if bias or shift.any():
        old = bias[0].value.ravel() if bias else np.zeros(weights.shape[kind.weights_output_axis], np.float32)
        bias = [x.constant_like(old * scale + shift)]
    return x.apply(dataclasses.replace(kind, bias_enabled=bool(bias)), weights, *bias).reshape(context.info.shape)


@rule(layers.BatchNormalization)
def batch_norm_as_affine(context: MatchContext[layers.BatchNormalization]) -> Replacement:
    x, mean, variance, beta, gamma = context.inputs
    if any(tensor.dtype is not DataType.Float32 for tensor in context.inputs):
        return None
    return reduction.batch_norm(x, context.kind.layout.channel_axis, mean, variance, gamma, beta, context.kind.eps)


@rule(layers.FullyConnected)
def fold_transpose_into_weights(context: MatchContext[layers.FullyConnected]) -> Replacement:
    """A transposition of the features before they are flattened is the inverse one of the weights' columns."""
    flat, weights, *bias = context.inputs
    image = flat.operands[0] if flat.single_use_producer(layers.Reshape) else flat
    transpose = image.single_use_producer(layers.Transpose)
    if transpose is None or transpose.axes[0] != 0 or image.shape[0] != flat.shape[0] or not weights.is_constant:
        return None
    rows = weights.move_axis(context.kind.weights_output_axis, 0)
    rows = rows.reshape([-1, *image.shape[1:]]).transpose(inverse_permutation(transpose.axes)).reshape(rows.shape)
    kind = dataclasses.replace(context.kind, transpose_weights=True)
    return context.rebuild(image.operands[0].reshape([flat.shape[0], -1]), rows, *bias, kind=kind)


RULES = (fold_affine_into_weights, batch_norm_as_affine)
