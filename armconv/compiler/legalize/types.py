"""Computes in float32 what a backend does not take in another type, and finds a way for each conversion."""

from __future__ import annotations

from armconv.armnn.constraints.declaring import ASYMM8
from armconv.armnn.equivalents import dequantize_by_multiplying, in_float
from armconv.compiler.legalize.queries import is_refused, refusing_backend
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind
from armconv.ir.graph.tensor_info import UNSCALED
from armconv.ir.layers.recurrent import LstmFamily
from armconv.ir.lowering import Tensor, arithmetic, casting, quantized
from armconv.ir.rewrite import MatchContext, Replacement, rule

# Computing in float does not help these: they bind or convert tensors, or have substitutes of their own, or no kernel.
_NEVER_IN_FLOAT = (
    layers.Output,
    layers.Reshape,
    layers.Reinterpret,
    layers.Cast,
    layers.Quantize,
    layers.Dequantize,
    LstmFamily,
    layers.QuantizedLstm,
    layers.Merge,
    layers.Switch,
    layers.StandIn,
)
# How many layers are looked through for a Cast.
_MAX_LOOKBACK = 64


@rule(Kind)
def compute_in_float(context: MatchContext[Kind]) -> Replacement:
    """Compute a layer in float32 if a backend refuses it in its own type."""
    if not context.inputs or context.x.dtype is DataType.Float32 or isinstance(context.kind, _NEVER_IN_FLOAT):
        return None
    backend = refusing_backend(context.layer, context.target)
    if backend is None:
        return None
    if context.x.dtype.is_quantized and not isinstance(context.kind, layers.DetectionPostProcess):
        what = context.layer.source.type if context.layer.source else context.kind.name
        context.builder.note(
            f"{what} is computed in float, where {backend} lacks a {context.x.dtype.name} version of it."
        )
    return in_float(context)


@rule(layers.Gather, layers.GatherNd, layers.ScatterNd)
def narrow_indices(context: MatchContext[Kind]) -> Replacement:
    """Store constant Signed64 indices as Signed32, which the builder does on rebuilding."""
    indices = context.inputs[1]
    return context.rebuild() if indices.dtype is DataType.Signed64 and indices.has_value else None


@rule(layers.Concat)
def requantize_before_joining(context: MatchContext[layers.Concat]) -> Replacement:
    """Requantize the inputs of a Concat, where a backend would not do so itself."""
    output = context.info
    if not output.dtype.is_quantized or all(x.info.same_encoding(output) for x in context.inputs):
        return None
    if not is_refused(context):
        return None
    operands = [
        x if x.info.same_encoding(output) else context.rebuild(x, kind=layers.Quantize()) for x in context.inputs
    ]
    return context.rebuild(*operands)


@rule(layers.Convolution2d, layers.DepthwiseConvolution2d, layers.TransposeConvolution2d, layers.FullyConnected)
def match_weights_to_input(context: MatchContext[Kind]) -> Replacement:
    """Store 8-bit weights with the signedness of the input."""
    x, weights, *bias = context.inputs
    is_8_bit = x.dtype in ASYMM8 and weights.dtype.numpy.itemsize == 1
    if not is_8_bit or weights.dtype is x.dtype or weights.info.is_per_axis or not weights.has_value:
        return None
    return context.rebuild(x, quantized.as_type(weights, x.dtype), *bias)


@rule(layers.Quantize)
def requantize_through_float(context: MatchContext[layers.Quantize]) -> Replacement:
    """Replace a Quantize of a quantized tensor that a backend refuses with a Dequantize and a Quantize."""
    if not context.x.dtype.is_quantized or not is_refused(context):
        return None
    return context.rebuild(arithmetic.to_float(context.x))


@rule(layers.Dequantize)
def fold_dequantize(context: MatchContext[layers.Dequantize]) -> Replacement:
    """Store dequantized weights as float, now that no layer can be fused with them."""
    return context.result.folded() if context.x.has_value else None


@rule(layers.Dequantize)
def substitute_dequantize(context: MatchContext[layers.Dequantize]) -> Replacement:
    """Multiply by the scales, for a per-axis or Signed32 tensor, which Dequantize does not take."""
    x = context.x
    lacking = (x.info.is_per_axis or x.dtype is DataType.Signed32) and not x.has_value
    return dequantize_by_multiplying(x) if lacking and context.info.dtype is DataType.Float32 else None


def type_before_cast(x: Tensor) -> DataType | None:
    """The type that x's values had, if they were cast and since then only moved."""
    for _ in range(_MAX_LOOKBACK):
        if not x.kind.copies_bytes or isinstance(x.kind, layers.Pad | layers.Constant):
            break
        x = x.operands[0]
    return x.operands[0].dtype if isinstance(x.kind, layers.Cast) else None


@rule(layers.Cast)
def cancel_cast_round_trip(context: MatchContext[layers.Cast]) -> Replacement:
    """Remove the casts to Signed32 and back between two layers that each compute whole numbers in float."""
    if context.x.dtype is not DataType.Signed32 or not isinstance(context.x.kind, layers.Cast):
        return None
    source = context.x.operands[0]
    whole = type_before_cast(source) in (DataType.Signed32, DataType.Boolean)
    return source if whole and source.info == context.info else None


@rule(layers.Cast)
def substitute_cast(context: MatchContext[layers.Cast]) -> Replacement:
    """Replace a Cast that a backend lacks with a Quantize, a Dequantize, or two casts through float32."""
    x = context.x
    result = context.info
    if DataType.Boolean in (x.dtype, result.dtype) or not is_refused(context):
        return None
    if x.info == result:
        return x
    if not context.target.has(layers.Cast) and (looked_up := casting.cast_by_table(x, result.dtype)):
        return looked_up
    if result.dtype is DataType.Float32 and x.info.quantization == UNSCALED and not x.dtype.is_integer:
        # Before 21.05 there is no Cast; later, Dequantize is no better supported for Float16.
        return arithmetic.dequantize(x) if x.dtype.is_quantized or not context.target.has(layers.Cast) else None
    if DataType.Float32 not in (x.dtype, result.dtype):
        real = arithmetic.cast(x, DataType.Float32)
        plain = result.dtype.is_quantized and result.quantization == UNSCALED
        return context.rebuild(real, kind=layers.Quantize() if plain else None)
    if result.dtype.is_quantized and result.quantization == UNSCALED:
        return context.rebuild(x, kind=layers.Quantize())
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
