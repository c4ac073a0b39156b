"""Activations, and arithmetic between blobs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from armconv.base.errors import require
from armconv.ir.layers import ActivationFunction
from armconv.ir.lowering import Tensor, arithmetic
from armconv.parsers.caffe.op import CaffeOp, check_same_shapes, operator
from armconv.parsers.messages import enum_name

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "AbsVal": arithmetic.absolute,
    "BNLL": arithmetic.softplus,
    "Sigmoid": arithmetic.sigmoid,
    "SpatialDropout": lambda x: x,
    "TanH": arithmetic.tanh,
}


@operator(*_PLAIN)
def plain_activation(op: CaffeOp, x: Tensor) -> Tensor:
    """An elementwise activation without parameters."""
    return _PLAIN[op.type](x)


def _leaky_relu(x: Tensor, slope: float) -> Tensor:
    return arithmetic.activation(x, ActivationFunction.LeakyReLu, slope) if slope else arithmetic.relu(x)


@operator("ReLU")
def relu(op: CaffeOp, x: Tensor) -> Tensor:
    """ReLU, which is leaky if it has a negative_slope."""
    return _leaky_relu(x, op.message.relu_param.negative_slope)


@operator("ReLU6")
def relu6(op: CaffeOp, x: Tensor) -> Tensor:
    """ReLU, limited to 6. Forks put its negative_slope in either message."""
    slope = op.message.relu6_param.negative_slope or op.message.relu_param.negative_slope
    return arithmetic.clip(_leaky_relu(x, slope), high=6) if slope else arithmetic.clip(x, 0, 6)


@operator("PReLU")
def prelu(op: CaffeOp, x: Tensor) -> Tensor:
    """ReLU with a learned negative slope, for each channel or for all."""
    require(x.rank >= 2, f"its bottom must have channels, but has the shape {list(x.shape)}")
    (slopes,) = op.weights([] if op.message.prelu_param.channel_shared else [x.shape[1]])
    return arithmetic.prelu(x, slopes.reshape([-1] + [1] * (x.rank - 2)))


@operator("ELU")
def elu(op: CaffeOp, x: Tensor) -> Tensor:
    """The exponential linear unit, times the `lambda` of NVIDIA's fork."""
    params = op.message.elu_param
    return arithmetic.selu(x, params.alpha, getattr(params, "lambda"))


@operator("Swish")
def swish(op: CaffeOp, x: Tensor) -> Tensor:
    """x * sigmoid(beta * x)."""
    return x * arithmetic.sigmoid(arithmetic.linear(x, op.message.swish_param.beta))


@operator("Clip")
def clip(op: CaffeOp, x: Tensor) -> Tensor:
    """Limit x to a range."""
    params = op.message.clip_param
    require(params.HasField("min") and params.HasField("max"), "it needs a min and a max")
    require(params.min <= params.max, f"its min {params.min:g} is above its max {params.max:g}")
    return arithmetic.clip(x, params.min, params.max)


@operator("Threshold")
def threshold(op: CaffeOp, x: Tensor) -> Tensor:
    """1 where x is above the threshold, and 0 elsewhere."""
    return arithmetic.is_positive(arithmetic.linear(x, 1, -op.message.threshold_param.threshold))


@operator("Dropout")
def dropout(op: CaffeOp, x: Tensor) -> Tensor:
    """x itself, unless Faster R-CNN's fork has left the scaling to inference."""
    params = op.message.dropout_param
    require(not params.sample_weights_test, "it has sample_weights_test, and Arm NN has no random numbers")
    return x if params.scale_train else arithmetic.linear(x, 1 - params.dropout_ratio)


@operator("Power")
def power(op: CaffeOp, x: Tensor) -> Tensor:
    """(scale * x + shift) ** power."""
    params = op.message.power_param
    return arithmetic.power(arithmetic.linear(x, params.scale, params.shift), params.power)


def _log_of_base(params: Any) -> float:
    """The natural logarithm of the layer's base, for which -1 means e."""
    require(
        params.base == -1 or (params.base > 0 and params.base != 1),
        f"its base must be positive and not 1, but is {params.base:g}",
    )
    return 1.0 if params.base == -1 else math.log(params.base)


@operator("Exp")
def exp(op: CaffeOp, x: Tensor) -> Tensor:
    """base ** (scale * x + shift)."""
    params = op.message.exp_param
    return arithmetic.exp(
        arithmetic.linear(x, params.scale * _log_of_base(params), params.shift * _log_of_base(params))
    )


@operator("Log")
def log(op: CaffeOp, x: Tensor) -> Tensor:
    """The logarithm of scale * x + shift, to the layer's base."""
    params = op.message.log_param
    return arithmetic.linear(arithmetic.log(arithmetic.linear(x, params.scale, params.shift)), 1 / _log_of_base(params))


@operator("Eltwise")
def eltwise(op: CaffeOp, first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
    """The weighted sum, the product or the maximum of the bottoms."""
    params = op.message.eltwise_param
    terms = [first, second, *others]
    check_same_shapes(*terms)
    operation = enum_name(params, "operation")
    if operation != "SUM":
        require(operation == "MAX" or not params.coeff, f"a product takes no coeff, but it has {list(params.coeff)}")
        return functools.reduce(arithmetic.maximum if operation == "MAX" else Tensor.__mul__, terms)
    require(len(params.coeff) in (0, len(terms)), f"it has {len(params.coeff)} of coeff for {len(terms)} bottoms")
    return functools.reduce(Tensor.__add__, map(arithmetic.linear, terms, params.coeff or [1] * len(terms)))


def _aligned(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    """The operand, reshaped to broadcast against x with its own first axis at `axis`."""
    if not operand.rank:
        return operand
    shape = (1,) * x.axis(axis) + operand.shape + (1,) * (x.rank - x.axis(axis) - operand.rank)
    fits = len(shape) == x.rank and all(size in (1, full) for size, full in zip(shape, x.shape, strict=True))
    require(fits, f"{list(operand.shape)} does not match {list(x.shape)} from axis {axis}")
    return operand.reshape(shape)


def _learned_shape(params: Any, x: Tensor) -> Sequence[int]:
    """The shape of the weights of a Scale or a Bias: `num_axes` of x's axes from `axis` on, or -1 for all."""
    shape = x.shape[x.axis(params.axis) :]
    require(
        -1 <= params.num_axes <= len(shape),
        f"num_axes {params.num_axes} does not fit {list(x.shape)} from axis {params.axis}",
    )
    return shape if params.num_axes == -1 else shape[: params.num_axes]


@operator("Scale")
def scale(op: CaffeOp, x: Tensor, factor: Tensor | None = None) -> Tensor:
    """Multiply x by the second bottom or by learned weights, and add any learned bias."""
    params = op.message.scale_param
    bias_count = 1 if params.bias_term else 0
    if factor is None:
        factor, *biases = op.weights(*[_learned_shape(params, x)] * (bias_count + 1))
    else:
        biases = op.weights(*[factor.shape] * bias_count)
    scaled = x * _aligned(factor, x, params.axis)
    return scaled + _aligned(biases[0], x, params.axis) if biases else scaled


@operator("Bias")
def bias(op: CaffeOp, x: Tensor, term: Tensor | None = None) -> Tensor:
    """Add the second bottom, or learned weights, to x."""
    params = op.message.bias_param
    if term is None:
        (term,) = op.weights(_learned_shape(params, x))
    return x + _aligned(term, x, params.axis)


@operator("Axpy")
def axpy(op: CaffeOp, factor: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """SENet's factor * x + y, with a factor for each channel."""
    require(x.shape == y.shape, f"its last two bottoms must have one shape, not {list(x.shape)} and {list(y.shape)}")
    return x * _aligned(factor, x, 0) + y
