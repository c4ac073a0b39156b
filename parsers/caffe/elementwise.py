"""Activations, and arithmetic between blobs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from armconv.errors import require
from armconv.layers import ActivationFunction
from armconv.lowering import Tensor, arithmetic
from armconv.parsers.caffe.layer import Layer, converts
from armconv.parsers.messages import enum_name

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "AbsVal": arithmetic.absolute,
    "BNLL": arithmetic.softplus,
    "Sigmoid": arithmetic.sigmoid,
    "TanH": arithmetic.tanh,
}


@converts(*_PLAIN)
def plain_activation(layer: Layer, x: Tensor) -> Tensor:
    return _PLAIN[layer.params.type](x)


def _leak(x: Tensor, slope: float) -> Tensor:
    return arithmetic.activation(x, ActivationFunction.LeakyReLu, slope) if slope else arithmetic.relu(x)


@converts("ReLU")
def relu(layer: Layer, x: Tensor) -> Tensor:
    return _leak(x, layer.params.relu_param.negative_slope)


@converts("ReLU6")
def relu6(layer: Layer, x: Tensor) -> Tensor:
    slope = layer.params.relu6_param.negative_slope or layer.params.relu_param.negative_slope
    return arithmetic.clip(_leak(x, slope), high=6) if slope else arithmetic.clip(x, 0, 6)


@converts("PReLU")
def prelu(layer: Layer, x: Tensor) -> Tensor:
    require(x.rank >= 2, "its bottom must have channels")
    (slopes,) = layer.weights([] if layer.params.prelu_param.channel_shared else [x.shape[1]])
    return arithmetic.prelu(x, slopes.reshape([-1] + [1] * (x.rank - 2)))


@converts("ELU")
def elu(layer: Layer, x: Tensor) -> Tensor:
    return arithmetic.activation(x, ActivationFunction.Elu, layer.params.elu_param.alpha)


@converts("Swish")
def swish(layer: Layer, x: Tensor) -> Tensor:
    return x * arithmetic.sigmoid(arithmetic.linear(x, layer.params.swish_param.beta))


@converts("Clip")
def clip(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.clip_param
    require(p.HasField("min") and p.HasField("max") and p.min <= p.max, "it needs a min, and a max that is no less")
    return arithmetic.clip(x, p.min, p.max)


@converts("Threshold")
def threshold(layer: Layer, x: Tensor) -> Tensor:
    return arithmetic.is_positive(arithmetic.linear(x, 1, -layer.params.threshold_param.threshold))


@converts("Dropout")
def dropout(layer: Layer, x: Tensor) -> Tensor:
    """Faster R-CNN's fork can leave the scaling to inference."""
    p = layer.params.dropout_param
    return x if p.scale_train else arithmetic.linear(x, 1 - p.dropout_ratio)


@converts("Power")
def power(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.power_param
    return arithmetic.power(arithmetic.linear(x, p.scale, p.shift), p.power)


def _log_of_base(p: Any) -> float:
    require(p.base == -1 or (p.base > 0 and p.base != 1), f"its base must be positive and not 1, but is {p.base:g}")
    return 1.0 if p.base == -1 else math.log(p.base)


@converts("Exp")
def exp(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.exp_param
    return arithmetic.exp(arithmetic.linear(x, p.scale * _log_of_base(p), p.shift * _log_of_base(p)))


@converts("Log")
def log(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.log_param
    return arithmetic.linear(arithmetic.log(arithmetic.linear(x, p.scale, p.shift)), 1 / _log_of_base(p))


@converts("Eltwise")
def eltwise(layer: Layer, first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
    p, terms = layer.params.eltwise_param, [first, second, *others]
    shapes = [list(term.shape) for term in terms]
    require(shapes.count(shapes[0]) == len(shapes), f"its bottoms must have one shape, not {shapes}")
    operation = enum_name(p, "operation")
    if operation != "SUM":
        require(operation == "MAX" or not p.coeff, "a product takes no coeff")
        return functools.reduce(arithmetic.maximum if operation == "MAX" else Tensor.__mul__, terms)
    require(len(p.coeff) in (0, len(terms)), f"it has {len(p.coeff)} of coeff for {len(terms)} bottoms")
    return functools.reduce(Tensor.__add__, map(arithmetic.linear, terms, p.coeff or [1] * len(terms)))


def _aligned(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    """Shaped to broadcast against x, with its own first axis at `axis`."""
    if not operand.rank:
        return operand
    shape = (1,) * x.axis(axis) + operand.shape + (1,) * (x.rank - x.axis(axis) - operand.rank)
    fits = len(shape) == x.rank and all(size in (1, full) for size, full in zip(shape, x.shape, strict=True))
    require(fits, f"{list(operand.shape)} does not match {list(x.shape)} from axis {axis}")
    return operand.reshape(shape)


def _learned_shape(p: Any, x: Tensor) -> Sequence[int]:
    shape = x.shape[x.axis(p.axis) :]
    require(-1 <= p.num_axes <= len(shape), f"num_axes {p.num_axes} does not fit {list(x.shape)} from axis {p.axis}")
    return shape if p.num_axes == -1 else shape[: p.num_axes]


@converts("Scale")
def scale(layer: Layer, x: Tensor, factor: Tensor | None = None) -> Tensor:
    p = layer.params.scale_param
    if factor is None:
        factor, *bias = layer.weights(*[_learned_shape(p, x)] * (1 + p.bias_term))
    else:
        bias = layer.weights(*[factor.shape] * p.bias_term)
    return sum((_aligned(term, x, p.axis) for term in bias), x * _aligned(factor, x, p.axis))


@converts("Bias")
def bias(layer: Layer, x: Tensor, term: Tensor | None = None) -> Tensor:
    p = layer.params.bias_param
    return x + _aligned(term or layer.weights(_learned_shape(p, x))[0], x, p.axis)


@converts("Axpy")
def axpy(_: Layer, factor: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require(x.shape == y.shape, f"its last two bottoms must have one shape, not {list(x.shape)} and {list(y.shape)}")
    return x * _aligned(factor, x, 0) + y
