"""Where a file's tensor infos break the graph's rules but still have a clear meaning, spells that meaning out."""

from __future__ import annotations

from collections.abc import Collection

from armconv import layers
from armconv.graph import Kind, Layer, Network, OutputSlot, TensorInfo
from armconv.layers.convolution import Weighted
from armconv.serializer.quirks import HYBRID_WEIGHTS, OUTPUT_SHAPE, Quirks


def reconcile(network: Network, scalars: Collection[Layer]) -> Quirks:
    """`scalars` are the layers that give a scalar, which was read as [1]."""
    quirks: Quirks = []
    for layer in network.topological_order():
        if _is_hybrid(layer):
            _dequantize_weights(network, layer)
            quirks.append((layer, HYBRID_WEIGHTS))
        for slot, inferred in zip(layer.outputs, layer.infer(), strict=True):
            written = slot.info
            if isinstance(layer.kind, layers.Reshape | layers.Constant):
                # The loader discards what is written for a Reshape.
                slot.info = inferred
            elif written.shape != inferred.shape and _squeezed(written) == _squeezed(inferred):
                _follow(network, slot, written.with_shape(inferred.shape), layers.Reshape(written.shape))
                if not any(producer in scalars for producer in layer.producers):
                    quirks.append((layer, OUTPUT_SHAPE))
            if layer.kind.copies_bytes and _differ_in_quantization(slot.info, inferred):
                # CpuRef's Pad requantizes. The others copy bytes, and so only relabel them.
                change = layers.Quantize() if isinstance(layer.kind, layers.Pad) else layers.Reinterpret(slot.info)
                _follow(network, slot, inferred, change)
    return quirks


def _is_hybrid(layer: Layer) -> bool:
    if not isinstance(layer.kind, Weighted):
        return False
    x, weights, *_ = layer.input_infos
    return x.dtype.is_float and weights.dtype.is_quantized


def _dequantize_weights(network: Network, layer: Layer) -> None:
    reader = layer.inputs[1]
    weights, dtype = reader.source, layer.input_infos[0].dtype
    weights.disconnect(reader)
    network.add(layers.Dequantize(), weights, info=weights.info.with_type(dtype)).output.connect(reader)


def _squeezed(info: TensorInfo) -> list[int]:
    return [size for size in info.shape if size != 1]


def _differ_in_quantization(a: TensorInfo, b: TensorInfo) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.quantization != b.quantization


def _follow(network: Network, slot: OutputSlot, own: TensorInfo, kind: Kind) -> None:
    """Give the slot the info `own`, and let a new layer make of it what its readers expect."""
    added = network.add(kind, info=slot.info)
    slot.move_connections(added.output)
    slot.info = own
    slot.connect(added.inputs[0])
