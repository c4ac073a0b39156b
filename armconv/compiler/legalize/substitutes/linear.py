"""Substitutes for matrix products, reductions and recurrent layers."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from armconv.armnn.constraints.bugs.long_sums import is_long_reduction
from armconv.armnn.equivalents import unrolled_lstm
from armconv.base.errors import require
from armconv.compiler.legalize.queries import is_refused, is_too_new
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers import PoolingAlgorithm, ReduceOperation
from armconv.ir.layers.recurrent import FloatLstm
from armconv.ir.lowering import Tensor, arithmetic, matrices, pooling, reduction, shaping
from armconv.ir.rewrite import MatchContext, Replacement, rule

MAX_PRODUCT_ELEMENTS = 1 << 27
MAX_FACTORS = 1024


@rule(layers.FullyConnected)
def substitute_fully_connected(context: MatchContext[layers.FullyConnected]) -> Replacement:
    """Flatten the input and the bias, and use a matrix product for computed weights."""
    x, weights, *bias = context.inputs
    if x.rank != 2 or any(vector.rank != 1 for vector in bias):
        return context.rebuild(x.reshape([x.shape[0], -1]), weights, *(vector.reshape([-1]) for vector in bias))
    if all(tensor.has_value for tensor in (weights, *bias)) or not x.dtype.is_float:
        return None
    return matrices.fully_connected(x, weights.move_axis(context.kind.weights_output_axis, 0), *bias)


@rule(layers.BatchMatMul)
def substitute_matmul(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    """Move the matrix axes last and, for a release without BatchMatMul, multiply by broadcasting and sum."""
    kind = context.kind
    x, y = context.inputs
    if not kind.layout_x.channels_first:
        plain = dataclasses.replace(kind, layout_x=layers.DataLayout.NCHW, layout_y=layers.DataLayout.NCHW)
        return context.rebuild(x.move_axis(-1, -3), y.move_axis(-1, -3), kind=plain).move_axis(-3, -1)
    if not is_too_new(context) or not x.dtype.is_float or kind.adjoint_x or kind.adjoint_y:
        return None
    affordable = kind.multiply_accumulates(context.layer.input_infos, context.info) <= MAX_PRODUCT_ELEMENTS
    require(affordable, "a product of two computed matrices this large needs a later Arm NN")
    return reduction.reduce_sum(matrices.products(kind, x, y), [-1], keep_dims=False)


@rule(layers.Reduce)
def substitute_reduce(context: MatchContext[layers.Reduce]) -> Replacement:
    """Use the Mean layer for a mean, and build other reductions that the target lacks from older layers."""
    kind = context.kind
    x = context.x
    if kind.operation is ReduceOperation.Mean:
        return None if isinstance(kind, layers.Mean) else context.rebuild(kind=layers.Mean(kind.axes, kind.keep_dims))
    if not x.dtype.is_float or x.rank > 4 or not is_refused(context) or is_long_reduction(context.layer):
        return None
    axes = kind.reduced_axes(x.rank)
    for axis in axes:
        if kind.operation is ReduceOperation.Sum:
            x = _sum(x, axis)
        elif kind.operation is ReduceOperation.Prod:
            x = _product(x, axis)
        else:
            x = _extreme(x, axis, kind.operation)
    return x.reshape(context.info.shape)


def _sum(x: Tensor, axis: int) -> Tensor:
    """The sum along an axis, by a product with ones. A mean times the count would round a whole sum."""
    ones = x.constant_like(np.ones((1, x.shape[axis])))
    return matrices.fully_connected(x.move_axis(axis, -1), ones).move_axis(-1, axis)


def _product(x: Tensor, axis: int) -> Tensor:
    require(x.shape[axis] <= MAX_FACTORS, f"a product of more than {MAX_FACTORS} numbers needs a later Arm NN")
    return functools.reduce(Tensor.__mul__, shaping.split(x, axis, x.shape[axis]))


def _extreme(x: Tensor, axis: int, operation: ReduceOperation) -> Tensor:
    """The maximum or minimum along an axis, by max pooling."""
    sign = 1 if operation is ReduceOperation.Max else -1
    line = arithmetic.linear(x, sign).reshape([math.prod(x.shape[:axis]), x.shape[axis], -1])
    largest = pooling.pool(line, PoolingAlgorithm.Max, [x.shape[axis]])
    return arithmetic.linear(largest, sign).reshape([*x.shape[:axis], 1, *x.shape[axis + 1 :]])


@rule(FloatLstm)
def unroll_lstm(context: MatchContext[FloatLstm]) -> Replacement:
    """Unroll a float LSTM that a backend refuses, or whose weights are quantized."""
    hybrid = any(x.dtype is not DataType.Float32 for x in context.inputs)
    return unrolled_lstm(context) if hybrid or is_refused(context) else None


RULES = (substitute_fully_connected, substitute_matmul, substitute_reduce, unroll_lstm)
