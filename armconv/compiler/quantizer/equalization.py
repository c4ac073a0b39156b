"""Cross-layer equalization: evens out the channels of a tensor between weighted layers, since all share one scale.

For s > 0, relu(x / s) = relu(x) / s. So the first layer may divide a channel by s if the second multiplies it back.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from armconv.compiler.passes.rows import moves_whole_rows
from armconv.compiler.precision.observing import activations
from armconv.compiler.precision.predicates import is_activation
from armconv.frontend.samples import Feeds, Range
from armconv.ir import layers
from armconv.ir.graph import Array, InputSlot, Layer, Network, OutputSlot
from armconv.ir.graph.walks import reachable
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering.matching import has_operation

# A channel that is near zero on the samples may be larger in use, so none is magnified more than this, unless
# its readers' weights are larger by as much.
_LARGEST_GAIN = 16.0
_DEPTHWISE_EXPONENT = 0.75
_HEADROOM_OF_ONE_VALUE = 10.0
_MOST_HEADROOM = 1.5
# Avoids dividing by zero for a channel that is always zero.
_SMALLEST_DIVISOR = 1e-12


@dataclass(frozen=True)
class _Chain:
    """Weighted layers, the layers after them that commute with scaling a channel, and the weighted ones they feed.

    There are several writers where their results are added, as in a stage of residual blocks.
    """

    writers: list[Layer]
    between: list[Layer]
    readers: list[Layer]
    # The channel axis of the tensors between them, counted from the end.
    axis: int

    @property
    def rounded_tensors(self) -> list[OutputSlot]:
        """The tensors that the readers and the sums take."""
        sums = [slot for layer in self.between if _is_sum(layer) for slot in layer.inputs]
        return [slot.source for slot in (*(reader.inputs[0] for reader in self.readers), *sums)]


def equalize(network: Network, samples: Iterable[Feeds], excluded: Collection[Layer]) -> dict[OutputSlot, int]:
    """Rescale weights in place. The outputs of the `excluded` layers keep their values.

    Returns the tensors that were evened out, each with the number of values in one of its channels.
    """
    chains = [chain for chain in _chains(network) if not any(x in excluded for x in (*chain.writers, *chain.between))]
    evened: dict[OutputSlot, int] = {}
    if not chains:
        return evened
    extremes = _channel_extremes(network, chains, samples)
    # From the end, so that a layer's weights already show which of its outputs matter.
    for chain in reversed(chains):
        below, above = np.max([extremes[tensor] for tensor in chain.rounded_tensors], axis=0)
        peaks = np.maximum(below, above)
        if np.isfinite(peaks).all() and peaks.any():
            # With no activation between, a channel can change its sign too, so that all reach furthest to one side.
            signs = np.where((below > above) & all(map(_is_sum, chain.between)), -1, 1)
            _rescale(network, chain, signs * _divisors(chain, peaks))
            evened |= {x.output: x.output.info.size // len(peaks) for x in (*chain.writers, *chain.between)}
    return evened


def with_headroom(bounds: Range, values_seen: int) -> Range:
    """Widen the range of an evened tensor, of whose channels the samples have shown so many values each.

    Its channels reach equally far only on the samples that evened them. Other inputs excite other channels.
    """
    factor = min(1 + _HEADROOM_OF_ONE_VALUE / math.sqrt(values_seen), _MOST_HEADROOM)
    return bounds[0] * factor, bounds[1] * factor


def _chains(network: Network) -> Iterator[_Chain]:
    """The chains in which every path starts and ends in weights, in the order of their first writers."""
    seen: set[Layer] = set()
    for first in network.topological_order():
        axis = _weighted_channel_axis(first)
        if axis is not None and first not in seen:
            members = _scaled_with(first, axis)
            seen.update(members)
            if chain := _chain_of(members, axis):
                yield chain


def _weighted_channel_axis(layer: Layer) -> int | None:
    """The channel axis, from the end, of a float product with constant weights. None for any other layer."""
    if not isinstance(layer.kind, Weighted) or not is_activation(layer.output):
        return None
    has_constant_parameters = all(producer.is_constant for producer in layer.producers[1:])
    return layer.kind.output_channel_axis - layer.output.info.rank if has_constant_parameters else None


def _scaled_with(first: Layer, axis: int) -> list[Layer]:
    """The layers whose outputs must be scaled if this one's is."""

    def neighbours(layer: Layer) -> list[Layer]:
        producers = [x.owner for x in _channel_operands(layer)] if _commutes(layer, axis) else []
        return [*producers, *(reader for reader in layer.consumers if _commutes(reader, axis))]

    return list(reachable([first], neighbours))


def _chain_of(members: list[Layer], axis: int) -> _Chain | None:
    between = [layer for layer in members if _commutes(layer, axis)]
    writers = [layer for layer in members if layer not in between]
    if any(_weighted_channel_axis(layer) != axis for layer in writers):
        return None
    readers = []
    for slot in (slot for layer in members for slot in layer.output.connections):
        if slot.index == 0 and _can_absorb(slot.owner, axis):
            readers.append(slot.owner)
        elif slot.owner not in between or slot.index >= len(_channel_operands(slot.owner)):
            return None
    return _Chain(writers, between, readers, axis) if readers else None


def _is_sum(layer: Layer) -> bool:
    return has_operation(layer, layers.BinaryOperation.Add, layers.BinaryOperation.Sub)


def _channel_operands(layer: Layer) -> list[OutputSlot]:
    """The inputs that are scaled with the output of a layer that commutes."""
    return [slot.source for slot in layer.inputs[: 1 + _is_sum(layer)]]


def _commutes(layer: Layer, axis: int) -> bool:
    """Whether scaling a channel before the layer is the same as scaling it after."""
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        return kind.function in (layers.ActivationFunction.ReLu, layers.ActivationFunction.LeakyReLu)
    if isinstance(kind, layers.Prelu) or _is_sum(layer):
        return all(x.info.shape == layer.output.info.shape for x in _channel_operands(layer))
    if isinstance(kind, layers.Mean):
        rank = layer.input_infos[0].rank
        return axis == -1 and rank - 1 not in kind.reduced_axes(rank)
    if isinstance(kind, layers.Reshape):
        return axis == -1 and moves_whole_rows(layer)
    return isinstance(kind, layers.Pooling2d) and kind.layout.channel_axis - layer.output.info.rank == axis


def _can_absorb(layer: Layer, axis: int) -> bool:
    """Whether the layer's weights can undo a scaling of its input's channels."""
    if isinstance(layer.kind, layers.Convolution3d) or _weighted_channel_axis(layer) != axis:
        return False
    return layer.input_infos[0].rank == layer.output.info.rank


def _channel_extremes(network: Network, chains: list[_Chain], samples: Iterable[Feeds]) -> dict[OutputSlot, Array]:
    """For the chains' rounded tensors, two rows: how far each channel goes below zero, and how far above."""
    axes = {tensor: chain.axis + tensor.info.rank for chain in chains for tensor in chain.rounded_tensors}
    extremes = {tensor: np.zeros((2, tensor.info.shape[axis])) for tensor, axis in axes.items()}
    for tensor, values in activations(network, samples):
        if tensor in axes:
            lowest = _per_channel(np.minimum, values, axes[tensor])
            highest = _per_channel(np.maximum, values, axes[tensor])
            extremes[tensor] = np.maximum(extremes[tensor], [-lowest, highest])
    return extremes


def _per_channel(combine: np.ufunc, values: Array, axis: int) -> Array:
    """Reduce all axes but this one. One at a time keeps NumPy's inner loop long, even with few channels."""
    for other in range(values.ndim):
        if other != axis and values.shape[other] > 1:
            values = combine.reduce(values, other, keepdims=True)
    return values.ravel()


def _peaks_along(values: Array, axis: int) -> Array:
    other_axes = tuple(other for other in range(values.ndim) if other != axis)
    return np.asarray(np.abs(values).max(other_axes))


def _constant(slot: InputSlot) -> Array:
    values = slot.source.constant
    assert values is not None
    return values


def _weights_input_axis(layer: Layer) -> int:
    kind = layer.kind
    assert isinstance(kind, Weighted)
    if isinstance(kind, layers.FullyConnected):
        return 1 if kind.transpose_weights else 0
    if isinstance(kind, layers.DepthwiseConvolution2d):
        return kind.weights_output_axis
    # Other convolutions have their weights in the layout of their input.
    return kind.output_channel_axis


def _divisors(chain: _Chain, peaks: Array) -> Array:
    """What to divide each channel by, given its peak.

    Roots remove only some of the spread, on a log scale. Removing all of it would overfit the samples, and
    make the readers' weights uneven instead.
    """
    weights = np.max([_input_peaks(reader, len(peaks)) for reader in chain.readers], axis=0)
    # In these units, the channel that adds most to the readers' sums would have a weight of 1 if it were the largest.
    weights = weights / ((weights * peaks).max() / peaks.max() or 1)
    # Weights far above that undo a small channel, which then matters as much as the large ones.
    excess = np.maximum(weights / _LARGEST_GAIN, 1)
    if all(isinstance(reader.kind, layers.DepthwiseConvolution2d) for reader in chain.readers):
        # Each channel has a weight scale of its own there, so uneven weights do no harm.
        divisors = (peaks / peaks.max()) ** _DEPTHWISE_EXPONENT
    else:
        smallest_weight = min(weights.max() / _LARGEST_GAIN**2, 1) or 1
        divisors = np.sqrt(peaks / peaks.max() / np.maximum(weights, smallest_weight))
    divisors = np.maximum(divisors, _SMALLEST_DIVISOR)
    # The largest channel stays as large as it was.
    divisors *= (peaks / divisors).max() / peaks.max()
    return np.asarray(np.maximum(divisors, 1 / (_LARGEST_GAIN * excess)))


def _input_peaks(reader: Layer, channels: int) -> Array:
    """The largest weight that the layer has for each channel of its input."""
    peaks = _peaks_along(_constant(reader.inputs[1]), _weights_input_axis(reader))
    return np.asarray(peaks.reshape(channels, -1).max(axis=1))


def _rescale(network: Network, chain: _Chain, divisors: Array) -> None:
    for writer in chain.writers:
        assert isinstance(writer.kind, Weighted)
        _multiply(network, writer.inputs[1], writer.kind.weights_output_axis, 1 / divisors)
        for bias in writer.inputs[2:]:
            # A bias may have axes of size 1 around its channels.
            channel_axis = int(np.argmax(bias.source.info.shape))
            _multiply(network, bias, channel_axis, 1 / divisors)
    for reader in chain.readers:
        axis = _weights_input_axis(reader)
        multiplier = reader.input_infos[1].shape[axis] // len(divisors)
        _multiply(network, reader.inputs[1], axis, np.repeat(divisors, multiplier))
    for layer in (*chain.writers, *chain.between):
        layer.become_intermediate()


def _multiply(network: Network, slot: InputSlot, axis: int, factors: Array) -> None:
    """Let the slot read a copy of its constant, scaled along `axis`. Other layers may share the original."""
    original = slot.source
    values = _constant(slot)
    shape = [-1 if other == axis else 1 for other in range(values.ndim)]
    scaled = values * factors.astype(np.float32).reshape(shape)
    slot.reconnect(network.add_constant(scaled, original.info))
    network.remove_unread([original.owner])
