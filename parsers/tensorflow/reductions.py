"""Reductions, normalizations and matrix products."""

from __future__ import annotations

from armconv.ir import layers
from armconv.ir.layers import ArgMinMaxFunction, ReduceOperation
from armconv.ir.lowering import Tensor, indexing, matrices, reduction
from armconv.ir.lowering import einsum as summation
from armconv.parsers.tensorflow.op import TensorflowOp, check_choice, data_type, is_channels_first, operator

REDUCTIONS = {
    "Sum": ReduceOperation.Sum,
    "Prod": ReduceOperation.Prod,
    "Mean": ReduceOperation.Mean,
    "Max": ReduceOperation.Max,
    "Min": ReduceOperation.Min,
    "Any": ReduceOperation.Max,
    "All": ReduceOperation.Min,
}


@operator(*REDUCTIONS)
def reduce(op: TensorflowOp, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    """Reduce x over constant axes."""
    if op.type == "Mean" and x.dtype.is_integer:
        return reduction.integer_mean(x, axes.ints(), keep_dims)
    return reduction.reduce(x, REDUCTIONS[op.type], axes.ints(), keep_dims)


@operator("ArgMax", "ArgMin")
def arg_extreme(op: TensorflowOp, x: Tensor, axis: Tensor, *, output_type: str = "int64") -> Tensor:
    """The index of the first maximum or minimum along an axis."""
    # Refuses an index type that Arm NN cannot bind.
    data_type(output_type)
    return reduction.arg_extreme(x, ArgMinMaxFunction[op.type.removeprefix("Arg")], int(axis.item()))


@operator("TopKV2")
def top_k(op: TensorflowOp, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The largest values along the last axis, and their indices."""
    return indexing.top_k(x, int(count.item()))


@operator("Cumsum")
def cumsum(op: TensorflowOp, x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums along an axis."""
    return reduction.cumsum(x, int(axis.item()), exclusive, reverse)


@operator("Softmax", "LogSoftmax")
def softmax(op: TensorflowOp, x: Tensor) -> Tensor:
    """The softmax along the last axis, or its logarithm."""
    return reduction.softmax(x) if op.type == "Softmax" else reduction.log_softmax(x)


@operator("LRN")
def local_response(
    op: TensorflowOp, x: Tensor, *, depth_radius: int = 5, alpha: float = 1.0, beta: float = 0.5, bias: float = 1.0
) -> Tensor:
    """Local response normalization across the channels."""
    return x.apply(layers.Normalization(2 * depth_radius + 1, alpha, beta, bias))


@operator("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    op: TensorflowOp,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    data_format: str = "NHWC",
    epsilon: float = 1e-4,
    is_training: bool = True,
) -> Tensor:
    """Batch normalization, with the stored statistics or, if `is_training`, with the input's."""
    axis = x.axis(1 if is_channels_first(data_format) else -1)
    if not is_training:
        return reduction.batch_norm(x, axis, mean, variance, gamma, beta, epsilon)
    op.builder.note("A FusedBatchNorm has is_training set, so as in TensorFlow it uses the input's statistics.")
    others = [other for other in range(x.rank) if other != axis]
    return reduction.scale_channels(reduction.standardize(x, others, epsilon), axis, gamma, beta)


@operator("BatchNormWithGlobalNormalization")
def global_batch_norm(
    op: TensorflowOp,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    beta: Tensor,
    gamma: Tensor,
    *,
    scale_after_normalization: bool,
    variance_epsilon: float,
) -> Tensor:
    """TensorFlow's first batch normalization, whose channels are last."""
    scale = gamma if scale_after_normalization else x.constant_like(1)
    return reduction.batch_norm(x, -1, mean, variance, scale, beta, variance_epsilon)


@operator("MatMul")
def matmul(op: TensorflowOp, a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """The product of two matrices, either of which may be transposed first."""
    left = a.move_axis(-1, -2) if transpose_a else a
    right = b.move_axis(-1, -2) if transpose_b else b
    return matrices.matmul(left, right)


@operator("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    op: TensorflowOp, a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False, Ta: str = "", Tout: str = ""
) -> Tensor:
    """The products of two batches of matrices. The result must have the operands' type."""
    check_choice("Tout", Tout or Ta, Ta)
    return matmul(op, a, b, transpose_a=adj_x, transpose_b=adj_y)


@operator("Einsum")
def einsum(op: TensorflowOp, first: Tensor, *others: Tensor, equation: str) -> Tensor:
    """Einstein summation."""
    return summation.einsum(equation, [first, *others])
