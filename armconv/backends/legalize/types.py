"""Computes in float32 what a backend does not take in another type, and finds a way for each conversion."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.constraints.declaring import ASYMM8
from armconv.backends.equivalents import dequantize_by_multiplying, folded_dequantize, in_float
from armconv.backends.legalize.queries import is_refused, refusing_backend
from armconv.graph import DataType, Kind
from armconv.graph.tensor_info import UNSCALED
from armconv.layers.recurrent import LstmFamily
from armconv.lowering import Tensor, arithmetic, quantized
from armconv.lowering.rewriting import Replacement, Site, rule

_NOT_WRAPPED = (
    *(kinds.Output, kinds.Reshape, kinds.Reinterpret, kinds.Cast, kinds.Quantize, kinds.Dequantize),
    *(LstmFamily, kinds.QuantizedLstm, kinds.Merge, kinds.Switch, kinds.StandIn),
)
_MAX_CHAIN = 64


@rule(Kind)
def compute_in_float(site: Site[Kind]) -> Replacement:
    if not site.inputs or site.x.dtype is DataType.Float32 or isinstance(site.kind, _NOT_WRAPPED):
        return None
    # A power soon outgrows the integers that float32 holds.
    if site.x.dtype.is_integer and site.kind == kinds.ElementwiseBinary(kinds.BinaryOperation.Power):
        return None
    if (backend := refusing_backend(site.layer, site.target)) is None:
        return None
    if site.x.dtype.is_quantized and not isinstance(site.kind, kinds.DetectionPostProcess):
        what = site.layer.source.type if site.layer.source else site.kind.name
        site.builder.note(f"{what} is computed in float, where {backend} lacks a {site.x.dtype.name} form of it.")
    return in_float(site)


@rule(kinds.Gather, kinds.GatherNd, kinds.ScatterNd)
def narrow_indices(site: Site[Kind]) -> Replacement:
    indices = site.inputs[1]
    return site.rebuild() if indices.dtype is DataType.Signed64 and indices.is_constant else None


@rule(kinds.Concat)
def requantize_before_joining(site: Site[kinds.Concat]) -> Replacement:
    if (
        not site.info.dtype.is_quantized
        or all(x.info.same_encoding(site.info) for x in site.inputs)
        or not is_refused(site)
    ):
        return None
    return site.rebuild(
        *(x if x.info.same_encoding(site.info) else site.rebuild(x, kind=kinds.Quantize()) for x in site.inputs)
    )


@rule(kinds.Convolution2d, kinds.DepthwiseConvolution2d, kinds.TransposeConvolution2d, kinds.FullyConnected)
def match_weights_to_input(site: Site[Kind]) -> Replacement:
    x, weights, *bias = site.inputs
    bytewide = x.dtype in ASYMM8 and weights.dtype.numpy.itemsize == 1
    if not bytewide or weights.dtype is x.dtype or weights.info.is_per_axis or not weights.is_constant:
        return None
    return site.rebuild(x, quantized.as_type(weights, x.dtype), *bias)


@rule(kinds.Quantize)
def requantize_through_float(site: Site[kinds.Quantize]) -> Replacement:
    return site.rebuild(arithmetic.to_float(site.x)) if site.x.dtype.is_quantized and is_refused(site) else None


@rule(kinds.Dequantize)
def fold_dequantize(site: Site[kinds.Dequantize]) -> Replacement:
    return folded_dequantize(site) if site.x.is_constant else None


@rule(kinds.Dequantize)
def substitute_dequantize(site: Site[kinds.Dequantize]) -> Replacement:
    x = site.x
    lacking = (x.info.is_per_axis or x.dtype is DataType.Signed32) and not x.is_constant
    return dequantize_by_multiplying(x) if lacking and site.info.dtype is DataType.Float32 else None


def type_before_cast(x: Tensor) -> DataType | None:
    """The type that x's values had, if they were cast and since then only moved."""
    for _ in range(_MAX_CHAIN):
        if not x.kind.copies_bytes or isinstance(x.kind, kinds.Pad | kinds.Constant):
            break
        x = x.operands[0]
    return x.operands[0].dtype if isinstance(x.kind, kinds.Cast) else None


@rule(kinds.Cast)
def cancel_cast_round_trip(site: Site[kinds.Cast]) -> Replacement:
    """Neighbouring layers that were each wrapped in casts."""
    if site.x.dtype is not DataType.Signed32 or not isinstance(site.x.kind, kinds.Cast):
        return None
    source = site.x.operands[0]
    whole = type_before_cast(source) in (DataType.Signed32, DataType.Boolean)
    return source if whole and source.info == site.info else None


@rule(kinds.Cast)
def substitute_cast(site: Site[kinds.Cast]) -> Replacement:
    x, result = site.x, site.info
    if DataType.Boolean in (x.dtype, result.dtype) or not is_refused(site):
        return None
    if x.info == result:
        return x
    if result.dtype is DataType.Float32 and x.info.quantization == UNSCALED and not x.dtype.is_integer:
        # Before 21.05 there is no Cast; later, Dequantize is no better supported for Float16.
        return arithmetic.dequantize(x) if x.dtype.is_quantized or not site.target.has(kinds.Cast) else None
    if DataType.Float32 not in (x.dtype, result.dtype):
        real = arithmetic.cast(x, DataType.Float32)
        plain = result.dtype.is_quantized and result.quantization == UNSCALED
        return site.rebuild(real, kind=kinds.Quantize() if plain else None)
    if result.dtype.is_quantized and result.quantization == UNSCALED:
        return site.rebuild(x, kind=kinds.Quantize())
    return None


RULES = (
    narrow_indices,
    requantize_before_joining,
    match_weights_to_input,
    requantize_through_float,
    fold_dequantize,
    substitute_dequantize,
    cancel_cast_round_trip,
    substitute_cast,
    compute_in_float,
)
