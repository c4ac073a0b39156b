"""Folds constant arithmetic and transposes into the weights next to them."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Kind, Quantization
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.rules import inverse_permutation, replace_at
from armconv.ir.lowering import Tensor, matching, reduction
from armconv.ir.lowering.idioms import LARGE_OFFSET
from armconv.ir.lowering.matching import MIN_DIVISOR, Affine
from armconv.ir.lowering.sensitivity import is_blurred
from armconv.ir.rewrite import MatchContext, Replacement, rule

_MAX_WEIGHT = 1e30


def float32_affine(tensor: Tensor) -> Affine | None:
    """The tensor's layer as an affine function in float32. Unlike `matching.affine`, it takes a BatchNormalization."""
    kind = tensor.kind
    if tensor.dtype is not DataType.Float32:
        return None
    if not isinstance(kind, layers.BatchNormalization):
        return matching.affine(tensor.slot)
    x, *statistics = tensor.operands
    if not all(each.has_value and each.dtype is DataType.Float32 for each in statistics):
        return None
    mean, variance, beta, gamma = (each.value for each in statistics)
    scales, shifts = kind.scale_and_shift(mean, variance, beta, gamma)
    if np.abs(mean).max() >= LARGE_OFFSET or not np.isfinite([scales, shifts]).all():
        return None
    shape = kind.layout.join(1, (1, 1), -1)
    return Affine(x.slot, scales.reshape(shape), shifts.reshape(shape))


def per_channel(constant: Array, reshaped: Tensor, product: Tensor, channel_axis: int) -> Array | None:
    """A constant that broadcasts against the reshaped product, as a vector over the product's channels."""
    if constant.size == 1:
        return constant.reshape(1)
    shape = (1,) * (reshaped.rank - constant.ndim) + constant.shape
    if constant.size != product.shape[channel_axis] or constant.size not in shape:
        return None
    axis = shape.index(constant.size)
    is_aligned = math.prod(reshaped.shape[:axis]) == math.prod(product.shape[:channel_axis])
    return constant.ravel() if is_aligned else None


def _scale_channels(weights: Tensor, axis: int, factors: Array) -> Tensor:
    """The weights times a factor for each channel. Where that is possible, quantized ones only get other scales."""
    stored = weights.quantized_constant
    if stored is not None and stored.info.quantization.axis in (None, axis):
        old = stored.info.quantization
        scales = np.array(old.scales) * factors
        is_per_axis = scales.size > 1
        is_symmetric = stored.dtype.numpy == np.int8 and not old.offset
        if (is_symmetric or not is_per_axis) and ((scales > MIN_DIVISOR) & (scales < 1 / MIN_DIVISOR)).all():
            quantization = Quantization(scales, old.offset, axis if is_per_axis else None)
            info = stored.info.with_type(DataType.QSymmS8 if is_per_axis else stored.dtype, quantization)
            return weights.builder.constant(stored.value, info).apply(layers.Dequantize(), output=weights.info)
    return weights * factors.reshape(replace_at((1,) * weights.rank, axis, -1))


def may_overflow(weights: Tensor, factor: float = 1) -> bool:
    """Whether the weights, times the factor, are so large that a term of a sum may overflow where the sum would not."""
    if not weights.layer.is_constant:
        return False
    largest = _MAX_WEIGHT / factor
    # A NaN hides the other weights from max and min, so it must fail the comparison.
    return not -largest <= float(weights.value.min()) <= float(weights.value.max()) <= largest


@rule(layers.ElementwiseBinary, layers.Activation, layers.BatchNormalization, changes_rounding=True)
def fold_affine_into_weights(context: MatchContext[Kind]) -> Replacement:
    """Fold a scale and a shift into the weights before them: s * (W x + b) + t = (s W) x + (s b + t)."""
    reshaped = next((x for x in context.inputs if not x.has_value), context.x)
    product = reshaped.operands[0] if reshaped.single_use_producer(layers.Reshape) else reshaped
    kind = product.single_use_producer(Weighted)
    if kind is None:
        return None
    affine = float32_affine(context.result)
    if affine is None:
        return None
    x, weights, *bias = context.absorb(product)
    scale = per_channel(affine.scale, reshaped, product, kind.output_channel_axis)
    shift = per_channel(affine.shift, reshaped, product, kind.output_channel_axis)
    if scale is None or shift is None or not all(tensor.has_value for tensor in (weights, *bias)):
        return None
    if (scale != 1).any():
        if bias and np.abs(bias[0].value).max() >= LARGE_OFFSET and not is_blurred(product.slot):
            return None
        weights = _scale_channels(weights, kind.weights_output_axis, scale)
        if may_overflow(weights):
            return None
    if bias or shift.any():
        old_bias = bias[0].value.ravel() if bias else np.zeros(weights.shape[kind.weights_output_axis], np.float32)
        bias = [x.constant_like(old_bias * scale + shift)]
    folded = x.apply(dataclasses.replace(kind, bias_enabled=bool(bias)), weights, *bias)
    return folded.reshape(context.info.shape)


@rule(layers.BatchNormalization)
def batch_norm_as_affine(context: MatchContext[layers.BatchNormalization]) -> Replacement:
    """Replace a float32 BatchNormalization with a multiplication and an addition, which other rules know."""
    x, mean, variance, beta, gamma = context.inputs
    if any(tensor.dtype is not DataType.Float32 for tensor in context.inputs):
        return None
    axis = context.kind.layout.channel_axis
    return reduction.batch_norm_as_arithmetic(x, axis, mean, variance, gamma, beta, context.kind.eps)


@rule(layers.FullyConnected)
def fold_transpose_into_weights(context: MatchContext[layers.FullyConnected]) -> Replacement:
    """Replace a Transpose of the features before they are flattened by reordering the weights' columns."""
    flat, weights, *bias = context.inputs
    image = flat.operands[0] if flat.single_use_producer(layers.Reshape) else flat
    transpose = image.single_use_producer(layers.Transpose)
    if transpose is None or transpose.axes[0] != 0 or image.shape[0] != flat.shape[0] or not weights.has_value:
        return None
    rows = weights.move_axis(context.kind.weights_output_axis, 0)
    rows_as_images = rows.reshape([-1, *image.shape[1:]])
    reordered = rows_as_images.transpose(inverse_permutation(transpose.axes)).reshape(rows.shape)
    features = image.operands[0].reshape([flat.shape[0], -1])
    return context.rebuild(features, reordered, *bias, kind=dataclasses.replace(context.kind, transpose_weights=True))
