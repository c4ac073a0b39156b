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
_C_SAME, _C_VALID = 1, 2


def _strides(options: Any, axes: str = "HW") -> list[int]:
    strides = [getattr(options, f"Stride{axis}")() for axis in axes]
    require(min(strides) > 0, f"its strides must be positive, not {strides}")
    return strides


def _dilations(options: Any, axes: str = "HW") -> list[int]:
    return [getattr(options, f"Dilation{axis}Factor")() for axis in axes]


def _pads(
    options: Any, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None
) -> Pads:
    require(len(sizes) == len(kernel) == len(strides), f"its tensors must have rank {len(strides) + 2}")
    require(options.Padding() in (tflite.Padding.SAME, tflite.Padding.VALID), f"{options.Padding()} is no padding")
    if options.Padding() == tflite.Padding.VALID:
        return ((0, 0),) * len(sizes)
    return convolution.same_pads(sizes, kernel, strides, dilations)


def _convolve(op: Call, weights: Tensor, options: Any, axes: str = "HW") -> Tensor:
    """The weights are [O, *kernel, I]."""
    x, strides, dilations = op[0], _strides(options, axes), _dilations(options, axes)
    pads = _pads(options, x.shape[1:-1], weights.shape[1:-1], strides, dilations)
    result = convolution.convolve(x, weights, op.bias(2, 0, 1), strides=strides, pads=pads, dilations=dilations)
    return op.activate(result, options)


@operator("CONV_2D")
def conv_2d(op: Call) -> Tensor:
    return _convolve(op, op.weights(1, 0), op.options(tflite.Conv2DOptions))


@operator("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(op: Call) -> Tensor:
    """Like LiteRT, this takes the multiplier from the shapes: converters have written wrong ones in the options."""
    weights = op.weights(1, 0)
    require(weights.rank == 4 and weights.shape[0] == 1, f"its weights must be [1, H, W, C], not {list(weights.shape)}")
    return _convolve(op, weights.transpose([3, 1, 2, 0]), op.options(tflite.DepthwiseConv2DOptions))


@operator("CONV_3D")
def conv_3d(op: Call) -> Tensor:
    return _convolve(op, op.weights(1, 0).move_axis(-1, 0), op.options(tflite.Conv3DOptions), "DHW")


def _convolve_to_shape(op: Call, weights: Tensor, options: Any, strides: list[int], dilations: list[int]) -> Tensor:
    """Input 0 is the shape of the result. The leading pads are those of the convolution that would undo this one."""
    x, shape, kernel = op[2], op.ints(0), weights.shape[1:-1]
    fits = len(shape) == x.rank and (shape[0], shape[-1], x.shape[-1]) == (
        x.shape[0],
        *weights.shape[:: weights.rank - 1],
    )
    require(fits, f"an output of {shape} does not fit an input of {list(x.shape)} and weights of {list(weights.shape)}")
    forward = _pads(options, shape[1:-1], kernel, strides, dilations)
    pads = [
        (before, (size - 1) * stride + (taps - 1) * dilation + 1 - before - wanted)
        for (before, _), size, stride, taps, dilation, wanted in zip(
            forward, x.shape[1:-1], strides, kernel, dilations, shape[1:-1], strict=True
        )
    ]
    bias = op.bias(3, 2, 1)
    result = convolution.convolve_transposed(x, weights, bias, strides=strides, pads=pads, dilations=dilations)
    return op.activate(result, options)


@operator("TRANSPOSE_CONV")
def transpose_conv(op: Call) -> Tensor:
    options = op.options(tflite.TransposeConvOptions)
    return _convolve_to_shape(op, op.weights(1, 2), options, _strides(options), [1, 1])


@operator("CONV_3D_TRANSPOSE")
def conv_3d_transpose(op: Call) -> Tensor:
    options, weights = op.options(tflite.Conv3DOptions), op.weights(1, 2).move_axis(-2, 0)
    return _convolve_to_shape(op, weights, options, _strides(options, "DHW"), _dilations(options, "DHW"))


@operator("Convolution2DTransposeBias", is_custom=True)
def mediapipe_transpose_conv(op: Call) -> Tensor:
    padding, stride_w, stride_h = struct.unpack_from("<3i", op.record.custom_options)
    require(padding in (_C_SAME, _C_VALID), f"{padding} is no padding")
    x, weights, strides = op[0], op[1], (stride_h, stride_w)
    require(x.rank == weights.rank == 4 and x.shape[3] == weights.shape[3], "its weights do not fit its input")
    require(min(strides) > 0, f"its strides must be positive, not {list(strides)}")
    # MediaPipe pads by the input's size, where TRANSPOSE_CONV goes by the output's.
    pads = convolution.same_pads(x.shape[1:3], weights.shape[1:3], strides) if padding == _C_SAME else None
    return convolution.convolve_transposed(x, weights, op.bias(2, 0, 1), strides=strides, pads=pads)


_POOLS = {
    "AVERAGE_POOL_2D": PoolingAlgorithm.Average,
    "MAX_POOL_2D": PoolingAlgorithm.Max,
    "L2_POOL_2D": PoolingAlgorithm.L2,
}


@operator(*_POOLS, reading=Reading.COPIED)
def pool_2d(op: Call) -> Tensor:
    x, options = op[0], op.options(tflite.Pool2DOptions)
    window, strides = (options.FilterHeight(), options.FilterWidth()), _strides(options)
    pads = _pads(options, x.shape[1:-1], window, strides, None)
    return op.activate(pooling.pool(x, _POOLS[op.name], window, strides=strides, pads=pads), options)
