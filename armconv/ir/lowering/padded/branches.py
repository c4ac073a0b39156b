"""A branch on a size, such as the test for an empty list before suppression: both sides run, and one is chosen."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Layer
from armconv.ir.layers import BinaryOperation
from armconv.ir.lowering import logic, shaping
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.tensor import bounds_of, data_of, describe, sizes_of, with_sizes
from armconv.ir.lowering.tensor import Tensor
from armconv.ir.lowering.value_ranges import value_range

T = TypeVar("T")


def speculate(is_taken: Tensor, branch: Callable[[], T]) -> T:
    """Lower a branch so that nothing in it can fail where it is not taken."""
    builder = is_taken.builder
    start = len(builder.created)
    with builder.forgetting():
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
    if not isinstance(kind, layers.ElementwiseBinary):
        return {}
    if kind.operation in (BinaryOperation.Div, BinaryOperation.FloorDiv) and layer.output.info.dtype.is_integer:
        return {1: 1}
    # CpuRef aborts where their result is not finite.
    return {0: 1, 1: 1} if kind.operation in (BinaryOperation.Power, BinaryOperation.SqDiff) else {}


def choose(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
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
