"""Convolutions and pooling."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import tflite

from armconv.errors import require
from armconv.kernels import Pads
from armconv.layers import PoolingAlgorithm
from armconv.lowering import Tensor, convolution, pooling
from armconv.parsers.tflite.call import Call, Reading, operator

# TfLitePadding, as the C structure in a custom operator's options counts it.
_C_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}


def _weights(op: Call) -> Tensor:
    record = op.source(1)
    shifted = record.type == "INT8" and record.scaling is not None and record.scaling[1].any()
    require(not shifted, "its int8 weights have a zero point, which LiteRT's convolutions ignore or refuse")
    return op.weights(1)


def _strides(options: Any, axes: str = "HW") -> list[int]:
    strides = [getattr(options, f"Stride{axis}")() for axis in axes]
    require(min(strides) > 0, f"its strides must be positive, not {strides}")
    return strides


def _dilations(options: Any, axes: str = "HW") -> list[int]:
    return [getattr(options, f"Dilation{axis}Factor")() for axis in axes]


def _pads(
    padding: int, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None
) -> Pads:
    require(len(sizes) == len(kernel) == len(strides), f"its tensors must have rank {len(strides) + 2}")
    require(padding in (tflite.Padding.SAME, tflite.Padding.VALID), f"{padding} is no padding")
    if padding == tflite.Padding.VALID:
        return ((0, 0),) * len(sizes)
    return convolution.same_pads(sizes, kernel, strides, dilations)


def _convolve(op: Call, weights: Tensor, options: Any, axes: str = "HW") -> Tensor:
    """The weights are [O, *kernel, I]."""
    x, strides, dilations = op[0], _strides(options, axes), _dilations(options, axes)
    pads = _pads(options.Padding(), x.shape[1:-1], weights.shape[1:-1], strides, dilations)
    result = convolution.convolve(x, weights, op.bias(2, 0, 1), strides=strides, pads=pads, dilations=dilations)
    return op.activate(result, options)


@operator("CONV_2D")
def conv_2d(op: Call) -> Tensor:
    return _convolve(op, _weights(op), op.options(tflite.Conv2DOptions))


@operator("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(op: Call) -> Tensor:
    """Like LiteRT, this takes the multiplier from the shapes: converters have written wrong ones in the options."""
    weights = _weights(op)
    require(weights.rank == 4 and weights.shape[0] == 1, f"its weights must be [1, H, W, C], not {list(weights.shape)}")
    return _convolve(op, weights.transpose([3, 1, 2, 0]), op.options(tflite.DepthwiseConv2DOptions))


@operator("CONV_3D")
def conv_3d(op: Call) -> Tensor:
    return _convolve(op, _weights(op).move_axis(-1, 0), op.options(tflite.Conv3DOptions), "DHW")


def _convolve_transposed(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    sizes: Sequence[int],
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    """To these spatial sizes. The leading pads are those of the convolution that would undo this one."""
    fits = x.rank == weights.rank and x.shape[-1] == weights.shape[-1]
    require(fits, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    kernel = weights.shape[1:-1]
    axes = zip(
        _pads(padding, sizes, kernel, strides, dilations), x.shape[1:-1], sizes, kernel, strides, dilations, strict=True
    )
    pads = [
        (before, (size - 1) * stride + (taps - 1) * dilation + 1 - before - wanted)
        for (before, _), size, wanted, taps, stride, dilation in axes
    ]
    return convolution.convolve_transposed(x, weights, bias, strides=strides, pads=pads, dilations=dilations)


def _convolve_to_shape(op: Call, weights: Tensor, options: Any, strides: list[int], dilations: list[int]) -> Tensor:
    x, shape = op[2], op.ints(0)
    result = _convolve_transposed(x, weights, op.bias(3, 2, 1), shape[1:-1], options.Padding(), strides, dilations)
    require(list(result.shape) == shape, f"it asks for an output of {shape}, but gives {list(result.shape)}")
    return op.activate(result, options)


@operator("TRANSPOSE_CONV")
def transpose_conv(op: Call) -> Tensor:
    options = op.options(tflite.TransposeConvOptions)
    return _convolve_to_shape(op, _weights(op), options, _strides(options), [1, 1])


@operator("CONV_3D_TRANSPOSE")
def conv_3d_transpose(op: Call) -> Tensor:
    options, weights = op.options(tflite.Conv3DOptions), _weights(op).move_axis(-2, 0)
    return _convolve_to_shape(op, weights, options, _strides(options, "DHW"), _dilations(options, "DHW"))


@operator("Convolution2DTransposeBias", is_custom=True)
def mediapipe_transpose_conv(op: Call) -> Tensor:
    """The output keeps its declared size where that fits the input, and otherwise gets MediaPipe's."""
    code, stride_w, stride_h = struct.unpack_from("<3i", op.record.custom_options)
    require(code in _C_PADDINGS, f"{code} is no padding")
    x, weights, padding, strides = op[0], op[1], _C_PADDINGS[code], (stride_h, stride_w)
    require(min(strides) > 0, f"its strides must be positive, not {list(strides)}")
    kernel, declared, sizes = weights.shape[1:-1], op.record.outputs[0].shape[1:-1] or (0, 0), []
    crops = _pads(padding, x.shape[1:-1], kernel, strides, None)
    for size, wanted, taps, stride, crop in zip(x.shape[1:-1], declared, kernel, strides, crops, strict=True):
        least = (size - 1) * stride + (1 if padding == tflite.Padding.SAME else taps)
        sizes.append(wanted if least <= wanted < least + stride else (size - 1) * stride + taps - sum(crop))
    return _convolve_transposed(x, weights, op.bias(2, 0, 1), sizes, padding, strides, (1, 1))


_POOLS = {
    "AVERAGE_POOL_2D": PoolingAlgorithm.Average,
    "MAX_POOL_2D": PoolingAlgorithm.Max,
    "L2_POOL_2D": PoolingAlgorithm.L2,
}


@operator(*_POOLS, reading=Reading.COPIED)
def pool_2d(op: Call) -> Tensor:
    x, options = op[0], op.options(tflite.Pool2DOptions)
    window, strides = (options.FilterHeight(), options.FilterWidth()), _strides(options)
    pads = _pads(options.Padding(), x.shape[1:-1], window, strides, None)
    return op.activate(pooling.pool(x, _POOLS[op.name], window, strides=strides, pads=pads), options)
