"""The forms of a matrix product whose 8-bit weights have a scale for each block of inputs.

No load folds those scales, so each inference applies them: to the weights if there are many rows, and else to the sum
of each block.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from armconv.compiler.packing.grids import Grid, SharedTensors
from armconv.compiler.tuning import products
from armconv.compiler.tuning.choosing import Form, reshaped
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, TensorInfo
from armconv.ir.layers import PoolingAlgorithm
from armconv.ir.lowering import Builder, Tensor, arithmetic, matrices, reduction, shaping


class BlockWeights(SharedTensors):
    """One matrix's grid, and the constants that its products make of it."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.outputs, self.blocks, self.size = grid.counts.shape
        self.factors: Array = np.ones((self.outputs, self.blocks)) if grid.factors is None else grid.factors[..., 0]

    @property
    def expanded_bytes(self) -> int:
        """The size of the weights in float32."""
        return self.grid.counts.size * DataType.Float32.numpy.itemsize

    @functools.cached_property
    def pieces(self) -> list[BlockWeights]:
        """The weights of some outputs at a time, without their shifts."""
        runs = products.pieces_of(self.outputs, self.expanded_bytes, products.LARGEST_EXPANDED_BYTES)
        grid = self.grid._replace(shifts=None)
        return [
            BlockWeights(grid._replace(counts=grid.counts[run], factors=self.factors[run, :, None])) for run in runs
        ]

    def gained_factors(self, builder: Builder, gain: int = 1) -> Tensor:
        """The factors [1, blocks, 1, outputs], times the gain."""
        return self.once(("gain", gain), lambda: builder.constant(gain * self.factors.T[None, :, None]))

    def unscaled(self, builder: Builder, after: Tensor | None) -> Tensor:
        """The weights [1, blocks, size, outputs] without their factors, in 8 bits until any `after` exists."""
        stored = self.once("stored", lambda: self.grid.constant(builder, self.grid.counts.transpose(1, 2, 0)[None]))
        if after is None:
            return self.once("unscaled", lambda: self._expanded(stored))
        return self._expanded(products.look_up_after(after, stored))

    def _expanded(self, stored: Tensor) -> Tensor:
        if self.grid.levels is None:
            return arithmetic.dequantize(stored)
        builder = stored.builder
        # Placed, since adding it would fold it.
        (indices,) = builder.place(layers.Cast(), stored.reshape([-1]), output=TensorInfo((), DataType.Signed32))
        return builder.constant(self.grid.levels).apply(layers.Gather(0), indices).reshape(stored.shape)


# From the rows, the weights, and the tensor that their expansion waits for, if any.
_Product = Callable[[Tensor, BlockWeights, Tensor | None], Tensor]


def block_forms(
    x: Tensor, weights: BlockWeights, depth: int, bias: Tensor | None, saves_memory: bool
) -> Iterator[Form]:
    """The forms of x [..., depth] times the weights, plus the bias. Each gives a row for each of x's.

    Those that save memory expand the weights in each inference, a piece at a time.
    """
    count = x.size // depth
    is_in_turn = saves_memory and weights.expanded_bytes >= products.MIN_WEIGHT_BYTES

    def build(product: _Product) -> Tensor:
        rows = shaping.pad(reshaped(x, [count, depth]), [(0, 0), (0, weights.blocks * weights.size - depth)])
        result = _in_turn(product, rows, weights) if is_in_turn else product(rows, weights, None)
        if weights.grid.shifts is not None:
            return result + _shifted(rows, weights, weights.grid.shifts[..., 0], bias)
        return result if bias is None else result + weights.once(bias.slot, lambda: bias.reshape([1, -1]))

    yield functools.partial(build, _with_scaled_weights)
    yield functools.partial(build, _as_batch_of_blocks)


def _in_turn(product: _Product, rows: Tensor, weights: BlockWeights) -> Tensor:
    """The product with each piece of the weights, which is expanded only once the piece before it is done."""
    first, *others = weights.pieces
    joined = product(rows, first, rows)
    for piece in others:
        joined = shaping.concat([joined, product(rows, piece, joined)], 1)
    return joined


def _shifted(rows: Tensor, weights: BlockWeights, shifts: Array, bias: Tensor | None) -> Tensor:
    """What the blocks' own zero points add: the sum of each block's inputs times its shift."""
    sums = reduction.reduce_sum(reshaped(rows, [-1, weights.size]), [1]).reshape([-1, weights.blocks])
    return matrices.fully_connected(sums, weights.once("shifts", lambda: rows.constant_like(shifts)), bias)


def _with_scaled_weights(rows: Tensor, weights: BlockWeights, after: Tensor | None) -> Tensor:
    """Scale all the weights, and multiply by them."""
    builder = rows.builder

    def scale() -> Tensor:
        # Placed, since adding it would fold it.
        (scaled,) = builder.place(
            layers.Multiplication(), weights.unscaled(builder, after), weights.gained_factors(builder)
        )
        return scaled.reshape([-1, weights.outputs])

    return rows.apply(layers.BatchMatMul(), weights.once("scaled", scale) if after is None else scale())


def _as_batch_of_blocks(rows: Tensor, weights: BlockWeights, after: Tensor | None) -> Tensor:
    """Multiply each block's inputs by its own matrix, and add up the scaled results."""
    count = rows.shape[0]
    if count == 1:
        blocks = reshaped(rows, [1, weights.blocks, 1, weights.size])
    else:
        blocks = reshaped(rows, [1, count, weights.blocks, weights.size]).transpose([0, 2, 1, 3])
    factors = weights.gained_factors(rows.builder, gain=weights.blocks)
    results = blocks.apply(layers.BatchMatMul(), weights.unscaled(rows.builder, after)) * factors
    # A mean by pooling takes a fraction of the instructions of a sum.
    means = results.apply(layers.Pooling2d(PoolingAlgorithm.Average, (weights.blocks, 1)))
    return means.reshape([count, weights.outputs])
