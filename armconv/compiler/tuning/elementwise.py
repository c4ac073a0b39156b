"""Other forms of elementwise layers, means and softmaxes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.armnn.optimize_model import CPU_REMOVES_RESHAPES_SINCE
from armconv.compiler.tuning.choosing import Form, cheapest, choice, reshaped
from armconv.ir import layers
from armconv.ir.graph import DataType, Shape
from armconv.ir.layers import ActivationFunction, BinaryOperation, PoolingAlgorithm
from armconv.ir.layers.elementwise import Broadcasting
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.rewrite import MatchContext, Replacement, operand_orders

# Rows of this length spend little of their time on the loop round them.
_LONG_ROW = 512
# Where Reshapes are copies, a constant for a picture's channels may be repeated for each pixel, up to this size.
_PICTURE_CHANNELS = 4
_MAX_SPREAD = 1 << 21
# A pooling window adds its cells up in one run, which loses digits and, on a GPU, is one thread's work.
_MAX_WINDOW = 4096


@choice(Broadcasting, is_local=True)
def regroup_rows(context: MatchContext[Broadcasting], costs: CostModel) -> Replacement:
    """Merge the axes that broadcast alike, and join short rows into long ones by repeating a constant."""
    if context.info.dtype is DataType.Boolean or context.x.dtype is DataType.Boolean:
        return None
    return cheapest(context, costs, _regrouped_forms(context))


def _regrouped_forms(context: MatchContext[Broadcasting]) -> Iterator[Form]:
    shapes = _merged_shapes(context)
    if shapes != [x.shape for x in context.inputs]:
        yield functools.partial(_in_shapes, context, shapes)
    is_constant_row = [
        x.layer.is_constant and shape == (1, x.size) for x, shape in zip(context.inputs, shapes, strict=True)
    ]
    if not any(is_constant_row) or all(is_constant_row):
        return
    rows, width = shapes[is_constant_row.index(False)]
    if rows * width != context.info.size:
        return
    repeats = max(count for count in range(1, _LONG_ROW // width + 2) if rows % count == 0)
    if repeats > 1:
        yield functools.partial(_in_long_rows, context, repeats * width)
    is_picture = width <= _PICTURE_CHANNELS and context.info.size <= _MAX_SPREAD
    if is_picture and context.target.before(CPU_REMOVES_RESHAPES_SINCE):
        yield functools.partial(_with_constants_spread, context)


def _merged_shapes(context: MatchContext[Broadcasting]) -> list[Shape]:
    """The operands' shapes, with the neighbouring axes that broadcast alike merged."""
    long_axes = [axis for axis, size in enumerate(context.info.shape) if size > 1]
    runs = itertools.groupby(long_axes, lambda axis: [x.shape[axis] > 1 for x in context.inputs])
    groups = [list(run) for _, run in runs]
    return [tuple(math.prod(x.shape[axis] for axis in group) for group in groups) or (1,) for x in context.inputs]


def _in_shapes(context: MatchContext[Broadcasting], shapes: Sequence[Shape]) -> Tensor:
    return context.rebuild(*map(reshaped, context.inputs, shapes)).reshape(context.info.shape)


def _in_long_rows(context: MatchContext[Broadcasting], width: int) -> Tensor:
    """The layer on rows of this width, with its constant repeated to fill one."""
    operands = [
        x.builder.constant(np.resize(x.value, (1, width)), x.info.with_shape((1, width)))
        if x.has_value
        else reshaped(x, [-1, width])
        for x in context.inputs
    ]
    return context.rebuild(*operands).reshape(context.info.shape)


def _with_constants_spread(context: MatchContext[Broadcasting]) -> Tensor:
    """The layer with its constant in the result's shape, so that nothing is broadcast."""
    shape = context.info.shape
    operands = [
        x.builder.constant(np.broadcast_to(x.value, shape), x.info.with_shape(shape)) if x.has_value else x
        for x in context.inputs
    ]
    return context.rebuild(*operands)


@choice(layers.ElementwiseUnary, is_local=True)
def flatten_rows(context: MatchContext[layers.ElementwiseUnary], costs: CostModel) -> Replacement:
    """Run a function of short rows, such as a normalization's Rsqrt of one value for each, on a single long row."""
    if context.info.dtype is DataType.Boolean or context.x.size == context.x.shape[-1]:
        return None
    return cheapest(context, costs, [lambda: context.rebuild(reshaped(context.x, [-1])).reshape(context.info.shape)])


@choice(layers.ElementwiseBinary, changes_rounding=True)
def scale_and_shift_as_depthwise(context: MatchContext[layers.ElementwiseBinary], costs: CostModel) -> Replacement:
    """Replace x * gamma + beta, along the last of four axes, by a 1x1 depthwise convolution, which is one launch."""
    if context.kind.operation is not BinaryOperation.Add or not context.info.dtype.is_float or context.info.rank != 4:
        return None
    channels = (1, 1, 1, context.info.shape[3])
    for product, beta in operand_orders(context.inputs):
        kind = product.single_use_producer(layers.ElementwiseBinary)
        if kind is None or kind.operation is not BinaryOperation.Mul or not beta.layer.is_constant:
            continue
        for x, gamma in operand_orders(product.operands):
            if gamma.layer.is_constant and gamma.shape == beta.shape == channels and x.shape == context.info.shape:
                depthwise = layers.DepthwiseConvolution2d(bias_enabled=True)
                return cheapest(context, costs, [functools.partial(_with_bias, x, depthwise, gamma, beta)])
    return None


def _with_bias(x: Tensor, kind: layers.DepthwiseConvolution2d, weights: Tensor, bias: Tensor) -> Tensor:
    return x.apply(kind, weights, bias.reshape([-1]))


@choice(layers.Activation)
def square_as_product(context: MatchContext[layers.Activation], costs: CostModel) -> Replacement:
    """Replace a Square by x * x, into which GpuAcc fuses the next activation."""
    if context.kind.function is not ActivationFunction.Square or not context.info.dtype.is_float:
        return None
    return cheapest(context, costs, [lambda: context.x * context.x])


@choice(layers.Activation, changes_rounding=True)
def offset_before_mean(context: MatchContext[layers.Activation], costs: CostModel) -> Replacement:
    """Replace mean(x * x) + epsilon by mean(x * x + epsilon), where GpuAcc fuses the addition into the product."""
    mean = context.x.single_use_producer(layers.Mean)
    if context.kind.function is not ActivationFunction.Linear or mean is None or not context.info.dtype.is_float:
        return None
    squares = context.x.operands[0]
    if squares.single_use_producer(layers.Activation) != layers.Activation(ActivationFunction.Square):
        return None
    (x,) = squares.operands
    return cheapest(context, costs, [lambda: (x * x).apply(context.kind).apply(mean)])


@choice(layers.Mean, changes_rounding=True)
def mean_as_pooling(context: MatchContext[layers.Mean], costs: CostModel) -> Replacement:
    """Replace a mean over the height and the width by a global average pooling."""
    x = context.x
    if x.dtype is not DataType.Float32 or x.rank != 4 or not set(context.kind.reduced_axes(4)) <= {1, 2}:
        return None
    window = tuple(x.shape[axis] if axis in context.kind.reduced_axes(4) else 1 for axis in (1, 2))
    if math.prod(window) > _MAX_WINDOW:
        return None
    pooling = layers.Pooling2d(PoolingAlgorithm.Average, window)
    return cheapest(context, costs, [lambda: x.apply(pooling).reshape(context.info.shape)])


@choice(layers.Softmax, changes_rounding=True)
def softmax_of_two_as_sigmoid(context: MatchContext[layers.Softmax], costs: CostModel) -> Replacement:
    """Replace the softmax of a and b by the sigmoids of a - b and b - a."""
    x = context.x
    if x.dtype is not DataType.Float32 or x.shape[-1] != 2 or x.axis(context.kind.axis) != x.rank - 1:
        return None
    if context.kind.beta != 1:
        return None

    def sigmoids() -> Tensor:
        differences = reshaped(x, [-1, 2]).apply(layers.FullyConnected(), x.constant_like(np.array([[1, -1], [-1, 1]])))
        return arithmetic.sigmoid(differences).reshape(x.shape)

    return cheapest(context, costs, [sigmoids])
