"""Keeps a frame in its own 8 bits until a layer computes with it."""

from __future__ import annotations

from armconv.ir import layers
from armconv.ir.graph import Layer, Network, TensorInfo


def frame_encoding(layer: Layer) -> TensorInfo | None:
    """The tensor info of a frame, if all that the layer gives is that frame's values and zeros."""
    frames = layer.network.record.frames
    found = set()
    seen = set()
    pending = [layer] if frames else []
    while pending:
        layer = pending.pop()
        if layer in seen:
            continue
        seen.add(layer)
        kind = layer.kind
        if isinstance(kind, layers.Input) and layer.name in frames:
            found.add(layer)
        elif isinstance(kind, layers.Dequantize | layers.Concat):
            pending += layer.producers
        elif kind.selects_values and not (isinstance(kind, layers.Pad) and kind.value):
            pending.append(layer.producers[0])
        else:
            return None
    return found.pop().bound_info if len(found) == 1 else None


def frame_conversions(network: Network) -> set[Layer]:
    """The Dequantize layers of frames. A quantized layer after one needs no conversion, so they count as quantized."""
    return {layer for layer in network if isinstance(layer.kind, layers.Dequantize) and frame_encoding(layer)}
