"""Layers that add up so many terms, one after the other, that the sum loses its digits.

Terms that are alike are all rounded the same way, so the error can reach 3e-8 of the sum for each of them.
"""

from __future__ import annotations

import dataclasses
import math

from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import workaround_for
from armconv.armnn.equivalents import in_float
from armconv.armnn.precise import sums
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, TensorInfo
from armconv.ir.layers import PoolingAlgorithm, ReduceOperation
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering import Tensor, arithmetic, reduction, shaping
from armconv.ir.lowering.sensitivity import has_trained_weights, is_noisy
from armconv.ir.rewrite import MatchContext, Replacement

# A difference from the mean magnifies its error, most of all on a picture that is nearly blank.
_LONGEST_SUM = 1024
_LONGEST_NOISY_SUM = 4096
# The error of the sum of a softmax, or of squares, only scales the result.
_LONGEST_DIVISOR = 16384
# Each piece of a product is a layer of its own.
_LONGEST_PRODUCT = 16384
# From here on the error can reach half a step.
_LONGEST_QUANTIZED_SUM = 2**16


def _longest_sum(layer: Layer) -> float:
    info = layer.input_infos[0]
    if info.dtype is DataType.Float32:
        return _LONGEST_NOISY_SUM if is_noisy(layer.output) else _LONGEST_SUM
    return _LONGEST_QUANTIZED_SUM if info.is_scaled else math.inf


def is_long_reduction(layer: Layer) -> bool:
    """Whether the layer is a Sum or a Mean that must be done in stages."""
    assert isinstance(layer.kind, layers.Reduce)
    terms = layer.input_infos[0].size // layer.output.info.size
    is_sum = layer.kind.operation in (ReduceOperation.Sum, ReduceOperation.Mean)
    return is_sum and terms > _LONGEST_SUM and terms > _longest_sum(layer)


@workaround_for(
    "A Sum or Mean of thousands of terms loses digits.", layers.Reduce, when=lambda view: is_long_reduction(view.layer)
)
def long_reduction(context: MatchContext[layers.Reduce]) -> Replacement:
    """Reduce in stages, in float."""
    if context.x.info.is_scaled:
        return in_float(context)
    kind = context.kind
    return sums.in_stages(context.x, kind.operation, kind.reduced_axes(context.x.rank)).reshape(context.info.shape)


def _spatial_axes(kind: Pooling | layers.InstanceNormalization, x: TensorInfo) -> range:
    return range(2, x.rank) if kind.layout.channels_first else range(1, x.rank - 1)


def _is_long_global_average(view: LayerView) -> bool:
    kind = view.kind
    is_global = tuple(kind.size) == tuple(kind.layout.split(view.input)[1]) and not any(map(any, kind.pads))
    if kind.algorithm is not PoolingAlgorithm.Average or not is_global:
        return False
    return math.prod(kind.size) > max(_longest_sum(view.layer), _LONGEST_NOISY_SUM)


@workaround_for("A global average of thousands of cells loses digits.", Pooling, when=_is_long_global_average)
def long_average(context: MatchContext[Pooling]) -> Replacement:
    """Take a Mean, which is then done in stages."""
    return context.rebuild(kind=layers.Mean(tuple(_spatial_axes(context.kind, context.x.info)), True))


def _normalized_axes(kind: Kind, x: TensorInfo) -> list[int]:
    if isinstance(kind, SoftmaxFamily):
        return [kind.axis]
    if isinstance(kind, layers.L2Normalization):
        return [-3 if kind.layout.channels_first else -1]
    assert isinstance(kind, layers.InstanceNormalization)
    return list(_spatial_axes(kind, x))


def _is_long_normalization(view: LayerView) -> bool:
    terms = math.prod(view.input.shape[axis] for axis in _normalized_axes(view.kind, view.input))
    longest = _LONGEST_SUM if isinstance(view.kind, layers.InstanceNormalization) else _LONGEST_DIVISOR
    return view.input.dtype is DataType.Float32 and terms > longest


@workaround_for(
    "A softmax or a normalization over many thousands of values loses digits in its sum.",
    SoftmaxFamily,
    layers.L2Normalization,
    layers.InstanceNormalization,
    when=_is_long_normalization,
)
def long_normalization(context: MatchContext[Kind]) -> Replacement:
    """Spell it out, with a reduction that is then done in stages."""
    x = context.x
    kind = context.kind
    axes = _normalized_axes(kind, x.info)
    if isinstance(kind, layers.InstanceNormalization):
        return arithmetic.linear(reduction.standardize(x, axes, kind.eps), kind.gamma, kind.beta)
    if isinstance(kind, layers.L2Normalization):
        return x / arithmetic.sqrt(arithmetic.maximum(reduction.reduce_sum(arithmetic.square(x), axes), kind.eps))
    assert isinstance(kind, SoftmaxFamily)
    return _spelled_out_softmax(x, kind)


def _spelled_out_softmax(x: Tensor, kind: SoftmaxFamily) -> Tensor:
    peak = reduction.reduce(x, ReduceOperation.Max, [kind.axis], keep_dims=True)
    logits = arithmetic.linear(x - peak, kind.beta)
    weights = arithmetic.exp(logits)
    total = reduction.reduce_sum(weights, [kind.axis])
    return weights / total if isinstance(kind, layers.Softmax) else logits - arithmetic.log(total)


def _is_long_product(view: LayerView) -> bool:
    """Whether it is a float32 product of too many terms for one sum.

    One with trained weights is not: they differ in sign, so their rounding errors cancel.
    """
    terms = view.kind.multiply_accumulates(view.inputs, view.output) // view.output.size
    if view.input.dtype is not DataType.Float32 or terms <= _LONGEST_PRODUCT or has_trained_weights(view.layer):
        return False
    return _summed_axes(view.layer) is not None


def _summed_axes(product: Layer) -> tuple[int, int] | None:
    """The axis of each factor that is summed over, unless the layer is one that legalization replaces."""
    kind = product.kind
    if isinstance(kind, layers.FullyConnected):
        return (1, 1 - kind.weights_output_axis) if product.input_infos[0].rank == 2 else None
    assert isinstance(kind, layers.BatchMatMul)
    if kind != layers.BatchMatMul(transpose_x=kind.transpose_x, transpose_y=kind.transpose_y):
        return None
    return (-2 if kind.transpose_x else -1), (-1 if kind.transpose_y else -2)


@workaround_for(
    "A matrix product of many thousands of like terms loses digits.",
    layers.FullyConnected,
    layers.BatchMatMul,
    when=_is_long_product,
)
def long_product(context: MatchContext[Kind]) -> Replacement:
    """Add the products of shorter pieces. The first takes the bias."""
    a, b, *bias = context.inputs
    axes = _summed_axes(context.layer)
    assert axes is not None
    length = a.shape[axes[0]]
    sizes = [min(_LONGEST_NOISY_SUM, length - start) for start in range(0, length, _LONGEST_NOISY_SUM)]
    pieces = [shaping.split(x, x.axis(axis), sizes) for x, axis in zip((a, b), axes, strict=True)]
    first, *others = zip(*pieces, strict=True)
    kind = context.kind
    unbiased = dataclasses.replace(kind, bias_enabled=False) if isinstance(kind, layers.FullyConnected) else kind
    return sum((context.rebuild(*factors, kind=unbiased) for factors in others), context.rebuild(*first, *bias))


CONSTRAINTS = (long_reduction, long_average, long_normalization, long_product)
