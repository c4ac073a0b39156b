"""Stores a table that a FullyConnected reads too in the arrangement of which that product holds the fewest copies.

A float table gets a column for each row, as CpuAcc would keep a transposed copy. A quantized one becomes the filters
of 1x1 convolutions, in the pieces that `products` would split them into. The look-up follows suit.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from armconv.armnn.costs.pricing import with_memory_priced
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.passes.rows import has_tied_weights
from armconv.compiler.tuning import products
from armconv.compiler.tuning.choosing import cheapest, reshaped
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.lowering import Tensor, arithmetic, shaping
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule


def arrange_tied_tables(network: Network, goal: Goal) -> Counter[str]:
    """Rewrite each tied table and its two readers in place. Returns how often each rule fired."""
    target = goal.target
    tied = {layer.producers[1]: layer for layer in network if _reads_tied_table(layer, target)}
    if not tied or not products.has_forms(target):
        return Counter()
    costs = with_memory_priced(goal.costs, network, goal.optimize_for)
    arranged: dict[Layer, list[OutputSlot]] = {}

    @rule(layers.Gather)
    def look_up_in_arranged_table(context: MatchContext[layers.Gather]) -> Replacement:
        """Look the rows up in the arrangement that suits the product."""
        table, indices = context.inputs
        if table.layer not in tied or context.kind.axis:
            return None

        def look_up() -> Tensor:
            positions = indices.reshape([-1])
            if table.dtype.is_quantized:
                parts = _as_filters(table, target)
                rows = _rows_of_pieces(parts, positions)
            else:
                parts = [table.transpose([1, 0])]
                columns = parts[0].apply(layers.Gather(1), positions)
                rows = columns.transpose([1, 0]) if indices.size > 1 else columns
            arranged[tied[table.layer]] = [part.slot for part in parts]
            return rows.reshape(context.info.shape)

        gain = costs.byte_price * table.info.nbytes
        return cheapest(context, costs, [look_up], 1, costs.layer_cost(context.layer, []) + gain)

    @rule(layers.FullyConnected)
    def multiply_by_arranged_table(context: MatchContext[layers.FullyConnected]) -> Replacement:
        """Read the table that the look-up now does."""
        if context.layer not in arranged or has_tied_weights(context.layer):
            return None
        parts = [context.x.at(slot) for slot in arranged[context.layer]]
        # Any cost will do, as the old form would now hold a second table.
        return cheapest(context, costs, [lambda: _product_with(parts, context)], at_most=math.inf, instead_of=1)

    fired = rewrite(network, [look_up_in_arranged_table], target, optional=True)
    return fired + rewrite(network, [multiply_by_arranged_table], target)


def _reads_tied_table(layer: Layer, target: Target) -> bool:
    """Whether it is a FullyConnected with large weights [outputs, inputs], whose one other reader is a Gather."""
    if not isinstance(layer.kind, layers.FullyConnected) or not layer.kind.transpose_weights:
        return False
    table = layer.producers[1]
    if not (table.is_constant and table.output.connection_count == 2 and has_tied_weights(layer)):
        return False
    return products.has_large_weights(layer) and (table.output.info.dtype.is_quantized or target.backend != "GpuAcc")


def _product_with(parts: Sequence[Tensor], context: MatchContext[layers.FullyConnected]) -> Tensor:
    """The layer's result, from the parts of its arranged table."""
    x, table, *bias = context.inputs
    if not table.dtype.is_quantized:
        return context.rebuild(x, *parts, *bias, kind=layers.FullyConnected(bias_enabled=bool(bias)))
    pixels = reshaped(x, [1, -1, 1, table.shape[1]])
    results = []
    for filters, piece in zip(parts, _pieces(table, context.target), strict=True):
        own_bias = [products.rows_of(whole, piece) for whole in bias]
        results.append(context.rebuild(pixels, filters, *own_bias, kind=layers.Convolution2d(bool(bias))))
    return shaping.concat(results, 3).reshape(context.info.shape)


def _pieces(table: Tensor, target: Target) -> list[range]:
    return [range(table.shape[0])] if target.backend == "GpuAcc" else products.pieces_of_filters(table)


def _as_filters(table: Tensor, target: Target) -> list[Tensor]:
    return [products.rows_of(table, piece).reshape([len(piece), 1, 1, -1]) for piece in _pieces(table, target)]


def _rows_of_pieces(pieces: Sequence[Tensor], positions: Tensor) -> Tensor:
    """The rows at these positions of a table that is stored in pieces, of which only the last may be shorter.

    Each piece gives its row at the same place, and a second look-up picks the right one.
    """
    if len(pieces) == 1:
        return pieces[0].apply(layers.Gather(0), positions)
    heights = [piece.shape[0] for piece in pieces]
    # A look-up is exact on every backend, and one layer.
    piece_of_row = positions.constant_like(np.repeat(np.arange(len(pieces)), heights))
    chosen = piece_of_row.apply(layers.Gather(0), positions)
    places = positions - chosen * heights[0]
    candidates = [piece.apply(layers.Gather(0), places) for piece in pieces[:-1]]
    candidates.append(pieces[-1].apply(layers.Gather(0), arithmetic.minimum(places, heights[-1] - 1)))
    picks = chosen * positions.size + np.arange(positions.size) if positions.size > 1 else chosen
    return shaping.concat(candidates, 0).apply(layers.Gather(0), picks)
