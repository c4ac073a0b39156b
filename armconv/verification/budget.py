"""Refuses to run a network that would exhaust memory or time: a small file can declare enormous tensors."""

from __future__ import annotations

import math
from typing import NamedTuple

from armconv import layers
from armconv.errors import ConversionError
from armconv.graph import Layer, Network, OutputSlot
from armconv.layers.convolution import Convolution
from armconv.layers.pooling import Pooling
from armconv.layers.recurrent import LstmFamily

MAX_LIVE_BYTES = 1 << 30
MAX_MULTIPLY_ACCUMULATES = 300 * 10**9
MAX_VALUES = 5 * 10**9
# Kernels work in float32, whatever is stored.
_BYTES_PER_VALUE = 4
# A step of a loop in Python takes as long as this many values.
_VALUES_PER_STEP = 10_000


class Cost(NamedTuple):
    """Of one inference on the reference runtime. Constants are left out, as the file's size bounds them."""

    live_bytes: int
    multiply_accumulates: int
    values: int


def estimate(network: Network) -> Cost:
    live = peak = products = values = 0
    unread: dict[OutputSlot, int] = {}
    for layer in network.topological_order():
        if not layer.outputs or isinstance(layer.kind, layers.Constant):
            continue
        size, padded = sum(info.size for info in layer.output_infos), _padded_size(layer)
        live += size
        peak = max(peak, live + padded)
        products += layer.kind.multiply_accumulates(layer.input_infos, layer.output.info)
        values += max(size, padded, *(slot.source.info.size for slot in layer.inputs[:1])) + _loop_values(layer)
        unread.update((slot, slot.connection_count) for slot in layer.outputs)
        for source in (slot.source for slot in layer.inputs if slot.source in unread):
            unread[source] -= 1
            live -= 0 if unread[source] else source.info.size
    return Cost(peak * _BYTES_PER_VALUE, products, values)


def _padded_size(layer: Layer) -> int:
    """Of the copy of its input that a sliding window is taken over."""
    kind = layer.kind
    if not isinstance(kind, Convolution | Pooling) or not any(map(any, kind.pads)):
        return 0
    padded = layer.output.info if isinstance(kind, layers.TransposeConvolution2d) else layer.input_infos[0]
    batch, spatial, channels = kind.layout.split(padded)
    return batch * channels * math.prod(size + sum(pads) for size, pads in zip(spatial, kind.pads, strict=True))


def _loop_values(layer: Layer) -> int:
    """Work that is neither a matrix product nor in line with the size of a tensor."""
    kind, size = layer.kind, layer.output.info.size
    if isinstance(kind, layers.DepthwiseConvolution2d):
        return kind.multiply_accumulates(layer.input_infos, layer.output.info) // 4
    if isinstance(kind, layers.TransposeConvolution2d):
        return _VALUES_PER_STEP * math.prod(kind.layout.split(layer.input_infos[1])[1])
    if isinstance(kind, Pooling):
        return size * sum(kind.size) // 4
    if isinstance(kind, LstmFamily):
        return _VALUES_PER_STEP * max(layer.input_infos[0].shape[:-1])
    if isinstance(kind, layers.DetectionPostProcess):
        boxes = layer.input_infos[0].shape[1]
        picks = kind.class_count * min(kind.detections_per_class, boxes) if kind.use_regular_nms else 0
        return (picks + min(kind.max_detections, boxes)) * (boxes + _VALUES_PER_STEP)
    return 0


def check_affordable(network: Network, way_out: str = "") -> Cost:
    cost = estimate(network)
    for amount, limit, unit in (
        (cost.live_bytes >> 20, MAX_LIVE_BYTES >> 20, "MiB of tensors at once"),
        (cost.multiply_accumulates, MAX_MULTIPLY_ACCUMULATES, "multiply-accumulates"),
        (cost.values, MAX_VALUES, "computed values"),
    ):
        if amount > limit:
            message = f"one inference takes {amount:,} {unit}, and the reference runtime's limit is {limit:,}"
            raise ConversionError(message, way_out=way_out)
    return cost
