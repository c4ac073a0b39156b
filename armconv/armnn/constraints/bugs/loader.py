"""Bugs of the deserializer, and of layers on every backend."""

from __future__ import annotations

import numpy as np

from armconv.armnn.constraints.constraint import LayerView
from armconv.armnn.constraints.declaring import workaround_for
from armconv.armnn.equivalents import copy_of, in_float
from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Quantization
from armconv.ir.layers import ActivationFunction
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering import arithmetic, quantized
from armconv.ir.rewrite import MatchContext, Replacement


@workaround_for(
    "SoftReLu loads as Sigmoid.", layers.Activation, when=lambda view: view.kind.function is ActivationFunction.SoftReLu
)
def soft_relu(context: MatchContext[layers.Activation]) -> Replacement:
    """Spell out the softplus."""
    return arithmetic.softplus(context.x) if context.x.dtype.is_float else in_float(context)


@workaround_for(
    "A Reshape takes its type from output 0 of its producer, whichever output it reads.",
    layers.Reshape,
    when=lambda view: not view.producer().output.info.same_encoding(view.input),
    late=True,
)
def reshape_of_later_output(context: MatchContext[layers.Reshape]) -> Replacement:
    """Reshape a copy, whose layer has just one output."""
    return context.rebuild(copy_of(context.x))


@workaround_for(
    "FullyConnected takes neither QSymmS8 nor per-axis weights; CpuAcc uses only the first scale of QAsymmS8 ones.",
    layers.FullyConnected,
    when=lambda view: view.inputs[1].is_per_axis or view.inputs[1].dtype is DataType.QSymmS8,
)
def per_axis_fully_connected(context: MatchContext[layers.FullyConnected]) -> Replacement:
    """Use a 1x1 convolution instead."""
    x, weights, *bias = context.inputs
    weights = weights.move_axis(context.kind.weights_output_axis, 0)
    weights = context.builder.constant(
        weights.value, weights.info.with_type(DataType.QSymmS8, weights.info.quantization)
    )
    pixels = x.reshape([1, x.shape[0], 1, -1])
    filters = weights.reshape([weights.shape[0], 1, 1, -1])
    return context.rebuild(pixels, filters, *bias, kind=layers.Convolution2d(bool(bias))).reshape(context.info.shape)


def _bias_scale_differs(view: LayerView) -> bool:
    if not view.kind.bias_enabled or not view.input.dtype.is_quantized:
        return False
    written = view.inputs[2].quantization
    assumed = quantized.bias_quantization(view.input, view.inputs[1])
    return len(written.scales) != len(assumed.scales) or not np.allclose(
        written.scales, assumed.scales, rtol=1e-5, atol=0
    )


@workaround_for(
    "CpuRef reads a bias at its written scale, but CpuAcc at the scale of input times weights.",
    Weighted,
    when=_bias_scale_differs,
)
def bias_scale(context: MatchContext[Kind]) -> Replacement:
    """Requantize the bias to the scale of input times weights or, if it does not fit, compute in float."""
    x, weights, bias = context.inputs
    require(bias.has_value, "a computed bias must have the scale of input times weights")
    rescaled = quantized.bias_for(bias, x.info, weights.info)
    return in_float(context) if rescaled is None else context.rebuild(x, weights, rescaled)


_PROBABILITIES = {DataType.QAsymmU8: Quantization(1 / 256), DataType.QAsymmS8: Quantization(1 / 256, -128)}


@workaround_for(
    "Optimize forces a QAsymmU8 Softmax to the scale 1/256 and offset 0, and CpuAcc knows no other range at 8 bits.",
    layers.Softmax,
    when=lambda view: _PROBABILITIES.get(view.output.dtype, view.output.quantization) != view.output.quantization,
)
def softmax_range(context: MatchContext[layers.Softmax]) -> Replacement:
    """Requantize from the forced range or, if the output's scale is finer than that, compute in float."""
    if context.info.quantization.scale < 0.99 / 256:
        return in_float(context)
    dtype = context.info.dtype
    forced = context.x.apply(context.kind, output=context.info.with_type(dtype, _PROBABILITIES[dtype]))
    return context.rebuild(forced, kind=layers.Quantize())


CONSTRAINTS = (soft_relu, reshape_of_later_output, per_axis_fully_connected, bias_scale, softmax_range)
