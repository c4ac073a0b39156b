"""Normalizations and reductions."""

from __future__ import annotations

from armconv import layers
from armconv.errors import require
from armconv.graph import DataType
from armconv.layers import DataLayout, NormalizationChannel, ReduceOperation
from armconv.lowering import Tensor, arithmetic, indexing, reduction, shaping
from armconv.parsers.caffe.layer import Layer, converts, flatten_from
from armconv.parsers.messages import enum_name


@converts("BatchNorm")
def batch_norm(layer: Layer, x: Tensor) -> Tensor:
    """The stored mean and variance are sums, which the third blob counts."""
    p = layer.params.batch_norm_param
    columns = x if x.rank > 1 else x.reshape([-1, 1])
    if not p.use_global_stats and not p.scale_bias:
        layer.builder.note("A BatchNorm has use_global_stats: false, so as in Caffe it uses the input's statistics.")
        return reduction.standardize(columns, [0, *range(2, x.rank)], p.eps).reshape(x.shape)
    channels = [columns.shape[1]]
    sums, squares, count, *affine = layer.weights(channels, channels, [1], *[channels] * 2 * p.scale_bias)
    # NVIDIA's fork, which has scale_bias, does not divide by the count.
    require(not affine or (p.use_global_stats and count.item() == 1), "scale_bias needs global stats and a count of 1")
    gamma, beta = affine or (x.constant_like(1.0), x.constant_like(0.0))
    factor = 1 / count.item() if count.item() else 0
    return reduction.batch_norm(columns, 1, sums * factor, squares * factor, gamma, beta, p.eps).reshape(x.shape)


@converts("LRN")
def local_response(layer: Layer, x: Tensor) -> Tensor:
    """Within a channel, Caffe adds 1 whatever k is."""
    p = layer.params.lrn_param
    require(p.local_size % 2, f"its local_size must be odd, not {p.local_size}")
    within = enum_name(p, "norm_region") == "WITHIN_CHANNEL"
    region = NormalizationChannel.Within if within else NormalizationChannel.Across
    alpha, k = p.alpha / p.local_size ** (1 + within), 1.0 if within else p.k
    return x.apply(layers.Normalization(p.local_size, alpha, p.beta, k, region, layout=DataLayout.NCHW))


@converts("MVN")
def mean_variance(layer: Layer, x: Tensor) -> Tensor:
    """Caffe adds eps to the deviation, not to the variance."""
    p = layer.params.mvn_param
    axes = range(1 if p.across_channels else 2, x.rank)
    centred = x - reduction.mean(x, axes)
    if not p.normalize_variance:
        return centred
    return centred / arithmetic.linear(arithmetic.sqrt(reduction.mean(arithmetic.square(centred), axes)), 1, p.eps)


@converts("Normalize")
def normalize(layer: Layer, x: Tensor) -> Tensor:
    """SSD's L2 normalization."""
    p = layer.params.norm_param
    (scale,) = layer.weights([] if p.channel_shared else [x.shape[1]])
    squares = reduction.reduce_sum(arithmetic.square(x), range(1, x.rank if p.across_spatial else 2))
    return reduction.scale_channels(x * arithmetic.rsqrt(arithmetic.linear(squares, 1, p.eps)), 1, scale, None)


@converts("Softmax")
def softmax(layer: Layer, x: Tensor) -> Tensor:
    return reduction.softmax(x, layer.params.softmax_param.axis)


@converts("Reduction")
def reduce(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.reduction_param
    operation = enum_name(p, "operation")
    require(operation != "NONE", "its operation has the unknown value 0")
    if operation in ("ASUM", "SUMSQ"):
        x = arithmetic.absolute(x) if operation == "ASUM" else arithmetic.square(x)
    combine = ReduceOperation.Mean if operation == "MEAN" else ReduceOperation.Sum
    return arithmetic.linear(reduction.reduce(x, combine, range(x.axis(p.axis), x.rank)), p.coeff)


@converts("ArgMax")
def argmax(layer: Layer, x: Tensor) -> Tensor:
    """Indices are floats, as every blob is, and the last of equal values wins."""
    p = layer.params.argmax_param
    source, axis = (x, x.axis(p.axis)) if p.HasField("axis") else (flatten_from(x, 1), 1)
    values, from_end = indexing.top_k(shaping.flip(source, [axis]), p.top_k, axis)
    indices = arithmetic.linear(arithmetic.cast(from_end, DataType.Float32), -1, source.shape[axis] - 1)
    if p.HasField("axis"):
        return values if p.out_max_val else indices
    rows = shaping.stack([indices, values] if p.out_max_val else [indices], 1)
    return rows.reshape(rows.shape + (1,) * (x.rank - 3))
