"""Keeps a file that has depthwise weights in the old layout right on the releases that know the new one.

Those take every Constant layer of such a file for [M, I, H, W] weights, and turn it into [1, H, W, I * M]. That leaves
the values of a [1, 1, 1, N] constant in order, and a Reshape after it gives them their shape on every release.
"""

from __future__ import annotations

from armconv.base.targets import NEW_DEPTHWISE_LAYOUT_SINCE, Target
from armconv.ir import layers
from armconv.ir.graph import InputSlot, Network
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.recurrent import LstmFamily


def flatten_constants(network: Network, target: Target) -> None:
    """Store every Constant layer flat, behind a Reshape, if the file will declare the old layout."""
    has_depthwise = any(isinstance(layer.kind, layers.DepthwiseConvolution2d) for layer in network)
    if not has_depthwise or not target.before(NEW_DEPTHWISE_LAYOUT_SINCE):
        return
    for layer in network:
        constant = layer.kind
        if not isinstance(constant, layers.Constant):
            continue
        readers = [slot for slot in layer.output.connections if not _is_embedded(slot)]
        if readers:
            flat = constant.value.reshape(1, 1, 1, -1)
            stored = network.add_constant(
                flat, constant.info.with_shape(flat.shape), network.intermediate(layer.holds.tensor).name
            )
            shaped = network.add(layers.Reshape(constant.info.shape), stored, name=layer.name, source=layer.source)
            for slot in readers:
                slot.reconnect(shaped.output)
            network.remove_unread([layer])


def _is_embedded(slot: InputSlot) -> bool:
    """Whether these releases store the input inside its layer."""
    kind = slot.owner.kind
    if isinstance(kind, Weighted | layers.BatchNormalization):
        return slot.index >= 1
    if isinstance(kind, layers.DetectionPostProcess):
        return slot.index >= 2
    return isinstance(kind, LstmFamily | layers.QuantizedLstm) and slot.index >= 3
