"""Tells whether a file was quantized, or made float16, where its source was not."""

from __future__ import annotations

from armconv.ir import layers
from armconv.ir.graph import DataType, Network
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.layers.convolution import Weighted


def was_quantized(source: Network, file: Network) -> bool:
    """Whether the file was quantized since this source, by its record or else by its layers."""
    before = source.record.provenance
    after = file.record.provenance
    # If the file began as a quantized model, its record cannot say whether this source is that one.
    if after is None or after.precision == "source" or (before and before.is_quantized):
        return _looks_quantized(source, file)
    return after.is_quantized


def _looks_quantized(source: Network, file: Network) -> bool:
    """Whether the file has quantized layers and the source none, or it has most of the source's floats in 8 bits."""
    if _has_quantized_layers(file) and not _has_quantized_layers(source):
        return True
    floats_before, quantized_before = _count_weights(source)
    floats_after, quantized_after = _count_weights(file)
    return min(floats_before - floats_after, quantized_after - quantized_before) > floats_before / 2


def was_made_float16(source: Network, file: Network) -> bool:
    """Whether the file has float16 layers, and the source none."""
    return _has_float16_layers(file) and not _has_float16_layers(source)


def _has_quantized_layers(network: Network) -> bool:
    """Whether a layer computes in a quantized type. A float model with a uint8 input only moves and converts it."""
    computing = (x for x in network if x.inputs and not x.kind.copies_bytes and not x.kind.reads_stored_values)
    return any(info.is_scaled for layer in computing for info in layer.output_infos)


def _has_float16_layers(network: Network) -> bool:
    computing = (layer for layer in network if layer.inputs and not isinstance(layer.kind, layers.Cast))
    return any(info.dtype is DataType.Float16 for layer in computing for info in layer.output_infos)


def _count_weights(network: Network) -> tuple[int, int]:
    """How many weights and entries of tables are stored as floats, and how many quantized."""
    weights = {layer.producers[1] for layer in network if isinstance(layer.kind, Weighted)}
    tables = {layer.producers[0] for layer in network if isinstance(layer.kind, layers.Gather)}
    constants = filter(is_constant_once_loaded, weights | tables)
    stored = [(layer.input_infos or layer.output_infos)[0] for layer in constants]
    return (
        sum(info.size for info in stored if info.dtype.is_float),
        sum(info.size for info in stored if info.dtype.is_quantized),
    )
