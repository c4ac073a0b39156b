"""Where CpuAcc and GpuAcc round otherwise than any framework, in a way that a discontinuity or a pole shows."""

from __future__ import annotations

import dataclasses
import math

from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import ACCELERATED, workaround_for
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, OutputSlot
from armconv.ir.layers import BinaryOperation, OutputShapeRounding, PaddingMethod, PoolingAlgorithm, ReduceOperation
from armconv.ir.layers.convolution import Convolution
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import pooling, reduction, shaping
from armconv.ir.lowering.matching import has_operation
from armconv.ir.lowering.sensitivity import Sensitivity, has_trained_weights, is_blurred, needs_every_bit, sensitivity
from armconv.ir.rewrite import MatchContext, Replacement

# GpuAcc takes Winograd's method from this many input channels on, and CpuAcc from twice as many.
_WINOGRAD_MIN_CHANNELS = 8
_WINOGRAD_MAX_TAPS = 7


def _may_transform(layer: Layer) -> bool:
    """Whether a backend may convolve by Winograd's method or, in NCHW, by Fourier's, with or without fast math."""
    kind = layer.kind
    if not isinstance(kind, layers.Convolution2d | layers.TransposeConvolution2d):
        return False
    # A transposed convolution is an ordinary one of stride 1, on an input with zeros between its cells.
    has_strides = isinstance(kind, layers.Convolution2d) and max(kind.strides) > 1
    if not layer.output.info.dtype.is_float or has_strides or max(kind.dilations) > 1:
        return False
    _, kernel, channels = kind.layout.split(layer.input_infos[1])
    taps = max(kernel)
    if taps == 1 or taps % 2 == 0 or min(kernel) not in (1, taps):
        return False
    if taps >= _WINOGRAD_MAX_TAPS and kind.layout.channels_first:
        return True
    return taps <= _WINOGRAD_MAX_TAPS and channels >= _WINOGRAD_MIN_CHANNELS


def spreads_errors(layer: Layer, result: OutputSlot) -> bool:
    """Whether the layer is a convolution whose method may spoil what the readers of `result` need.

    Winograd's method gives each value an error in proportion to its largest neighbour. Trained weights round about as
    much by any method, and only without a bias do they give exact zeros.
    """
    if not _may_transform(layer):
        return False
    if not has_trained_weights(layer):
        return sensitivity(result) >= Sensitivity.OUTPUT
    bias = layer.inputs[2].source.constant if len(layer.inputs) > 2 else None
    has_bias = bias is not None and bool(bias.any())
    return not has_bias and sensitivity(result) >= Sensitivity.GUARDED_POLE


@workaround_for(
    "The backend may take Winograd's method, which loses the exact zeros and whole numbers that a later layer needs.",
    layers.Convolution2d,
    layers.TransposeConvolution2d,
    when=lambda view: spreads_errors(view.layer, view.layer.output),
    backends=ACCELERATED,
    late=True,
)
def winograd(context: MatchContext[Convolution]) -> Replacement:
    """Add a tap of zeros and a cell of padding at the end of the longer axis, as the method has no even windows."""
    kind = context.kind
    x, weights, *bias = context.inputs
    _, (_, width), _ = kind.layout.split(weights.info)
    axis = 1 if width > 1 else 0
    tap = replace_at([(0, 0), (0, 0)], axis, (0, 1))
    longer = shaping.pad(weights, kind.layout.join((0, 0), tap, (0, 0)))
    before, after = kind.pads[axis]
    padded = dataclasses.replace(kind, pads=replace_at(kind.pads, axis, (before, after + 1)))
    return context.rebuild(x, longer, *bias, kind=padded)


def _must_be_exact(average: Layer) -> bool:
    """Whether a discontinuity reads it, or it is subtracted from values that may all equal it."""
    if average.output.info.dtype is not DataType.Float32 or is_blurred(average.output):
        return False
    readers = [
        reader
        for first in average.consumers
        for reader in (first.consumers if isinstance(first.kind, layers.Reshape) else [first])
    ]
    differences = (BinaryOperation.Sub, BinaryOperation.SqDiff)
    return needs_every_bit(average.output) or any(has_operation(x, *differences) for x in readers)


def _has_exact_reciprocal(count: int) -> bool:
    return count.bit_count() == 1


def _is_inexact_mean(view: LayerView) -> bool:
    is_of_rows = view.kind.reduced_axes(view.input.rank) == (view.input.rank - 1,)
    if view.kind.operation is not ReduceOperation.Mean or is_of_rows:
        return False
    return not _has_exact_reciprocal(view.input.size // view.output.size) and _must_be_exact(view.layer)


@workaround_for(
    "Except along the last axis, CpuAcc's mean takes a rounded reciprocal, so that of equal values can miss them.",
    layers.Reduce,
    when=_is_inexact_mean,
    backends=("CpuAcc",),
)
def inexact_mean(context: MatchContext[layers.Reduce]) -> Replacement:
    """Sum, and divide."""
    total = reduction.reduce_sum(context.x, context.kind.reduced_axes(context.x.rank))
    return (total / (context.x.size // total.size)).reshape(context.info.shape)


def is_inexact_average(layer: Layer) -> bool:
    """Whether the layer is a pooling whose rounded reciprocal would show."""
    kind = layer.kind
    assert isinstance(kind, Pooling)
    if kind.algorithm is PoolingAlgorithm.Max or not all(kind.strides):
        return False
    has_whole_windows = not any(map(any, kind.pads)) and kind.rounding is OutputShapeRounding.Floor
    return not (has_whole_windows and _has_exact_reciprocal(math.prod(kind.size))) and _must_be_exact(layer)


@workaround_for(
    "The backend's pooling multiplies by a rounded reciprocal, so the average of equal values need not be that value.",
    Pooling,
    when=lambda view: is_inexact_average(view.layer),
    backends=ACCELERATED,
)
def inexact_average(context: MatchContext[Pooling]) -> Replacement:
    """Sum each window, and divide."""
    kind = context.kind
    _, lengths, _ = kind.layout.split(context.x.info)
    round_up = kind.rounding is OutputShapeRounding.Ceiling
    axes = pooling.windows(lengths, kind.size, kind.strides, kind.pads, round_up=round_up)
    count_padding = kind.padding_method is PaddingMethod.IgnoreValue
    return pooling.average_by_sums(context.x, kind.algorithm, axes, count_padding, kind.layout)


CONSTRAINTS = (winograd, inexact_mean, inexact_average)
