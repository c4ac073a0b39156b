"""Bugs of Optimize and LoadNetwork."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from armconv.armnn import optimize_model
from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import ACCELERATED, bug, workaround_for
from armconv.armnn.equivalents import copy_of, unfused, unrolled_lstm
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind
from armconv.ir.layers import BinaryOperation, DataLayout, OutputShapeRounding, PaddingMode, PoolingAlgorithm
from armconv.ir.layers.elementwise import Broadcasting
from armconv.ir.lowering import arithmetic, reduction, shaping
from armconv.ir.lowering.matching import has_operation
from armconv.ir.rewrite import MatchContext, Replacement


def _is_folded_wrongly(view: LayerView) -> bool:
    is_plain_int8 = view.input.dtype.numpy == np.int8 and not view.input.is_per_axis
    harmless = is_plain_int8 or view.input.dtype is DataType.Float16
    permuted = any(getattr(reader.kind, "layout", None) is DataLayout.NCHW for reader in view.layer.consumers)
    # The constant is overwritten with floats for its other readers too.
    is_shared = view.layer.inputs[0].source.connection_count > 1
    return view.are_constant_from(0) and (not harmless or is_shared or (permuted and view.input.rank == 4))


@workaround_for(
    "Optimize folds Dequantize of most constants to zeros, or aborts.", layers.Dequantize, when=_is_folded_wrongly
)
def dequantized_constant(context: MatchContext[layers.Dequantize]) -> Replacement:
    """Fold it here."""
    return context.result.folded()


@workaround_for(
    "Optimize folds a Reflect or Symmetric Pad whose value is zero into the next layer as zero padding.",
    layers.Pad,
    when=lambda view: view.kind.mode is not PaddingMode.Constant and view.kind.value == view.input.quantization.offset,
)
def mirror_pad_folded(context: MatchContext[layers.Pad]) -> Replacement:
    """Give it another value, which these modes do not use."""
    at_top = context.x.dtype.is_quantized and context.kind.value == np.iinfo(context.x.dtype.numpy).max
    return context.rebuild(kind=dataclasses.replace(context.kind, value=context.kind.value + (-1 if at_top else 1)))


def _is_unfit_to_pad_itself(view: LayerView) -> bool:
    pads = optimize_model.folded_pads(view.layer)
    if pads is None:
        return False
    kind = view.kind
    is_quantized_average = view.input.dtype.is_quantized and kind.algorithm is not PoolingAlgorithm.Max
    return kind.pads_fill_window(pads) or is_quantized_average or kind.rounding is OutputShapeRounding.Ceiling


@workaround_for(
    "Optimize folds a Pad into pooling even where that drops a window, empties one, or skews a quantized average.",
    layers.Pooling2d,
    when=_is_unfit_to_pad_itself,
    late=True,
)
def wide_pad_folded(context: MatchContext[layers.Pooling2d]) -> Replacement:
    """Keep the Pad from being folded."""
    return unfused(context)


def _has_pointwise_kernel(view: LayerView) -> bool:
    return isinstance(view.kind, layers.Convolution2d) and view.kind.layout.split(view.inputs[1])[1] == (1, 1)


def _gains_wide_pads(view: LayerView) -> bool:
    pads = optimize_model.folded_pads(view.layer)
    return pads is not None and view.kind.pads_past_kernel(pads, view.input, view.inputs[1])


@workaround_for(
    "Optimize folds a Pad into a 1x1 convolution, which the backend then refuses.",
    layers.Convolution2d,
    when=lambda view: _has_pointwise_kernel(view) and _gains_wide_pads(view),
    backends=ACCELERATED,
    late=True,
)
def pad_before_pointwise(context: MatchContext[layers.Convolution2d]) -> Replacement:
    """Keep the Pad from being folded."""
    return unfused(context)


@workaround_for(
    "Optimize folds a Pad into a convolution even where that makes a pad as wide as the kernel, which can go wrong.",
    layers.Convolution2d,
    layers.DepthwiseConvolution2d,
    when=lambda view: not _has_pointwise_kernel(view) and _gains_wide_pads(view),
    backends=ACCELERATED,
    late=True,
)
def wide_pad_before_convolution(context: MatchContext[Kind]) -> Replacement:
    """Keep the Pad from being folded."""
    return unfused(context)


@workaround_for(
    "Optimize permutes a Constant in place, for its other readers too.",
    layers.Permute,
    when=lambda view: view.are_constant_from(0) and view.layer.inputs[0].source.connection_count > 1,
)
def permuted_shared_constant(context: MatchContext[layers.Permute]) -> Replacement:
    """Fold it here, into a constant of its own."""
    return context.rebuild()


def _shares_weights_in_nchw(view: LayerView) -> bool:
    is_constant = view.producer(1).is_constant
    return view.kind.layout.channels_first and is_constant and view.layer.inputs[1].source.connection_count > 1


@workaround_for(
    "Optimize permutes the weights of an NCHW depthwise convolution for their other readers too.",
    layers.DepthwiseConvolution2d,
    when=_shares_weights_in_nchw,
    backends=ACCELERATED,
    since="22.05",
    late=True,
)
def shared_depthwise_weights(context: MatchContext[layers.DepthwiseConvolution2d]) -> Replacement:
    """Give it its own copy of the weights."""
    x, weights, *bias = context.inputs
    return context.rebuild(x, context.builder.constant(weights.value, weights.info), *bias)


def _follows_weights_of_others(view: LayerView) -> bool:
    convolution = view.producer()
    if not isinstance(convolution.kind, layers.Convolution2d | layers.DepthwiseConvolution2d):
        return False
    parameters = [slot.source for slot in convolution.inputs[1:]]
    return any(tensor.connection_count > 1 or tensor.constant is None for tensor in parameters)


@workaround_for(
    "Optimize folds BatchNormalization into a convolution's weights, even if they are shared or computed.",
    layers.BatchNormalization,
    when=_follows_weights_of_others,
)
def batch_norm_folded(context: MatchContext[layers.BatchNormalization]) -> Replacement:
    """Multiply and add instead."""
    x, mean, variance, beta, gamma = map(arithmetic.to_float, context.inputs)
    axis = context.kind.layout.channel_axis
    result = reduction.batch_norm_as_arithmetic(x, axis, mean, variance, gamma, beta, context.kind.eps)
    return arithmetic.convert_to(result, context.info)


def _is_fused_behind_reshape(view: LayerView) -> bool:
    if not optimize_model.fuses_activations(view.layer) or not optimize_model.may_be_reshape(view.producer()):
        return False
    (reader,) = view.layer.consumers
    may_become_clamp = has_operation(reader, BinaryOperation.Maximum, BinaryOperation.Minimum)
    return isinstance(reader.kind, layers.Activation) or may_become_clamp


@workaround_for(
    "Fusing its Activation takes its constants away, and Optimize fails when the Reshape before it looks at them.",
    layers.BatchNormalization,
    when=_is_fused_behind_reshape,
    backends=ACCELERATED,
    since=optimize_model.CPU_REMOVES_RESHAPES_SINCE,
    late=True,
)
def batch_norm_after_reshape(context: MatchContext[layers.BatchNormalization]) -> Replacement:
    """Read a copy of the tensor."""
    return context.rebuild(copy_of(context.x), *context.inputs[1:])


@workaround_for(
    "Optimize removes a Reshape, and with it the overridden tensor info of the slot that reads it.",
    layers.Reinterpret,
    when=lambda view: isinstance(view.producer().kind, layers.Reshape) and not view.input.same_encoding(view.output),
    late=True,
)
def override_after_reshape(context: MatchContext[layers.Reinterpret]) -> Replacement:
    """Read the tensor from before the Reshape."""
    return context.rebuild(context.x.operands[0])


def _is_view_for_a_broadcast(view: LayerView) -> bool:
    changes_only_shape = view.input.shape != view.output.shape and view.input.same_encoding(view.output)
    return changes_only_shape and any(isinstance(reader.kind, Broadcasting) for reader in view.layer.consumers)


@workaround_for(
    "Layers that broadcast go by the shape of their operand's producer, and not by the slot's overridden one.",
    layers.Reinterpret,
    when=_is_view_for_a_broadcast,
)
def override_before_broadcast(context: MatchContext[layers.Reinterpret]) -> Replacement:
    """Use a Reshape."""
    return context.x.reshape(context.info.shape)


@workaround_for(
    "An unconnected output of a Splitter may overlap a live tensor, and CpuAcc's activations misread its views.",
    layers.Splitter,
)
def splitter(context: MatchContext[layers.Splitter]) -> Replacement:
    """Use a Slice for each output."""
    views = zip(context.kind.views, context.layer.output_infos, strict=True)
    parts = [(context.x.apply(view), info) for view, info in views]
    return [part if part.info == info else part.apply(layers.Quantize(), output=info) for part, info in parts]


@workaround_for(
    "An unconnected output of an Lstm may overlap a live tensor.", layers.Lstm, when=LayerView.has_unconnected_output
)
def unconnected_lstm_output(context: MatchContext[Any]) -> Replacement:
    """Unroll the LSTM."""
    return unrolled_lstm(context)


@workaround_for(
    "An unconnected output of DetectionPostProcess may overlap a live tensor.",
    layers.DetectionPostProcess,
    when=LayerView.has_unconnected_output,
)
def unconnected_detection_output(context: MatchContext[Kind]) -> Replacement:
    """Clamp each unread output to zero and add it to one that is read, so that it stays alive."""
    results = context.builder.place(context.kind, *context.inputs)
    is_read = [bool(slot.connection_count) for slot in context.layer.outputs]
    carrier = is_read.index(True)
    for unread in [result for result, read in zip(results, is_read, strict=True) if not read]:
        first_element = shaping.index(unread, *(slice(1) for _ in unread.shape))
        results[carrier] += arithmetic.clip(first_element, 0, 0).reshape([1])
    return results


# Legalization drops such inputs once nothing else can change.
UNREAD_INPUT = bug(
    "unread_input",
    "Arm NN erases an input that reaches no output, and then refuses to be fed it.",
    layers.Input,
    when=LayerView.has_unconnected_output,
)


CONSTRAINTS = (
    dequantized_constant,
    mirror_pad_folded,
    wide_pad_folded,
    pad_before_pointwise,
    wide_pad_before_convolution,
    permuted_shared_constant,
    shared_depthwise_weights,
    batch_norm_folded,
    batch_norm_after_reshape,
    override_after_reshape,
    override_before_broadcast,
    splitter,
    unconnected_lstm_output,
    unconnected_detection_output,
    UNREAD_INPUT,
)
