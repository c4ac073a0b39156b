"""What a network costs to run, counted from its shapes.

`check_affordable` refuses a network that would exhaust memory or time, since a small file can declare enormous tensors.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot, TensorInfo
from armconv.ir.layers.conversion import producing_slot
from armconv.ir.layers.convolution import Convolution
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.recurrent import LstmFamily
from armconv.ir.runtime.liveness import last_uses

MAX_LIVE_BYTES = 1 << 30
MAX_MULTIPLY_ACCUMULATES = 300 * 10**9
MAX_VALUES = 5 * 10**9
# Kernels work in float32, whatever is stored.
_BYTES_PER_VALUE = 4
# A step of a loop in Python takes as long as this many values.
_VALUES_PER_STEP = 10_000
# Adding up this many cells of a window takes as long as one value.
_WINDOW_CELLS_PER_VALUE = 4


def multiply_accumulates(layer: Layer) -> int:
    """The multiply-accumulates of one layer in one inference."""
    return layer.kind.multiply_accumulates(layer.input_infos, layer.output.info) if layer.outputs else 0


def weight_bytes(readers: Iterable[Layer]) -> int:
    """The size of the constants that these layers read, each counted once."""
    tensors = {producing_slot(slot) for layer in readers for slot in layer.inputs}
    return sum(tensor.info.nbytes for tensor in tensors if tensor.owner.is_constant)


def live_bytes(network: Network) -> dict[Layer, int]:
    """The size of the computed tensors that exist while each layer runs, if each is freed after its last reader."""
    order = [layer for layer in network.topological_order() if not isinstance(layer.kind, layers.Reinterpret)]
    results = {producing_slot(layer.inputs[0]) for layer in network.outputs}
    live = {}
    held = 0
    for layer, dead in last_uses(order, keep=results, tensor_of=producing_slot):
        held += sum(info.nbytes for info in _computed(layer.outputs))
        live[layer] = held
        held -= sum(info.nbytes for info in _computed(dead))
    return live


def _computed(tensors: Iterable[OutputSlot]) -> list[TensorInfo]:
    return [tensor.info for tensor in tensors if not tensor.owner.is_constant]


class InferenceCost(NamedTuple):
    """The cost of one inference on the reference runtime. Constants are left out, as the file's size bounds them."""

    live_bytes: int
    multiply_accumulates: int
    values: int


def estimate_cost(network: Network) -> InferenceCost:
    """Estimate what one inference takes on the reference runtime, without running it."""
    live = peak = products = values = 0
    for layer, dead in last_uses(network.topological_order()):
        if not layer.outputs or layer.is_constant:
            continue
        output_size = sum(info.size for info in layer.output_infos)
        input_size = layer.input_infos[0].size if layer.inputs else 0
        padded_size = _padded_size(layer)
        live += output_size
        peak = max(peak, live + padded_size)
        live -= sum(info.size for info in _computed(dead))
        products += multiply_accumulates(layer)
        values += max(output_size, input_size, padded_size) + _loop_values(layer)
    return InferenceCost(peak * _BYTES_PER_VALUE, products, values)


def _padded_size(layer: Layer) -> int:
    """The size of the padded copy that a convolution or a pooling slides its window over."""
    kind = layer.kind
    if not isinstance(kind, Convolution | Pooling) or not any(map(any, kind.pads)):
        return 0
    padded = layer.output.info if isinstance(kind, layers.TransposeConvolution2d) else layer.input_infos[0]
    batch, spatial, channels = kind.layout.split(padded)
    return batch * channels * math.prod(size + sum(pads) for size, pads in zip(spatial, kind.pads, strict=True))


def _loop_values(layer: Layer) -> int:
    """Work that is neither a matrix product nor in line with the size of a tensor."""
    kind = layer.kind
    if isinstance(kind, layers.DepthwiseConvolution2d):
        return multiply_accumulates(layer) // _WINDOW_CELLS_PER_VALUE
    if isinstance(kind, layers.TransposeConvolution2d):
        return _VALUES_PER_STEP * math.prod(kind.layout.split(layer.input_infos[1])[1])
    if isinstance(kind, Pooling):
        return layer.output.info.size * sum(kind.size) // _WINDOW_CELLS_PER_VALUE
    if isinstance(kind, LstmFamily):
        return _VALUES_PER_STEP * max(layer.input_infos[0].shape[:-1])
    if isinstance(kind, layers.DetectionPostProcess) and layer.input_infos[0].shape[1] > 1:
        boxes = layer.input_infos[0].shape[1]
        picks = kind.class_count * min(kind.detections_per_class, boxes) if kind.use_regular_nms else 0
        return (picks + min(kind.max_detections, boxes)) * (boxes + _VALUES_PER_STEP)
    return 0


def check_affordable(network: Network, way_out: str = "") -> InferenceCost:
    """Return the cost of one inference, or raise ConversionError if it is beyond the runtime's limits."""
    cost = estimate_cost(network)
    for amount, limit, unit in (
        (cost.live_bytes >> 20, MAX_LIVE_BYTES >> 20, "MiB of tensors at once"),
        (cost.multiply_accumulates, MAX_MULTIPLY_ACCUMULATES, "multiply-accumulates"),
        (cost.values, MAX_VALUES, "computed values"),
    ):
        if amount > limit:
            message = f"one inference takes {amount:,} {unit}, and the reference runtime's limit is {limit:,}"
            raise ConversionError(message, way_out=way_out)
    return cost
