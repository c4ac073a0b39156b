"""Tells the user what a quantized model computes in float."""

from __future__ import annotations

from collections.abc import Iterable

from armconv.ir import layers
from armconv.ir.graph import Kind, Layer, Network
from armconv.ir.graph.walks import reachable
from armconv.ir.layers.convolution import Weighted


def note_float_layers(network: Network) -> None:
    """Add notes on the weights that are dequantized, and on float layers between a Dequantize and a Quantize."""
    dequantizers = {
        layer for layer in network if isinstance(layer.kind, layers.Dequantize) and layer.input_infos[0].is_scaled
    }
    weight_dequantizers = {layer for layer in dequantizers if layer.producers[0].is_constant}
    weight_readers = [reader for layer in weight_dequantizers for reader in layer.consumers]
    products = [reader for reader in weight_readers if isinstance(reader.kind, Weighted | layers.BatchMatMul)]
    if not all(product.stays_float for product in products):
        network.note(
            "Some quantized weights are multiplied as float: Arm NN has no arithmetic for them with these activations."
        )
    quantizers = [layer for layer in network if isinstance(layer.kind, layers.Quantize)]
    downstream = reachable(dequantizers - weight_dequantizers, lambda layer: _except(layer.consumers, layers.Quantize))
    upstream = reachable(quantizers, lambda layer: _except(layer.producers, layers.Dequantize))
    between = [layer for layer in set(downstream).intersection(upstream) if not layer.stays_float]
    operators = sorted({layer.source.type if layer.source else layer.kind.name for layer in between})
    if operators:
        network.note(f"Computed in float, because Arm NN has no quantized version of them: {', '.join(operators)}.")


def _except(neighbours: Iterable[Layer], kind: type[Kind]) -> list[Layer]:
    return [layer for layer in neighbours if not isinstance(layer.kind, kind)]
