"""Carries the choice of layout across the Reshapes round one-dimensional and flat three-dimensional layers."""

from __future__ import annotations

import dataclasses

from armconv.ir import layers
from armconv.ir.graph import Layer, Shape
from armconv.ir.layers import DataLayout
from armconv.ir.lowering import shaping
from armconv.ir.lowering.permutations import Permutation
from armconv.ir.rewrite import MatchContext, Replacement, axes, rule


def _has_layout(layer: Layer) -> bool:
    return isinstance(layer.kind, axes.WITH_LAYOUT)


def _to_channels_last(rank: int) -> Shape:
    return 0, *range(2, rank), 1


def _to_channels_first(rank: int) -> Shape:
    return 0, rank - 1, *range(1, rank - 1)


@rule(layers.Transpose)
def transpose_before_reshape(context: MatchContext[layers.Transpose]) -> Replacement:
    """Move the Transpose in front of an NHWC layer across a Reshape, to where it can cancel with others."""
    if not isinstance(context.x.kind, layers.Reshape) or not all(map(_has_layout, context.layer.consumers)):
        return None
    x = context.x.operands[0]
    if _has_layout(x.layer):
        # There is nothing to cancel with, and `transpose_after_reshape` would move it back.
        return None
    order = _to_channels_last(x.rank)
    if x.rank < 3 or Permutation.of(x.shape, order) != Permutation.of(context.x.shape, context.kind.axes):
        return None
    return x.transpose(order).reshape(context.info.shape)


@rule(layers.Reshape)
def transpose_after_reshape(context: MatchContext[layers.Reshape]) -> Replacement:
    """Move the Transpose after an NHWC layer across a Reshape, to where it can cancel with others."""
    transpose = context.x.single_use_producer(layers.Transpose)
    shape = context.info.shape
    if transpose is None or len(shape) < 3 or not _has_layout(context.x.operands[0].layer):
        return None
    x = context.x.operands[0]
    channels_last = tuple(shape[axis] for axis in _to_channels_last(len(shape)))
    order = _to_channels_first(len(shape))
    if Permutation.of(channels_last, order) != Permutation.of(x.shape, transpose.axes):
        return None
    return x.reshape(channels_last).transpose(order)


@rule(layers.Convolution3d)
def flat_convolution_as_2d(context: MatchContext[layers.Convolution3d]) -> Replacement:
    """Replace a 3-D convolution whose kernel, or whose input, is one frame deep by a 2-D one."""
    kind = context.kind
    x, weights, *bias = context.inputs
    if kind.layout is not DataLayout.NDHWC or not weights.has_value or weights.info.is_per_axis:
        return None
    before, after = kind.pads[0]
    if weights.shape[0] == 1 and not before and not after:
        frames = shaping.along(x, 1, slice(None, None, kind.strides[0]))
        tap = 0
    elif x.shape[1] == context.info.shape[1] == 1 and before % kind.dilations[0] == 0:
        # All other taps meet only padding.
        frames = x
        tap = before // kind.dilations[0]
    else:
        return None
    if tap >= weights.shape[0]:
        return None
    geometry = {field: getattr(kind, field)[1:] for field in ("strides", "pads", "dilations")}
    flat = dataclasses.replace(layers.Convolution2d(kind.bias_enabled), **geometry)
    filters = shaping.along(weights, 0, tap).move_axis(-1, 0)
    return context.rebuild(frames.reshape([-1, *x.shape[2:]]), filters, *bias, kind=flat).reshape(context.info.shape)
