"""Reductions, normalizations and matrix products."""

from __future__ import annotations

from armconv import layers
from armconv.layers import ArgMinMaxFunction, ReduceOperation
from armconv.lowering import Tensor, indexing, matrices, reduction
from armconv.parsers.tensorflow.op import Op, converts, data_type

_REDUCTIONS = {
    "Sum": ReduceOperation.Sum,
    "Prod": ReduceOperation.Prod,
    "Mean": ReduceOperation.Mean,
    "Max": ReduceOperation.Max,
    "Min": ReduceOperation.Min,
    "Any": ReduceOperation.Max,
    "All": ReduceOperation.Min,
}


@converts(*_REDUCTIONS)
def reduce(op: Op, x: Tensor, axes: Tensor) -> Tensor:
    if op.type == "Mean" and x.dtype.is_integer:
        total = reduction.reduce_sum(x, axes.ints(), op.get("keep_dims", False))
        return total / (x.size // total.size)
    return reduction.reduce(x, _REDUCTIONS[op.type], axes.ints(), op.get("keep_dims", False))


@converts("ArgMax", "ArgMin")
def arg_extreme(op: Op, x: Tensor, axis: Tensor) -> Tensor:
    data_type(op.get("output_type", "int64"))
    return reduction.arg_extreme(x, ArgMinMaxFunction[op.type.removeprefix("Arg")], int(axis.item()))


@converts("TopKV2")
def top_k(_: Op, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    return indexing.top_k(x, int(count.item()))


@converts("Cumsum")
def cumsum(op: Op, x: Tensor, axis: Tensor) -> Tensor:
    return reduction.cumsum(x, int(axis.item()), op.get("exclusive", False), op.get("reverse", False))


@converts("Softmax", "LogSoftmax")
def softmax(op: Op, x: Tensor) -> Tensor:
    return reduction.softmax(x) if op.type == "Softmax" else reduction.log_softmax(x)


@converts("LRN")
def local_response(op: Op, x: Tensor) -> Tensor:
    size = 2 * op.get("depth_radius", 5) + 1
    return x.apply(layers.Normalization(size, op.get("alpha", 1.0), op.get("beta", 0.5), op.get("bias", 1.0)))


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(op: Op, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    axis, epsilon = x.axis(1 if op.channels_first() else -1), op.get("epsilon", 1e-4)
    if not op.get("is_training", True):
        return reduction.batch_norm(x, axis, mean, variance, gamma, beta, epsilon)
    op.builder.note("A FusedBatchNorm has is_training set, so as in TensorFlow it uses the input's statistics.")
    others = [other for other in range(x.rank) if other != axis]
    return reduction.scale_channels(reduction.standardize(x, others, epsilon), axis, gamma, beta)


@converts("BatchNormWithGlobalNormalization")
def first_batch_norm(op: Op, x: Tensor, mean: Tensor, variance: Tensor, beta: Tensor, gamma: Tensor) -> Tensor:
    scale = gamma if op.get("scale_after_normalization") else x.constant_like(1)
    return reduction.batch_norm(x, -1, mean, variance, scale, beta, op.get("variance_epsilon"))


@converts("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def matmul(op: Op, a: Tensor, b: Tensor) -> Tensor:
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    if op.type == "BatchMatMulV3":
        op.choice("Tout", op.get("Ta"))
    a, b = (x.move_axis(-1, -2) if op.get(flag, False) else x for x, flag in zip((a, b), flags, strict=True))
    return matrices.matmul(a, b)
