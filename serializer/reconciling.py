"""Repairs a network that was read, where its tensor infos break the graph's rules but have a clear meaning."""

from __future__ import annotations

from collections.abc import Collection

from armconv.ir import layers
from armconv.ir.graph import Kind, Layer, Network, OutputSlot, TensorInfo
from armconv.ir.layers.convolution import Weighted
from armconv.serializer.quirks import HYBRID_WEIGHTS, OUTPUT_SHAPE, Quirks


def reconcile(network: Network, scalars: Collection[Layer]) -> Quirks:
    """Add layers that do explicitly what the file's tensor infos imply. Returns the quirks that this finds.

    `scalars` are the layers that give a scalar, which was read with the shape [1].
    """
    quirks: Quirks = []
    for layer in network.topological_order():
        if _is_hybrid(layer):
            _dequantize_weights(layer)
            quirks.append((layer, HYBRID_WEIGHTS))
        for slot, inferred in zip(layer.outputs, layer.infer(), strict=True):
            written = slot.info
            if isinstance(layer.kind, layers.Reshape | layers.Constant):
                # The loader discards what is written for a Reshape.
                slot.info = inferred
            elif written.shape != inferred.shape and _squeezed(written) == _squeezed(inferred):
                _convert_output(slot, written.with_shape(inferred.shape), layers.Reshape(written.shape))
                if not any(producer in scalars for producer in layer.producers):
                    quirks.append((layer, OUTPUT_SHAPE))
            if layer.kind.copies_bytes and _differ_in_quantization(slot.info, inferred):
                # CpuRef's Pad requantizes. The others copy bytes, and so only relabel them.
                conversion = layers.Quantize() if isinstance(layer.kind, layers.Pad) else layers.Reinterpret(slot.info)
                _convert_output(slot, inferred, conversion)
    return quirks


def _is_hybrid(layer: Layer) -> bool:
    """Whether the layer has quantized weights for a float input."""
    if not isinstance(layer.kind, Weighted):
        return False
    x, weights, *_ = layer.input_infos
    return x.dtype.is_float and weights.dtype.is_quantized


def _dequantize_weights(layer: Layer) -> None:
    x, weights, *_ = layer.inputs
    info = weights.source.info.with_type(x.source.info.dtype)
    dequantize = layer.network.add(layers.Dequantize(), weights.source, info=info)
    weights.reconnect(dequantize.output)


def _squeezed(info: TensorInfo) -> list[int]:
    return [size for size in info.shape if size != 1]


def _differ_in_quantization(a: TensorInfo, b: TensorInfo) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.quantization != b.quantization


def _convert_output(slot: OutputSlot, actual: TensorInfo, conversion: Kind) -> None:
    """Give the slot its `actual` info, and insert a layer that converts it to what its readers expect."""
    expected = slot.info
    slot.info = actual
    slot.owner.network.insert_after(slot, conversion, info=expected)
