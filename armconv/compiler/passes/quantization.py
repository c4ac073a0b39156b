"""Turns Dequantize -> float layer -> Quantize into a quantized layer, which is how Arm NN defines one.

Dequantize sinks and Quantize rises through layers that only move or pick values, until they meet at one that computes.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from armconv.compiler.passes.identities import saturation_implies
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Quantization, TensorInfo
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.pooling import Pooling
from armconv.ir.lowering import Tensor, arithmetic, quantized
from armconv.ir.rewrite import MatchContext, Replacement, rule
from armconv.ir.runtime import decode, encode

# The kinds that compute new values, and do so on quantized tensors too.
_QUANTIZABLE = (
    Weighted,
    layers.BatchMatMul,
    Pooling,
    layers.Resize,
    layers.Reduce,
    layers.Softmax,
    layers.Concat,
    layers.Activation,
    layers.ElementwiseUnary,
    layers.ElementwiseBinary,
    layers.Prelu,
    layers.L2Normalization,
)
# A scalar operand is stored exactly as this many steps, which fits every quantized type with either sign.
_SCALAR_STEPS = 64
# Its scale must be a normal float32.
_MIN_SCALAR, _MAX_SCALAR = 1e-30, 1e30
_ACTIVATION_TYPES = (DataType.QAsymmU8, DataType.QAsymmS8, DataType.QSymmS16)


def has_quantized_version(kind: Kind) -> bool:
    """Whether these rules can turn a float layer of this kind into a quantized one."""
    return kind.selects_values or isinstance(kind, _QUANTIZABLE)


def _quantized_source(x: Tensor) -> Tensor | None:
    """The quantized tensor that x dequantizes."""
    if isinstance(x.kind, layers.Dequantize) and x.operands[0].dtype.is_quantized:
        return x.operands[0]
    return None


def _is_activation_type(info: TensorInfo) -> bool:
    return info.dtype in _ACTIVATION_TYPES and not info.is_per_axis


def _on_stored_values(kind: Kind, info: TensorInfo) -> Kind:
    """The kind for a quantized tensor: a Pad's value is given as it is stored."""
    if isinstance(kind, layers.Pad):
        return dataclasses.replace(kind, value=float(encode(np.array([kind.value]), info)[0]))
    return kind


def _can_store_padding(kind: Kind, info: TensorInfo) -> bool:
    """Whether the quantization holds a Pad's value exactly. True for other kinds."""
    if not isinstance(kind, layers.Pad):
        return True
    round_trip = decode(encode(np.array([kind.value]), info), info)
    return bool(round_trip[0] == np.float32(kind.value))


@rule(Kind)
def sink_dequantize(context: MatchContext[Kind]) -> Replacement:
    """Move a Dequantize past a layer that only moves or picks values."""
    if not context.kind.selects_values and not isinstance(context.kind, layers.ArgMinMax):
        return None
    stored = _quantized_source(context.x)
    if stored is None or not _is_activation_type(stored.info) or all(x.has_value for x in context.inputs):
        return None
    if context.layer.stays_float:
        return None
    if isinstance(context.kind, layers.ArgMinMax):
        return context.rebuild(stored)
    if not _can_store_padding(context.kind, stored.info):
        return None
    moved = stored.apply(_on_stored_values(context.kind, stored.info), *context.inputs[1:])
    return moved.apply(layers.Dequantize(), output=context.info)


@rule(layers.Quantize)
def cancel_dequantize(context: MatchContext[layers.Quantize]) -> Replacement:
    """Remove a Quantize and the Dequantize before it, or replace them with one Quantize if the encodings differ."""
    stored = _quantized_source(context.x)
    if stored is None or stored.info.is_per_axis:
        return None
    return stored if stored.info == context.info else context.rebuild(stored)


def _float_producer(context: MatchContext[layers.Quantize]) -> Kind | None:
    """The kind of the float layer that only this Quantize reads."""
    fusable = context.x.dtype.is_float and _is_activation_type(context.info) and not context.x.layer.stays_float
    return context.x.single_use_producer(Kind) if fusable else None


def _concat_operand(context: MatchContext[layers.Quantize], real: Tensor) -> Tensor:
    """A quantized input for a Concat, which requantizes its inputs itself if they have its type."""
    stored = _quantized_source(real)
    if stored and stored.dtype is context.info.dtype and not stored.has_value:
        return stored
    return context.rebuild(real)


@rule(layers.Quantize)
def raise_quantize(context: MatchContext[layers.Quantize]) -> Replacement:
    """Move a Quantize in front of a clamp, a Concat, or a layer that only moves or picks values."""
    kind = _float_producer(context)
    if kind is None or not context.x.operands:
        return None
    x, *others = context.absorb(context.x)
    if isinstance(kind, layers.Activation) and kind.bounds:
        if saturation_implies(kind.bounds, context.info):
            return context.rebuild(x)
        return None if _quantized_source(x) else context.rebuild(x).apply(kind)
    if isinstance(kind, layers.Concat):
        return context.rebuild(*(_concat_operand(context, operand) for operand in (x, *others)), kind=kind)
    if kind.selects_values:
        return context.rebuild(x).apply(_on_stored_values(kind, context.info), *others)
    return None


@rule(layers.Quantize)
def fuse_quantized_layer(context: MatchContext[layers.Quantize]) -> Replacement:
    """Replace a float layer between Dequantize and Quantize layers with the quantized layer."""
    kind = _float_producer(context)
    if not isinstance(kind, _QUANTIZABLE):
        return None
    operands = context.absorb(context.x)
    x = _quantized_source(operands[0])
    if x is None or not _is_activation_type(x.info) or x.dtype.numpy.itemsize != context.info.dtype.numpy.itemsize:
        return None
    # A layer reads and writes one type. A change between uint8 and int8 is exact, so it can follow the layer.
    output = quantized.with_signedness_of(context.info, x.dtype)
    if isinstance(kind, Weighted):
        others = _quantized_parameters(kind, x, *operands[1:])
    else:
        candidates = [_quantized_operand(real, x.dtype) for real in operands[1:]]
        others = [operand for operand in candidates if operand is not None]
    if len(others) != len(operands) - 1:
        return None
    fused = x.apply(kind, *others, output=output)
    return fused if output == context.info else context.rebuild(fused)


def _quantized_operand(real: Tensor, dtype: DataType) -> Tensor | None:
    """A further input of a quantized layer, if the layer's type holds it exactly."""
    stored = _quantized_source(real)
    if stored is None and real.has_value and real.size == 1 and _MIN_SCALAR < abs(real.item()) < _MAX_SCALAR:
        offset = 128 if dtype is DataType.QAsymmU8 else 0
        return arithmetic.quantize(real, dtype, Quantization(abs(real.item()) / _SCALAR_STEPS, offset))
    if stored is None or stored.info.is_per_axis or stored.dtype.numpy.itemsize != dtype.numpy.itemsize:
        return None
    return quantized.as_type(stored, dtype)


def _quantized_parameters(
    kind: Weighted, x: Tensor, real_weights: Tensor, real_bias: Tensor | None = None
) -> list[Tensor]:
    """The quantized weights and bias, or nothing if the layer must stay float."""
    weights = real_weights.quantized_constant
    if weights is None or not weights.dtype.is_quantized or weights.dtype.numpy.itemsize != x.dtype.numpy.itemsize:
        return []
    scales = weights.info.quantization.scales
    if len(set(scales)) == 1:
        per_tensor = weights.info.with_type(weights.dtype, Quantization(scales[0], weights.info.quantization.offset))
        weights = quantized.as_type(x.builder.constant(weights.value, per_tensor), x.dtype)
    elif weights.info.quantization.axis == kind.weights_output_axis and weights.dtype.numpy == np.int8:
        weights = x.builder.constant(weights.value, weights.info.with_type(DataType.QSymmS8, weights.info.quantization))
    else:
        return []
    if real_bias is None:
        return [weights]
    bias = quantized.bias_for(real_bias, x.info, weights.info) if real_bias.has_value else None
    return [] if bias is None else [weights, bias]
