"""Folds padding and block rearrangements into the layers next to them."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from armconv.compiler.legalize.queries import needs_more_workarounds
from armconv.ir import layers
from armconv.ir.kernels import Pads
from armconv.ir.layers import DataLayout, OutputShapeRounding, PaddingMethod, PaddingMode, PoolingAlgorithm
from armconv.ir.layers.convolution import Convolution
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.rewrite import MatchContext, Replacement, rule


class _Padding(NamedTuple):
    """The pads of each spatial axis, and the stored value that fills them."""

    pads: Pads
    value: float


def _total_padding(x: Tensor, layout: DataLayout, own_pads: Pads) -> _Padding | None:
    """A layer's own pads plus those of the Pad layer that computes x, if that pads only spatial axes."""
    pad = x.single_use_producer(layers.Pad)
    if pad is None or pad.mode is not PaddingMode.Constant:
        return None
    if any(pad.pads[0]) or any(pad.pads[layout.channel_axis]):
        return None
    spatial_pads = pad.pads[2:] if layout.channels_first else pad.pads[1:-1]
    pads = tuple((own[0] + added[0], own[1] + added[1]) for own, added in zip(own_pads, spatial_pads, strict=True))
    return _Padding(pads, pad.value)


def _has_any(pads: Pads) -> bool:
    return any(before or after for before, after in pads)


@rule(layers.Convolution2d, layers.DepthwiseConvolution2d, layers.Convolution3d)
def fold_pad_into_convolution(context: MatchContext[Convolution]) -> Replacement:
    """Replace a Pad with zeros by the convolution's own padding."""
    x, *parameters = context.inputs
    padding = _total_padding(x, context.kind.layout, context.kind.pads)
    if padding is None or padding.value != x.info.quantization.offset:
        return None
    return context.rebuild(x.operands[0], *parameters, kind=dataclasses.replace(context.kind, pads=padding.pads))


def _is_lower_bound(value: float, x: Tensor) -> bool:
    """Whether no element of x is below this stored value."""
    if x.dtype.is_quantized:
        return bool(value <= np.iinfo(x.dtype.numpy).min)
    bounds = x.kind.bounds if isinstance(x.kind, layers.Activation) else None
    return value <= (bounds[0] if bounds else -arithmetic.FLOAT_MAX)


@rule(Pooling)
def fold_pad_into_pooling(context: MatchContext[Pooling]) -> Replacement:
    """Replace a Pad by the pooling's own padding, if its value cannot win a maximum or is an average's zero."""
    kind = context.kind
    padding = _total_padding(context.x, kind.layout, kind.pads)
    if padding is None or kind.rounding is not OutputShapeRounding.Floor or not all(kind.strides):
        return None
    # A window of nothing but a layer's own padding gives 0.
    if kind.pads_fill_window(padding.pads):
        return None
    x = context.x.operands[0]
    padded = dataclasses.replace(kind, pads=padding.pads)
    if kind.algorithm is PoolingAlgorithm.Max:
        return context.rebuild(x, kind=padded) if _is_lower_bound(padding.value, x) else None
    excludes_own_padding = kind.padding_method is PaddingMethod.Exclude and _has_any(kind.pads)
    if padding.value != x.info.quantization.offset or excludes_own_padding:
        return None
    folded = context.rebuild(x, kind=dataclasses.replace(padded, padding_method=PaddingMethod.IgnoreValue))
    return None if needs_more_workarounds(folded.layer, context.layer, context.target) else folded


@rule(layers.BatchToSpaceNd)
def recognise_dilated_convolution(context: MatchContext[layers.BatchToSpaceNd]) -> Replacement:
    """Replace SpaceToBatchNd, a convolution and BatchToSpaceNd, as TensorFlow writes a dilated convolution."""
    to_space = context.kind
    convolution = context.x.single_use_producer(Convolution)
    if not isinstance(convolution, layers.Convolution2d | layers.DepthwiseConvolution2d):
        return None
    if {*convolution.strides, *convolution.dilations} != {1} or _has_any(convolution.pads):
        return None
    phases, *parameters = context.absorb(context.x)
    to_batch = phases.single_use_producer(layers.SpaceToBatchNd)
    if to_batch is None or to_batch.block_shape != to_space.block_shape:
        return None
    if not to_batch.layout == convolution.layout == to_space.layout:
        return None
    x = phases.operands[0]
    if not x.info.same_encoding(phases.info) or not context.x.info.same_encoding(context.info):
        return None
    pads = tuple((pad[0] - crop[0], pad[1] - crop[1]) for pad, crop in zip(to_batch.pads, to_space.crops, strict=True))
    if any(min(pair) < 0 for pair in pads):
        return None
    dilated = dataclasses.replace(convolution, pads=pads, dilations=tuple(to_batch.block_shape))
    return context.rebuild(x, *parameters, kind=dilated)


@rule(layers.BatchToSpaceNd)
def recognise_depth_to_space(context: MatchContext[layers.BatchToSpaceNd]) -> Replacement:
    """Replace swapping one image's channels into the batch, and a BatchToSpaceNd of them all, by a DepthToSpace."""
    kind = context.kind
    transpose = context.x.single_use_producer(layers.Transpose)
    if transpose is None or transpose.axes != (3, 1, 2, 0) or kind.layout is not DataLayout.NHWC:
        return None
    x = context.x.operands[0]
    height, width = kind.block_shape
    if height != width or _has_any(kind.crops) or not x.info.same_encoding(context.info):
        return None
    if x.shape[0] != 1 or x.shape[3] != height * width:
        return None
    return x.apply(layers.DepthToSpace(height))
