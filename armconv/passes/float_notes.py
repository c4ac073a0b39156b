"""Tells the user what a quantized model computes in float."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from armconv import layers
from armconv.graph import Kind, Layer, Network
from armconv.layers.convolution import Weighted


def note_float_layers(network: Network) -> None:
    """Add notes on the weights that are dequantized, and on float layers between a Dequantize and a Quantize."""
    dequantizers = {
        layer for layer in network if isinstance(layer.kind, layers.Dequantize) and layer.input_infos[0].is_scaled
    }
    weight_dequantizers = {layer for layer in dequantizers if layer.producers[0].is_constant}
    weight_readers = [reader for layer in weight_dequantizers for reader in layer.consumers]
    products = [reader for reader in weight_readers if isinstance(reader.kind, Weighted | layers.BatchMatMul)]
    if not all(product.keep_float for product in products):
        network.note(
            "Some quantized weights are multiplied as float: Arm NN has no arithmetic for them with these activations."
        )
    quantizers = [layer for layer in network if isinstance(layer.kind, layers.Quantize)]
    downstream = _reachable(dequantizers - weight_dequantizers, lambda layer: layer.consumers, layers.Quantize)
    upstream = _reachable(quantizers, lambda layer: layer.producers, layers.Dequantize)
    between = [layer for layer in downstream & upstream if not layer.keep_float]
    operators = sorted({layer.source.type if layer.source else layer.kind.name for layer in between})
    if operators:
        network.note(f"Computed in float, because Arm NN has no quantized form of them: {', '.join(operators)}.")


def _reachable(starts: Iterable[Layer], neighbours: Callable[[Layer], list[Layer]], stop: type[Kind]) -> set[Layer]:
    """The layers that can be reached from `starts` without entering a layer of the kind `stop`."""
    found: set[Layer] = set()
    pending = list(starts)
    while pending:
        for layer in neighbours(pending.pop()):
            if layer not in found and not isinstance(layer.kind, stop):
                found.add(layer)
                pending.append(layer)
    return found
