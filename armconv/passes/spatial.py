"""Folds padding and block rearrangements into the layers next to them."""

from __future__ import annotations

import dataclasses

import numpy as np

from armconv import layers
from armconv.backends.legalize.queries import needs_more_workarounds
from armconv.kernels import Pads
from armconv.layers import DataLayout, OutputShapeRounding, PaddingMethod, PaddingMode, PoolingAlgorithm
from armconv.layers.convolution import Convolution
from armconv.layers.pooling import Pooling
from armconv.lowering import Tensor, arithmetic
from armconv.rewrite import MatchContext, Replacement, rule


def _with_spatial_pad(x: Tensor, layout: DataLayout, own: Pads) -> tuple[Pads, float] | None:
    """A layer's own pads plus those of the Pad layer that makes x, and that layer's stored value."""
    pad = x.single_use_producer(layers.Pad)
    if pad is None or pad.mode is not PaddingMode.Constant or any(pad.pads[0]) or any(pad.pads[layout.channel_axis]):
        return None
    spatial = pad.pads[2:] if layout.channels_first else pad.pads[1:-1]
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(own, spatial, strict=True)), pad.value


@rule(layers.Convolution2d, layers.DepthwiseConvolution2d, layers.Convolution3d)
def fold_pad_into_convolution(context: MatchContext[Convolution]) -> Replacement:
    found = _with_spatial_pad(context.x, context.kind.layout, context.kind.pads)
    if found is None or found[1] != context.x.info.quantization.offset:
        return None
    return context.rebuild(
        context.x.operands[0], *context.inputs[1:], kind=dataclasses.replace(context.kind, pads=found[0])
    )


def _never_wins(value: float, x: Tensor) -> bool:
    """Whether no element of x is below this stored value."""
    if x.dtype.is_quantized:
        return bool(value <= np.iinfo(x.dtype.numpy).min)
    bounds = x.kind.bounds if isinstance(x.kind, layers.Activation) else None
    return value <= (bounds[0] if bounds else -arithmetic.FLOAT_MAX)


@rule(Pooling)
def fold_pad_into_pooling(context: MatchContext[Pooling]) -> Replacement:
    kind = context.kind
    found = _with_spatial_pad(context.x, kind.layout, kind.pads)
    if found is None or kind.rounding is not OutputShapeRounding.Floor or not all(kind.strides):
        return None
    (pads, value), x = found, context.x.operands[0]
    if any(max(pair) >= size for pair, size in zip(pads, kind.size, strict=True)):
        return None
    if kind.algorithm is PoolingAlgorithm.Max:
        return context.rebuild(x, kind=dataclasses.replace(kind, pads=pads)) if _never_wins(value, x) else None
    if value != x.info.quantization.offset or (
        kind.padding_method is PaddingMethod.Exclude and any(map(any, kind.pads))
    ):
        return None
    folded = context.rebuild(x, kind=dataclasses.replace(kind, pads=pads, padding_method=PaddingMethod.IgnoreValue))
    return None if needs_more_workarounds(folded.layer, context.layer, context.target) else folded


@rule(layers.BatchToSpaceNd)
def recognise_dilated_convolution(context: MatchContext[layers.BatchToSpaceNd]) -> Replacement:
    """TensorFlow dilates by moving each phase of the image into the batch, and back after the convolution."""
    kind = context.x.single_use_producer(layers.Convolution2d) or context.x.single_use_producer(
        layers.DepthwiseConvolution2d
    )
    if kind is None or (*kind.strides, *kind.dilations) != (1, 1, 1, 1) or any(map(any, kind.pads)):
        return None
    phases, *parameters = context.absorb(context.x)
    split = phases.single_use_producer(layers.SpaceToBatchNd)
    if (
        split is None
        or split.block_shape != context.kind.block_shape
        or len({split.layout, kind.layout, context.kind.layout}) > 1
    ):
        return None
    x = phases.operands[0]
    pads = tuple((a - c, b - d) for (a, b), (c, d) in zip(split.pads, context.kind.crops, strict=True))
    if min(map(min, pads)) < 0 or not (
        x.info.same_encoding(phases.info) and context.x.info.same_encoding(context.info)
    ):
        return None
    return context.rebuild(
        x, *parameters, kind=dataclasses.replace(kind, pads=pads, dilations=tuple(split.block_shape))
    )


@rule(layers.BatchToSpaceNd)
def recognise_depth_to_space(context: MatchContext[layers.BatchToSpaceNd]) -> Replacement:
    """Swapping the channels of one image into the batch, and spreading that batch over the pixels."""
    kind, transpose = context.kind, context.x.single_use_producer(layers.Transpose)
    if transpose is None or transpose.axes != (3, 1, 2, 0) or kind.layout is not DataLayout.NHWC:
        return None
    x, (height, width) = context.x.operands[0], kind.block_shape
    whole = height == width and (x.shape[0], x.shape[3]) == (1, height * width) and not any(map(any, kind.crops))
    return x.apply(layers.DepthToSpace(height)) if whole and x.info.same_encoding(context.info) else None


RULES = (fold_pad_into_convolution, fold_pad_into_pooling, recognise_dilated_convolution, recognise_depth_to_space)
