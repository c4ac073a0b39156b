"""Stores float weights in 8 bits where that loses nothing, because they were quantized before.

Arm NN turns an int8 Constant behind a Dequantize into float when it loads a file, but only one with a single scale.
So the scales of the channels go into a multiplication after the layer: W x + b = s * (Q x + b / s).
Zero points that differ by channel add a multiple of the inputs' sum. `blocks` has the forms for scales by blocks.

This runs on the legal, tuned network. The rewrites before it see float weights, and scale or join whole channels.
The weights keep their `Constant.steps` through all that.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from armconv.armnn.costs.model import CostModel
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.packing.blocks import BlockWeights, block_forms
from armconv.compiler.packing.grids import Grid, SharedTensors, grid_by_blocks, grid_by_channels, steps_of
from armconv.compiler.tuning.choosing import Form, is_legal, reshaped
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Kind, Layer, Network, OutputSlot
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Builder, Tensor, arithmetic, matrices, shaping
from armconv.ir.lowering.matching import was_quantized
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule

# How earlier releases fold a Dequantize of a Constant, if they do, could not be tried.
PACKED_PRODUCTS_SINCE = "23.08"
# With fewer weights, or fewer in each channel, the added layers cost more than the bytes are worth.
_MIN_WEIGHTS = 1024
_MIN_CHANNEL_WEIGHTS = 32
# A larger b / s could overflow if the application loads the file with ReduceFp32ToFp16.
_LARGEST_SCALED_BIAS = 1e4


def packable_weights(layer: Layer, target: Target) -> tuple[int, int] | None:
    """The input slot and the channel axis of the layer's Float32 weights or table, if 8 bits are worth it there."""
    kind = layer.kind
    if isinstance(kind, layers.Gather) and kind.axis == 0 and layer.input_infos[0].rank == 2:
        slot, axis = 0, 0
    elif isinstance(kind, layers.FullyConnected | layers.Convolution2d) and _reads_packed_weights(layer, target):
        slot, axis = 1, kind.weights_output_axis
    else:
        return None
    info = layer.input_infos[slot]
    is_large = info.size >= max(_MIN_WEIGHTS, _MIN_CHANNEL_WEIGHTS * info.shape[axis])
    return (slot, axis) if is_large and info.dtype is DataType.Float32 and layer.producers[slot].is_constant else None


def _reads_packed_weights(layer: Layer, target: Target) -> bool:
    """Whether this product computes right with weights that are dequantized as the file is loaded."""
    # Optimize permutes the dequantized weights of a convolution in NCHW.
    is_nchw = getattr(layer.kind, "layout", None) is layers.DataLayout.NCHW
    has_constant_bias = all(map(is_constant_once_loaded, layer.producers[2:]))
    # Optimize would fold it into the weights.
    feeds_batch_norm = any(isinstance(reader.kind, layers.BatchNormalization) for reader in layer.consumers)
    return has_constant_bias and not (is_nchw or feeds_batch_norm or target.before(PACKED_PRODUCTS_SINCE))


def _is_packable(weights: Tensor) -> bool:
    return steps_of(weights) is not None and weights.size >= _MIN_WEIGHTS


def _grid_of_channels(weights: Tensor, axis: int) -> Grid | None:
    """The weights' grid, unless its factors would take too much of what it saves."""
    if weights.size >= _MIN_CHANNEL_WEIGHTS * weights.shape[axis]:
        return grid_by_channels(weights, axis)
    return _plain_grid(weights)


def _plain_grid(weights: Tensor) -> Grid | None:
    """The grid with one scale and one zero point, which needs no layer but the Dequantize."""
    grid = grid_by_channels(weights, None)
    return grid if grid and grid.shifts is None and grid.factors is None else None


def pack_blocks(network: Network, goal: Goal) -> Counter[str]:
    """Store in 8 bits the products' weights that need more than a factor for each channel.

    The new layers may call for workarounds after them. Returns how often each rule fired.
    """
    if not any(map(was_quantized, network)):
        return Counter()
    target = goal.target
    costs = goal.costs
    saves_memory = goal.optimize_for == "memory"

    @functools.cache
    def in_blocks(slot: OutputSlot, axis: int) -> BlockWeights | None:
        grid = grid_by_blocks(Tensor(Builder(network), slot), axis, may_be_coded=True)
        return grid and BlockWeights(grid)

    @rule(layers.FullyConnected, layers.Convolution2d)
    def pack_blocks_of_product(context: MatchContext[Weighted]) -> Replacement:
        """Apply the scale of each block of inputs as the file runs."""
        x, weights, *bias = context.inputs
        if not (_is_packable(weights) and _reads_packed_weights(context.layer, target) and _is_matrix(context)):
            return None
        axis = context.kind.weights_output_axis
        matrix = in_blocks(weights.slot, axis)
        if matrix is None:
            return None
        forms = block_forms(x, matrix, weights.size // weights.shape[axis], bias[0] if bias else None, saves_memory)
        product = _cheapest(context, costs, forms)
        return product and reshaped(product, context.info.shape)

    packer = _ProductPacker()

    @rule(layers.FullyConnected, layers.Convolution2d)
    def pack_shifted_product(context: MatchContext[Weighted]) -> Replacement:
        """Add what the zero point of each channel stands for, times the sum of the inputs."""
        grid = packer.grid(context)
        if grid is None or grid.shifts is None:
            return None
        return _cheapest(context, costs, [lambda: packer.product(context, grid)])

    return rewrite(network, [packable_matmul_as_fully_connected, pack_blocks_of_product, pack_shifted_product], target)


@rule(layers.BatchMatMul)
def packable_matmul_as_fully_connected(context: MatchContext[layers.BatchMatMul]) -> Replacement:
    """Replace a product with one matrix that has several scales by the layer that the other rules know."""
    x, weights = context.inputs
    is_one_matrix = weights.size == math.prod(weights.shape[-2:])
    if context.kind != layers.BatchMatMul() or x.has_value or not (is_one_matrix and _is_packable(weights)):
        return None
    if context.target.before(PACKED_PRODUCTS_SINCE) or _plain_grid(weights):
        return None
    return matrices.matmul(x, weights)


def _is_matrix(context: MatchContext[Weighted]) -> bool:
    """Whether the layer multiplies each row of its input, and nothing else, by one matrix."""
    kind = context.kind
    if not isinstance(kind, layers.Convolution2d):
        return True
    return context.inputs[1].shape[1:3] == kind.strides == (1, 1) and not any(map(any, kind.pads))


def _cheapest(context: MatchContext[Kind], costs: CostModel, forms: Iterable[Form]) -> Tensor | None:
    """The cheapest of the legal forms, whatever the layer costs as it is."""
    builder = context.builder

    def cost_of(form: Form) -> float:
        builder.created = []
        form()
        running = [layer for layer in builder.created if not is_constant_once_loaded(layer)]
        are_legal = all(is_legal(layer, context.target) for layer in running)
        cost = sum(costs.layer_cost(layer, layer.consumers) for layer in running) if are_legal else math.inf
        builder.network.remove_unread(builder.created)
        builder.created = []
        return cost

    cost, best = min(((cost_of(form), form) for form in forms), key=lambda priced: priced[0])
    return best() if cost < math.inf else None


class _ProductPacker:
    """Rebuilds products with their channels' weights in 8 bits. What they shared, they go on sharing."""

    def __init__(self) -> None:
        self._grids: dict[tuple[OutputSlot, int], Grid | None] = {}
        self._shared = SharedTensors()

    def grid(self, context: MatchContext[Weighted]) -> Grid | None:
        """The grid of the product's weights, if it can read them in 8 bits."""
        weights = context.inputs[1]
        if not (_is_packable(weights) and _reads_packed_weights(context.layer, context.target)):
            return None
        key = (weights.slot, context.kind.weights_output_axis)
        if key not in self._grids:
            self._grids[key] = _grid_of_channels(weights, key[1])
        return self._grids[key]

    def product(self, context: MatchContext[Weighted], grid: Grid) -> Tensor:
        """The product with the grid's weights."""
        x, weights = context.inputs[:2]

        def constant(name: Hashable, values: Array, rank: int = 0) -> Tensor:
            return self._shared.once((id(grid), name, rank), lambda: x.constant_like(values).with_rank(rank))

        unbiased = dataclasses.replace(context.kind, bias_enabled=False)
        stored = self._shared.once(id(grid), lambda: arithmetic.dequantize(grid.constant(context.builder)))
        rank = context.info.rank
        if grid.factors is None:
            result = context.rebuild(x, stored, *context.inputs[2:])
        elif not context.kind.bias_enabled:
            result = context.rebuild(x, stored) * constant("factors", grid.factors.ravel(), rank)
        else:
            bias = context.inputs[2]
            factors = constant("factors", grid.factors.ravel(), rank)
            scaled_bias = bias.value.ravel() / grid.factors.ravel()
            if np.abs(scaled_bias).max() <= _LARGEST_SCALED_BIAS:
                result = context.rebuild(x, stored, constant(bias.slot, scaled_bias)) * factors
            else:
                result = context.rebuild(x, stored, kind=unbiased) * factors + constant(bias.slot, bias.value, rank)
        if grid.shifts is None:
            return result
        ones = constant("ones", np.ones(replace_at(weights.shape, context.kind.weights_output_axis, 1)))
        return result + x.apply(unbiased, ones) * constant("shifts", grid.shifts.ravel(), rank)


def pack_weights(network: Network, goal: Goal) -> Counter[str]:
    """Store the other weights of a legal network in 8 bits, where that is exact. Returns how often each rule fired."""
    target = goal.target
    packer = _ProductPacker()
    # A table and a product never share a constant, since Optimize overwrites the product's with floats.
    tables: dict[OutputSlot, _Table | None] = {}
    operands: dict[OutputSlot, Tensor | None] = {}

    @rule(layers.Gather)
    def pack_table(context: MatchContext[layers.Gather]) -> Replacement:
        """Look up a table's rows in 8 bits, and the factors of each."""
        table, indices = context.inputs
        if context.kind.axis or table.rank != 2 or not _is_packable(table):
            return None
        if table.slot not in tables:
            grid = grid_by_blocks(table, 0) or _grid_of_channels(table, 0)
            tables[table.slot] = grid and _Table(table, grid)
        packed = tables[table.slot]
        return packed.rows(indices).reshape(context.info.shape) if packed else None

    @rule(layers.FullyConnected, layers.Convolution2d, layers.DepthwiseConvolution2d)
    def pack_product(context: MatchContext[Weighted]) -> Replacement:
        """Dequantize a product's weights as the file is loaded."""
        grid = packer.grid(context)
        return packer.product(context, grid) if grid and grid.shifts is None else None

    @rule(layers.BatchMatMul, layers.ElementwiseBinary, layers.Concat)
    def pack_operand(context: MatchContext[Kind]) -> Replacement:
        """Dequantize any other operand that has one scale as the file is loaded."""
        if target.before(PACKED_PRODUCTS_SINCE) or all(x.has_value for x in context.inputs):
            return None
        for x in filter(_is_packable, context.inputs):
            if x.slot not in operands:
                grid = _plain_grid(x)
                operands[x.slot] = grid and arithmetic.dequantize(grid.constant(context.builder))
        packed = [operands.get(x.slot) for x in context.inputs]
        return (
            context.rebuild(*(new or old for new, old in zip(packed, context.inputs, strict=True)))
            if any(packed)
            else None
        )

    is_needed = any(map(was_quantized, network))
    fired = rewrite(network, [pack_table, pack_product, pack_operand], target) if is_needed else Counter()
    _note_storage(network)
    return fired


class _Table:
    """A table's rows in 8 bits, with the factors and the shifts of each row or of its blocks."""

    def __init__(self, table: Tensor, grid: Grid) -> None:
        height, self._width = table.shape
        self._blocks = grid.counts.shape[1:]
        self._stored = grid.constant(table.builder, grid.counts.reshape(height, -1))
        self._factors, self._shifts = (
            None if each is None else table.constant_like(each.reshape(height, -1))
            for each in (grid.factors, grid.shifts)
        )

    def rows(self, indices: Tensor) -> Tensor:
        """The real values of these rows."""
        is_in_blocks = len(self._blocks) > 1
        if is_in_blocks:
            indices = indices.reshape([-1])

        def look_up(table: Tensor) -> Tensor:
            found = table.apply(layers.Gather(0), indices)
            return found.reshape([indices.size, self._blocks[0], -1]) if is_in_blocks else found

        rows = arithmetic.dequantize(look_up(self._stored))
        if self._factors:
            rows = rows * look_up(self._factors)
        if self._shifts:
            rows = rows + look_up(self._shifts)
        return shaping.along(rows.reshape([indices.size, -1]), 1, slice(self._width)) if is_in_blocks else rows


def _note_storage(network: Network) -> None:
    """Tell how many weights are expanded at load, and how many that were quantized are float in the file."""
    constants = [layer for layer in network if layer.is_constant and layer.output.info.size >= _MIN_WEIGHTS]
    packed = [layer for layer in constants if any(map(is_constant_once_loaded, layer.consumers))]
    if count := sum(layer.output.info.size for layer in packed if layer.output.info.is_scaled):
        network.note(f"{count:,} weights are stored in 8 bits, but computed with in float: Arm NN expands them.")
    if count := sum(layer.output.info.size for layer in constants if was_quantized(layer)):
        network.note(f"{count:,} quantized weights are stored as float32: their layers cannot read them in 8 bits.")
