"""Turns Dequantize -> float layer -> Quantize into a quantized layer, which is how Arm NN defines one.

Dequantize sinks and Quantize rises through layers that only move or pick values, until they meet at one that computes.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from armconv import layers as kinds
from armconv.graph import DataType, Kind, Layer, Quantization, TensorInfo
from armconv.layers.convolution import Weighted
from armconv.layers.pooling import Pooling
from armconv.lowering import Tensor, arithmetic, quantized
from armconv.lowering.rewriting import Replacement, Site, rule
from armconv.passes.identities import saturation_implies
from armconv.runtime import decode, encode

_COMPUTING = (
    *(Weighted, kinds.BatchMatMul, Pooling, kinds.Resize, kinds.Reduce, kinds.Softmax, kinds.Concat),
    *(kinds.Activation, kinds.ElementwiseUnary, kinds.ElementwiseBinary, kinds.Prelu, kinds.L2Normalization),
)
_ACTIVATION_TYPES = (DataType.QAsymmU8, DataType.QAsymmS8, DataType.QSymmS16)


def has_quantized_form(kind: Kind) -> bool:
    return kind.selects_values or isinstance(kind, _COMPUTING)


def _stored(x: Tensor) -> Tensor | None:
    """The quantized tensor that x dequantizes."""
    if isinstance(x.kind, kinds.Dequantize) and (source := x.operands[0]).dtype.is_quantized:
        return source
    return None


def _is_activation_type(info: TensorInfo) -> bool:
    return info.dtype in _ACTIVATION_TYPES and not info.is_per_axis


def _is_kept_float(layer: Layer) -> bool:
    return layer.name in layer.network.kept_float


def _on_stored_values(kind: Kind, info: TensorInfo) -> Kind:
    if isinstance(kind, kinds.Pad):
        return dataclasses.replace(kind, value=float(encode(np.array([kind.value]), info)[0]))
    return kind


def _can_store_padding(kind: Kind, info: TensorInfo) -> bool:
    return not isinstance(kind, kinds.Pad) or decode(encode(np.array([kind.value]), info), info)[0] == np.float32(
        kind.value
    )


@rule(Kind)
def sink_dequantize(site: Site[Kind]) -> Replacement:
    if not site.kind.selects_values and not isinstance(site.kind, kinds.ArgMinMax):
        return None
    stored = _stored(site.x)
    if stored is None or not _is_activation_type(stored.info) or all(x.is_constant for x in site.inputs):
        return None
    if _is_kept_float(site.layer):
        return None
    if isinstance(site.kind, kinds.ArgMinMax):
        return site.rebuild(stored)
    if not _can_store_padding(site.kind, stored.info):
        return None
    moved = stored.then(_on_stored_values(site.kind, stored.info), *site.inputs[1:])
    return moved.then(kinds.Dequantize(), output=site.info)


@rule(kinds.Quantize)
def cancel_dequantize(site: Site[kinds.Quantize]) -> Replacement:
    stored = _stored(site.x)
    if stored is None or stored.info.is_per_axis:
        return None
    return stored if stored.info == site.info else site.rebuild(stored)


def _float_producer(site: Site[kinds.Quantize]) -> Kind | None:
    """The kind of the float layer that only this Quantize reads."""
    fusable = site.x.dtype.is_float and _is_activation_type(site.info) and not _is_kept_float(site.x.layer)
    return site.x.sole_use_of(Kind) if fusable else None


def _concat_part(site: Site[kinds.Quantize], real: Tensor) -> Tensor:
    """Concat requantizes its inputs itself, if they have its type."""
    stored = _stored(real)
    return stored if stored and stored.dtype is site.info.dtype and not stored.is_constant else site.rebuild(real)


@rule(kinds.Quantize)
def raise_quantize(site: Site[kinds.Quantize]) -> Replacement:
    kind = _float_producer(site)
    if kind is None or not site.x.operands:
        return None
    x, *others = site.absorb(site.x)
    if isinstance(kind, kinds.Activation) and kind.bounds:
        if saturation_implies(kind.bounds, site.info):
            return site.rebuild(x)
        return None if _stored(x) else site.rebuild(x).then(kind)
    if isinstance(kind, kinds.Concat):
        return site.rebuild(*(_concat_part(site, part) for part in (x, *others)), kind=kind)
    return site.rebuild(x).then(_on_stored_values(kind, site.info), *others) if kind.selects_values else None


@rule(kinds.Quantize)
def fuse_quantized_layer(site: Site[kinds.Quantize]) -> Replacement:
    kind = _float_producer(site)
    if not isinstance(kind, _COMPUTING):
        return None
    operands = site.absorb(site.x)
    x = _stored(operands[0])
    if x is None or not _is_activation_type(x.info) or x.dtype.numpy.itemsize != site.info.dtype.numpy.itemsize:
        return None
    # A layer has one type; between uint8 and int8 the step is exact, and is taken after it.
    output = quantized.with_signedness_of(site.info, x.dtype)
    if isinstance(kind, Weighted):
        others = _parameters(kind, x, *operands[1:])
    else:
        others = [operand for real in operands[1:] if (operand := _operand(real, x.dtype))]
    if len(others) != len(operands) - 1:
        return None
    fused = x.then(kind, *others, output=output)
    return fused if output == site.info else site.rebuild(fused)


def _operand(real: Tensor, dtype: DataType) -> Tensor | None:
    """A further input of a quantized layer, if it has an exact form in the layer's type."""
    stored = _stored(real)
    if stored is None and real.is_constant and real.size == 1 and 1e-30 < abs(number := real.item()) < 1e30:
        offset = 128 if dtype is DataType.QAsymmU8 else 0
        return arithmetic.quantize(real, dtype, Quantization(abs(number) / 64, offset))
    if stored is None or stored.info.is_per_axis or stored.dtype.numpy.itemsize != dtype.numpy.itemsize:
        return None
    return quantized.as_type(stored, dtype)


def _parameters(kind: Weighted, x: Tensor, real_weights: Tensor, real_bias: Tensor | None = None) -> list[Tensor]:
    """The quantized weights and bias, or nothing if the layer must stay float."""
    weights = real_weights.quantized_constant
    if weights is None or not weights.dtype.is_quantized or weights.dtype.numpy.itemsize != x.dtype.numpy.itemsize:
        return []
    scales = weights.info.quantization.scales
    if len(set(scales)) == 1:
        whole = weights.info.with_type(weights.dtype, Quantization(scales[0], weights.info.quantization.offset))
        weights = quantized.as_type(x.builder.constant(weights.value, whole), x.dtype)
    elif weights.info.quantization.axis == kind.weights_output_axis and weights.dtype.numpy == np.int8:
        weights = x.builder.constant(weights.value, weights.info.with_type(DataType.QSymmS8, weights.info.quantization))
    else:
        return []
    if real_bias is None:
        return [weights]
    bias = quantized.bias_for(real_bias, x.info, weights.info) if real_bias.is_constant else None
    return [] if bias is None else [weights, bias]


RULES = (sink_dequantize, cancel_dequantize, raise_quantize, fuse_quantized_layer)
