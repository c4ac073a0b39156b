"""Folds the 1x1 convolution that normalizes a frame into the convolutions after it.

The order and the scale of the channels always go into the weights. The shift goes into the bias only where nothing is
padded, or where there is none: padding stands for zero in the normalized picture, and so for the mean in the frame.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import NamedTuple

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network, OutputSlot, Quantization, Shape, TensorInfo
from armconv.ir.layers import DataLayout, PaddingMode
from armconv.ir.lowering import Builder, Tensor, arithmetic
from armconv.ir.lowering.sensitivity import keeps_source_rounding

# A shift of this many levels, or a relative difference of this much in a scale, is only float32's rounding.
_ROUNDING_LEVELS = 2e-5
_ROUNDING_RATIO = 2e-7
_LARGEST_WEIGHT = 127
_BEFORE_NORMALIZING = (layers.Dequantize, layers.Quantize, layers.Resize, layers.Transpose)


class _Normalization(NamedTuple):
    """Channel c of the picture is channel `order[c]` of `(pixels + shift) * scale`."""

    layer: Layer
    layout: DataLayout
    pixels: Tensor
    order: Array
    scale: Array
    shift: Array
    # The difference between two neighbouring levels of the frame.
    step: float


class _Reader(NamedTuple):
    """A convolution that reads the picture after it was moved about."""

    layer: Layer
    kind: layers.Convolution2d | layers.DepthwiseConvolution2d
    # For each of its input channels: the frame's channel in it, and its position if the frame's order is kept.
    channels: Array
    positions: Array
    sees_padding: bool


def fold_preprocessing(network: Network, *, for_8_bits: bool = False) -> Counter[str]:
    """Fold the normalization of each frame. With `for_8_bits`, the padding may be off by half a level."""
    fired: Counter[str] = Counter()
    for layer in network.inputs:
        normalization = _find_normalization(layer) if layer.name in network.record.frames else None
        if normalization and _fold(normalization, for_8_bits):
            fired["fold_preprocessing"] += 1
    if fired:
        network.remove_unread()
    return fired


def _find_normalization(frame: Layer) -> _Normalization | None:
    layer = frame
    while layer is frame or isinstance(layer.kind, _BEFORE_NORMALIZING):
        if len(layer.consumers) != 1:
            return None
        layer = layer.consumers[0]
    kind = layer.kind
    if not isinstance(kind, layers.Convolution2d) or kind != layers.Convolution2d(True, layout=kind.layout):
        return None
    builder = Builder(frame.network)
    builder.source = layer.source
    pixels, weights, bias = Tensor(builder, layer.output).operands
    if pixels.info != layer.output.info or pixels.dtype is not DataType.Float32:
        return None
    if not (weights.layer.is_constant and bias.layer.is_constant) or weights.size != bias.size**2:
        return None
    matrix = weights.value.reshape(bias.size, bias.size).astype(np.float64)
    if (np.count_nonzero(matrix, 0) != 1).any() or (np.count_nonzero(matrix, 1) != 1).any():
        return None
    order = np.abs(matrix).argmax(1)
    scale = matrix.sum(0)
    shift = bias.value.ravel()[np.argsort(order)] / scale
    return _Normalization(layer, kind.layout, pixels, order, scale, shift, frame.bound_info.quantization.scale)


def _fold(normalization: _Normalization, for_8_bits: bool) -> bool:
    """Replace the normalization with the cheapest exact form, and return whether anything changed."""
    layer, layout, pixels, order, scale, shift, step = normalization
    largest_shift = np.abs(shift).max() / step
    keeps_values = largest_shift <= _ROUNDING_LEVELS and np.allclose(scale, 1, rtol=_ROUNDING_RATIO, atol=0)
    keeps_order = (order == np.arange(len(order))).all()
    if keeps_values and keeps_order:
        layer.output.move_connections(pixels.slot)
        return True
    moves, readers = _follow(normalization)
    if not keeps_values and any(keeps_source_rounding(reader.layer.output) for reader in readers):
        readers = []
    is_quantized = any(isinstance(move.kind, layers.Quantize) for move in moves)
    if is_quantized and not (readers and keeps_values):
        return _store_in_8_bits(normalization)
    if not readers:
        if not (keeps_order and _is_uniform(scale) and _is_uniform(shift)):
            return False
        layer.output.move_connections(arithmetic.linear(pixels, float(scale[0]), float(shift[0] * scale[0])).slot)
        return True

    # Half a level on the border is less than quantizing the normalized picture would lose everywhere.
    negligible = _ROUNDING_LEVELS + (0.5 if for_8_bits else 0)
    shifts_bias = largest_shift <= negligible or not any(reader.sees_padding for reader in readers)
    if shifts_bias:
        start = pixels
    elif _is_uniform(shift):
        start = arithmetic.linear(pixels, 1, float(shift[0]))
    else:
        start = pixels + shift.reshape(layout.join(1, (1, 1), -1))
    layer.output.move_connections(start.slot)
    for move in moves:
        move.become_intermediate()
    for reader in readers:
        if keeps_values:
            _reorder_weights(reader, pixels.builder)
        else:
            _fold_into_weights(reader, scale, shift if shifts_bias else np.zeros_like(shift), pixels.builder)
    return True


def _nhwc_shape(normalization: _Normalization) -> Shape:
    batch, spatial, channels = normalization.layout.split(normalization.pixels.info)
    return (batch, *spatial, channels)


def _is_uniform(numbers: Array) -> bool:
    return bool(np.allclose(numbers, numbers[0], rtol=_ROUNDING_RATIO, atol=0))


def _only_moves(layer: Layer) -> bool:
    """Whether the layer treats every channel's values alike, and adds nothing to them but zeros."""
    kind = layer.kind
    if isinstance(kind, layers.Pad):
        return kind.mode is not PaddingMode.Constant or kind.value == 0
    if isinstance(kind, layers.Quantize | layers.Dequantize):
        return not layer.output.info.is_per_axis
    return kind.copies_bytes or isinstance(kind, layers.SpaceToDepth | layers.Concat)


def _follow(normalization: _Normalization) -> tuple[list[Layer], list[_Reader]]:
    """The layers that move the picture about, and the convolutions that then read it, or none if anything else does.

    It sends the numbers of the frame's elements through those layers: in the picture's order, and in the frame's own.
    """
    layout = normalization.layout
    # Number n is in channel (n - 1) % channels, and 0 is padding.
    numbers: Array = np.arange(1, normalization.pixels.size + 1, dtype=np.int32)
    numbers = numbers.reshape(_nhwc_shape(normalization))
    start = [layout.from_channels_last(each) for each in (numbers[..., normalization.order], numbers)]
    traced: dict[OutputSlot, list[Array]] = {normalization.layer.output: start}
    moves = []
    readers = []
    for layer in normalization.layer.network.topological_order():
        sources = [slot.source for slot in layer.inputs]
        if not any(source in traced for source in sources):
            continue
        if _only_moves(layer) and all(source in traced for source in sources):
            operands = zip(*(traced[source] for source in sources), strict=True)
            traced[layer.output] = [np.asarray(layer.kind.compute(*each)) for each in operands]
            moves.append(layer)
            continue
        reader = _as_reader(layer, traced[sources[0]], len(normalization.order)) if sources[0] in traced else None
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
    if x.dtype is not DataType.Float32 or not all(parameter.is_constant for parameter in parameters):
        return None
    depth = x.shape[kind.layout.channel_axis]
    in_picture, in_frame = (kind.layout.to_channels_last(each).reshape(-1, depth).astype(np.int32) for each in traced)
    is_data = in_picture > 0
    row = is_data.all(1).argmax()
    if not is_data[row].all():
        return None
    positions = np.empty(depth, np.intp)
    positions[np.argsort(in_picture[row], kind="stable")] = np.argsort(in_frame[row], kind="stable")
    channels = (in_picture[row] - 1) % channel_count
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
    """W ((x + shift) * scale) + b = (W * scale) x + ((W * scale) shift + b)."""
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


def _store_in_8_bits(normalization: _Normalization) -> bool:
    """Quantize the normalization's weights, which is exact with one to a row, so that it needs no float tensor."""
    builder = normalization.pixels.builder
    slot = normalization.layer.inputs[1]
    weights = Tensor(builder, slot.source)
    scales = np.abs(normalization.scale[normalization.order]) / _LARGEST_WEIGHT
    info = TensorInfo(weights.shape, DataType.QSymmS8, Quantization(scales, axis=0))
    slot.reconnect(arithmetic.dequantize(builder.constant(np.sign(weights.value) * _LARGEST_WEIGHT, info)).slot)
    return True
