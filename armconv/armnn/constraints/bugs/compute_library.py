"""Bugs in the arithmetic of CpuAcc and GpuAcc."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import ACCELERATED, bug, workaround_for
from armconv.armnn.equivalents import dequantize_by_multiplying, in_float
from armconv.armnn.precise.integer_division import truncated_quotient
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind
from armconv.ir.layers import ActivationFunction as Function
from armconv.ir.layers import BinaryOperation, ReduceOperation
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, indexing, quantized, shaping
from armconv.ir.lowering.idioms import LARGEST_ODD_FLOAT
from armconv.ir.lowering.value_ranges import value_range
from armconv.ir.rewrite import MatchContext, Replacement
from armconv.ir.runtime import decode, encode

# An 8-bit Softmax gives probabilities in steps of 1/256.
_HALF_A_PROBABILITY_STEP = 1 / 512


Q_LSTM = bug(
    "q_lstm",
    "The Compute Library and CpuRef disagree on a QLstm, most if it projects.",
    layers.QLstm,
    backends=ACCELERATED,
)
QUANTIZED_LSTM = bug(
    "quantized_lstm",
    "QuantizedLstm mixes up the columns of its weights.",
    layers.QuantizedLstm,
    backends=ACCELERATED,
)


@workaround_for(
    "The backend dequantizes per axis along its own channel axis, whichever the file names.",
    layers.Dequantize,
    when=lambda view: view.input.is_per_axis and not view.are_constant_from(0),
    backends=ACCELERATED,
)
def per_axis_dequantize(context: MatchContext[layers.Dequantize]) -> Replacement:
    """Multiply by the scales instead."""
    return dequantize_by_multiplying(context.x)


@workaround_for("GatherNd returns zeros for some rows.", layers.GatherNd, backends=ACCELERATED)
def gather_nd(context: MatchContext[layers.GatherNd]) -> Replacement:
    """Gather rows of the flattened tensor instead."""
    if not context.x.info.same_encoding(context.info):
        return in_float(context)
    return indexing.gather_nd(context.x, context.inputs[1]).reshape(context.info.shape)


@workaround_for(
    "GpuAcc's kernel for a Pad with an infinity or NaN does not compile.",
    layers.Pad,
    when=lambda view: not math.isfinite(view.kind.value) and view.kind.mode is layers.PaddingMode.Constant,
    backends=("GpuAcc",),
)
def infinite_pad(context: MatchContext[layers.Pad]) -> Replacement:
    """Join constants to the tensor instead."""
    x = context.x
    for axis, pair in enumerate(context.kind.pads):
        before, after = (x.constant_like(np.full(replace_at(x.shape, axis, size), context.kind.value)) for size in pair)
        x = shaping.concat([before, x, after], axis)
    return x


def _has_negative_constant_index(view: LayerView) -> bool:
    indices = view.producer(1).output.constant
    return indices is not None and bool((indices < 0).any())


@workaround_for(
    "The backend gathers zeros for a negative index.",
    layers.Gather,
    when=_has_negative_constant_index,
    backends=ACCELERATED,
)
def negative_index(context: MatchContext[layers.Gather]) -> Replacement:
    """Count the indices from the front."""
    x, indices = context.inputs
    return context.rebuild(x, indexing.wrap_negative(indices, x.shape[context.kind.axis]))


_CPU_REF_THROWS = dataclasses.replace(
    negative_index, finding="CpuRef throws for a negative index.", backends=("CpuRef",)
)
_NEGATIVE_INDEX_ON_CPU_REF = (_CPU_REF_THROWS.before("23.08"), dataclasses.replace(_CPU_REF_THROWS, since="23.11"))


def _may_saturate_floor(view: LayerView) -> bool:
    return view.input.dtype is DataType.Float32 and value_range(view.layer.inputs[0].source).magnitude >= 2**31


@workaround_for(
    "CpuAcc's Floor saturates at 2**31.",
    layers.Floor,
    when=_may_saturate_floor,
    backends=("CpuAcc",),
)
def floor_saturates(context: MatchContext[layers.Floor]) -> Replacement:
    """Floor the value clamped to the limit, and add the excess: beyond the limit every float32 is whole."""
    bounded = arithmetic.clip(context.x, -LARGEST_ODD_FLOAT, LARGEST_ODD_FLOAT)
    return arithmetic.floor(bounded) + (context.x - bounded)


@workaround_for(
    "The backend needs the axes of a reduction listed, in ascending order.",
    layers.Reduce,
    when=lambda view: tuple(view.kind.axes) != view.kind.reduced_axes(view.input.rank),
    backends=ACCELERATED,
)
def reduction_axes(context: MatchContext[layers.Reduce]) -> Replacement:
    """List the axes, counted from the front and sorted."""
    return context.rebuild(kind=dataclasses.replace(context.kind, axes=context.kind.reduced_axes(context.x.rank)))


@workaround_for(
    "CpuAcc takes a quantized Mean an axis at a time, and saturates the partial means to the output's range.",
    layers.Mean,
    when=lambda view: len(view.kind.reduced_axes(view.input.rank)) > 1 and not view.input.same_encoding(view.output),
    backends=ACCELERATED,
)
def partial_means(context: MatchContext[layers.Mean]) -> Replacement:
    """Merge the reduced axes into one."""
    x = context.x
    reduced = context.kind.reduced_axes(x.rank)
    first = reduced[0]
    x = x.transpose([*range(first), *reduced, *(axis for axis in range(first, x.rank) if axis not in reduced)])
    lines = x.reshape([math.prod(x.shape[:first]), x.size // context.info.size, -1])
    return context.rebuild(lines, kind=layers.Mean((1,), True)).reshape(context.info.shape)


def _sums_rows_with_negative_offset(view: LayerView) -> bool:
    if view.kind.operation is not ReduceOperation.Sum or view.input.quantization.offset >= 0:
        return False
    last_axis = view.input.rank - 1
    return any(axis != last_axis for axis in view.kind.reduced_axes(view.input.rank))


@workaround_for(
    "CpuAcc's quantized Sum takes a negative offset for a huge positive one, except along the last axis.",
    layers.Reduce,
    when=_sums_rows_with_negative_offset,
    backends=("CpuAcc",),
)
def sum_with_negative_offset(context: MatchContext[layers.Reduce]) -> Replacement:
    """Sum in float."""
    return in_float(context)


def _is_taken_for_global(view: LayerView) -> bool:
    kind = view.kind
    if kind.layout.channels_first or not view.input.dtype.is_float:
        return False
    _, input_sizes, _ = kind.layout.split(view.input)
    _, output_sizes, _ = kind.layout.split(view.output)
    has_leading_pads = any(before for before, _ in kind.pads)
    return tuple(kind.size) == tuple(input_sizes) and not has_leading_pads and max(output_sizes) > 1


@workaround_for(
    "GpuAcc takes a window as large as the input for global pooling, although pads at the end give more windows.",
    Pooling,
    when=_is_taken_for_global,
    backends=("GpuAcc",),
)
def pooling_taken_for_global(context: MatchContext[Pooling]) -> Replacement:
    """Pool an input that is longer by one stride at its start, and drop the window that this adds."""
    x = context.x
    pads = replace_at([(0, 0)] * x.rank, 1, (context.kind.strides[0], 0))
    # No window that is kept reads the value. Optimize would fold a Pad with zeros.
    pooled = context.rebuild(shaping.pad(x, pads, 1.0))
    return shaping.along(pooled, 1, slice(1, None))


def _saturation_shows(view: LayerView) -> bool:
    """Whether values 127 steps below the largest can together reach half a step of the output."""
    if view.input.dtype is not DataType.QAsymmS8:
        return False
    exponent = 127 * view.input.quantization.scale * view.kind.beta
    count = view.input.shape[view.kind.axis]
    return bool(exponent < math.log(count / _HALF_A_PROBABILITY_STEP))


@workaround_for(
    "CpuAcc's QAsymmS8 Softmax takes any value more than 127 steps below the largest for just 127 below.",
    layers.Softmax,
    when=_saturation_shows,
    backends=("CpuAcc",),
)
def signed_softmax(context: MatchContext[layers.Softmax]) -> Replacement:
    """Compute it in QAsymmU8."""
    unsigned = quantized.with_signedness_of(context.info, DataType.QAsymmU8)
    probabilities = quantized.as_type(context.x, unsigned.dtype).apply(context.kind, output=unsigned)
    return context.rebuild(probabilities, kind=layers.Quantize())


@workaround_for(
    "Going by its source, an older Compute Library divides Signed32 in float32 and rounds down; CpuRef truncates.",
    layers.ElementwiseBinary,
    when=lambda view: view.kind.operation is BinaryOperation.Div and view.input.dtype.is_integer,
    backends=ACCELERATED,
)
def integer_division(context: MatchContext[Kind]) -> Replacement:
    """Divide in float, and correct the quotient where that can be off."""
    return in_float(context) if context.x.info.is_scaled else truncated_quotient(*context.inputs)


def _bounds_move_on_input_grid(view: LayerView) -> bool:
    if view.kind.function is not Function.BoundedReLu or not view.input.dtype.is_quantized:
        return False
    bounds = np.array(view.kind.bounds, np.float32)
    as_read = decode(encode(bounds, view.input), view.input)
    # A bound that no input reaches does not matter, so compare what the ends of the input's range give.
    limits = np.iinfo(view.input.dtype.numpy)
    ends = decode(np.array([limits.min, limits.max]), view.input)
    right = encode(np.clip(ends, *bounds), view.output).astype(int)
    return bool(np.abs(encode(np.clip(ends, *as_read), view.output) - right).max() > 1)


@workaround_for(
    "The bounds of a quantized BoundedReLu are first quantized as its input is, which moves or saturates them.",
    layers.Activation,
    when=_bounds_move_on_input_grid,
    backends=ACCELERATED,
)
def bounds_on_input_grid(context: MatchContext[layers.Activation]) -> Replacement:
    """Requantize the input to the output's encoding first."""
    return context.rebuild(context.rebuild(kind=layers.Quantize()))


@workaround_for(
    "A Cast from float to 8 bits rounds on CpuRef, and truncates on the other backends.",
    layers.Cast,
    when=lambda view: view.input.dtype.is_float and view.output.dtype.is_quantized,
    backends=ACCELERATED,
)
def cast_rounding(context: MatchContext[layers.Cast]) -> Replacement:
    """Round in float, and cast through Signed32."""
    x = arithmetic.to_float(context.x)
    rounded = arithmetic.sign(x) * arithmetic.floor(arithmetic.linear(arithmetic.absolute(x), 1, 0.5))
    return context.rebuild(arithmetic.cast(rounded, DataType.Signed32))


_CAST_FLOORS_ON_CPU_REF = dataclasses.replace(
    cast_rounding, finding="CpuRef's Cast from float to 8 or 16 bits rounds down.", backends=("CpuRef",), since="24.08"
)


CONSTRAINTS = (
    Q_LSTM,
    QUANTIZED_LSTM,
    per_axis_dequantize,
    gather_nd,
    infinite_pad,
    negative_index,
    *_NEGATIVE_INDEX_ON_CPU_REF,
    floor_saturates,
    reduction_axes,
    partial_means,
    sum_with_negative_offset,
    pooling_taken_for_global,
    signed_softmax,
    integer_division,
    bounds_on_input_grid,
    cast_rounding,
    _CAST_FLOORS_ON_CPU_REF,
)
