"""Normalizations. RMS normalization is a function, and expands.

ONNX's functions for the others take the variance as a difference of squares, which in float32 loses all its digits
when the mean is large.
"""

from __future__ import annotations

import math

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.layers import DataLayout, PoolingAlgorithm
from armconv.ir.lowering import Tensor, arithmetic, pooling, reduction
from armconv.parsers.onnx.op import OnnxOp, operator


@operator("BatchNormalization")
def batch_normalization(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    is_test: int = 1,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """Normalize each channel with stored statistics. Without `spatial`, each element has its own."""
    # Every output after the first is a statistic of training.
    training = training_mode or not is_test or any(op.outputs[1:])
    require(not training, "it is in training mode; export the model for inference")
    channels = x.reshape([x.shape[0], -1]) if not spatial or x.rank == 1 else x
    mean, variance, scale, bias = (_per_channel(channels, each) for each in (mean, variance, scale, bias))
    return reduction.batch_norm(channels, 1, mean, variance, scale, bias, epsilon).reshape(x.shape)


def _per_channel(x: Tensor, values: Tensor) -> Tensor:
    require(values.size == x.shape[1], f"{values.size} values do not fit the channels of {list(x.shape)}")
    return values.reshape([-1])


@operator("InstanceNormalization")
def instance_normalization(op: OnnxOp, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Normalize each channel of each image with its own statistics."""
    standard = reduction.standardize(x, range(2, x.rank), epsilon)
    return reduction.scale_channels(standard, 1, _per_channel(x, scale), _per_channel(x, bias))


@operator("GroupNormalization")
def group_normalization(
    op: OnnxOp, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Normalize each group of channels. The scale and the bias are for each channel, or before opset 21 each group."""
    fits = x.rank > 1 and num_groups > 0 and x.shape[1] % num_groups == 0
    require(fits, f"the channels of {list(x.shape)} do not make {num_groups} groups")
    standard = reduction.standardize(x.reshape([x.shape[0], num_groups, -1]), [2], epsilon)
    if scale.size != num_groups:
        standard = standard.reshape(x.shape)
    scaled = reduction.scale_channels(standard, 1, _per_channel(standard, scale), _per_channel(standard, bias))
    return scaled.reshape(x.shape)


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(op: OnnxOp, x: Tensor, *, axes: tuple[int, ...] = (0, 2, 3)) -> Tensor:
    """(x - mean) / (deviation + 1e-9) over the axes."""
    centred = reduction.centre(x, axes, twice=True)
    deviation = arithmetic.sqrt(reduction.mean(arithmetic.square(centred), axes))
    return centred / arithmetic.linear(deviation, 1, 1e-9)


def normalize_layer(
    x: Tensor, axis: int, epsilon: float, scale: Tensor, bias: Tensor | None, centred: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Layer normalization over the axes from `axis` on, with ONNX's other outputs: the mean and 1 / deviation."""
    axes = range(x.axis(axis), x.rank)
    mean = reduction.mean(x, axes)
    inverse_deviation = reduction.inverse_rms(x - mean if centred else x, axes, epsilon)
    return reduction.layer_norm(x, axes, epsilon, scale, bias, centred), mean, inverse_deviation


# ONNX Runtime has it before opset 17 too.
@operator("LayerNormalization")
def layer_normalization(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    """Normalize over the axes from `axis` on, then scale and shift."""
    return normalize_layer(x, axis, epsilon, scale, bias, centred=True)


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    op: OnnxOp, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    """ONNX Runtime's RMS normalization, whose second output is 1 / RMS."""
    normalized, _, inverse_rms = normalize_layer(x, axis, epsilon, scale, None, centred=False)
    return normalized, inverse_rms


@operator("LRN")
def local_response_normalization(
    op: OnnxOp, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    """Normalize across neighbouring channels. Arm NN's layer takes only odd sizes, so an even one is a pool."""
    require(size > 0, f"its size must be positive, not {size}")
    image = x if x.rank == 4 else x.reshape([*x.shape[:2], 1, math.prod(x.shape[2:])])
    if size % 2:
        kind = layers.Normalization(min(size, 2 * x.shape[1] + 1), alpha / size, beta, bias, layout=DataLayout.NCHW)
        return image.apply(kind).reshape(x.shape)
    squares = arithmetic.square(x).reshape([*x.shape[:2], -1])
    average = pooling.pool(
        squares, PoolingAlgorithm.Average, [size], pads=[(size // 2 - 1, size // 2)], count_padding=True
    )
    return x * arithmetic.power(arithmetic.linear(average, alpha, bias), -beta).reshape(x.shape)


@operator("LpNormalization")
def lp_normalization(op: OnnxOp, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """Divide x by its L1 or L2 norm along an axis."""
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    total = reduction.reduce_sum(arithmetic.absolute(x) if p == 1 else arithmetic.square(x), [axis])
    # Where the norm is zero, so is the result.
    return x / arithmetic.maximum(total if p == 1 else arithmetic.sqrt(total), arithmetic.FLOAT_TINY)


@operator("ImageScaler")
def image_scaler(op: OnnxOp, x: Tensor, *, bias: tuple[float, ...] = (), scale: float = 1.0) -> Tensor:
    """scale * x, plus a bias for each channel. Only early opsets have it."""
    shift = _per_channel(x, op.builder.constant(bias)) if bias else None
    return reduction.scale_channels(arithmetic.linear(x, scale), 1, None, shift)


@operator("Affine")
def affine(op: OnnxOp, x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    """alpha * x + beta. Only early opsets have it."""
    return arithmetic.linear(x, alpha, beta)
