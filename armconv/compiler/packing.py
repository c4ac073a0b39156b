"""Stores float weights in 8 bits where that loses nothing, because they were quantized before.

Arm NN turns an int8 Constant behind a Dequantize into float when it loads a file, but only one with a single scale.
So the scales of the channels go into a multiplication after the layer: W x + b = s * (Q x + b / s).

This runs on the legal, tuned network. The rewrites before it see float weights, and scale or join whole channels.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import NamedTuple

import numpy as np

from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network, OutputSlot, Quantization, TensorInfo
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule

# How earlier releases fold a Dequantize of a Constant, if they do, could not be tried.
PACKED_PRODUCTS_SINCE = "23.08"
# With fewer weights, or fewer in each channel, the added layers cost more than the bytes are worth.
_MIN_WEIGHTS = 1024
_MIN_CHANNEL_WEIGHTS = 32
_STEPS = 255
# In steps. Rounding in float32 moves a weight by less.
_TOLERANCE = 2e-4
_CHANNELS_TRIED_FIRST = 4
_WEIGHTS_AT_A_TIME = 1 << 20
# A larger b / s could overflow if the application loads the file with ReduceFp32ToFp16.
_LARGEST_SCALED_BIAS = 1e4
_SMALLEST_SCALE = 1e-30
_NOTE = "Weights that are multiplied as float are stored in 8 bits. Arm NN expands them when it loads the file."


class _Packed(NamedTuple):
    """An int8 constant with one scale, and the factor for each of its channels unless all are 1."""

    constant: Tensor
    factors: Array | None


def has_quantized_constants(network: Network) -> bool:
    """Whether the network dequantizes any constant, so that it may have weights to pack."""
    dequantizers = (layer for layer in network if isinstance(layer.kind, layers.Dequantize))
    return any(layer.producers[0].is_constant and layer.input_infos[0].is_scaled for layer in dequantizers)


def packable_weights(layer: Layer, target: Target) -> tuple[int, int] | None:
    """The input slot and the channel axis of the layer's Float32 weights or table, if 8 bits can hold them there."""
    kind = layer.kind
    if isinstance(kind, layers.Gather) and kind.axis == 0 and layer.input_infos[0].rank == 2:
        slot, axis = 0, 0
    elif isinstance(kind, Weighted) and _reads_packed_weights(layer) and not target.before(PACKED_PRODUCTS_SINCE):
        slot, axis = 1, kind.weights_output_axis
    else:
        return None
    info = layer.input_infos[slot]
    is_large = info.size >= max(_MIN_WEIGHTS, _MIN_CHANNEL_WEIGHTS * info.shape[axis])
    return (slot, axis) if is_large and info.dtype is DataType.Float32 and layer.producers[slot].is_constant else None


def _reads_packed_weights(layer: Layer) -> bool:
    kind = layer.kind
    # Optimize permutes the dequantized weights of a convolution in NCHW.
    is_plain_convolution = isinstance(kind, layers.Convolution2d) and not kind.layout.channels_first
    has_constant_bias = all(producer.is_constant for producer in layer.producers[2:])
    # Optimize would fold it into the weights.
    feeds_batch_norm = any(isinstance(reader.kind, layers.BatchNormalization) for reader in layer.consumers)
    is_product = is_plain_convolution or isinstance(kind, layers.FullyConnected)
    return is_product and has_constant_bias and not feeds_batch_norm


def pack_weights(network: Network, goal: Goal) -> Counter[str]:
    """Rewrite a narrowed network in place. Returns how often each rule fired."""
    target = goal.target
    # A table and a product never share a constant, since Optimize overwrites the product's with floats.
    tables: dict[OutputSlot, _Packed | None] = {}
    matrices: dict[tuple[OutputSlot, int], _Packed | None] = {}

    @rule(layers.Gather)
    def pack_table(context: MatchContext[layers.Gather]) -> Replacement:
        """Look up a table's rows in 8 bits, and the factor of each."""
        table, indices = context.inputs
        if not packable_weights(context.layer, target):
            return None
        if table.slot not in tables:
            tables[table.slot] = _pack(table, 0)
        packed = tables[table.slot]
        if packed is None:
            return None
        rows = arithmetic.dequantize(packed.constant.apply(context.kind, indices))
        if packed.factors is None:
            return rows
        return rows * table.constant_like(packed.factors[:, None]).apply(context.kind, indices)

    @rule(layers.FullyConnected, layers.Convolution2d)
    def pack_product(context: MatchContext[Weighted]) -> Replacement:
        """Dequantize a product's weights as the file is loaded."""
        if not packable_weights(context.layer, target):
            return None
        weights = context.inputs[1]
        key = (weights.slot, context.kind.weights_output_axis)
        if key not in matrices:
            packed = _pack(weights, key[1])
            matrices[key] = packed and packed._replace(constant=arithmetic.dequantize(packed.constant))
        packed = matrices[key]
        if packed is None:
            return None
        network.note(_NOTE)
        return _product(context, packed)

    return rewrite(network, [pack_table, pack_product], target)


def _product(context: MatchContext[Weighted], packed: _Packed) -> Tensor:
    x, _, *bias = context.inputs
    if packed.factors is None:
        return context.rebuild(x, packed.constant, *bias)
    scaled_bias = [vector.value.ravel() / packed.factors for vector in bias]
    if all(np.abs(vector).max() <= _LARGEST_SCALED_BIAS for vector in scaled_bias):
        return context.rebuild(x, packed.constant, *map(x.constant_like, scaled_bias)) * packed.factors
    without_bias = dataclasses.replace(context.kind, bias_enabled=False)
    return context.rebuild(x, packed.constant, kind=without_bias) * packed.factors + bias[0].value.ravel()


def _pack(weights: Tensor, axis: int) -> _Packed | None:
    """The weights in 8 bits, or None unless each channel holds few enough multiples of one step."""
    by_channel = np.moveaxis(weights.value, axis, 0)
    channels = by_channel.reshape(len(by_channel), -1)
    steps = _channel_steps(channels)
    if steps is None or not steps.any():
        return None
    finest = steps[steps > 0].min()
    steps = np.where(steps > 0, steps, finest)
    lows = np.minimum(channels.min(axis=1), 0)
    highs = np.maximum(channels.max(axis=1), 0)
    # A channel may happen to use only every second or third step of a scale that all share.
    is_multiple = np.abs(steps / finest - np.rint(steps / finest)) * np.maximum(-lows, highs) / steps < _TOLERANCE
    if is_multiple.all() and np.rint((highs.max() - lows.min()) / finest) <= _STEPS:
        steps = np.full_like(steps, finest)
    lowest = int(np.rint(lows / steps).min())
    highest = int(np.rint(highs / steps).max())
    scale = steps.max()
    if highest - lowest > _STEPS or scale < _SMALLEST_SCALE:
        return None
    limits = np.iinfo(np.int8)
    offset = min(max(0, limits.min - lowest), limits.max - highest)
    stored = (np.rint(channels / steps[:, None]) + offset).astype(np.int8)
    info = TensorInfo(weights.shape, DataType.QAsymmS8, Quantization(scale, offset))
    constant = weights.builder.constant(np.moveaxis(stored.reshape(by_channel.shape), 0, axis), info)
    return _Packed(constant, None if (steps == scale).all() else steps / scale)


def _channel_steps(channels: Array) -> Array | None:
    """The step of each row, which is 0 for a row of zeros, or None if any row has none."""
    # Weights that were never quantized fail in the first few rows.
    rows_at_a_time = max(_WEIGHTS_AT_A_TIME // channels.shape[1], 1)
    found = []
    for rows in np.split(channels, range(_CHANNELS_TRIED_FIRST, len(channels), rows_at_a_time)):
        steps = _steps_of(np.abs(rows))
        if steps is None:
            return None
        found.append(steps)
    return np.concatenate(found)


@np.errstate(all="ignore")
def _steps_of(magnitudes: Array) -> Array | None:
    """Try the smallest magnitude of each row as one step, then as two, and so on."""
    peaks = magnitudes.max(axis=1)
    smallest = np.where(magnitudes > 0, magnitudes, np.inf).min(axis=1)
    steps = np.zeros(len(magnitudes), np.float32)
    pending = np.flatnonzero(peaks != 0)
    multiple = 0
    while pending.size:
        multiple += 1
        steps_to_peak = np.rint(peaks[pending] / smallest[pending] * multiple)
        if not (steps_to_peak <= _STEPS).all():
            return None
        steps[pending] = peaks[pending] / steps_to_peak
        counts = magnitudes[pending] / steps[pending, None]
        pending = pending[~(np.abs(counts - np.rint(counts)).max(axis=1) < _TOLERANCE)]
    return steps
