"""Sums of integers that may outgrow 32 bits, computed on the halves of their terms."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from armconv.base.errors import require
from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, Network
from armconv.ir.layers import BinaryOperation, ReduceOperation, ScatterNdFunction
from armconv.ir.lowering import Tensor, arithmetic, halves, matrices
from armconv.ir.rewrite import MatchContext, Replacement, RewriteRule, rewrite

# Sums of this many halves fit 32 bits.
_MAX_TERMS = 2**15 - 1


def is_sum(layer: Layer) -> bool:
    """Whether the layer adds or subtracts."""
    match layer.kind:
        case layers.ElementwiseBinary(BinaryOperation.Add | BinaryOperation.Sub) | layers.Reduce(ReduceOperation.Sum):
            return True
        case layers.ScatterNd(ScatterNdFunction.Add | ScatterNdFunction.Sub):
            return True
    return isinstance(layer.kind, layers.CumSum | layers.BatchMatMul)


def is_total_for_floats(layer: Layer) -> bool:
    """Whether the layer adds up a tensor, and the result is only cast to float. It then need not fit 32 bits."""
    if not is_sum(layer) or len(layer.inputs) > 1:
        return False
    readers = layer.consumers
    while len(readers) == 1 and isinstance(readers[0].kind, layers.Reshape):
        readers = readers[0].consumers
    return all(isinstance(each.kind, layers.Cast) and each.output.info.dtype is DataType.Float32 for each in readers)


def rewrite_sums(network: Network, wrapping: Collection[Layer], for_floats: Collection[Layer], target: Target) -> None:
    """Make some sums wrap round, where CpuAcc and GpuAcc would saturate, and give others in float at full width."""

    def propose(context: MatchContext[Any]) -> Replacement:
        if context.layer in wrapping:
            return halves.join_wrapping(_sums_of_halves(context.kind, context.inputs, context.info.size))
        return _total_in_float(context, for_floats) if isinstance(context.kind, layers.Cast) else None

    rewrite(network, [RewriteRule("add_halves", (Kind,), propose)], target)


def _total_in_float(cast: MatchContext[layers.Cast], totals: Collection[Layer]) -> Tensor | None:
    total = cast.x
    while isinstance(total.kind, layers.Reshape):
        total = total.operands[0]
    if total.layer not in totals:
        return None
    high, low = map(arithmetic.to_float, halves.carried(_sums_of_halves(total.kind, total.operands, total.size)))
    return (arithmetic.linear(high, halves.HALF) + low).reshape(cast.info.shape)


def _sums_of_halves(kind: Kind, inputs: Sequence[Tensor], result_count: int) -> halves.Halves:
    if isinstance(kind, layers.BatchMatMul):
        inputs = [matrices.products(kind, *inputs)]
        kind = layers.Reduce(ReduceOperation.Sum, (inputs[0].rank - 1,))
    terms = _term_count(kind, inputs, result_count)
    require(terms <= _MAX_TERMS, f"its sum of {terms:,} integers may overflow; state their values with --input-range")
    highs, lows = halves.split_operands(kind, inputs)
    return halves.Halves(inputs[0].builder.add(kind, *highs), inputs[0].builder.add(kind, *lows))


def _term_count(kind: Kind, inputs: Sequence[Tensor], result_count: int) -> int:
    """The most terms in one of the layer's sums."""
    match kind:
        case layers.Reduce():
            return inputs[0].size // result_count
        case layers.CumSum():
            return inputs[0].shape[kind.axis]
        case layers.ScatterNd():
            return 1 + inputs[1].size // inputs[1].shape[-1]
    return len(inputs)
