"""Matrix products."""

from __future__ import annotations

import math

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.layers.rules import broadcast_shapes
from armconv.ir.lowering import shaping
from armconv.ir.lowering.tensor import Tensor


def fully_connected(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [..., I] times weights [O, I], plus bias [O]."""
    require(x.rank and weights.rank == 2, f"{list(x.shape)} cannot be multiplied by weights of {list(weights.shape)}")
    rows_shape = [math.prod(x.shape[:-1]), x.shape[-1]]
    result_shape = [*x.shape[:-1], weights.shape[0]]
    # The FullyConnected layer takes floats, and only constant weights and biases.
    if not (x.dtype.is_float and weights.has_value and weights.size):
        product = _batch_matmul(x.reshape(rows_shape), weights.transpose([1, 0])).reshape(result_shape)
        return product if bias is None else product + bias.reshape([-1])
    if bias is not None and not bias.has_value:
        return fully_connected(x, weights) + bias.reshape([-1])
    kind = layers.FullyConnected(bias_enabled=bias is not None, transpose_weights=True)
    rows = x.reshape(rows_shape)
    biases = [] if bias is None else [bias.reshape([-1])]
    return rows.apply(kind, weights, *biases).reshape(result_shape)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, as np.matmul: any ranks, with broadcasting."""
    require(a.rank and b.rank, f"a matrix product takes no scalars, but has {list(a.shape)} and {list(b.shape)}")
    if b.rank == 1:
        return shaping.squeeze(matmul(a, b.reshape([*b.shape, 1])), [-1])
    if a.rank == 1:
        return shaping.squeeze(matmul(a.with_rank(2), b), [-2])
    if math.prod(b.shape[:-2]) == 1:
        return fully_connected(a, b.reshape(b.shape[-2:]).transpose([1, 0])).with_rank(max(a.rank, b.rank))
    return _batch_matmul(a, b)


def products(kind: layers.BatchMatMul, x: Tensor, y: Tensor) -> Tensor:
    """The terms of a matrix product, along a new last axis."""
    rows = x.move_axis(-1, -2) if kind.transpose_x else x
    columns = y if kind.transpose_y else y.move_axis(-1, -2)
    return shaping.unsqueeze(rows, [-2]) * shaping.unsqueeze(columns, [-3])


def _batch_matmul(a: Tensor, b: Tensor) -> Tensor:
    if not (a.size and b.size):
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return shaping.broadcast_to(a.constant_like(0), shape)
    rank = max(a.rank, b.rank)
    return a.with_rank(rank).apply(layers.BatchMatMul(), b.with_rank(rank))
