"""Undoes `products` in a network that was read from a file, since other rewrites know weights only in plain layers."""

from __future__ import annotations

import math
from collections import Counter

from armconv.compiler.goal import Goal
from armconv.compiler.tuning.products import MIN_WEIGHT_BYTES
from armconv.ir import layers
from armconv.ir.graph import Network
from armconv.ir.lowering import Tensor, matrices, shaping
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule


def restore_plain_products(network: Network, goal: Goal) -> Counter[str]:
    """Make a FullyConnected of each float product with large constant weights."""
    # A table that is transposed back is no longer shared with its product, which only the quantizer wants.
    tables = [look_up_rows] if goal.for_calibration else []
    rules = [expand_weights_at_once, matmul_as_fully_connected, ones_as_bias, *tables]
    return rewrite(network, rules, goal.target)


def _is_large_matrix(x: Tensor) -> bool:
    return x.has_value and x.rank >= 2 and math.prod(x.shape[:-2]) == 1 and 4 * x.size >= MIN_WEIGHT_BYTES


@rule(layers.Gather)
def expand_weights_at_once(context: MatchContext[layers.Gather]) -> Replacement:
    """Replace the look-up of a table's only matrix, by the position of the only value, with that matrix."""
    table, index = context.inputs
    if not isinstance(index.kind, layers.ArgMinMax) or index.operands[0].size != 1:
        return None
    return table if _is_large_matrix(table) and table.info == context.info else None


@rule(layers.BatchMatMul)
def matmul_as_fully_connected(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    """Replace a BatchMatMul that has weights for one of its operands."""
    x, y = context.inputs
    if not context.info.dtype.is_float or (x.has_value and y.has_value):
        return None
    if context.kind == layers.BatchMatMul() and _is_large_matrix(y):
        return matrices.matmul(x, y)
    if context.kind == layers.BatchMatMul(transpose_y=True) and _is_large_matrix(x):
        return matrices.matmul(y, x.move_axis(-1, -2)).move_axis(-1, -2)
    return None


@rule(layers.FullyConnected)
def ones_as_bias(context: MatchContext[layers.FullyConnected]) -> Replacement:
    """Replace a last column of ones in a product's input by a bias."""
    x, weights, *bias = context.inputs
    if bias or x.rank != 2 or x.kind != layers.Concat(1, 2) or not (x.dtype.is_float and _is_large_matrix(weights)):
        return None
    rows, last = x.operands
    if last.shape[1] != 1 or not last.is_filled_with(1):
        return None
    matrix, offsets = shaping.split(weights.move_axis(context.kind.weights_output_axis, 0), 1, [rows.shape[1], 1])
    return matrices.fully_connected(rows, matrix, offsets)


@rule(layers.Gather)
def look_up_rows(context: MatchContext[layers.Gather]) -> Replacement:
    """Replace a look-up of the columns of a product's weights by one of rows."""
    table, indices = context.inputs
    is_tied = any(isinstance(reader.kind, layers.FullyConnected) for reader in table.layer.consumers)
    if not is_tied or not _is_large_matrix(table) or (context.kind.axis, table.rank, indices.rank) != (1, 2, 1):
        return None
    return table.transpose([1, 0]).apply(layers.Gather(0), indices).transpose([1, 0])
