"""Bugs of the deserializer, and of layers on every backend."""

from __future__ import annotations

import numpy as np

from armconv import layers as kinds
from armconv.backends.constraints.constraint import LayerView
from armconv.backends.constraints.declaring import (
    workaround_for,
)
from armconv.backends.equivalents import (
    copy_of,
    in_float,
)
from armconv.errors import require
from armconv.graph import DataType, Kind, Quantization
from armconv.layers import ActivationFunction
from armconv.layers.convolution import Weighted
from armconv.lowering import arithmetic, quantized
from armconv.lowering.rewriting import Replacement, Site


@workaround_for(
    "SoftReLu loads as Sigmoid.", kinds.Activation, when=lambda view: view.kind.function is ActivationFunction.SoftReLu
)
def soft_relu(site: Site[kinds.Activation]) -> Replacement:
    return arithmetic.softplus(site.x) if site.x.dtype.is_float else in_float(site)


@workaround_for(
    "A Reshape takes its type from output 0 of its producer, whichever output it reads.",
    kinds.Reshape,
    when=lambda view: not view.producer().output.info.same_encoding(view.input),
    late=True,
)
def reshape_of_later_output(site: Site[kinds.Reshape]) -> Replacement:
    return site.rebuild(copy_of(site.x))


@workaround_for(
    "FullyConnected takes neither QSymmS8 nor per-axis weights; CpuAcc uses only the first scale of QAsymmS8 ones.",
    kinds.FullyConnected,
    when=lambda view: view.inputs[1].is_per_axis or view.inputs[1].dtype is DataType.QSymmS8,
)
def per_axis_fully_connected(site: Site[kinds.FullyConnected]) -> Replacement:
    x, weights, *bias = site.inputs
    weights = weights.move_axis(site.kind.weights_output_axis, 0)
    weights = site.builder.constant(weights.value, weights.info.with_type(DataType.QSymmS8, weights.info.quantization))
    pixels, filters = x.reshape([1, x.shape[0], 1, -1]), weights.reshape([weights.shape[0], 1, 1, -1])
    return site.rebuild(pixels, filters, *bias, kind=kinds.Convolution2d(bool(bias))).reshape(site.info.shape)


def _bias_scale_differs(view: LayerView) -> bool:
    if not view.kind.bias_enabled or not view.input.dtype.is_quantized:
        return False
    written, assumed = view.inputs[2].quantization, quantized.bias_quantization(view.input, view.inputs[1])
    return len(written.scales) != len(assumed.scales) or not np.allclose(written.scales, assumed.scales, 1e-5, 0)


@workaround_for(
    "CpuRef reads a bias at its written scale, but CpuAcc at the scale of input times weights.",
    Weighted,
    when=_bias_scale_differs,
)
def bias_scale(site: Site[Kind]) -> Replacement:
    x, weights, bias = site.inputs
    require(bias.is_constant, "a computed bias must have the scale of input times weights")
    rescaled = quantized.bias_for(bias, x.info, weights.info)
    return in_float(site) if rescaled is None else site.rebuild(x, weights, rescaled)


_PROBABILITIES = {DataType.QAsymmU8: Quantization(1 / 256), DataType.QAsymmS8: Quantization(1 / 256, -128)}


@workaround_for(
    "Optimize forces a QAsymmU8 Softmax to the scale 1/256 and offset 0, and CpuAcc knows no other range at 8 bits.",
    kinds.Softmax,
    when=lambda view: _PROBABILITIES.get(view.output.dtype, view.output.quantization) != view.output.quantization,
)
def softmax_range(site: Site[kinds.Softmax]) -> Replacement:
    if site.info.quantization.scale < 0.99 / 256:
        return in_float(site)
    forced = site.x.then(site.kind, output=site.info.with_type(site.info.dtype, _PROBABILITIES[site.info.dtype]))
    return site.rebuild(forced, kind=kinds.Quantize())


CONSTRAINTS = (soft_relu, reshape_of_later_output, per_axis_fully_connected, bias_scale, softmax_range)
