"""Finds the quirks that show in a file's tables. `reconciling` finds those that show in its tensor infos."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from armconv.ir import layers
from armconv.ir.graph import Layer
from armconv.ir.layers.recurrent import LstmFamily
from armconv.serializer import descriptors, quirks, tensors
from armconv.serializer.layer_table import WEIGHTS_MAY_BE_INPUTS
from armconv.serializer.quirks import Quirk, Quirks
from armconv.serializer.records import LayerRecord
from armconv.serializer.schema import Values


def find_quirks(records: Mapping[Layer, LayerRecord], features: Values) -> Quirks:
    """The quirks of a file with these layers, in the order of its list, and these feature versions."""
    found: Quirks = []
    for position, (layer, record) in enumerate(records.items()):
        if record.layer_index != position and not record.aliases_producer:
            found.append((layer, quirks.INDEX_IS_NOT_POSITION))
        found += [(layer, quirk) for quirk in _layer_quirks(layer, record, features)]
    found += [(layer, quirks.OUTPUT_SLOT) for layer in _mistyped_outputs(records)]
    return found


def _layer_quirks(layer: Layer, record: LayerRecord, features: Values) -> Iterator[Quirk]:
    kind = layer.kind
    embedded = record.embedded
    has_new_layout = features.get("new_depthwise_layout")
    if not all(tensor["payload_tag"] for tensor in embedded.values()):
        yield quirks.UNTAGGED_PAYLOAD
    if layer.is_constant:
        if not has_new_layout and not _survives_permuting(layer):
            yield quirks.CONSTANT_IN_OLD_LAYOUT
        if layer.output.info.dtype is not tensors.read_info(record.outputs[0]).dtype:
            yield quirks.WIDE_BIAS
    if isinstance(kind, layers.DepthwiseConvolution2d) and has_new_layout:
        yield quirks.NEW_DEPTHWISE_LAYOUT
    if isinstance(kind, WEIGHTS_MAY_BE_INPUTS):
        has_weight_slots = len(record.inputs) > 1
        if has_weight_slots:
            yield quirks.WEIGHTS_AS_INPUTS
        if has_weight_slots != bool(features.get("weights_as_inputs")):
            yield quirks.WEIGHTS_MISDECLARED
    if isinstance(kind, layers.Concat) and record.descriptor["_axis"] != kind.axis:
        yield quirks.CONCAT_AXIS
    if isinstance(kind, layers.Stack) and record.descriptor["_axis"] != kind.axis:
        yield quirks.NEGATIVE_STACK_AXIS
    if isinstance(kind, LstmFamily):
        demanded = [*kind.parameter_names, *descriptors.unused_parameters(kind)]
        if any(name not in embedded for name in demanded):
            yield quirks.MISSING_LSTM_PARAMETER


def _survives_permuting(constant: Layer) -> bool:
    """Whether its readers get the same values after the loader has permuted it as old depthwise weights."""
    is_flat = constant.output.info.shape[:-1] == (1, 1, 1)
    return is_flat and all(isinstance(reader.kind, layers.Reshape) for reader in constant.consumers)


def _mistyped_outputs(records: Mapping[Layer, LayerRecord]) -> list[Layer]:
    """The Outputs that an old loader gives the wrong type.

    It takes the type of the k-th Output from slot k of the first layer that has its producer's index.
    """
    first_with_index: dict[int, LayerRecord] = {}
    for record in records.values():
        first_with_index.setdefault(record.layer_index, record)
    outputs = [layer for layer in records if isinstance(layer.kind, layers.Output)]
    mistyped = []
    for position, layer in enumerate(outputs):
        producer, slot = records[layer].inputs[0]["connection"]
        slots = first_with_index[producer].base["outputs"]
        if max(position, slot) >= len(slots) or slots[position]["info"] != slots[slot]["info"]:
            mistyped.append(layer)
    return mistyped
