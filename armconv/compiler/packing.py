"""Stores float weights in 8 bits where that loses nothing, because they were quantized before.

Arm NN turns an int8 Constant behind a Dequantize into float when it loads a file, but only one with a single scale.
So the scales of the channels go into a multiplication after the layer: W x + b = s * (Q x + b / s).

This runs on the legal, tuned network. The rewrites before it see float weights, and scale or join whole channels.
The weights keep their `Constant.steps` through all that.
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
from armconv.ir.lowering.folding import without_repeats
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule

# How earlier releases fold a Dequantize of a Constant, if they do, could not be tried.
PACKED_PRODUCTS_SINCE = "23.08"
# With fewer weights, or fewer in each channel, the added layers cost more than the bytes are worth.
_MIN_WEIGHTS = 1024
_MIN_CHANNEL_WEIGHTS = 32
_STEPS = 255
# In steps. Rounding in float32 moves a weight by less.
_TOLERANCE = 2e-4
# A larger b / s could overflow if the application loads the file with ReduceFp32ToFp16.
_LARGEST_SCALED_BIAS = 1e4
_SMALLEST_SCALE = 1e-30
_NOTE = "Weights that are multiplied as float are stored in 8 bits. Arm NN expands them when it loads the file."


class _Packed(NamedTuple):
    """An int8 constant with one scale, and the factor for each of its channels unless all are 1."""

    constant: Tensor
    factors: Array | None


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
    """Store the weights of a legal network in 8 bits, where that is exact. Returns how often each rule fired."""
    if all(layer.kind.steps is None for layer in network if isinstance(layer.kind, layers.Constant)):
        return Counter()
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


@np.errstate(all="ignore")
def _pack(weights: Tensor, axis: int) -> _Packed | None:
    """The weights in 8 bits, or None unless each channel holds few enough multiples of one step."""
    steps = _channel_steps(weights, axis)
    if steps is None:
        return None
    real_counts = weights.value / steps
    counts = np.rint(real_counts)
    real_counts -= counts
    if not max(real_counts.max(), -real_counts.min()) < _TOLERANCE:
        return None
    lowest = min(counts.min(), 0)
    highest = max(counts.max(), 0)
    scale = steps.max()
    if highest - lowest > _STEPS or scale < _SMALLEST_SCALE:
        return None
    limits = np.iinfo(np.int8)
    offset = int(min(max(0, limits.min - lowest), limits.max - highest))
    counts += offset
    constant = weights.builder.constant(
        counts, TensorInfo(weights.shape, DataType.QAsymmS8, Quantization(scale, offset))
    )
    return _Packed(constant, None if (steps == scale).all() else steps.ravel() / scale)


def _channel_steps(weights: Tensor, axis: int) -> Array | None:
    """The step of each channel, in an array that broadcasts against the weights, or None if no channel has one."""
    assert isinstance(weights.kind, layers.Constant)
    if weights.kind.steps is None:
        return None
    others = tuple(other for other in range(weights.rank) if other != axis)
    # Zeros that a rewrite added have the step 0.
    steps = without_repeats(weights.kind.steps).max(others, keepdims=True)
    is_used = weights.value.any(others, keepdims=True) & (steps > 0)
    if not is_used.any():
        return None
    # Any step suits a channel of zeros, and its own may be so fine that its bias would not fit.
    finest = np.broadcast_to(steps, is_used.shape)[is_used].min()
    return np.asarray(np.where(is_used, steps, finest))
