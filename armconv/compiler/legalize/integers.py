"""Keeps Signed32 tensors exact in the layers that pass them through float32, which holds them only up to 2**24.

On the real Arm NN, sums, differences, products, Maximum, Minimum, Reshape and Slice are exact on every backend.
CpuRef takes all other layers through float32, CpuAcc its reductions and ArgMinMax, and legalization whatever a
backend lacks. Where the value ranges prove a layer exact all the same, it stays.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from armconv.armnn.precise import integer_division
from armconv.base.errors import ConversionError, require
from armconv.compiler.legalize.queries import is_refused
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, OutputSlot
from armconv.ir.layers import ArgMinMaxFunction, BinaryOperation, ComparisonOperation, ReduceOperation, UnaryOperation
from armconv.ir.lowering import Tensor, arithmetic, halves, indexing, logic, matching, matrices, reduction, shaping
from armconv.ir.lowering.index_ranges import index_range
from armconv.ir.lowering.intervals import MAX_EXACT_INTEGER, ValueRange
from armconv.ir.lowering.value_ranges import value_range
from armconv.ir.rewrite import MatchContext, Replacement, rule

_WAY_OUT = "state the inputs' values with --input-range"
_ALWAYS_EXACT = (
    layers.Output,
    layers.Reshape,
    layers.Reinterpret,
    layers.ElementwiseBinary,
    layers.Cast,
    layers.Shape,
    layers.Rank,
    layers.Fill,
    layers.Merge,
    layers.Switch,
    layers.StandIn,
)
_COMBINE: dict[ReduceOperation, Callable[[Tensor, Tensor], Tensor]] = {
    ReduceOperation.Sum: Tensor.__add__,
    ReduceOperation.Prod: Tensor.__mul__,
    ReduceOperation.Max: arithmetic.maximum,
    ReduceOperation.Min: arithmetic.minimum,
}


def may_lose_bits(layer: Layer, range_of: Callable[[OutputSlot], ValueRange] = value_range) -> bool:
    """Whether the layer may take integers through float32 that it does not hold."""
    data = matching.data_operands(layer)
    if isinstance(layer.kind, _ALWAYS_EXACT) or not data or not data[0].info.is_plain_integer:
        return False
    magnitudes = [range_of(tensor).magnitude for tensor in data]
    if isinstance(layer.kind, layers.Comparison):
        # Rounding keeps a large number beyond every small one.
        return min(magnitudes) >= MAX_EXACT_INTEGER
    if _moves_or_pads(layer.kind) and all(map(_holds_small_indices, layer.outputs)):
        return False
    return max(*magnitudes, *(range_of(tensor).magnitude for tensor in layer.outputs)) > MAX_EXACT_INTEGER


def _moves_or_pads(kind: Kind) -> bool:
    if isinstance(kind, layers.Reduce | layers.Pooling2d | layers.Pooling3d):
        return False
    return kind.selects_values or matching.moves_values(kind) or isinstance(kind, layers.Splitter)


def _holds_small_indices(tensor: OutputSlot) -> bool:
    indices = index_range(tensor)
    return indices is not None and indices.magnitude <= MAX_EXACT_INTEGER


@rule(Kind)
def keep_integers_exact(context: MatchContext[Any]) -> Replacement:
    """Replace a layer that may lose the last bits of integers."""
    kind = context.kind
    if not may_lose_bits(context.layer) or (isinstance(kind, layers.Slice) and not is_refused(context)):
        return None
    match kind:
        case layers.Comparison():
            return _compare(context)
        case layers.Reduce() if kind.operation in _COMBINE:
            return _reduce_in_pairs(context)
        case layers.ArgMinMax():
            return _find_extreme(context)
        case layers.BatchMatMul(adjoint_x=False, adjoint_y=False):
            return reduction.reduce_sum(matrices.products(kind, *context.inputs), [-1], keep_dims=False)
        case layers.ElementwiseUnary(UnaryOperation.Abs):
            return arithmetic.absolute(context.x)
        case layers.ElementwiseUnary(UnaryOperation.Neg):
            return -context.x
        case layers.ScatterNd(input_enabled=True):
            return indexing.spelled_out_scatter_nd(context.x, context.inputs[1], context.inputs[2], kind.function)
    if not _moves_or_pads(kind):
        raise ConversionError(f"its {kind.name} layer would round integers above 2**24; {_WAY_OUT}")
    return _move_halves(context)


def _move_halves(context: MatchContext[Any]) -> list[Tensor]:
    kind = context.kind
    kinds = [kind, kind]
    if isinstance(kind, layers.Pad):
        kinds = [dataclasses.replace(kind, value=float(half)) for half in divmod(int(kind.value), halves.HALF)]
    high_inputs, low_inputs = halves.split_operands(kind, context.inputs)
    highs = context.builder.add_multiple(kinds[0], *high_inputs)
    lows = context.builder.add_multiple(kinds[1], *low_inputs)
    return [halves.join(halves.Halves(high, low)) for high, low in zip(highs, lows, strict=True)]


def _gap(a: Tensor, b: Tensor) -> Tensor:
    """0 where the two are equal, and elsewhere 1 or -1. A difference that wraps or saturates is still not 0."""
    return arithmetic.sign(a - b)


def _compare(context: MatchContext[layers.Comparison]) -> Tensor:
    a, b = context.inputs
    match context.kind.operation:
        case ComparisonOperation.Equal | ComparisonOperation.NotEqual as operation:
            return logic.compare(_gap(a, b), operation, 0)
        case ComparisonOperation.Less:
            return logic.compare(_gap(arithmetic.maximum(a, b), a), ComparisonOperation.NotEqual, 0)
        case ComparisonOperation.Greater:
            return logic.compare(_gap(arithmetic.maximum(a, b), b), ComparisonOperation.NotEqual, 0)
        case ComparisonOperation.LessOrEqual:
            return logic.compare(_gap(arithmetic.maximum(a, b), b), ComparisonOperation.Equal, 0)
        case ComparisonOperation.GreaterOrEqual:
            return logic.compare(_gap(arithmetic.maximum(a, b), a), ComparisonOperation.Equal, 0)


def _reduce_in_pairs(context: MatchContext[layers.Reduce]) -> Tensor:
    """Combine one half of each axis with the other, until one element is left."""
    combine = _COMBINE[context.kind.operation]
    x = context.x
    for axis in context.kind.reduced_axes(x.rank):
        odd_ones = []
        while (half := x.shape[axis] // 2) > 0:
            if x.shape[axis] % 2:
                odd_ones.append(shaping.along(x, axis, slice(-1, None)))
            x = combine(shaping.along(x, axis, slice(half)), shaping.along(x, axis, slice(half, 2 * half)))
        for odd_one in odd_ones:
            x = combine(x, odd_one)
    return x.reshape(context.info.shape)


def _find_extreme(context: MatchContext[layers.ArgMinMax]) -> Tensor:
    """The first element that equals the extreme."""
    kind = context.kind
    extreme = reduction.reduce(context.x, ReduceOperation[kind.function.name], [kind.axis], keep_dims=True)
    differs = arithmetic.square(_gap(context.x, extreme))
    return context.rebuild(differs, kind=dataclasses.replace(kind, function=ArgMinMaxFunction.Min))


@rule(layers.ElementwiseBinary)
def spell_out_integer_arithmetic(context: MatchContext[layers.ElementwiseBinary]) -> Replacement:
    """Replace the FloorDiv, SqDiff and Power of integers, which every backend rounds or lacks."""
    a, b = context.inputs
    if not a.info.is_plain_integer:
        return None
    match context.kind.operation:
        case BinaryOperation.FloorDiv:
            return integer_division.floored_quotient(a, b, context.target)
        case BinaryOperation.SqDiff:
            return arithmetic.square(a - b)
        case BinaryOperation.Power:
            return _power(a, b)
    return None


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    """An integer power, by squaring, with one factor for each bit of the exponent."""
    exponents = value_range(exponent.slot)
    require(exponents.low >= 0, f"it may raise integers to a negative power; {_WAY_OUT}")
    result = base.constant_like(1)
    for _ in range(max(int(exponents.high).bit_length(), 1)):
        bit = arithmetic.floor_mod(exponent, 2)
        result = result * (bit * base + (1 - bit))
        exponent = exponent / 2
        base = arithmetic.square(base)
    return result


@rule(layers.Cast)
def drop_integer_cast(context: MatchContext[layers.Cast]) -> Replacement:
    """Remove a Cast from Signed32 to itself, which CpuRef would round."""
    return context.x if context.x.dtype is DataType.Signed32 and context.x.info == context.info else None


RULES = (spell_out_integer_arithmetic, drop_integer_cast, keep_integers_exact)
