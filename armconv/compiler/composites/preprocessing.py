"""The expansion of a frame's preprocessing, for where it cannot be folded into the layers after it."""

from __future__ import annotations

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import DataType, Quantization, TensorInfo
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.rewrite import MatchContext, Replacement, rule

_LARGEST_WEIGHT = 127


@rule(layers.Preprocess)
def expand_preprocess(context: MatchContext[layers.Preprocess]) -> Replacement:
    """Order, scale and shift the channels with one 1x1 convolution."""
    return as_convolution(context.x, context.kind)


def as_convolution(pixels: Tensor, kind: layers.Preprocess, *, in_8_bits: bool = False) -> Tensor:
    """The 1x1 convolution that computes the kind. Weights `in_8_bits` are exact, as each channel has only one."""
    order = list(kind.order)
    channels = len(order)
    scale = np.array(kind.scale)[order]
    shift = np.array(kind.shift)[order]
    selection = np.eye(channels)[order].reshape(kind.layout.join(channels, (1, 1), channels))
    factors = scale.reshape(-1, 1, 1, 1)
    builder = pixels.builder
    if in_8_bits:
        info = TensorInfo(selection.shape, DataType.QSymmS8, Quantization(np.abs(scale) / _LARGEST_WEIGHT, axis=0))
        weights = arithmetic.dequantize(builder.constant(selection * np.sign(factors) * _LARGEST_WEIGHT, info))
    else:
        weights = builder.constant(selection * factors)
    return pixels.apply(layers.Convolution2d(True, layout=kind.layout), weights, builder.constant(shift * scale))
