"""Folds a frame's Preprocess layer into the convolutions after it.

The order and the scale of the channels always go into the weights. The shift goes into the bias only where nothing is
padded, or where there is none: padding stands for zero in the normalized picture, and so for the mean in the frame.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import NamedTuple

import numpy as np

from armconv.compiler.composites.preprocessing import as_convolution
from armconv.compiler.passes.weights import float32_affine, per_channel
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Kind, Layer, Network, OutputSlot
from armconv.ir.layers import PaddingMode
from armconv.ir.lowering import Builder, Tensor, arithmetic, matching
from armconv.ir.lowering.matching import MIN_DIVISOR
from armconv.ir.lowering.sensitivity import keeps_source_rounding
from armconv.ir.rewrite import MatchContext, Replacement, rule

# A shift of this many levels, or a relative difference of this much in a scale, is only float32's rounding.
_ROUNDING_LEVELS = 2e-5
_ROUNDING_RATIO = 2e-7


class _Reader(NamedTuple):
    """A convolution that reads the picture after it was moved about."""

    layer: Layer
    kind: layers.Convolution2d | layers.DepthwiseConvolution2d
    # For each of its input channels: the frame's channel in it, and its position if the frame's order is kept.
    channels: Array
    positions: Array
    sees_padding: bool


@rule(layers.ElementwiseBinary, layers.Activation, layers.BatchNormalization, changes_rounding=True)
def fold_affine_into_preprocess(context: MatchContext[Kind]) -> Replacement:
    """Fold a model's own scale and shift into the Preprocess before them: a s (x + t) + b = a s (x + t + b / (a s))."""
    reshaped = next((x for x in context.inputs if not x.has_value), context.x)
    picture = reshaped.operands[0] if reshaped.single_use_producer(layers.Reshape) else reshaped
    kind = picture.single_use_producer(layers.Preprocess)
    affine = float32_affine(context.result) if kind else None
    if kind is None or affine is None:
        return None
    factors = per_channel(affine.scale, reshaped, picture, kind.layout.channel_axis)
    terms = per_channel(affine.shift, reshaped, picture, kind.layout.channel_axis)
    if factors is None or terms is None:
        return None
    order = list(kind.order)
    scale = np.array(kind.scale, float)
    shift = np.array(kind.shift, float)
    scale[order] *= factors
    if not all(MIN_DIVISOR < abs(each) < 1 / MIN_DIVISOR for each in scale):
        return None
    shift[order] += terms / scale[order]
    (pixels,) = context.absorb(picture)
    folded = pixels.apply(dataclasses.replace(kind, scale=tuple(scale.tolist()), shift=tuple(shift.tolist())))
    return folded.reshape(context.info.shape)


def fold_preprocessing(network: Network, *, for_8_bits: bool = False) -> Counter[str]:
    """Replace each Preprocess with its cheapest exact form. With `for_8_bits`, padding may be off by half a level."""
    fired: Counter[str] = Counter()
    for layer in network:
        if isinstance(layer.kind, layers.Preprocess):
            builder = Builder(network)
            builder.source = layer.source
            pixels = Tensor(builder, layer.inputs[0].source)
            layer.output.move_connections(_fold(layer, layer.kind, pixels, for_8_bits).slot)
            fired["fold_preprocessing"] += 1
    if fired:
        network.remove_unread()
    return fired


def _fold(layer: Layer, kind: layers.Preprocess, pixels: Tensor, for_8_bits: bool) -> Tensor:
    """Fold what can be folded into the convolutions after the layer, and return what its readers then need."""
    scale = np.array(kind.scale)
    shift = np.array(kind.shift)
    largest_shift = np.abs(shift).max() / kind.step
    keeps_values = largest_shift <= _ROUNDING_LEVELS and np.allclose(scale, 1, rtol=_ROUNDING_RATIO, atol=0)
    keeps_order = list(kind.order) == sorted(kind.order)
    if keeps_values and keeps_order:
        return pixels
    moves, readers = _follow(layer, kind)
    if not keeps_values and any(keeps_source_rounding(reader.layer.output) for reader in readers):
        readers = []
    is_quantized = any(isinstance(move.kind, layers.Quantize) for move in moves)
    if not readers or (is_quantized and not keeps_values):
        if not is_quantized and keeps_order and _is_uniform(scale) and _is_uniform(shift):
            picture = arithmetic.linear(pixels, float(scale[0]), float(shift[0] * scale[0]))
        else:
            # With quantized weights, it can become a quantized layer, and needs no float tensor.
            picture = as_convolution(pixels, kind, in_8_bits=is_quantized)
        layer.hand_over_to(picture.layer)
        return picture

    # Half a level on the border is less than quantizing the normalized picture would lose everywhere.
    negligible = _ROUNDING_LEVELS + (0.5 if for_8_bits else 0)
    shifts_bias = largest_shift <= negligible or not any(reader.sees_padding for reader in readers)
    if shifts_bias:
        start = pixels
    elif _is_uniform(shift):
        start = arithmetic.linear(pixels, 1, float(shift[0]))
    else:
        start = pixels + shift.reshape(kind.layout.join(1, (1, 1), -1))
    for move in moves:
        move.become_intermediate()
    for reader in readers:
        if keeps_values:
            _reorder_weights(reader, pixels.builder)
        else:
            _fold_into_weights(reader, scale, shift if shifts_bias else np.zeros_like(shift), pixels.builder)
    return start


def _is_uniform(numbers: Array) -> bool:
    return bool(np.allclose(numbers, numbers[0], rtol=_ROUNDING_RATIO, atol=0))


def _only_moves(layer: Layer) -> bool:
    """Whether the layer treats every channel's values alike, and adds nothing to them but zeros."""
    kind = layer.kind
    if isinstance(kind, layers.Pad):
        return kind.mode is not PaddingMode.Constant or kind.value == 0
    if isinstance(kind, layers.Quantize | layers.Dequantize):
        return not layer.output.info.is_per_axis
    return matching.moves_values(kind)


def _follow(preprocess: Layer, kind: layers.Preprocess) -> tuple[list[Layer], list[_Reader]]:
    """The layers that move the picture about, and the convolutions that then read it, or none if anything else does.

    It sends the numbers of the frame's elements through those layers: in the picture's order, and in the frame's own.
    """
    layout = kind.layout
    batch, spatial, channels = layout.split(preprocess.output.info)
    # Number n is in channel (n - 1) % channels, and 0 is padding.
    numbers: Array = np.arange(1, preprocess.output.info.size + 1, dtype=np.int32)
    numbers = numbers.reshape(batch, *spatial, channels)
    start = [layout.from_channels_last(each) for each in (numbers.take(kind.order, -1), numbers)]
    traced: dict[OutputSlot, list[Array]] = {preprocess.output: start}
    moves = []
    readers = []
    for layer in preprocess.network.topological_order():
        sources = [slot.source for slot in layer.inputs]
        if not any(source in traced for source in sources):
            continue
        if _only_moves(layer) and all(source in traced for source in sources):
            operands = zip(*(traced[source] for source in sources), strict=True)
            traced[layer.output] = [matching.trace_positions(layer, each) for each in operands]
            moves.append(layer)
            continue
        reader = _as_reader(layer, traced[sources[0]], channels) if sources[0] in traced else None
        if reader is None:
            return moves, []
        readers.append(reader)
    # In another order, a channel might meet another Quantize.
    roundings = {move.output.info.quantization for move in moves if isinstance(move.kind, layers.Quantize)}
    return moves, readers if len(roundings) <= 1 else []


def _as_reader(layer: Layer, traced: list[Array], channel_count: int) -> _Reader | None:
    kind = layer.kind
    if not isinstance(kind, layers.Convolution2d | layers.DepthwiseConvolution2d):
        return None
    x, *parameters = Tensor(Builder(layer.network), layer.output).operands
    if x.dtype is not DataType.Float32 or not all(parameter.has_value for parameter in parameters):
        return None
    depth = x.shape[kind.layout.channel_axis]
    in_picture, in_frame = (kind.layout.to_channels_last(each).reshape(-1, depth).astype(np.int32) for each in traced)
    is_data = in_picture > 0
    pixel = is_data.all(1).argmax()
    if not is_data[pixel].all():
        return None
    positions = np.empty(depth, np.intp)
    positions[np.argsort(in_picture[pixel], kind="stable")] = np.argsort(in_frame[pixel], kind="stable")
    channels = (in_picture[pixel] - 1) % channel_count
    if (in_frame[:, positions] != in_picture).any() or (is_data & ((in_picture - 1) % channel_count != channels)).any():
        return None
    if isinstance(kind, layers.DepthwiseConvolution2d) and (positions != np.arange(depth)).any():
        # Its output would have its channels in another order.
        return None
    return _Reader(layer, kind, channels, positions, not is_data.all() or any(map(any, kind.pads)))


def _reorder_weights(reader: _Reader, builder: Builder) -> None:
    """Reorder the input channels of the weights as they are stored, so that quantized ones stay so."""
    if isinstance(reader.kind, layers.DepthwiseConvolution2d):
        return
    slot = reader.layer.inputs[1]
    weights = Tensor(builder, slot.source)
    axis = reader.kind.layout.channel_axis % weights.rank
    stored = weights.quantized_constant
    if stored is None or stored.info.quantization.axis == axis:
        stored = weights
    reordered = builder.constant(stored.value.take(np.argsort(reader.positions), axis), stored.info)
    slot.reconnect((reordered if stored is weights else arithmetic.dequantize(reordered)).slot)


def _fold_into_weights(reader: _Reader, scale: Array, shift: Array, builder: Builder) -> None:
    """Fold a scale s and a shift t into the reader: W ((x + t) * s) + b = (W * s) x + ((W * s) t + b)."""
    layer, kind, channels, positions, _ = reader
    builder.source = layer.source
    x, weights, *bias = Tensor(builder, layer.output).operands
    if isinstance(kind, layers.DepthwiseConvolution2d):
        channels = channels.repeat(weights.shape[3] // len(channels))
        folded = weights.value * scale[channels]
        added = (folded * shift[channels]).sum((0, 1, 2))
    else:
        scaled = kind.layout.to_channels_last(weights.value) * scale[channels]
        added = (scaled * shift[channels]).sum((1, 2, 3))
        folded = kind.layout.from_channels_last(scaled[..., np.argsort(positions)])
    new_bias = builder.constant(added + (bias[0].value.ravel() if bias else 0))
    result = x.apply(dataclasses.replace(kind, bias_enabled=True), builder.constant(folded), new_bias)
    layer.hand_over_to(result.layer)
    result.layer.marks = layer.marks
    layer.output.move_connections(result.slot)
