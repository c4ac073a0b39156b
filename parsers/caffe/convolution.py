"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, convolution
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.caffe.op import CaffeOp, check_same_shapes, operator


def per_axis(params: Any, name: str, count: int, default: int) -> list[int]:
    """The value for each of `count` spatial axes of a field that comes once, once for each, or as NAME_h and NAME_w."""
    value = getattr(params, name)
    if not isinstance(value, int):
        values = list(value)
    elif params.HasField(name):
        values = [value]
    else:
        values = []
    stem = name.removesuffix("_size")
    if stem != "dilation" and (params.HasField(f"{stem}_h") or params.HasField(f"{stem}_w")):
        require(not values and count == 2, f"{stem}_h and {stem}_w need two spatial axes, and exclude {name}")
        return [getattr(params, f"{stem}_h"), getattr(params, f"{stem}_w")]
    require(len(values) in (0, 1, count), f"it has {len(values)} of {name} for {count} spatial axes")
    return values if len(values) == count else (values or [default]) * count


def _kernel(params: Any, x: Tensor) -> list[int]:
    kernel = per_axis(params, "kernel_size", x.rank - 1 - x.axis(params.axis), 0)
    require(kernel and min(kernel) > 0, f"it needs spatial axes, and a positive kernel_size for each, not {kernel}")
    return kernel


def _apply(function: Callable[..., Tensor], params: Any, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a convolution function with the layer's geometry. Every axis before the channels is a batch axis."""
    axis = x.axis(params.axis)
    count = weights.rank - 2
    result = function(
        x.reshape([-1, *x.shape[axis:]]),
        weights,
        bias,
        strides=per_axis(params, "stride", count, 1),
        pads=[(pad, pad) for pad in per_axis(params, "pad", count, 0)],
        dilations=per_axis(params, "dilation", count, 1),
        channels_first=True,
    )
    return result.reshape([*x.shape[:axis], *result.shape[1:]])


def _channels(params: Any, x: Tensor) -> int:
    channels = x.shape[x.axis(params.axis)]
    fits = params.group and params.num_output and channels % params.group == params.num_output % params.group == 0
    require(fits, f"{channels} channels and a num_output of {params.num_output} do not make {params.group} groups")
    return channels


@operator("Convolution", "DepthwiseConvolution")
def convolve(op: CaffeOp, x: Tensor, *others: Tensor) -> list[Tensor]:
    """Convolve each bottom with the same weights."""
    params = op.message.convolution_param
    shape = [params.num_output, _channels(params, x) // params.group, *_kernel(params, x)]
    check_same_shapes(x, *others)
    weights, bias = op.weights_and_bias(shape, params.num_output, params.bias_term)
    return [_apply(convolution.convolve, params, bottom, weights, bias) for bottom in (x, *others)]


@operator("ConvolutionDepthwise")
def convolve_depthwise(op: CaffeOp, x: Tensor) -> Tensor:
    """A fork's depthwise convolution, which has a filter for each channel whatever `group` says."""
    params = op.message.convolution_param
    outputs = params.num_output or x.shape[1]
    weights, bias = op.weights_and_bias([outputs, 1, *_kernel(params, x)], outputs, params.bias_term)
    return _apply(convolution.convolve, params, x, weights, bias)


@operator("Deconvolution")
def deconvolve(op: CaffeOp, x: Tensor, *others: Tensor) -> list[Tensor]:
    """The transposed convolution of each bottom, with the same weights."""
    params = op.message.convolution_param
    shape = [_channels(params, x), params.num_output // params.group, *_kernel(params, x)]
    check_same_shapes(x, *others)
    weights, bias = op.weights_and_bias(shape, params.num_output, params.bias_term)
    weights = convolution.iohw_to_oihw(weights, params.group)
    return [_apply(convolution.convolve_transposed, params, bottom, weights, bias) for bottom in (x, *others)]


@operator("Im2col")
def im2col(op: CaffeOp, x: Tensor) -> Tensor:
    """Copy each window into the channels, by a depthwise convolution in which each filter picks one tap."""
    params = op.message.convolution_param
    kernel = _kernel(params, x)
    channels = x.shape[x.axis(params.axis)]
    taps = math.prod(kernel)
    check_size([channels, taps, taps])
    picks = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, 1, *kernel)
    return _apply(convolution.convolve, params, x, op.builder.constant(picks), None)
