"""Views a frame as rows while it is dequantized, since CpuAcc vectorizes only along the last axis.

GpuAcc gains nothing by it, and may lose a fused activation.
"""

from __future__ import annotations

import math
from collections import Counter

from armconv.compiler.goal import Goal
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, TensorInfo
from armconv.ir.layers.convolution import Convolution
from armconv.ir.lowering import Builder, Tensor

# The kinds that are known to take the shape of a view on every backend. Others read the shape behind it.
_READ_VIEWS = (layers.Convolution2d, layers.DepthwiseConvolution2d, layers.Activation, layers.Resize)
# The views save CpuAcc as many instructions for each pixel as it takes to activate this many values.
_ACTIVATIONS_PER_PIXEL = 19


def _frames(network: Network) -> list[Layer]:
    return [layer for layer in network.inputs if layer.name in network.record.frames and layer.bound_info.rank == 4]


def is_worthwhile(goal: Goal) -> bool:
    """Whether the file may run on CpuAcc in float32, in a release that has views."""
    return goal.optimize and not goal.fp16 and goal.target.has(layers.Reinterpret) and goal.target.backend != "GpuAcc"


def dequantize_frames_by_rows(network: Network) -> Counter[str]:
    """Let each frame's Dequantize read a view with long rows, which is free."""
    fired: Counter[str] = Counter()
    builder = Builder(network)
    for frame in _frames(network):
        pixels = Tensor(builder, frame.output)
        batch, height, width, channels = pixels.shape
        for layer in frame.consumers:
            if not isinstance(layer.kind, layers.Dequantize):
                continue
            builder.source = layer.source
            if reshape := _reshape_to_longer_rows(layer):
                rows = _dequantized_as(pixels, reshape.output.info)
                network.replace_all_uses({reshape.output: rows.slot})
            elif _gains_from_views(layer):
                rows = _dequantized_as(pixels, layer.output.info.with_shape((1, batch, height, width * channels)))
                network.replace_all_uses({layer.output: rows.apply(layers.Reinterpret(layer.output.info)).slot})
            else:
                continue
            fired["dequantize_frames_by_rows"] += 1
    return fired


def _dequantized_as(pixels: Tensor, result: TensorInfo) -> Tensor:
    view = pixels.apply(layers.Reinterpret(pixels.info.with_shape(result.shape)))
    return view.apply(layers.Dequantize(), output=result)


def _reshape_to_longer_rows(dequantize: Layer) -> Layer | None:
    """The only reader, if it is such a Reshape, as tuning puts before the addition of a mean for each channel."""
    reader, *others = dequantize.consumers
    if others or not isinstance(reader.kind, layers.Reshape):
        return None
    before, after = dequantize.output.info, reader.output.info
    return reader if after.rank <= before.rank and after.shape[-1] > before.shape[-1] else None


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
        for layer in dequantized:
            picture = pixels.apply(layers.Dequantize(), output=layer.output.info)
            views_back = [view for view in layer.consumers if view.kind == layers.Reinterpret(picture.info)]
            if views_back:
                network.replace_all_uses({view.output: picture.slot for view in views_back})
            else:
                network.replace_all_uses({layer.output: picture.reshape(layer.output.info.shape).slot})
