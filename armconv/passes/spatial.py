"""Folds padding and block rearrangements into the layers next to them."""

from __future__ import annotations

import dataclasses

import numpy as np

from armconv import layers as kinds
from armconv.backends.legalize.queries import needs_more_workarounds
from armconv.kernels import Pads
from armconv.layers import DataLayout, OutputShapeRounding, PaddingMethod, PaddingMode, PoolingAlgorithm
from armconv.layers.convolution import Convolution
from armconv.layers.pooling import Pooling
from armconv.lowering import Tensor, arithmetic
from armconv.lowering.rewriting import Replacement, Site, rule


def _with_spatial_pad(x: Tensor, layout: DataLayout, own: Pads) -> tuple[Pads, float] | None:
    """A layer's own pads plus those of the Pad layer that makes x, and that layer's stored value."""
    pad = x.sole_use_of(kinds.Pad)
    if pad is None or pad.mode is not PaddingMode.Constant or any(pad.pads[0]) or any(pad.pads[layout.channel_axis]):
        return None
    spatial = pad.pads[2:] if layout.channels_first else pad.pads[1:-1]
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(own, spatial, strict=True)), pad.value


@rule(kinds.Convolution2d, kinds.DepthwiseConvolution2d, kinds.Convolution3d)
def fold_pad_into_convolution(site: Site[Convolution]) -> Replacement:
    found = _with_spatial_pad(site.x, site.kind.layout, site.kind.pads)
    if found is None or found[1] != site.x.info.quantization.offset:
        return None
    return site.rebuild(site.x.operands[0], *site.inputs[1:], kind=dataclasses.replace(site.kind, pads=found[0]))


def _never_wins(value: float, x: Tensor) -> bool:
    """Whether no element of x is below this stored value."""
    if x.dtype.is_quantized:
        return bool(value <= np.iinfo(x.dtype.numpy).min)
    bounds = x.kind.bounds if isinstance(x.kind, kinds.Activation) else None
    return value <= (bounds[0] if bounds else -arithmetic.FLOAT_MAX)


@rule(Pooling)
def fold_pad_into_pooling(site: Site[Pooling]) -> Replacement:
    kind = site.kind
    found = _with_spatial_pad(site.x, kind.layout, kind.pads)
    if found is None or kind.rounding is not OutputShapeRounding.Floor or not all(kind.strides):
        return None
    (pads, value), x = found, site.x.operands[0]
    if any(max(pair) >= size for pair, size in zip(pads, kind.size, strict=True)):
        return None
    if kind.algorithm is PoolingAlgorithm.Max:
        return site.rebuild(x, kind=dataclasses.replace(kind, pads=pads)) if _never_wins(value, x) else None
    if value != x.info.quantization.offset or (
        kind.padding_method is PaddingMethod.Exclude and any(map(any, kind.pads))
    ):
        return None
    folded = site.rebuild(x, kind=dataclasses.replace(kind, pads=pads, padding_method=PaddingMethod.IgnoreValue))
    return None if needs_more_workarounds(folded.layer, site.layer, site.target) else folded


@rule(kinds.BatchToSpaceNd)
def recognise_dilated_convolution(site: Site[kinds.BatchToSpaceNd]) -> Replacement:
    """TensorFlow dilates by moving each phase of the image into the batch, and back after the convolution."""
    kind = site.x.sole_use_of(kinds.Convolution2d) or site.x.sole_use_of(kinds.DepthwiseConvolution2d)
    if kind is None or (*kind.strides, *kind.dilations) != (1, 1, 1, 1) or any(map(any, kind.pads)):
        return None
    phases, *parameters = site.absorb(site.x)
    split = phases.sole_use_of(kinds.SpaceToBatchNd)
    if (
        split is None
        or split.block_shape != site.kind.block_shape
        or len({split.layout, kind.layout, site.kind.layout}) > 1
    ):
        return None
    x = phases.operands[0]
    pads = tuple((a - c, b - d) for (a, b), (c, d) in zip(split.pads, site.kind.crops, strict=True))
    if min(map(min, pads)) < 0 or not (x.info.same_encoding(phases.info) and site.x.info.same_encoding(site.info)):
        return None
    return site.rebuild(x, *parameters, kind=dataclasses.replace(kind, pads=pads, dilations=tuple(split.block_shape)))


@rule(kinds.BatchToSpaceNd)
def recognise_depth_to_space(site: Site[kinds.BatchToSpaceNd]) -> Replacement:
    """Swapping the channels of one image into the batch, and spreading that batch over the pixels."""
    kind, transpose = site.kind, site.x.sole_use_of(kinds.Transpose)
    if transpose is None or transpose.axes != (3, 1, 2, 0) or kind.layout is not DataLayout.NHWC:
        return None
    x, (height, width) = site.x.operands[0], kind.block_shape
    whole = height == width and (x.shape[0], x.shape[3]) == (1, height * width) and not any(map(any, kind.crops))
    return x.then(kinds.DepthToSpace(height)) if whole and x.info.same_encoding(site.info) else None


RULES = (fold_pad_into_convolution, fold_pad_into_pooling, recognise_dilated_convolution, recognise_depth_to_space)
