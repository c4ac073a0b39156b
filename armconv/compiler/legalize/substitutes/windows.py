"""Substitutes for convolutions and pooling."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from armconv.armnn.constraints.bugs.rounding import is_inexact_average
from armconv.base.errors import require
from armconv.compiler.legalize.queries import is_refused, is_too_new
from armconv.ir import layers
from armconv.ir.graph import Shape
from armconv.ir.layers import OutputShapeRounding, PaddingMethod, PoolingAlgorithm
from armconv.ir.layers.convolution import Convolution
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering import Tensor, arithmetic, matrices, pooling, reduction, shaping
from armconv.ir.rewrite import MatchContext, Replacement, axes, rule

MAX_TAPS = 1024


@rule(layers.Convolution3d, layers.Pooling3d)
def volume_with_channels_last(context: MatchContext[Any]) -> Replacement:
    """Run a 3-D convolution or pooling that a backend refuses with its channels last."""
    return axes.in_layout(context, channels_first=False) if is_refused(context) else None


def _taps(x: Tensor, kind: Convolution, kernel: Shape, counts: Shape) -> Iterator[Tensor]:
    """For each position in the kernel, the input cells that it meets. Channels are last."""
    require(math.prod(kernel) <= MAX_TAPS, f"the target can run this convolution only with up to {MAX_TAPS} taps")
    x = shaping.pad(x, [(0, 0), *kind.pads, (0, 0)])
    for tap in np.ndindex(*kernel):
        by_axis = zip(tap, kind.dilations, kind.strides, counts, strict=True)
        ranges = [
            range(index * dilation, index * dilation + count * stride, stride)
            for index, dilation, stride, count in by_axis
        ]
        yield shaping.slice_ranges(x, [range(x.shape[0]), *ranges, range(x.shape[-1])])


@rule(layers.Convolution2d, layers.DepthwiseConvolution2d, layers.Convolution3d)
def convolve_by_taps(context: MatchContext[Convolution]) -> Replacement:
    """Build a convolution from one slice for each kernel position, for computed weights or a refused 3-D layer."""
    kind = context.kind
    x, weights, *bias = context.inputs
    stored = all(tensor.has_value for tensor in (weights, *bias))
    if not x.dtype.is_float or (stored and (x.rank == 4 or not is_refused(context))):
        return None
    if kind.layout.channels_first:
        return axes.in_layout(context, channels_first=False)
    channels = x.shape[-1]
    taps = list(_taps(x, kind, kind.kernel_shape(weights.info, channels), context.info.shape[1:-1]))
    if not isinstance(kind, layers.DepthwiseConvolution2d):
        rows = weights.move_axis(kind.weights_output_axis, 0).reshape([context.info.shape[-1], -1])
        return matrices.fully_connected(shaping.concat(taps, -1), rows, *bias)
    factors = shaping.unstack(weights.reshape([len(taps), channels, -1]), 0)
    terms = [shaping.unsqueeze(tap, [-1]) * factor for tap, factor in zip(taps, factors, strict=True)]
    total = functools.reduce(Tensor.__add__, terms).reshape(context.info.shape)
    return reduction.scale_channels(total, -1, None, bias[0] if bias else None)


@rule(layers.Convolution2d, layers.DepthwiseConvolution2d, layers.TransposeConvolution2d)
def separate_padding(context: MatchContext[Convolution]) -> Replacement:
    """Pad or crop in a layer of its own, where a pad is as wide as the kernel."""
    kind = context.kind
    x, weights, *bias = context.inputs
    if not kind.pads_past_kernel(kind.pads, x.info, weights.info) or not is_refused(context):
        return None
    unpadded = dataclasses.replace(kind, pads=((0, 0), (0, 0)))
    pads = kind.layout.join((0, 0), kind.pads, (0, 0))
    if not isinstance(kind, layers.TransposeConvolution2d):
        return context.rebuild(shaping.pad(x, pads), weights, *bias, kind=unpadded)
    return shaping.pad(context.rebuild(kind=unpadded), [(-before, -after) for before, after in pads])


@rule(layers.TransposeConvolution2d)
def convolve_each_sample(context: MatchContext[Convolution]) -> Replacement:
    """Run a transposed convolution on one sample at a time, for a release that cannot batch it."""
    x, *parameters = context.inputs
    if x.shape[0] == 1 or not is_too_new(context):
        return None
    return shaping.concat([context.rebuild(sample, *parameters) for sample in shaping.split(x, 0, x.shape[0])], 0)


@rule(Pooling)
def substitute_pooling(context: MatchContext[Pooling]) -> Replacement:
    """Give a global pooling its strides, and build a pooling that a backend refuses from ones that it takes."""
    kind = context.kind
    x = context.x
    if not any(kind.strides):
        return context.rebuild(kind=dataclasses.replace(kind, strides=kind.layout.split(x.info)[1]))
    if not x.dtype.is_float or not is_refused(context) or is_inexact_average(context.layer):
        return None
    # The layer gives 0 for a window with no data, which no composition does.
    if kind.algorithm is PoolingAlgorithm.Max and kind.pads_fill_window(kind.pads):
        return None
    if x.rank == 5 and is_too_new(context):
        return _pool_volume_by_planes(context)
    if kind.algorithm is PoolingAlgorithm.L2 and is_too_new(context):
        average = dataclasses.replace(kind, algorithm=PoolingAlgorithm.Average)
        return arithmetic.sqrt(context.rebuild(arithmetic.square(x), kind=average))
    pooled = _pool(context, x, slice(None), kind.layout.channels_first)
    if pooled.info != context.info:
        return None
    if pooled.kind != kind:
        return pooled
    if kind.algorithm is PoolingAlgorithm.Max or kind.padding_method is PaddingMethod.Exclude:
        return None
    windows = pooling.windows(kind.layout.split(x.info)[1], kind.size, kind.strides, kind.pads)
    excluding = context.rebuild(kind=dataclasses.replace(kind, padding_method=PaddingMethod.Exclude))
    return pooling.count_padding_afterwards(excluding, kind.algorithm, windows, kind.layout)


def _pool(context: MatchContext[Pooling], x: Tensor, axes: slice, channels_first: bool = False) -> Tensor:
    """The layer's pooling along some of its spatial axes."""
    kind = context.kind
    return pooling.pool(
        x,
        kind.algorithm,
        kind.size[axes],
        strides=kind.strides[axes],
        pads=kind.pads[axes],
        round_up=kind.rounding is OutputShapeRounding.Ceiling,
        count_padding=kind.padding_method is PaddingMethod.IgnoreValue,
        channels_first=channels_first,
    )


def _pool_volume_by_planes(context: MatchContext[Pooling]) -> Tensor:
    batch, depth, *plane = context.x.shape
    planes = _pool(context, context.x.reshape([batch * depth, *plane]), slice(1, None))
    return _pool(context, planes.reshape([batch, depth, -1]), slice(1)).reshape(context.info.shape)


RULES = (volume_with_channels_last, convolve_by_taps, separate_padding, convolve_each_sample, substitute_pooling)
