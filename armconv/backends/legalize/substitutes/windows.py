"""Substitutes for convolutions and pooling."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from armconv import layers as kinds
from armconv.backends.legalize.queries import is_refused, is_too_new
from armconv.errors import require
from armconv.graph import Shape
from armconv.layers import OutputShapeRounding, PaddingMethod, PoolingAlgorithm
from armconv.layers.convolution import Convolution
from armconv.layers.pooling import Pooling
from armconv.lowering import Tensor, arithmetic, axes, matrices, pooling, reduction, shaping
from armconv.lowering.rewriting import Replacement, Site, rule

_MAX_TAPS = 1024


@rule(kinds.Convolution3d, kinds.Pooling3d)
def volume_with_channels_last(site: Site[Any]) -> Replacement:
    return axes.in_layout(site, channels_first=False) if is_refused(site) else None


def _taps(x: Tensor, kind: Convolution, kernel: Shape, counts: Shape) -> Iterator[Tensor]:
    """For each position in the kernel, the input cells that it meets. Channels are last."""
    require(math.prod(kernel) <= _MAX_TAPS, f"the target can run this convolution only with up to {_MAX_TAPS} taps")
    x = shaping.pad(x, [(0, 0), *kind.pads, (0, 0)])
    for tap in np.ndindex(*kernel):
        steps = zip(tap, kind.dilations, kind.strides, counts, strict=True)
        ranges = [range(at * gap, at * gap + count * stride, stride) for at, gap, stride, count in steps]
        yield shaping.slice_ranges(x, [range(x.shape[0]), *ranges, range(x.shape[-1])])


@rule(kinds.Convolution2d, kinds.DepthwiseConvolution2d, kinds.Convolution3d)
def convolve_by_taps(site: Site[Convolution]) -> Replacement:
    """For computed weights, and for volumes where the layer is missing or has no dilation."""
    kind, (x, weights, *bias) = site.kind, site.inputs
    stored = all(tensor.is_constant for tensor in (weights, *bias))
    if not x.dtype.is_float or (stored and (x.rank == 4 or not is_refused(site))):
        return None
    if kind.layout.channels_first:
        return axes.in_layout(site, channels_first=False)
    channels = x.shape[-1]
    taps = list(_taps(x, kind, kind.kernel_shape(weights.info, channels), site.info.shape[1:-1]))
    if not isinstance(kind, kinds.DepthwiseConvolution2d):
        rows = weights.move_axis(kind.weights_output_axis, 0).reshape([site.info.shape[-1], -1])
        return matrices.dense(shaping.concat(taps, -1), rows, *bias)
    factors = shaping.unstack(weights.reshape([len(taps), channels, -1]), 0)
    terms = [shaping.unsqueeze(tap, [-1]) * factor for tap, factor in zip(taps, factors, strict=True)]
    total = functools.reduce(Tensor.__add__, terms).reshape(site.info.shape)
    return reduction.scale_channels(total, -1, None, bias[0] if bias else None)


@rule(kinds.Convolution2d, kinds.DepthwiseConvolution2d, kinds.TransposeConvolution2d)
def separate_padding(site: Site[Convolution]) -> Replacement:
    """Pad or crop in a layer of its own, where a pad is as wide as the kernel."""
    kind = site.kind
    x, weights, *bias = site.inputs
    if not kind.pads_past_kernel(kind.pads, x.info, weights.info) or not is_refused(site):
        return None
    unpadded = dataclasses.replace(kind, pads=((0, 0), (0, 0)))
    pads = kind.layout.join((0, 0), kind.pads, (0, 0))
    if not isinstance(kind, kinds.TransposeConvolution2d):
        return site.rebuild(shaping.pad(x, pads), weights, *bias, kind=unpadded)
    return shaping.pad(site.rebuild(kind=unpadded), [(-before, -after) for before, after in pads])


@rule(kinds.TransposeConvolution2d)
def convolve_each_sample(site: Site[Convolution]) -> Replacement:
    x, *parameters = site.inputs
    if x.shape[0] == 1 or not is_too_new(site):
        return None
    return shaping.concat([site.rebuild(sample, *parameters) for sample in shaping.split(x, 0, x.shape[0])], 0)


@rule(Pooling)
def substitute_pooling(site: Site[Pooling]) -> Replacement:
    kind, x = site.kind, site.x
    if not any(kind.strides):
        return site.rebuild(kind=dataclasses.replace(kind, strides=kind.layout.split(x.info)[1]))
    if not x.dtype.is_float or not is_refused(site):
        return None
    # The layer gives 0 for a window with no data, which no composition does.
    if kind.algorithm is PoolingAlgorithm.Max and any(
        max(pair) >= size for pair, size in zip(kind.pads, kind.size, strict=True)
    ):
        return None
    if x.rank == 5 and is_too_new(site):
        return _pool_volume_by_planes(site)
    if kind.algorithm is PoolingAlgorithm.L2 and is_too_new(site):
        average = dataclasses.replace(kind, algorithm=PoolingAlgorithm.Average)
        return arithmetic.sqrt(site.rebuild(arithmetic.square(x), kind=average))
    pooled = _pool(site, x, slice(None), kind.layout.channels_first)
    if pooled.info != site.info:
        return None
    if pooled.kind != kind:
        return pooled
    if kind.algorithm is PoolingAlgorithm.Max or kind.padding_method is PaddingMethod.Exclude:
        return None
    windows = pooling.windows(kind.layout.split(x.info)[1], kind.size, kind.strides, kind.pads)
    excluding = site.rebuild(kind=dataclasses.replace(kind, padding_method=PaddingMethod.Exclude))
    return pooling.count_padding_afterwards(excluding, kind.algorithm, windows, kind.layout)


def _pool(site: Site[Pooling], x: Tensor, part: slice, channels_first: bool = False) -> Tensor:
    """The layer's pooling along some of its spatial axes."""
    kind = site.kind
    return pooling.pool(
        x,
        kind.algorithm,
        kind.size[part],
        strides=kind.strides[part],
        pads=kind.pads[part],
        round_up=kind.rounding is OutputShapeRounding.Ceiling,
        count_padding=kind.padding_method is PaddingMethod.IgnoreValue,
        channels_first=channels_first,
    )


def _pool_volume_by_planes(site: Site[Pooling]) -> Tensor:
    batch, depth, *plane = site.x.shape
    planes = _pool(site, site.x.reshape([batch * depth, *plane]), slice(1, None))
    return _pool(site, planes.reshape([batch, depth, -1]), slice(1)).reshape(site.info.shape)


RULES = (volume_with_channels_last, convolve_by_taps, separate_padding, convolve_each_sample, substitute_pooling)
