"""Chooses the encoding, a type with a scale and an offset, of each tensor that a quantized layer reads or writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from armconv.base.errors import UsageError
from armconv.compiler.precision.frames import frame_encoding
from armconv.compiler.precision.naming import list_names, tensor_name
from armconv.compiler.precision.predicates import is_activation, is_clamp
from armconv.compiler.quantizer.schemes import Scheme
from armconv.frontend.samples import Range
from armconv.ir import layers
from armconv.ir.graph import InputSlot, Layer, Network, OutputSlot, TensorInfo
from armconv.ir.lowering.quantized import with_signedness_of


@dataclass(frozen=True)
class KnownRanges:
    """The ranges that encodings are chosen from."""

    # From calibration or, without samples, implied by the network.
    estimated: Mapping[OutputSlot, Range]
    # From the user. One of these wins over the estimates of all tensors that share its scale.
    stated: Mapping[OutputSlot, Range]


def choose_encodings(
    network: Network, quantized: Collection[Layer], ranges: KnownRanges, scheme: Scheme
) -> dict[OutputSlot, TensorInfo]:
    """The quantized tensor info of each activation next to a quantized layer. Raises UsageError if a range is missing.

    `quantized` holds the Input and Output layers too, if they are quantized.
    """
    encodings: dict[OutputSlot, TensorInfo] = {}
    unknown: list[Layer] = []
    # From the outputs back, since a tensor may take the encoding of its reader's output.
    for group in reversed(_scale_groups(network, quantized)):
        origin = group[0]
        readers = [slot for tensor in group for slot in _computing_readers(tensor, quantized)]
        stated = [ranges.stated[tensor] for tensor in group if tensor in ranges.stated]
        if stated:
            encoding: TensorInfo | None = _covering(stated, scheme)
        else:
            encoding = _fixed_encoding(origin, quantized, scheme) or _encoding_of_only_reader(readers, encodings)
        if encoding is None:
            estimated = [ranges.estimated[slot.source] for slot in readers if slot.source in ranges.estimated]
            if not estimated:
                unknown.append(origin.owner)
            # A stand-in keeps the tensors before this one from being reported too.
            encoding = _covering(estimated or [(0, 0)], scheme)
        for tensor in group:
            encodings[tensor] = encoding.with_shape(tensor.info.shape)
    if unknown:
        raise UsageError(
            f"no range is known for {list_names(reversed(unknown), tensor_name)}: pass --calibration with samples "
            "that give them finite values, or add them to --ranges"
        )
    return encodings


def _covering(ranges: list[Range], scheme: Scheme) -> TensorInfo:
    lows, highs = zip(*ranges, strict=True)
    return scheme.encoding((min(lows), max(highs)))


def _shares_scale_with_output(slot: InputSlot, quantized: Collection[Layer]) -> bool:
    layer = slot.owner
    keeps_scale = layer.kind.selects_values or isinstance(layer.kind, layers.Resize)
    return keeps_scale and slot.index == 0 and layer in quantized


def _scale_groups(network: Network, quantized: Collection[Layer]) -> list[list[OutputSlot]]:
    """The groups of tensors that must share a scale, because the layers between them only move or select values.

    Each group starts with its origin, the tensor that the others come from.
    """
    origins: dict[OutputSlot, OutputSlot] = {}
    groups: dict[OutputSlot, list[OutputSlot]] = defaultdict(list)
    for layer in network.topological_order():
        keeps_scale = layer.inputs and _shares_scale_with_output(layer.inputs[0], quantized)
        for tensor in layer.outputs:
            origins[tensor] = origins[layer.inputs[0].source] if keeps_scale else tensor
            has_quantized_reader = any(slot.owner in quantized for slot in tensor.connections)
            if is_activation(tensor) and (layer in quantized or has_quantized_reader):
                groups[origins[tensor]].append(tensor)
    # An origin that is a constant is not among the members.
    return [members if members[0] is origin else [origin, *members] for origin, members in groups.items()]


def _computing_readers(tensor: OutputSlot, quantized: Collection[Layer]) -> list[InputSlot]:
    """The readers that compute with the tensor's quantized values. Only what they read must fit the range."""
    return [slot for slot in quantized_readers(tensor, quantized) if not _shares_scale_with_output(slot, quantized)]


def quantized_readers(tensor: OutputSlot, quantized: Collection[Layer]) -> list[InputSlot]:
    """The readers that get quantized values: all if the tensor's layer is quantized, or else the quantized ones."""
    return [slot for slot in tensor.connections if tensor.owner in quantized or slot.owner in quantized]


def _fixed_encoding(origin: OutputSlot, quantized: Collection[Layer], scheme: Scheme) -> TensorInfo | None:
    """The encoding that leaves no choice: that of a constant or a frame, or one that Arm NN demands of a function."""
    kind = origin.owner.kind
    if isinstance(kind, layers.Constant):
        return scheme.constant_info(kind.value)
    if not scheme.is_symmetric and (frame := frame_encoding(origin.owner)):
        return with_signedness_of(frame, scheme.activations)
    if origin.owner not in quantized:
        return None
    is_sigmoid = isinstance(kind, layers.Activation) and kind.function is layers.ActivationFunction.Sigmoid
    if is_sigmoid or isinstance(kind, layers.Softmax):
        return scheme.unit_encoding(signed=False)
    if kind == layers.Activation(layers.ActivationFunction.TanH, 1, 1):
        return scheme.unit_encoding(signed=True)
    return None


def _encoding_of_only_reader(readers: list[InputSlot], encodings: Mapping[OutputSlot, TensorInfo]) -> TensorInfo | None:
    """The output encoding of a single reader that only clamps or concatenates, so that values are rounded once."""
    if len(readers) != 1:
        return None
    reader = readers[0].owner
    if is_clamp(reader) or isinstance(reader.kind, layers.Concat):
        return encodings.get(reader.output)
    return None
