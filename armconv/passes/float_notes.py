"""Tells the user what a quantized model computes in float."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from armconv import layers
from armconv.graph import Kind, Layer, Network
from armconv.layers.convolution import Weighted


def note_float_layers(network: Network) -> None:
    order = network.topological_order()
    decoders = [
        layer for layer in order if isinstance(layer.kind, layers.Dequantize) and layer.input_infos[0].is_scaled
    ]
    of_constants = {layer for layer in decoders if isinstance(layer.producers[0].kind, layers.Constant)}
    if any(
        isinstance(reader.kind, Weighted | layers.BatchMatMul) for layer in of_constants for reader in layer.consumers
    ):
        network.note(
            "Some quantized weights are stored and multiplied as float, which takes more space: "
            "Arm NN has no arithmetic for them with these activations."
        )
    encoders = [layer for layer in order if isinstance(layer.kind, layers.Quantize)]
    after = _reached(set(decoders) - of_constants, lambda layer: layer.consumers, layers.Quantize)
    before = _reached(encoders, lambda layer: layer.producers, layers.Dequantize)
    between = [layer for layer in after & before if not layer.keep_float]
    if operators := sorted({layer.source.type if layer.source else layer.kind.name for layer in between}):
        network.note(f"Computed in float, for want of a quantized form in Arm NN: {', '.join(operators)}.")


def _reached(starts: Iterable[Layer], neighbours: Callable[[Layer], list[Layer]], stop: type[Kind]) -> set[Layer]:
    found: set[Layer] = set()
    pending = list(starts)
    while pending:
        for layer in neighbours(pending.pop()):
            if layer not in found and not isinstance(layer.kind, stop):
                found.add(layer)
                pending.append(layer)
    return found
