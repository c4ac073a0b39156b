"""The scale and offset of each tensor that a quantized layer reads or writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from armconv import layers
from armconv.errors import UsageError
from armconv.graph import InputSlot, Layer, Network, OutputSlot, TensorInfo
from armconv.quantizer.naming import listed, tensor_name
from armconv.quantizer.partition import is_activation
from armconv.quantizer.schemes import Scheme
from armconv.samples import Range


@dataclass(frozen=True)
class Ranges:
    found: Mapping[OutputSlot, Range]
    # The user's own, which win over those of the tensors that share their scale.
    stated: Mapping[OutputSlot, Range]


def is_clamp(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.Activation) and layer.kind.bounds is not None


def choose_encodings(
    network: Network, quantized: Collection[Layer], ranges: Ranges, scheme: Scheme
) -> dict[OutputSlot, TensorInfo]:
    """`quantized` holds the Input and Output layers too, if they are quantized."""
    encodings: dict[OutputSlot, TensorInfo] = {}
    unknown: list[Layer] = []
    for family in reversed(_families(network, quantized)):
        readers = [slot for tensor in family for slot in _outside_readers(tensor, quantized)]
        bounds = [ranges.stated[tensor] for tensor in family if tensor in ranges.stated]
        encoding = _imposed(family[0], quantized, scheme) or _of_sole_reader(readers, encodings)
        if bounds or encoding is None:
            bounds = bounds or [ranges.found[slot.source] for slot in readers if slot.source in ranges.found]
            if not bounds:
                unknown.append(family[0].owner)
            lows, highs = zip(*bounds or [(0, 0)], strict=True)
            encoding = scheme.encoding((min(lows), max(highs)))
        encodings.update({tensor: encoding.with_shape(tensor.info.shape) for tensor in family})
    if unknown:
        raise UsageError(
            f"no range is known for {listed(reversed(unknown), tensor_name)}: pass --calibration with samples that "
            "give them finite values, or add them to --ranges"
        )
    return encodings


def _passes_scale_on(slot: InputSlot, quantized: Collection[Layer]) -> bool:
    layer = slot.owner
    shares = layer.kind.selects_values or isinstance(layer.kind, layers.Resize)
    return shares and slot.index == 0 and layer in quantized


def _families(network: Network, quantized: Collection[Layer]) -> list[list[OutputSlot]]:
    """The tensors that must share a scale, as layers only move or pick values between them. The first is the origin."""
    origins: dict[OutputSlot, OutputSlot] = {}
    families: dict[OutputSlot, list[OutputSlot]] = defaultdict(list)
    for layer in network.topological_order():
        for tensor in layer.outputs:
            moved = layer.inputs and _passes_scale_on(layer.inputs[0], quantized)
            origins[tensor] = origins[layer.inputs[0].source] if moved else tensor
            is_read = any(slot.owner in quantized for slot in tensor.connections)
            if is_activation(tensor) and (layer in quantized or is_read):
                families[origins[tensor]].append(tensor)
    return [members if members[0] is origin else [origin, *members] for origin, members in families.items()]


def _outside_readers(tensor: OutputSlot, quantized: Collection[Layer]) -> list[InputSlot]:
    """Those that read its quantized values, and compute with them. Only their values need fit the range."""
    readers = [slot for slot in tensor.connections if tensor.owner in quantized or slot.owner in quantized]
    return [slot for slot in readers if not _passes_scale_on(slot, quantized)]


def _imposed(origin: OutputSlot, quantized: Collection[Layer], scheme: Scheme) -> TensorInfo | None:
    """A table's rows keep its scale, and Arm NN fixes the output range of some functions."""
    kind = origin.owner.kind
    if isinstance(kind, layers.Constant):
        return scheme.constant_info(kind.value)
    function = kind.function if isinstance(kind, layers.Activation) else None
    if origin.owner in quantized and (
        isinstance(kind, layers.Softmax) or function is layers.ActivationFunction.Sigmoid
    ):
        return scheme.unit_encoding(signed=False)
    is_tanh = kind == layers.Activation(layers.ActivationFunction.TanH, 1, 1)
    return scheme.unit_encoding(signed=True) if origin.owner in quantized and is_tanh else None


def _of_sole_reader(readers: list[InputSlot], encodings: Mapping[OutputSlot, TensorInfo]) -> TensorInfo | None:
    """A tensor that is only clamped or joined to others is best rounded once, to the result's steps."""
    if len(readers) == 1 and (is_clamp(layer := readers[0].owner) or isinstance(layer.kind, layers.Concat)):
        return encodings.get(layer.output)
    return None
