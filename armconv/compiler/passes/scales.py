"""Moves constant factors and offsets through other layers, into weights that take them for nothing."""

from __future__ import annotations

import dataclasses

import numpy as np

from armconv.compiler.passes.polynomials import as_scalar_affine
from armconv.compiler.passes.rows import has_tied_weights, moves_whole_rows
from armconv.compiler.passes.weights import float32_affine, may_overflow
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Kind, Layer
from armconv.ir.layers import ActivationFunction, BinaryOperation
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, matching, shaping
from armconv.ir.lowering.idioms import LARGE_OFFSET
from armconv.ir.lowering.matching import Affine, data_operands
from armconv.ir.lowering.sensitivity import is_blurred
from armconv.ir.rewrite import MatchContext, Replacement, operand_orders, rule

_MAX_DEPTH = 10
# Enough for shifted windows: two rolls, and the partition.
_MAX_MOVES = 12
# Weights that are scaled by a number within this range stay far from float32's limits.
_MIN_FACTOR, _MAX_FACTOR = 1e-6, 1e6


@rule(layers.ElementwiseBinary, layers.Activation, changes_rounding=True)
def hoist_factor_into_weights(context: MatchContext[Kind]) -> Replacement:
    """Move a factor up through products and rearrangements into weights, as for the scale of attention."""
    affine = float32_affine(context.result)
    if affine is None or affine.scale.size != 1 or affine.shift.any():
        return None
    # Anywhere else, the factor might be multiplied into an offset that cancels most of the other term.
    if not is_blurred(affine.x):
        return None
    x = context.x.at(affine.x)
    factor = affine.scale.item()
    if not _MIN_FACTOR < abs(factor) < _MAX_FACTOR or not _ends_in_weights(x, _MAX_DEPTH):
        return None
    return _scaled(x, factor, _MAX_DEPTH)


def _has_plain_weights(tensor: Tensor) -> bool:
    """Whether it is a product with float constants. Quantized ones would become float if they were scaled."""
    return isinstance(tensor.kind, Weighted) and all(x.layer.is_constant for x in tensor.operands[1:])


def _operands_to_scale(tensor: Tensor, depth: int) -> list[int] | None:
    """The operands that, if each is scaled, scale the tensor alike. All of them end in weights."""
    if tensor.is_shared or not depth:
        return None
    operands = tensor.operands
    kind = tensor.kind
    operation = kind.operation if isinstance(kind, layers.ElementwiseBinary) else None
    if _has_plain_weights(tensor):
        return list(range(1, len(operands))) if all(_ends_in_weights(x, depth - 1) for x in operands[1:]) else None
    if isinstance(kind, layers.BatchMatMul) or operation is BinaryOperation.Mul:
        return next(([index] for index, x in enumerate(operands) if _ends_in_weights(x, depth - 1)), None)
    is_moved = matching.moves_values(kind) and not kind.index_inputs
    if is_moved or operation in (BinaryOperation.Add, BinaryOperation.Sub):
        return list(range(len(operands))) if all(_ends_in_weights(x, depth - 1) for x in operands) else None
    return None


def _ends_in_weights(tensor: Tensor, depth: int) -> bool:
    if tensor.layer.is_constant:
        return not may_overflow(tensor, _MAX_FACTOR)
    return _operands_to_scale(tensor, depth) is not None


def _scaled(tensor: Tensor, factor: float, depth: int) -> Tensor:
    if tensor.layer.is_constant:
        return tensor * factor
    chosen = _operands_to_scale(tensor, depth) or []
    operands = [_scaled(x, factor, depth - 1) if index in chosen else x for index, x in enumerate(tensor.operands)]
    tensor.builder.source = tensor.layer.source or tensor.builder.source
    return tensor.builder.add(tensor.kind, *operands)


def _reads_last_axis(layer: Layer) -> bool:
    """Whether each of its outputs is constant weights times whole rows of its input, with no padding among them."""
    kind = layer.kind
    if not isinstance(kind, layers.FullyConnected | layers.Convolution2d):
        return False
    if not all(producer.is_constant for producer in layer.producers[1:]) or has_tied_weights(layer):
        return False
    # Scaling their columns would take the weights off their steps.
    if matching.was_quantized(layer.producers[1]):
        return False
    if isinstance(kind, layers.FullyConnected):
        return layer.input_infos[0].rank == 2
    return not kind.layout.channels_first and not any(map(any, kind.pads))


def _only_weights_read(layer: Layer) -> bool:
    """Whether they alone read it, after its rows are moved about. Otherwise it would stay, and folding save nothing."""
    reached = [layer]
    for each in reached:
        for reader in each.consumers:
            if not _reads_last_axis(reader) and reader not in reached:
                if not moves_whole_rows(reader) or len(reached) > _MAX_MOVES:
                    return False
                reached.append(reader)
    return all(source.owner in reached for move in reached[1:] for source in data_operands(move))


def _before_moves(x: Tensor) -> Tensor:
    """A tensor that x has rows of."""
    for _ in range(_MAX_MOVES):
        if not moves_whole_rows(x.layer):
            break
        x = x.operands[0]
    return x


def _moved_alike(moved: Tensor, origin: Tensor, x: Tensor) -> Tensor:
    """x after the layers that lead from `origin` to `moved`."""
    if moved.slot is origin.slot:
        return x
    count = len(data_operands(moved.layer))
    operands = [_moved_alike(operand, origin, x) for operand in moved.operands[:count]]
    return x.builder.add(moved.kind, *operands, *moved.operands[count:])


def _affine_of_rows(tensor: Tensor) -> Affine | None:
    """The tensor's layer as a scale and a shift along the last axis, if it is one."""
    affine = float32_affine(tensor)
    if affine is None or any(
        constant.size != (constant.shape or (1,))[-1] for constant in (affine.scale, affine.shift)
    ):
        return None
    return affine


def _is_normalized(x: Tensor) -> bool:
    """Whether x is a Standardize times constants. On other values an offset may cancel digits, and so must stay."""
    while isinstance(x.kind, layers.ElementwiseBinary) and x.kind.operation is BinaryOperation.Mul:
        variable = [operand for operand in x.operands if not operand.has_value]
        if len(variable) != 1:
            return False
        (x,) = variable
    return isinstance(x.kind, layers.Standardize)


@rule(layers.FullyConnected, layers.Convolution2d, changes_rounding=True)
def fold_affine_into_next_weights(context: MatchContext[Weighted]) -> Replacement:
    """Fold a normalization's gamma and beta into the weights after them: W (s * x + t) + b = (W s) x + (W t + b)."""
    rows, weights, *bias = context.inputs
    tensor = _before_moves(rows)
    is_linear = isinstance(tensor.kind, layers.Activation) and tensor.kind.function is ActivationFunction.Linear
    if context.info.dtype is not DataType.Float32 or not (
        is_linear or isinstance(tensor.kind, layers.ElementwiseBinary)
    ):
        return None
    affine = _affine_of_rows(tensor)
    if affine is None or not _is_normalized(tensor.at(affine.x)) or not _only_weights_read(tensor.layer):
        return None
    matrix: Array = np.moveaxis(weights.value, context.kind.weights_output_axis, 0)
    added = (matrix * affine.shift.ravel().astype(np.float64)).reshape(len(matrix), -1).sum(1)
    if added.any():
        bias = [rows.constant_like(added + (bias[0].value.ravel() if bias else 0))]
    if (affine.scale != 1).any():
        weights = rows.constant_like(np.moveaxis(matrix * affine.scale.ravel(), 0, context.kind.weights_output_axis))
        if may_overflow(weights):
            return None
    kind = dataclasses.replace(context.kind, bias_enabled=bool(bias))
    return context.rebuild(_moved_alike(rows, tensor, tensor.at(affine.x)), weights, *bias, kind=kind)


@rule(layers.ElementwiseBinary)
def fold_signs_of_operands(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Move the signs of a Concat's operands into the constant that multiplies it, as in a rotary embedding."""
    if context.kind.operation is not BinaryOperation.Mul or context.info.dtype is not DataType.Float32:
        return None
    for joined, constant in operand_orders(context.inputs):
        concat = joined.single_use_producer(layers.Concat)
        if concat is None or not constant.layer.is_constant:
            continue
        pieces = [as_scalar_affine(piece) for piece in joined.operands]
        if any(piece.shift or abs(piece.slope) != 1 for piece in pieces) or all(piece.slope == 1 for piece in pieces):
            continue
        axis = joined.axis(concat.axis)
        signs = np.repeat([piece.slope for piece in pieces], [piece.shape[axis] for piece in joined.operands])
        if all(piece.x.shape == old.shape for piece, old in zip(pieces, joined.operands, strict=True)):
            factors = constant * signs.reshape(replace_at((1,) * joined.rank, axis, -1))
            return shaping.concat([piece.x for piece in pieces], axis) * factors
    return None


@rule(layers.ElementwiseBinary, changes_rounding=True)
def merge_constant_terms(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Add two tables to each other instead of both to x, as for position embeddings, or attention's bias and mask."""
    if context.kind.operation is not BinaryOperation.Add or context.info.dtype is not DataType.Float32:
        return None
    for inner, second in operand_orders(context.inputs):
        kind = inner.single_use_producer(layers.ElementwiseBinary)
        if kind is None or kind.operation is not BinaryOperation.Add:
            continue
        for x, first in operand_orders(inner.operands):
            if _is_table(first) and _is_table(second):
                return x + (first + second)
    return None


def _is_table(x: Tensor) -> bool:
    """Whether x is a constant of several moderate numbers. A large one may be added to round, and taken off again."""
    return x.layer.is_constant and x.size > 1 and bool(np.abs(x.value).max() < LARGE_OFFSET)


RULES = (hoist_factor_into_weights, fold_affine_into_next_weights, fold_signs_of_operands, merge_constant_terms)
