"""Convolution, pooling, and the other layers that multiply by learned matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armconv.errors import require
from armconv.graph import DataType
from armconv.layers import PoolingAlgorithm
from armconv.lowering import Tensor, arithmetic, convolution, indexing, matrices, pooling, shaping
from armconv.lowering.tensor import check_size
from armconv.parsers.caffe.layer import Layer, converts, flatten_from
from armconv.parsers.messages import enum_name


def _per_axis(p: Any, name: str, count: int, default: int) -> list[int]:
    """A field that comes once, once for each spatial axis, or as NAME_h and NAME_w."""
    value, stem = getattr(p, name), name.removesuffix("_size")
    values = [value] * p.HasField(name) if isinstance(value, int) else list(value)
    if stem != "dilation" and (p.HasField(f"{stem}_h") or p.HasField(f"{stem}_w")):
        require(not values and count == 2, f"{stem}_h and {stem}_w need two spatial axes, and exclude {name}")
        return [getattr(p, f"{stem}_h"), getattr(p, f"{stem}_w")]
    require(len(values) in (0, 1, count), f"it has {len(values)} of {name} for {count} spatial axes")
    return values if len(values) == count else (values or [default]) * count


def _kernel(p: Any, x: Tensor) -> list[int]:
    kernel = _per_axis(p, "kernel_size", x.rank - 1 - x.axis(p.axis), 0)
    require(kernel and min(kernel) > 0, "it needs spatial axes, and a positive kernel_size for each")
    return kernel


def _slide(function: Callable[..., Tensor], p: Any, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """Every axis before the channels is a batch axis."""
    axis, count = x.axis(p.axis), weights.rank - 2
    result = function(
        x.reshape([-1, *x.shape[axis:]]),
        weights,
        bias,
        strides=_per_axis(p, "stride", count, 1),
        pads=[(pad, pad) for pad in _per_axis(p, "pad", count, 0)],
        dilations=_per_axis(p, "dilation", count, 1),
        channels_first=True,
    )
    return result.reshape([*x.shape[:axis], *result.shape[1:]])


def _channels(p: Any, x: Tensor) -> int:
    channels = x.shape[x.axis(p.axis)]
    fits = p.group and p.num_output and channels % p.group == p.num_output % p.group == 0
    require(fits, f"{channels} channels and a num_output of {p.num_output} do not make {p.group} groups")
    return channels


@converts("Convolution", "DepthwiseConvolution")
def convolve(layer: Layer, x: Tensor, *others: Tensor) -> list[Tensor]:
    p = layer.params.convolution_param
    shape = [p.num_output, _channels(p, x) // p.group, *_kernel(p, x)]
    require(all(other.shape == x.shape for other in others), "its bottoms must have one shape")
    weights, bias = layer.weights_and_bias(shape, p.num_output, p.bias_term)
    return [_slide(convolution.convolve, p, bottom, weights, bias) for bottom in (x, *others)]


@converts("ConvolutionDepthwise")
def convolve_depthwise(layer: Layer, x: Tensor) -> Tensor:
    """Its fork has a filter for each channel, whatever `group` says."""
    p = layer.params.convolution_param
    outputs = p.num_output or x.shape[1]
    weights, bias = layer.weights_and_bias([outputs, 1, *_kernel(p, x)], outputs, p.bias_term)
    return _slide(convolution.convolve, p, x, weights, bias)


@converts("Deconvolution")
def deconvolve(layer: Layer, x: Tensor, *others: Tensor) -> list[Tensor]:
    p = layer.params.convolution_param
    shape = [_channels(p, x), p.num_output // p.group, *_kernel(p, x)]
    require(all(other.shape == x.shape for other in others), "its bottoms must have one shape")
    weights, bias = layer.weights_and_bias(shape, p.num_output, p.bias_term)
    weights = convolution.iohw_to_oihw(weights, p.group)
    return [_slide(convolution.convolve_transposed, p, bottom, weights, bias) for bottom in (x, *others)]


@converts("Im2col")
def im2col(layer: Layer, x: Tensor) -> Tensor:
    """A depthwise convolution in which each filter picks one tap."""
    p = layer.params.convolution_param
    kernel, channels = _kernel(p, x), x.shape[x.axis(p.axis)]
    taps = math.prod(kernel)
    check_size([channels, taps, taps])
    picks = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, 1, *kernel)
    return _slide(convolution.convolve, p, x, layer.builder.constant(picks), None)


@converts("InnerProduct")
def inner_product(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.inner_product_param
    rows = flatten_from(x, x.axis(p.axis))
    shape = [p.num_output, rows.shape[-1]]
    weights, bias = layer.weights_and_bias(shape[::-1] if p.transpose else shape, p.num_output, p.bias_term)
    return matrices.fully_connected(rows, weights.transpose([1, 0]) if p.transpose else weights, bias)


@converts("Embed")
def embed(layer: Layer, indices: Tensor) -> Tensor:
    p = layer.params.embed_param
    table, bias = layer.weights_and_bias([p.input_dim, p.num_output], p.num_output, p.bias_term)
    return indexing.gather(table if bias is None else table + bias, arithmetic.cast(indices, DataType.Signed32))


@converts("Parameter")
def parameter(layer: Layer) -> list[Tensor]:
    return layer.weights(layer.params.parameter_param.shape.dim)


def _pool(
    x: Tensor, method: str, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], up: bool
) -> Tensor:
    require(all(pad < taps for pad, taps in zip(pads, kernel, strict=True)), "its pad must be less than its kernel")
    if method == "STOCHASTIC":
        # Outside training, the average that is weighted by the values themselves.
        squares, values = (_pool(part, "AVE", kernel, strides, pads, up) for part in (arithmetic.square(x), x))
        return squares / (values + float(np.finfo(np.float32).tiny))
    algorithm = PoolingAlgorithm.Max if method == "MAX" else PoolingAlgorithm.Average
    pairs = [(pad, pad) for pad in pads]
    pooled = pooling.pool(
        x, algorithm, kernel, strides=strides, pads=pairs, round_up=up, count_padding=True, channels_first=True
    )
    if not up or any(pads):
        return pooled
    # Without padding, Caffe keeps a last window that lies wholly outside the data.
    axes = zip(x.shape[2:], kernel, strides, pooled.shape[2:], strict=True)
    empty = [(0, 1 - (taps - size) // stride - count) for size, taps, stride, count in axes]
    require(method == "MAX" or not any(map(any, empty)), "its last window is empty, so Caffe divides by zero")
    return shaping.pad(pooled, [(0, 0), (0, 0), *empty], -arithmetic.FLOAT_MAX)


@converts("Pooling")
def pool(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.pooling_param
    require(x.rank == 4, f"its bottom must have four axes, not the shape {list(x.shape)}")
    kernel = list(x.shape[2:]) if p.global_pooling else _per_axis(p, "kernel_size", 2, 0)
    strides, pads = _per_axis(p, "stride", 2, 1), _per_axis(p, "pad", 2, 0)
    require(min(kernel) > 0 and not (p.global_pooling and any(pads)), "it needs a kernel_size, or no pad if global")
    return _pool(x, enum_name(p, "pool"), kernel, strides, pads, p.ceil_mode and enum_name(p, "round_mode") == "CEIL")


@converts("SPP")
def spatial_pyramid(layer: Layer, x: Tensor) -> Tensor:
    p = layer.params.spp_param
    require(x.rank == 4 and 0 < p.pyramid_height <= 16, "it needs four axes, and a pyramid_height from 1 to 16")
    levels = []
    for bins in (2**level for level in range(p.pyramid_height)):
        kernel = [-(-size // bins) for size in x.shape[2:]]
        pads = [(taps * bins - size + 1) // 2 for taps, size in zip(kernel, x.shape[2:], strict=True)]
        levels.append(_pool(x, enum_name(p, "pool"), kernel, kernel, pads, True))
    return levels[0] if len(levels) == 1 else shaping.concat([flatten_from(level, 1) for level in levels], 1)
