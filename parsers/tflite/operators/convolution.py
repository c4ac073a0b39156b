"""Convolutions and pooling."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import tflite

from armconv.base.errors import require
from armconv.ir.kernels import Pads
from armconv.ir.layers import PoolingAlgorithm
from armconv.ir.lowering import Tensor, convolution, pooling
from armconv.parsers.tflite.op import Reading, TfliteOp, operator

# TfLitePadding, as the C structure in a custom operator's options counts it.
_C_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}


def _weights(op: TfliteOp) -> Tensor:
    record = op.input_record(1)
    shifted = record.type == "INT8" and record.scaling is not None and record.scaling.zero_points.any()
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
    require(
        len(sizes) == len(kernel) == len(strides),
        f"its tensors must have rank {len(strides) + 2}, not {len(sizes) + 2} and {len(kernel) + 2}",
    )
    require(padding in (tflite.Padding.SAME, tflite.Padding.VALID), f"its padding has the unknown value {padding}")
    if padding == tflite.Padding.VALID:
        return ((0, 0),) * len(sizes)
    return convolution.same_pads(sizes, kernel, strides, dilations)


def _convolve(op: TfliteOp, weights: Tensor, options: Any, axes: str = "HW") -> Tensor:
    """Convolve input 0 with weights of [O, *kernel, I], add the bias and apply the fused activation."""
    x = op[0]
    strides = _strides(options, axes)
    dilations = _dilations(options, axes)
    pads = _pads(options.Padding(), x.shape[1:-1], weights.shape[1:-1], strides, dilations)
    result = convolution.convolve(
        x, weights, op.bias(2, x=0, weights=1), strides=strides, pads=pads, dilations=dilations
    )
    return op.activate(result, options)


@operator("CONV_2D")
def conv_2d(op: TfliteOp) -> Tensor:
    """A convolution over two spatial axes, which may have groups."""
    return _convolve(op, _weights(op), op.options(tflite.Conv2DOptions))


@operator("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(op: TfliteOp) -> Tensor:
    """A depthwise convolution. As in LiteRT the shapes give the multiplier, since the options can be wrong."""
    weights = _weights(op)
    require(weights.rank == 4 and weights.shape[0] == 1, f"its weights must be [1, H, W, C], not {list(weights.shape)}")
    return _convolve(op, weights.transpose([3, 1, 2, 0]), op.options(tflite.DepthwiseConv2DOptions))


@operator("CONV_3D")
def conv_3d(op: TfliteOp) -> Tensor:
    """A convolution over three spatial axes."""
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
    """A transposed convolution to these spatial sizes. Its leading pads are those of the convolution that undoes it."""
    fits = x.rank == weights.rank and x.shape[-1] == weights.shape[-1]
    require(fits, f"weights of {list(weights.shape)} do not fit an input of {list(x.shape)}")
    kernel = weights.shape[1:-1]
    pads = []
    for axis, (before, _) in enumerate(_pads(padding, sizes, kernel, strides, dilations)):
        full_size = convolution.transposed_size(x.shape[axis + 1], kernel[axis], strides[axis], dilations[axis])
        pads.append((before, full_size - before - sizes[axis]))
    return convolution.convolve_transposed(x, weights, bias, strides=strides, pads=pads, dilations=dilations)


def _convolve_to_shape(op: TfliteOp, weights: Tensor, options: Any, strides: list[int], dilations: list[int]) -> Tensor:
    x = op[2]
    shape = op.ints(0)
    result = _convolve_transposed(
        x, weights, op.bias(3, x=2, weights=1), shape[1:-1], options.Padding(), strides, dilations
    )
    require(list(result.shape) == shape, f"it asks for an output of {shape}, but gives {list(result.shape)}")
    return op.activate(result, options)


@operator("TRANSPOSE_CONV")
def transpose_conv(op: TfliteOp) -> Tensor:
    """A transposed convolution over two spatial axes, to the shape in input 0."""
    options = op.options(tflite.TransposeConvOptions)
    return _convolve_to_shape(op, _weights(op), options, _strides(options), [1, 1])


@operator("CONV_3D_TRANSPOSE")
def conv_3d_transpose(op: TfliteOp) -> Tensor:
    """A transposed convolution over three spatial axes, to the shape in input 0."""
    options = op.options(tflite.Conv3DOptions)
    weights = _weights(op).move_axis(-2, 0)
    return _convolve_to_shape(op, weights, options, _strides(options, "DHW"), _dilations(options, "DHW"))


@operator("Convolution2DTransposeBias", is_custom=True)
def mediapipe_transpose_conv(op: TfliteOp) -> Tensor:
    """MediaPipe's transposed convolution with a bias.

    The output keeps its declared size where that fits the input, and otherwise gets MediaPipe's.
    """
    code, stride_w, stride_h = struct.unpack_from("<3i", op.record.custom_options)
    require(code in _C_PADDINGS, f"its padding has the unknown value {code}")
    x, weights = op[0], op[1]
    padding = _C_PADDINGS[code]
    strides = (stride_h, stride_w)
    require(min(strides) > 0, f"its strides must be positive, not {list(strides)}")
    kernel = weights.shape[1:-1]
    declared = op.record.outputs[0].shape[1:-1] or (0, 0)
    sizes = []
    crops = _pads(padding, x.shape[1:-1], kernel, strides, None)
    for size, wanted, taps, stride, crop in zip(x.shape[1:-1], declared, kernel, strides, crops, strict=True):
        least = (size - 1) * stride + (1 if padding == tflite.Padding.SAME else taps)
        sizes.append(wanted if least <= wanted < least + stride else (size - 1) * stride + taps - sum(crop))
    return _convolve_transposed(x, weights, op.bias(2, x=0, weights=1), sizes, padding, strides, (1, 1))


_POOLS = {
    "AVERAGE_POOL_2D": PoolingAlgorithm.Average,
    "MAX_POOL_2D": PoolingAlgorithm.Max,
    "L2_POOL_2D": PoolingAlgorithm.L2,
}


@operator(*_POOLS, reading=Reading.COPIED)
def pool_2d(op: TfliteOp) -> Tensor:
    """The average, the maximum or the L2 norm of each window."""
    x = op[0]
    options = op.options(tflite.Pool2DOptions)
    window = (options.FilterHeight(), options.FilterWidth())
    strides = _strides(options)
    pads = _pads(options.Padding(), x.shape[1:-1], window, strides, None)
    return op.activate(pooling.pool(x, _POOLS[op.type], window, strides=strides, pads=pads), options)
