"""Subtracts layer normalization's mean from the weights before it, once, instead of from each row at each inference.

A transformer's residual stream is a sum of products that only normalizations read. If each term has rows of mean zero,
so has the stream.
"""

from __future__ import annotations

import dataclasses
from collections import Counter

import numpy as np

from armconv.compiler.passes.rows import is_along_rows, moves_whole_rows
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, Network, OutputSlot
from armconv.ir.graph.walks import connected_groups
from armconv.ir.layers import BinaryOperation
from armconv.ir.lowering import Builder, Tensor, reduction
from armconv.ir.lowering.matching import data_operands, has_operation, was_quantized
from armconv.ir.lowering.sensitivity import keeps_source_rounding
from armconv.ir.rewrite.axes import data_slots


def centre_streams(network: Network) -> Counter[str]:
    """Centre the terms of each stream, where that takes fewer means than its normalizations do."""
    fired: Counter[str] = Counter()
    order = network.topological_order()
    normalizations = set(filter(_is_layer_norm, order))
    if not normalizations:
        return fired
    free = _with_any_mean(order, normalizations)
    for stream in connected_groups(layer for layer in order if layer in free):
        terms = {source: None for layer in stream for source in _terms(layer) if source.owner not in free}
        computed_terms = [term for term in terms if not term.owner.is_constant]
        tensors = [*(layer.output for layer in stream), *computed_terms]
        readers = [slot.owner for tensor in tensors for slot in tensor.connections if _is_layer_norm(slot.owner)]
        if len(computed_terms) >= len(readers) or any(keeps_source_rounding(reader.output) for reader in readers):
            continue
        _centre(stream, readers)
        for reader in readers:
            assert isinstance(reader.kind, layers.Standardize)
            reader.kind = dataclasses.replace(reader.kind, centred=False)
        fired["centre_streams"] += 1
    if fired:
        network.remove_unread()
    return fired


def _is_layer_norm(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.Standardize) and layer.kind.centred and is_along_rows(layer)


def _is_finite_constant(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.Constant) and bool(np.isfinite(layer.kind.value).all())


def _is_product(layer: Layer) -> bool:
    """Whether each of its output channels, along the last axis, is a row of constant weights times the same values."""
    kind = layer.kind
    is_convolution = isinstance(kind, layers.Convolution2d) and not kind.layout.channels_first
    if not (is_convolution or isinstance(kind, layers.FullyConnected)) or was_quantized(layer.producers[1]):
        return False
    return all(map(_is_finite_constant, layer.producers[1:]))


def _is_sum(layer: Layer) -> bool:
    if not has_operation(layer, BinaryOperation.Add):
        return False
    return all(info.shape[-1:] == layer.output.info.shape[-1:] for info in layer.input_infos)


def _terms(layer: Layer) -> list[OutputSlot]:
    """The inputs of a stream's layer that must be centred for its output to be."""
    return [] if _is_product(layer) else data_operands(layer)


def _with_any_mean(order: list[Layer], normalizations: set[Layer]) -> set[Layer]:
    """The products, sums and movements of rows whose means nothing depends on."""
    free = set()
    indifferent = set(normalizations)
    for layer in reversed(order):
        if len(layer.outputs) != 1 or not indifferent.issuperset(layer.consumers):
            continue
        if not layer.inputs or layer.output.info.dtype is not DataType.Float32:
            continue
        if _is_product(layer):
            free.add(layer)
        elif _is_sum(layer) or moves_whole_rows(layer):
            # A table that something else reads too would be stored twice.
            is_shared_table = isinstance(layer.kind, layers.Gather) and layer.inputs[0].source.connection_count > 1
            is_packed_table = isinstance(layer.producers[0].kind, layers.Dequantize) or was_quantized(
                layer.producers[0]
            )
            if not is_shared_table and not is_packed_table:
                free.add(layer)
                indifferent.add(layer)
    return free


def _centre(stream: list[Layer], normalizations: list[Layer]) -> None:
    """Centre the stream's weights, and whatever else it and its normalizations read."""
    builder = Builder(stream[0].network)
    members = set(stream)
    centred: dict[OutputSlot, OutputSlot] = {}
    for layer in (*stream, *normalizations):
        builder.source = layer.source
        if isinstance(layer.kind, layers.FullyConnected | layers.Convolution2d):
            for slot, axis in zip(layer.inputs[1:], (layer.kind.weights_output_axis, -1), strict=False):
                slot.reconnect(_less_mean(Tensor(builder, slot.source), axis).slot)
            continue
        for slot in data_slots(layer):
            if slot.source.owner not in members:
                if slot.source not in centred:
                    centred[slot.source] = _less_mean(Tensor(builder, slot.source), -1).slot
                slot.reconnect(centred[slot.source])
    for layer in stream:
        layer.become_intermediate()


def _less_mean(x: Tensor, axis: int) -> Tensor:
    if x.layer.is_constant:
        return x.builder.constant(x.value - x.value.mean(axis, np.float64, keepdims=True))
    return x - reduction.mean(x, [axis])
