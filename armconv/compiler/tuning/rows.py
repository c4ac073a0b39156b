"""Keeps tensors in the rank that their readers want, since before 24.02 each Reshape is a launch on GpuAcc.

Many layers treat each row of the last axis by itself, and so work whatever shape the rows are arranged in. Such layers
form regions, and a region takes the arrangement that makes it and its Reshapes cheapest. A FullyConnected takes four
axes as a 1x1 convolution.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from armconv.armnn import optimize_model
from armconv.armnn.costs.keys import WorkClass
from armconv.armnn.costs.model import CostModel
from armconv.armnn.costs.work import work_of
from armconv.compiler.goal import Goal
from armconv.compiler.legalize.ranks import MAX_KERNEL_RANK
from armconv.compiler.passes import identities
from armconv.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from armconv.compiler.passes.rows import computes_row_by_row, has_tied_weights, row_sources
from armconv.compiler.tuning.choosing import is_legal
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, Network, OutputSlot, Shape
from armconv.ir.graph.walks import adjacent, connected_groups
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.lowering import Tensor
from armconv.ir.rewrite import MatchContext, Replacement, cleanup, rewrite, rule

_MAX_CANDIDATES = 4


def choose_row_shapes(network: Network, goal: Goal) -> Counter[str]:
    """Rearrange the rows of each region where that saves launches. On CpuAcc alone, Reshapes are free already."""
    target = goal.target
    if "GpuAcc" not in goal.costs.backends:
        return Counter()
    arrangements: dict[Layer, Shape] = {}
    for region in _regions(network):
        arrangement = _best_arrangement(region, goal.costs)
        if arrangement is not None:
            arrangements.update((layer, arrangement) for layer in region if not isinstance(layer.kind, layers.Reshape))

    @rule(Kind)
    def rearrange_rows(context: MatchContext[Kind]) -> Replacement:
        """Wrap a layer in the Reshapes to and from its region's arrangement. Those within the region cancel."""
        arrangement = arrangements.pop(context.layer, None)
        if arrangement is None or arrangement == context.info.shape[:-1]:
            return None
        result = _rearranged(context, arrangement)
        if not is_legal(result.layer, target):
            return None
        if context.layer.holds.axes is None:
            # The Reshape may cancel. If it held the tensor, the check could then not compare here.
            context.layer.hand_over_to(result.layer)
        return result.reshape(context.info.shape)

    if not arrangements:
        return Counter()
    fired = rewrite(network, (rearrange_rows, cleanup.merge_reshapes, identities.drop_identity), target)
    return fired + eliminate_common_subexpressions(network, layers.Reshape)


def _is_single_row(tensor: OutputSlot) -> bool:
    return math.prod(tensor.info.shape[:-1]) == 1


def _works_on_rows(layer: Layer) -> bool:
    if not layer.inputs or len(layer.outputs) != 1 or layer.output.info.dtype is DataType.Boolean:
        return False
    kind = layer.kind
    result = layer.output.info
    last_axis = result.rank - 1
    if any(tensor.info.is_per_axis or tensor.info.dtype is DataType.Boolean for tensor in row_sources(layer)):
        return False
    if isinstance(kind, layers.Reshape):
        return result.shape[-1] == layer.input_infos[0].shape[-1]
    if not all(
        x.info.rank == result.rank and (x.info.shape[:-1] == result.shape[:-1] or _is_single_row(x))
        for x in row_sources(layer)
    ):
        return False
    match kind:
        case layers.FullyConnected():
            return all(producer.is_constant for producer in layer.producers[1:]) and not has_tied_weights(layer)
        case layers.Slice():
            return layer.input_infos[0].shape[:-1] == result.shape[:-1]
        case layers.Concat(axis):
            return bool(axis % result.rank == last_axis)
    return computes_row_by_row(layer)


def _row_count(tensor: OutputSlot) -> int:
    return math.prod(tensor.info.shape[:-1])


def _regions(network: Network) -> Iterator[list[Layer]]:
    """The connected groups of layers that work on rows, and have equally many."""
    members = dict.fromkeys(filter(_works_on_rows, network))

    def neighbours(layer: Layer) -> list[Layer]:
        count = _row_count(layer.output)
        return [each for each in adjacent(layer) if each in members and _row_count(each.output) == count]

    return connected_groups(reversed(members), neighbours)


def _best_arrangement(region: Sequence[Layer], costs: CostModel) -> Shape | None:
    """The shape of all axes but the last that takes the fewest launches, if that is fewer than now."""
    inside = set(region)
    count = _row_count(region[0].output)
    sources = dict.fromkeys(x for layer in region for x in row_sources(layer) if x.owner not in inside)
    entries = [x for x in sources if not x.owner.is_constant and _row_count(x) == count]
    exits = [x.output for x in region if not inside.issuperset(x.consumers)]
    # A Reshape outside takes any shape.
    fixed = [x.info.shape[:-1] for x in entries if not isinstance(x.owner.kind, layers.Reshape)]
    fixed += [x.info.shape[:-1] for x in exits if not _only_reshaped_outside(x, inside)]
    products = [work_of(layer) for layer in region if isinstance(layer.kind, layers.FullyConnected)]
    as_they_are = sum(map(costs.kernel_launches, products))
    as_convolutions = sum(
        costs.kernel_launches(work._replace(work_class=WorkClass.CONVOLUTION_1X1)) for work in products
    )

    per_reshape = 0 if optimize_model.removes_reshapes("GpuAcc", costs.target.release) else 1

    def launches(arrangement: Shape) -> float:
        reshapes = sum(shape != arrangement for shape in fixed)
        return per_reshape * reshapes + (as_they_are if len(arrangement) == 1 else as_convolutions)

    usual = [shape for shape, _ in Counter(fixed).most_common(_MAX_CANDIDATES)]
    candidates = [shape for shape in (*usual, (count,), (1, 1, count)) if len(shape) < MAX_KERNEL_RANK]
    best = min((shape for shape in candidates if len(shape) in (1, 3) or not products), key=launches)
    now = as_they_are + per_reshape * sum(isinstance(layer.kind, layers.Reshape) for layer in region)
    return best if launches(best) < now else None


def _only_reshaped_outside(tensor: OutputSlot, inside: set[Layer]) -> bool:
    return all(slot.owner in inside or isinstance(slot.owner.kind, layers.Reshape) for slot in tensor.connections)


def _rearranged(context: MatchContext[Any], arrangement: Shape) -> Tensor:
    kind = context.kind
    rank = len(arrangement) + 1
    count = math.prod(arrangement)

    def rearrange(x: Tensor) -> Tensor:
        return x.reshape([*(arrangement if _row_count(x.slot) == count else [1] * len(arrangement)), x.shape[-1]])

    if isinstance(kind, layers.FullyConnected):
        x, weights, *bias = context.inputs
        rows = weights.move_axis(kind.weights_output_axis, 0)
        filters = rows.reshape([rows.shape[0], 1, 1, -1])
        return context.rebuild(rearrange(x), filters, *bias, kind=layers.Convolution2d(kind.bias_enabled))
    if isinstance(kind, layers.Slice):
        kind = layers.Slice((*[0] * len(arrangement), kind.begin[-1]), (*arrangement, context.info.shape[-1]))
    elif isinstance(kind, SoftmaxFamily | layers.Concat):
        kind = dataclasses.replace(kind, axis=rank - 1)
    elif isinstance(kind, layers.Reduce):
        kind = dataclasses.replace(kind, axes=(rank - 1,))
    return context.rebuild(*map(rearrange, context.inputs), kind=kind)
