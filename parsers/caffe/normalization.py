"""Normalizations and reductions."""

from __future__ import annotations

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import DataLayout, NormalizationChannel, ReduceOperation
from armconv.ir.lowering import Tensor, arithmetic, indexing, reduction, shaping
from armconv.parsers.caffe.op import CaffeOp, flatten_from, operator
from armconv.parsers.messages import enum_name

_SEGNET_EPSILON = 1e-9


@operator("BatchNorm")
def batch_norm(op: CaffeOp, x: Tensor) -> Tensor:
    """Batch normalization. The stored mean and variance are sums, which the third blob counts."""
    params = op.message.batch_norm_param
    columns = x if x.rank > 1 else x.reshape([-1, 1])
    # In NVIDIA's fork a filler implies scale_bias.
    scale_bias = params.scale_bias or params.HasField("scale_filler") or params.HasField("bias_filler")
    if not params.use_global_stats and not scale_bias:
        op.builder.note("A BatchNorm has use_global_stats: false, so as in Caffe it uses the input's statistics.")
        return reduction.standardize(columns, [0, *range(2, x.rank)], params.eps).reshape(x.shape)
    channels = [columns.shape[1]]
    if scale_bias:
        # NVIDIA's fork, which has scale_bias, does not divide by the count.
        means, variances, count, gamma, beta = op.weights(channels, channels, [1], channels, channels)
        require(params.use_global_stats, "it has scale_bias, which needs use_global_stats")
        require(count.item() == 1, f"it has scale_bias, which needs a count of 1, not {count.item():g}")
    else:
        means, variances, count = op.weights(channels, channels, [1])
        gamma = x.constant_like(1.0)
        beta = x.constant_like(0.0)
    factor = 1 / count.item() if count.item() else 0
    normalized = reduction.batch_norm(columns, 1, means * factor, variances * factor, gamma, beta, params.eps)
    return normalized.reshape(x.shape)


@operator("BN")
def fork_batch_norm(op: CaffeOp, x: Tensor) -> Tensor:
    """PSPNet's batch normalization, which has four blobs, or SegNet's, which has only a scale and a shift."""
    params = op.message.bn_param
    require(x.rank >= 2, f"its bottom must have channels, but has the shape {list(x.shape)}")
    channels = [x.shape[1]]
    if len(op.blobs) != 2:
        require(not params.HasField("bn_mode") or not op.blobs, f"it has a bn_mode, and {len(op.blobs)} blobs, not 2")
        gamma, beta, means, variances = op.weights(*[channels] * 4)
        return reduction.batch_norm(x, 1, means, variances, gamma, beta, params.eps)
    require(not params.HasField("eps") and not params.HasField("frozen"), "it has PSPNet's fields, but only 2 blobs")
    if enum_name(params, "bn_mode") == "LEARN":
        op.builder.note("A BN has the bn_mode LEARN, so as in SegNet it uses the input's statistics.")
        x = reduction.standardize(x, [0, *range(2, x.rank)], _SEGNET_EPSILON)
    return reduction.scale_channels(x, 1, *op.weights(channels, channels))


@operator("LRN")
def local_response(op: CaffeOp, x: Tensor) -> Tensor:
    """Local response normalization, across channels or within each."""
    params = op.message.lrn_param
    require(params.local_size % 2, f"its local_size must be odd, not {params.local_size}")
    if enum_name(params, "norm_region") == "WITHIN_CHANNEL":
        region = NormalizationChannel.Within
        alpha = params.alpha / params.local_size**2
        # Within a channel, Caffe adds 1 whatever k is.
        k = 1.0
    else:
        region = NormalizationChannel.Across
        alpha = params.alpha / params.local_size
        k = params.k
    return x.apply(layers.Normalization(params.local_size, alpha, params.beta, k, region, layout=DataLayout.NCHW))


@operator("MVN")
def mean_variance(op: CaffeOp, x: Tensor) -> Tensor:
    """Normalize to a mean of 0 and a variance of 1. Caffe adds eps to the deviation, not to the variance."""
    params = op.message.mvn_param
    axes = range(1 if params.across_channels else 2, x.rank)
    centred = reduction.centre(x, axes, twice=True)
    if not params.normalize_variance:
        return centred
    deviation = arithmetic.sqrt(reduction.mean(arithmetic.square(centred), axes))
    return centred / arithmetic.linear(deviation, 1, params.eps)


@operator("Normalize")
def normalize(op: CaffeOp, x: Tensor) -> Tensor:
    """SSD's L2 normalization."""
    params = op.message.norm_param
    (scale,) = op.weights([] if params.channel_shared else [x.shape[1]])
    squares = reduction.reduce_sum(arithmetic.square(x), range(1, x.rank if params.across_spatial else 2))
    return reduction.scale_channels(x * arithmetic.rsqrt(arithmetic.linear(squares, 1, params.eps)), 1, scale, None)


@operator("Softmax")
def softmax(op: CaffeOp, x: Tensor) -> Tensor:
    """The softmax along an axis."""
    return reduction.softmax(x, op.message.softmax_param.axis)


@operator("Reduction")
def reduce(op: CaffeOp, x: Tensor) -> Tensor:
    """Reduce the axes from `axis` on, and multiply by `coeff`."""
    params = op.message.reduction_param
    operation = enum_name(params, "operation")
    require(operation != "NONE", "its operation has the unknown value 0")
    if operation in ("ASUM", "SUMSQ"):
        x = arithmetic.absolute(x) if operation == "ASUM" else arithmetic.square(x)
    combine = ReduceOperation.Mean if operation == "MEAN" else ReduceOperation.Sum
    return arithmetic.linear(reduction.reduce(x, combine, range(x.axis(params.axis), x.rank)), params.coeff)


@operator("ArgMax")
def argmax(op: CaffeOp, x: Tensor) -> Tensor:
    """The indices of the `top_k` largest values, those values, or both. Of equal values the last wins."""
    params = op.message.argmax_param
    source = x if params.HasField("axis") else flatten_from(x, 1)
    axis = x.axis(params.axis) if params.HasField("axis") else 1
    values, from_end = indexing.top_k(shaping.flip(source, [axis]), params.top_k, axis)
    # Indices are floats, as every blob is.
    indices = arithmetic.linear(arithmetic.cast(from_end, DataType.Float32), -1, source.shape[axis] - 1)
    if params.HasField("axis"):
        return values if params.out_max_val else indices
    rows = shaping.stack([indices, values] if params.out_max_val else [indices], 1)
    return rows.reshape(rows.shape + (1,) * (x.rank - 3))
