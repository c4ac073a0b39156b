"""Tells which layers treat each row of a tensor, along its last axis, by itself."""

from __future__ import annotations

from armconv.ir import layers
from armconv.ir.graph import Layer, OutputSlot
from armconv.ir.layers.elementwise import Elementwise
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.layers.slicing import Slicing


def row_sources(layer: Layer) -> list[OutputSlot]:
    """The inputs of a layer that computes row by row, but for weights and biases."""
    sources = [slot.source for slot in layer.inputs]
    return sources[:1] if isinstance(layer.kind, layers.FullyConnected) else sources


def has_tied_weights(product: Layer) -> bool:
    """Whether its weights are a table of embeddings too. If they were changed, the file would hold both copies."""
    return any(isinstance(slot.owner.kind, layers.Gather) for slot in product.inputs[1].source.connections)


def moves_whole_rows(layer: Layer) -> bool:
    """Whether each row of its output is a row of one of its inputs."""
    kind = layer.kind
    if not isinstance(kind, layers.Reshape | layers.Transpose | layers.Gather | layers.Concat | Slicing):
        return False
    x = layer.input_infos[0]
    last = x.rank - 1
    if last < 0 or layer.output.info.shape[-1:] != x.shape[-1:]:
        return False
    if isinstance(kind, layers.Transpose):
        return kind.axes[-1] == last
    if isinstance(kind, layers.Gather | layers.Concat):
        return kind.axis % x.rank != last
    if isinstance(kind, Slicing):
        return kind.ranges(x.shape)[-1] == range(x.shape[-1])
    return True


def is_along_rows(layer: Layer) -> bool:
    """Whether it is a normalization, a softmax or a reduction of each row, whose output keeps its axes."""
    rank = layer.input_infos[0].rank if layer.inputs else 0
    match layer.kind:
        case layers.Standardize(axes):
            return [axis % rank for axis in axes] == [rank - 1]
        case SoftmaxFamily(axis):
            return axis % rank == rank - 1
        case layers.Reduce(keep_dims=True) as kind:
            return list(kind.reduced_axes(rank)) == [rank - 1]
    return False


def computes_row_by_row(layer: Layer) -> bool:
    """Whether row n of its output comes from row n of each input, from inputs of a single row, and from weights."""
    if isinstance(layer.kind, layers.FullyConnected):
        return layer.input_infos[0].shape[:-1] == layer.output.info.shape[:-1]
    if isinstance(layer.kind, layers.Reshape):
        return moves_whole_rows(layer)
    if isinstance(layer.kind, Elementwise) and not isinstance(layer.kind, layers.Reinterpret):
        leading = layer.output.info.shape[:-1]
        return all(x.rank and (x.shape[:-1] == leading or x.size == x.shape[-1]) for x in layer.input_infos)
    return is_along_rows(layer)
