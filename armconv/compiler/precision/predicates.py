"""The questions about layers and tensors that the quantizer and float16 share."""

from __future__ import annotations

from armconv.ir import layers
from armconv.ir.graph import DataType, InputSlot, Layer, OutputSlot
from armconv.ir.lowering.matching import moves_values


def is_activation(tensor: OutputSlot) -> bool:
    """Whether the tensor is Float32 and not a constant."""
    return tensor.info.dtype is DataType.Float32 and not tensor.owner.is_constant


def float_inputs(layer: Layer) -> list[InputSlot]:
    """The layer's input slots that read Float32 tensors."""
    return [slot for slot in layer.inputs if slot.source.info.dtype is DataType.Float32]


def computes_floats(layer: Layer) -> bool:
    """Whether the layer computes something from a Float32 tensor, other than by quantizing it."""
    return bool(layer.outputs and float_inputs(layer)) and not isinstance(layer.kind, layers.Quantize)


def is_compute_heavy(layer: Layer) -> bool:
    """Whether the layer multiplies matrices or looks up an embedding, so that low precision is worth conversions."""
    if isinstance(layer.kind, layers.Gather):
        return layer.producers[0].is_constant
    return bool(layer.outputs) and layer.kind.multiply_accumulates(layer.input_infos, layer.output.info) > 0


def only_moves(layer: Layer) -> bool:
    """Whether its results are among its operands, so that it adds no rounding."""
    return layer.kind.selects_values or moves_values(layer.kind)


def is_clamp(layer: Layer) -> bool:
    """Whether the layer is a ReLu or a BoundedReLu."""
    return isinstance(layer.kind, layers.Activation) and layer.kind.bounds is not None
