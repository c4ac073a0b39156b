"""Views a frame as rows while it is dequantized, since CpuAcc vectorizes only along the last axis."""

from __future__ import annotations

import math
from collections import Counter

from armconv import layers
from armconv.graph import DataType, Layer, Network
from armconv.layers.convolution import Convolution
from armconv.lowering import Builder, Tensor, arithmetic

# The kinds that are known to take the shape of a view on every backend. Others read the shape behind it.
_READ_VIEWS = (layers.Convolution2d, layers.DepthwiseConvolution2d, layers.Activation, layers.Resize)
# The views save CpuAcc as many instructions for each pixel as it takes to activate this many values.
_ACTIVATIONS_PER_PIXEL = 19


def _frames(network: Network) -> list[Layer]:
    return [layer for layer in network.inputs if layer.name in network.record.frames and layer.bound_info.rank == 4]


def dequantize_frames_by_rows(network: Network) -> Counter[str]:
    """Put each frame's Dequantize between two views, which cost nothing. It needs a target with Reinterpret."""
    fired: Counter[str] = Counter()
    builder = Builder(network)
    for frame in _frames(network):
        for layer in frame.consumers:
            if isinstance(layer.kind, layers.Dequantize) and _gains_from_views(layer):
                builder.source = layer.source
                batch, height, width, channels = frame.bound_info.shape
                in_rows = frame.bound_info.with_shape((1, batch, height, width * channels))
                rows = arithmetic.dequantize(Tensor(builder, frame.output).apply(layers.Reinterpret(in_rows)))
                network.replace_all_uses({layer.output: rows.apply(layers.Reinterpret(layer.output.info)).slot})
                fired["dequantize_frames_by_rows"] += 1
    return fired


def _gains_from_views(dequantize: Layer) -> bool:
    readers = dequantize.consumers
    if not all(isinstance(x.kind, _READ_VIEWS) and all(each.is_constant for each in x.producers[1:]) for x in readers):
        return False
    # CpuAcc fuses no activation into a convolution that reads a view.
    activated = [x for x in readers if isinstance(x.kind, Convolution) and _has_fusable_activation(x)]
    pixel_count = math.prod(dequantize.output.info.shape[:3])
    return sum(x.output.info.size for x in activated) <= _ACTIVATIONS_PER_PIXEL * pixel_count


def _has_fusable_activation(convolution: Layer) -> bool:
    return len(convolution.consumers) == 1 and isinstance(convolution.consumers[0].kind, layers.Activation)


def remove_row_views(network: Network) -> None:
    """Undo `dequantize_frames_by_rows` in a network that was read from a file, so that rewrites see the Dequantize."""
    builder = Builder(network)
    for frame in _frames(network):
        pixels = Tensor(builder, frame.output)
        views = [view for view in frame.consumers if isinstance(view.kind, layers.Reinterpret)]
        in_rows = [layer for view in views if view.output.info.same_encoding(pixels.info) for layer in view.consumers]
        dequantized = [layer for layer in in_rows if isinstance(layer.kind, layers.Dequantize)]
        for view in [view for layer in dequantized for view in layer.consumers]:
            if view.kind == layers.Reinterpret(pixels.info.with_type(DataType.Float32)):
                network.replace_all_uses({view.output: arithmetic.dequantize(pixels).slot})
