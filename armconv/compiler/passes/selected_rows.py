"""Computes only the rows that are used, as where a transformer's last block ends in one token."""

from __future__ import annotations

import dataclasses
from collections import Counter

from armconv.compiler.passes.rows import computes_row_by_row, moves_whole_rows, row_sources
from armconv.ir import layers
from armconv.ir.graph import Kind, Layer, OutputSlot
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.lowering import Tensor
from armconv.ir.rewrite import MatchContext, Replacement, rule

# A smaller saving may not pay for selecting from several tensors instead of one.
_MIN_SAVED_PRODUCTS = 100_000


@rule(layers.Slice, layers.Gather)
def select_rows_early(context: MatchContext[layers.Slice | layers.Gather]) -> Replacement:
    """Move a selection of some rows before the products, activations and normalizations that compute them."""
    x = context.x
    if x.is_shared or context.info.size * 2 > x.size or not moves_whole_rows(context.layer):
        return None
    region = _computed_only_for(x)
    products = sum(layer.kind.multiply_accumulates(layer.input_infos, layer.output.info) for layer in region)
    if products * (1 - context.info.size / x.size) < _MIN_SAVED_PRODUCTS:
        return None
    selected: dict[OutputSlot, Tensor] = {}
    for layer in reversed(region):
        context.builder.source = layer.source or context.builder.source
        operands = Tensor(context.builder, layer.output).operands
        for index, source in enumerate(row_sources(layer)):
            if source not in selected:
                selected[source] = _selected_rows(context, operands[index])
            operands[index] = selected[source]
        selected[layer.output] = _on_matrices(layer, operands)
    return selected[x.slot].reshape(context.info.shape)


def _computed_only_for(x: Tensor) -> list[Layer]:
    """The layers that compute x row by row and serve nothing else, each before those that it reads."""
    rows = x.size // x.shape[-1]
    region = []
    readers_in_region: Counter[OutputSlot] = Counter()
    pending = [x.layer]
    while pending:
        layer = pending.pop()
        if not layer.inputs or not computes_row_by_row(layer):
            continue
        infos = [layer.output.info, *(source.info for source in row_sources(layer))]
        if infos[0].size != rows * infos[0].shape[-1]:
            continue
        if (
            any(info.dtype is not x.dtype or info.is_per_axis for info in infos)
            or layer.stays_float != x.layer.stays_float
        ):
            continue
        region.append(layer)
        for source in row_sources(layer):
            readers_in_region[source] += 1
            if readers_in_region[source] == source.connection_count:
                pending.append(source.owner)
    return region


def _selected_rows(context: MatchContext[layers.Slice | layers.Gather], x: Tensor) -> Tensor:
    """The rows of x that the selection takes, as a matrix. A single row stands for all."""
    width = x.shape[-1]
    if x.size == width:
        return x.reshape([1, width])
    kind = context.kind
    if isinstance(kind, layers.Slice):
        kind = layers.Slice(kind.begin, (*kind.size[:-1], width))
    return x.reshape([*context.x.shape[:-1], width]).apply(kind, *context.inputs[1:]).reshape([-1, width])


def _on_matrices(layer: Layer, operands: list[Tensor]) -> Tensor:
    kind: Kind = layer.kind
    if isinstance(kind, layers.Reshape):
        return operands[0]
    if isinstance(kind, layers.Standardize | layers.Reduce):
        kind = dataclasses.replace(kind, axes=(1,))
    elif isinstance(kind, SoftmaxFamily):
        kind = dataclasses.replace(kind, axis=1)
    return operands[0].apply(kind, *operands[1:], output=layer.output.info)
