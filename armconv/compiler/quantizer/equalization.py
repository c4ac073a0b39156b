"""Cross-layer equalization: evens out the channels of a tensor between two weighted layers, since all share one scale.

For s > 0, relu(x / s) = relu(x) / s. So the first layer may divide a channel by s if the second multiplies it back.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from armconv.compiler.precision.observing import activations
from armconv.compiler.precision.predicates import is_activation
from armconv.frontend.samples import Feeds
from armconv.ir import layers
from armconv.ir.graph import Array, InputSlot, Layer, Network, OutputSlot
from armconv.ir.layers.convolution import Weighted

# A channel that is near zero on the samples may be larger in use, so none is magnified more than this, unless
# its readers' weights are larger by as much.
_LARGEST_GAIN = 16.0
_DEPTHWISE_EXPONENT = 0.75
# Avoids dividing by zero for a channel that is always zero.
_SMALLEST_DIVISOR = 1e-12


@dataclass(frozen=True)
class _Chain:
    """A weighted layer, the layers after it that commute with scaling a channel, and the weighted ones they feed."""

    first: Layer
    between: list[Layer]
    readers: list[Layer]
    # The channel axis of the tensors between them.
    axis: int


def equalize(network: Network, samples: Iterable[Feeds], excluded: Collection[Layer]) -> None:
    """Rescale weights in place. The outputs of the `excluded` layers keep their values."""
    found = filter(None, map(_chain_from, network.topological_order()))
    chains = [chain for chain in found if not any(layer in excluded for layer in (chain.first, *chain.between))]
    if not chains:
        return
    extremes = _channel_extremes(network, chains, samples)
    # From the end, so that a layer's weights already show which of its outputs matter.
    for chain in reversed(chains):
        below, above = np.max([extremes[reader.inputs[0].source] for reader in chain.readers], axis=0)
        peaks = np.maximum(below, above)
        if np.isfinite(peaks).all() and peaks.any():
            # With no activation between, a channel can change its sign too, so that all reach furthest to one side.
            signs = np.where((below > above) & (not chain.between), -1, 1)
            _rescale(network, chain, signs * _divisors(chain, peaks))


def _has_constant_parameters(layer: Layer) -> bool:
    is_float_product = isinstance(layer.kind, Weighted) and is_activation(layer.output)
    return is_float_product and all(producer.is_constant for producer in layer.producers[1:])


def _chain_from(first: Layer) -> _Chain | None:
    """The chain that starts at this layer, or None if any path from it does not end in weights."""
    if not isinstance(first.kind, Weighted) or not _has_constant_parameters(first):
        return None
    chain = _Chain(first, [], [], first.kind.output_channel_axis)
    pending = list(first.output.connections)
    while pending:
        slot = pending.pop()
        if slot.index == 0 and _commutes(slot.owner, chain.axis):
            chain.between.append(slot.owner)
            pending += slot.owner.output.connections
        elif slot.index == 0 and _can_absorb(slot.owner, chain.axis):
            chain.readers.append(slot.owner)
        else:
            return None
    return chain if chain.readers else None


def _commutes(layer: Layer, axis: int) -> bool:
    """Whether scaling a channel before the layer is the same as scaling it after."""
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        return kind.function in (layers.ActivationFunction.ReLu, layers.ActivationFunction.LeakyReLu)
    if isinstance(kind, layers.Prelu):
        return layer.output.info.shape == layer.input_infos[0].shape
    return isinstance(kind, layers.Pooling2d) and kind.layout.channel_axis == axis


def _can_absorb(layer: Layer, axis: int) -> bool:
    """Whether the layer's weights can undo a scaling of its input's channels."""
    kind = layer.kind
    if not isinstance(kind, Weighted) or isinstance(kind, layers.Convolution3d) or not _has_constant_parameters(layer):
        return False
    return kind.output_channel_axis == axis and layer.input_infos[0].rank == layer.output.info.rank


def _channel_extremes(network: Network, chains: list[_Chain], samples: Iterable[Feeds]) -> dict[OutputSlot, Array]:
    """For the tensors that the chains end in, two rows: how far each channel goes below zero, and how far above."""
    axes = {reader.inputs[0].source: chain.axis for chain in chains for reader in chain.readers}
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
    assert isinstance(chain.first.kind, Weighted)
    _multiply(network, chain.first.inputs[1], chain.first.kind.weights_output_axis, 1 / divisors)
    for bias in chain.first.inputs[2:]:
        # A bias may have axes of size 1 around its channels.
        channel_axis = int(np.argmax(bias.source.info.shape))
        _multiply(network, bias, channel_axis, 1 / divisors)
    for reader in chain.readers:
        axis = _weights_input_axis(reader)
        multiplier = reader.input_infos[1].shape[axis] // len(divisors)
        _multiply(network, reader.inputs[1], axis, np.repeat(divisors, multiplier))
    for layer in (chain.first, *chain.between):
        layer.become_intermediate()


def _multiply(network: Network, slot: InputSlot, axis: int, factors: Array) -> None:
    """Let the slot read a copy of its constant, scaled along `axis`. Other layers may share the original."""
    original = slot.source
    values = _constant(slot)
    shape = [-1 if other == axis else 1 for other in range(values.ndim)]
    scaled = values * factors.astype(np.float32).reshape(shape)
    slot.reconnect(network.add_constant(scaled, original.info))
    network.remove_unread([original.owner])
