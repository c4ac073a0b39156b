"""The forms of a matrix product whose 8-bit weights have a scale for each block of inputs.

No load folds those scales, so each inference applies them: to the weights if there are many rows, and else to the sum
of each block.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from armconv.compiler.packing.grids import Grid, SharedTensors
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

    def operands(self, builder: Builder, gain: int = 1) -> tuple[Tensor, Tensor]:
        """The unscaled weights [1, blocks, size, outputs], and their factors times the gain."""
        unscaled = self.once("unscaled", lambda: self._unscaled(builder))
        return unscaled, self.once(("gain", gain), lambda: builder.constant(gain * self.factors.T[None, :, None]))

    def _unscaled(self, builder: Builder) -> Tensor:
        counts = self.grid.counts.transpose(1, 2, 0)[None]
        if self.grid.levels is None:
            return arithmetic.dequantize(self.grid.constant(builder, counts))
        # Placed, since adding it would fold it.
        codes = self.grid.constant(builder, counts.ravel())
        (indices,) = builder.place(layers.Cast(), codes, output=TensorInfo((), DataType.Signed32))
        return builder.constant(self.grid.levels).apply(layers.Gather(0), indices).reshape(counts.shape)


def block_forms(x: Tensor, weights: BlockWeights, depth: int, bias: Tensor | None) -> Iterator[Form]:
    """The forms of x [..., depth] times the weights, plus the bias. Each gives a row for each of x's."""
    count = x.size // depth

    def build(product: Callable[[Tensor, BlockWeights], Tensor]) -> Tensor:
        rows = shaping.pad(reshaped(x, [count, depth]), [(0, 0), (0, weights.blocks * weights.size - depth)])
        result = reshaped(product(rows, weights), [count, weights.outputs])
        if weights.grid.shifts is not None:
            return result + _shifted(rows, weights, weights.grid.shifts[..., 0], bias)
        return result if bias is None else result + weights.once(bias.slot, lambda: bias.reshape([1, -1]))

    yield functools.partial(build, _with_scaled_weights)
    yield functools.partial(build, _as_batch_of_blocks)


def _shifted(rows: Tensor, weights: BlockWeights, shifts: Array, bias: Tensor | None) -> Tensor:
    """What the blocks' own zero points add: the sum of each block's inputs times its shift."""
    sums = reduction.reduce_sum(reshaped(rows, [-1, weights.size]), [1]).reshape([-1, weights.blocks])
    return matrices.fully_connected(sums, weights.once("shifts", lambda: rows.constant_like(shifts)), bias)


def _with_scaled_weights(rows: Tensor, weights: BlockWeights) -> Tensor:
    """Scale all the weights, and multiply by them."""
    builder = rows.builder

    def scale() -> Tensor:
        # Placed, since adding it would fold it.
        (scaled,) = builder.place(layers.Multiplication(), *weights.operands(builder))
        return scaled.reshape([-1, weights.outputs])

    return rows.apply(layers.BatchMatMul(), weights.once("scaled", scale))


def _as_batch_of_blocks(rows: Tensor, weights: BlockWeights) -> Tensor:
    """Multiply each block's inputs by its own matrix, and add up the scaled results."""
    count = rows.shape[0]
    if count == 1:
        blocks = reshaped(rows, [1, weights.blocks, 1, weights.size])
    else:
        blocks = reshaped(rows, [1, count, weights.blocks, weights.size]).transpose([0, 2, 1, 3])
    unscaled, factors = weights.operands(rows.builder, gain=weights.blocks)
    results = blocks.apply(layers.BatchMatMul(), unscaled) * factors
    # A mean by pooling takes a fraction of the instructions of a sum.
    return results.apply(layers.Pooling2d(PoolingAlgorithm.Average, (weights.blocks, 1)))
