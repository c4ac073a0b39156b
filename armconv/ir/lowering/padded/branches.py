"""A branch on a computed condition: both sides run, and one is chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import DataType, Layer
from armconv.ir.layers import BinaryOperation
from armconv.ir.lowering import logic, shaping
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.lengths import Lengths
from armconv.ir.lowering.padded.tensor import Padded, bounds_of, data_of, describe, sizes_of, with_sizes
from armconv.ir.lowering.padded.tracking import depends_on_sizes
from armconv.ir.lowering.tensor import Tensor
from armconv.ir.lowering.value_ranges import value_range

T = TypeVar("T")


def either(
    condition: Tensor, if_true: Callable[[], Sequence[Tensor]], if_false: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """The results of the branch that a condition of one element chooses. A constant one lowers only that branch.

    The results must agree in shape, unless the condition tests a size, as that for an empty list does.
    """
    require(condition.size == 1, f"its condition has the shape {list(condition.shape)}, and not one element")
    if condition.has_value:
        return list(if_true() if condition.item() else if_false())
    if condition.dtype is not DataType.Boolean:
        condition = logic.compare(condition, layers.ComparisonOperation.NotEqual, 0)
    results = []
    for a, b in zip(_speculate(condition, if_true), _speculate(logic.logical_not(condition), if_false), strict=True):
        if not (depends_on_sizes(condition) or isinstance(a, Padded) or isinstance(b, Padded)):
            shapes = f"{list(a.shape)} and {list(b.shape)}"
            require(a.shape == b.shape, f"its condition depends on the model's input, and its branches give {shapes}")
        results.append(_choose(condition, a, b))
    return results


def _speculate(is_taken: Tensor, branch: Callable[[], T]) -> T:
    """Lower a branch so that nothing in it can fail where it is not taken."""
    builder = is_taken.builder
    start = len(builder.created)
    with Lengths.of(builder).in_branch(), builder.forgetting():
        results = branch()
    for layer in builder.created[start:]:
        for position, harmless in _harmless_inputs(layer).items():
            slot = layer.inputs[position]
            operand = Tensor(builder, slot.source)
            if not operand.has_value:
                slot.reconnect(logic.select(is_taken.reshape([]), operand, operand.constant_like(harmless)).slot)
    return results


def _harmless_inputs(layer: Layer) -> dict[int, int]:
    """For each input on which a backend can fail, a value on which none does."""
    kind = layer.kind
    if isinstance(kind, layers.Gather):
        bounds = value_range(layer.inputs[1].source)
        return {} if bounds.low >= 0 and bounds.high < layer.input_infos[0].shape[kind.axis] else {1: 0}
    if isinstance(kind, layers.GatherNd | layers.ScatterNd):
        return {1: 0}
    # CpuRef aborts where NaN or an infinity is to become an integer.
    if isinstance(kind, layers.Quantize | layers.Cast):
        return {0: 0} if layer.input_infos[0].dtype.is_float and not layer.output.info.dtype.is_float else {}
    if isinstance(kind, layers.Remainder):
        return {1: 1}
    if not isinstance(kind, layers.ElementwiseBinary):
        return {}
    if kind.operation in (BinaryOperation.Div, BinaryOperation.FloorDiv) and layer.output.info.dtype.is_integer:
        return {1: 1}
    # CpuRef aborts where their result is not finite.
    return {0: 1, 1: 1} if kind.operation in (BinaryOperation.Power, BinaryOperation.SqDiff) else {}


def _choose(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a` if a Boolean tensor of one element holds, and otherwise `b`. Their sizes may differ."""
    shapes = f"[{describe(sizes_of(a))}] and [{describe(sizes_of(b))}]"
    require(data_of(a).rank == data_of(b).rank, f"its branches give tensors of different ranks, {shapes}")
    result_sizes = [sizes.select(condition, *pair) for pair in zip(sizes_of(a), sizes_of(b), strict=True)]
    bounds = bounds_of(result_sizes)
    sides = [data for data in (data_of(a), data_of(b)) if data.size] or [data_of(a)]
    sides = [
        shaping.pad(x, [(0, bound - length) for bound, length in zip(bounds, x.shape, strict=True)]) for x in sides
    ]
    return with_sizes(sides[0] if len(sides) == 1 else logic.select(condition.reshape([]), *sides), result_sizes)
