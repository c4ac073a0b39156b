"""Cross-layer equalization: evens out the channels of a tensor between two weighted layers, which share one scale.

For s > 0, relu(x / s) = relu(x) / s. So the first layer may divide a channel by s if the second multiplies it back.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from armconv import layers
from armconv.graph import Array, InputSlot, Layer, Network, OutputSlot
from armconv.layers.convolution import Weighted
from armconv.quantizer.calibration import activations
from armconv.samples import Feeds

# A channel that the samples barely woke may be larger in use, so none is magnified more than this.
_LARGEST_GAIN = 16.0


@dataclass(frozen=True)
class _Link:
    """A weighted layer, the layers after it that commute with scaling a channel, and the weighted ones they feed."""

    first: Layer
    between: list[Layer]
    readers: list[Layer]
    axis: int


def equalize(network: Network, samples: Iterable[Feeds], untouched: Collection[Layer]) -> None:
    """Rescale weights in place, but never the output of an untouched layer."""
    found = filter(None, map(_link_from, network.topological_order()))
    links = [link for link in found if not any(layer in untouched for layer in (link.first, *link.between))]
    if not links:
        return
    peaks = _channel_peaks(network, links, samples)
    # From the end, so that a layer's weights already show which of its outputs matter.
    for link in reversed(links):
        read = np.max([peaks[reader.inputs[0].source] for reader in link.readers], axis=0)
        if np.isfinite(read).all() and read.any():
            _rescale(network, link, _divisors(link, read))


def _has_constant_parameters(layer: Layer) -> bool:
    return isinstance(layer.kind, Weighted) and all(isinstance(p.kind, layers.Constant) for p in layer.producers[1:])


def _link_from(first: Layer) -> _Link | None:
    if not isinstance(first.kind, Weighted) or not _has_constant_parameters(first):
        return None
    link = _Link(first, [], [], first.kind.output_channel_axis)
    pending = list(first.output.connections)
    while pending:
        slot = pending.pop()
        if slot.index == 0 and _commutes(slot.owner, link.axis):
            link.between.append(slot.owner)
            pending += slot.owner.output.connections
        elif slot.index == 0 and _can_absorb(slot.owner, link.axis):
            link.readers.append(slot.owner)
        else:
            return None
    return link if link.readers else None


def _commutes(layer: Layer, axis: int) -> bool:
    kind = layer.kind
    if isinstance(kind, layers.Activation):
        return kind.function in (layers.ActivationFunction.ReLu, layers.ActivationFunction.LeakyReLu)
    if isinstance(kind, layers.Prelu):
        return layer.output.info.shape == layer.input_infos[0].shape
    return isinstance(kind, layers.Pooling2d) and kind.layout.channel_axis == axis


def _can_absorb(layer: Layer, axis: int) -> bool:
    kind = layer.kind
    if not isinstance(kind, Weighted) or isinstance(kind, layers.Convolution3d) or not _has_constant_parameters(layer):
        return False
    return kind.output_channel_axis == axis and layer.input_infos[0].rank == layer.output.info.rank


def _channel_peaks(network: Network, links: list[_Link], samples: Iterable[Feeds]) -> dict[OutputSlot, Array]:
    axes = {reader.inputs[0].source: link.axis for link in links for reader in link.readers}
    peaks = {tensor: np.zeros(tensor.info.shape[axis]) for tensor, axis in axes.items()}
    for tensor, values in activations(network, samples):
        if tensor in axes:
            peaks[tensor] = np.maximum(peaks[tensor], _peaks_along(values, axes[tensor]))
    return peaks


def _peaks_along(values: Array, axis: int) -> Array:
    return np.asarray(np.abs(values).max(tuple(other for other in range(values.ndim) if other != axis)))


def _constant(slot: InputSlot) -> Array:
    kind = slot.source.owner.kind
    assert isinstance(kind, layers.Constant)
    return kind.value


def _weights_input_axis(layer: Layer) -> int:
    kind = layer.kind
    assert isinstance(kind, Weighted)
    if isinstance(kind, layers.FullyConnected):
        return 1 - kind.weights_output_axis
    return 3 if isinstance(kind, layers.DepthwiseConvolution2d) else kind.output_channel_axis


def _divisors(link: _Link, peaks: Array) -> Array:
    """Half of the unevenness goes, in decades: more fits the samples too closely, and strains the readers' weights."""
    mixing = [layer for layer in link.readers if not isinstance(layer.kind, layers.DepthwiseConvolution2d)]
    divisors = np.sqrt(peaks / peaks.max())
    if mixing:
        weights = np.max([_peaks_along(_constant(layer.inputs[1]), _weights_input_axis(layer)) for layer in mixing], 0)
        divisors /= np.sqrt(np.maximum(weights / (weights.max() or 1), _LARGEST_GAIN**-2))
    # The largest channel stays as large as it was.
    divisors = np.maximum(divisors, 1e-12)
    divisors *= (peaks / divisors).max() / peaks.max()
    return np.asarray(np.maximum(divisors, 1 / _LARGEST_GAIN))


def _rescale(network: Network, link: _Link, divisors: Array) -> None:
    assert isinstance(link.first.kind, Weighted)
    _multiply(network, link.first.inputs[1], link.first.kind.weights_output_axis, 1 / divisors)
    for bias in link.first.inputs[2:]:
        _multiply(network, bias, int(np.argmax(bias.source.info.shape)), 1 / divisors)
    for reader in link.readers:
        axis = _weights_input_axis(reader)
        multiplier = reader.input_infos[1].shape[axis] // len(divisors)
        _multiply(network, reader.inputs[1], axis, np.repeat(divisors, multiplier))
    for layer in (link.first, *link.between):
        # It no longer holds the source's tensor of that name.
        layer.name = network.step_name(layer.name)


def _multiply(network: Network, slot: InputSlot, axis: int, factors: Array) -> None:
    old, values = slot.source, _constant(slot)
    shape = [-1 if other == axis else 1 for other in range(values.ndim)]
    old.disconnect(slot)
    network.add_constant(values * factors.astype(np.float32).reshape(shape), old.info).connect(slot)
    network.remove_unread([old.owner])
