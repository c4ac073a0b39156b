"""Runs NCHW models in NHWC, which the Arm backends prefer, and leaves as few transposes as it can.

Each layer that has a layout is wrapped in transposes. The layers between them, which work in any order of axes,
form regions; a region changes its order if that strictly lowers the cost of the transposes at its edge.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from armconv import layers
from armconv.backends.legalize.queries import needs_more_workarounds
from armconv.graph import Kind, Layer, Network, OutputSlot, Shape
from armconv.layers.rules import inverse_permutation
from armconv.lowering import shaping
from armconv.passes.movement import merge_transposes
from armconv.passes.sharing import share_equal_layers
from armconv.rewrite import MatchContext, Replacement, axes, rewrite, rule

_MAX_ROUNDS = 4
_MAX_CANDIDATES = 4


@rule(*axes.WITH_LAYOUT)
def use_channels_last(context: MatchContext[Kind]) -> Replacement:
    transposed_back = axes.in_layout(context, channels_first=False)
    if transposed_back is None or transposed_back.is_constant:
        return transposed_back
    (in_nhwc,) = transposed_back.layer.producers
    return None if needs_more_workarounds(in_nhwc, context.layer, context.target) else transposed_back


def cancel_transposes(network: Network) -> Counter[str]:
    fired: Counter[str] = Counter()
    plan: dict[Layer, Shape] = {}

    @rule(Kind)
    def push_transposes(context: MatchContext[Kind]) -> Replacement:
        if (order := plan.pop(context.layer, None)) is None:
            return None
        count = len(axes.data_slots(context.layer))
        inputs = [x.transpose(order) for x in context.inputs[:count]] + context.inputs[count:]
        return context.rebuild(*inputs, kind=axes.permuted(context.layer, order)).transpose(inverse_permutation(order))

    for _ in range(_MAX_ROUNDS):
        plan.update(_plan(network))
        if not plan:
            break
        fired += rewrite(network, (push_transposes, merge_transposes))
        fired += share_equal_layers(network, layers.Transpose)
    return fired


def _plan(network: Network) -> Iterator[tuple[Layer, Shape]]:
    claimed: set[Layer] = set()
    for region in _regions(network):
        edge = _Edge.of(region)
        # Two regions cannot both count on cancelling the transpose between them.
        if edge.transposes and claimed.isdisjoint(edge.transposes):
            unchanged = tuple(range(region[0].output.info.rank))
            best = min([unchanged, *edge.candidates()], key=edge.cost)
            if best != unchanged:
                claimed.update(edge.transposes)
                yield from ((layer, best) for layer in region)


def _regions(network: Network) -> Iterator[list[Layer]]:
    free = {layer: None for layer in network if axes.works_in_any_order(layer)}
    for seed in list(free):
        if seed in free:
            del free[seed]
            region = [seed]
            for layer in region:
                readers = [slot.owner for slot in layer.output.connections if _carries_data(slot.owner, slot.index)]
                for neighbour in (*(slot.source.owner for slot in axes.data_slots(layer)), *readers):
                    if neighbour in free:
                        del free[neighbour]
                        region.append(neighbour)
            yield region


def _carries_data(layer: Layer, index: int) -> bool:
    return index < len(axes.data_slots(layer))


def _cost(shape: Shape, order: Sequence[int]) -> int:
    return 0 if shaping.keeps_order(shape, order) else math.prod(shape)


def _axes_of(layer: Layer) -> Shape | None:
    return layer.kind.axes if isinstance(layer.kind, layers.Transpose) else None


@dataclasses.dataclass
class _Edge:
    """The tensors that enter and leave a region."""

    # Each entering tensor before any Transpose, the order in which the region sees it, and orders that exist anyway.
    entering: list[tuple[OutputSlot, Shape, set[Shape]]]
    # Each leaving tensor's shape, and the orders in which it is read outside.
    leaving: list[tuple[Shape, set[Shape]]]
    transposes: list[Layer]

    @staticmethod
    def of(region: Sequence[Layer]) -> _Edge:
        inside, edge = set(region), _Edge([], [], [])
        unchanged = tuple(range(region[0].output.info.rank))
        sources = dict.fromkeys(slot.source for layer in region for slot in axes.data_slots(layer))
        for source in sources:
            if source.owner not in inside and not _is_constant(source.owner):
                order = _axes_of(source.owner)
                origin = source.owner.inputs[0].source if order else source
                siblings = [slot.owner for slot in origin.connections]
                kept = {_axes_of(layer) for layer in siblings if not inside.issuperset(layer.consumers)}
                edge.entering.append((origin, order or unchanged, set(filter(None, kept))))
                edge.transposes += [source.owner] if order else []
        for layer in region:
            outside = [
                slot.owner
                for slot in layer.output.connections
                if slot.owner not in inside or not _carries_data(slot.owner, slot.index)
            ]
            edge.leaving += (
                [(layer.output.info.shape, {_axes_of(reader) or unchanged for reader in outside})] if outside else []
            )
            edge.transposes += filter(_axes_of, outside)
        return edge

    def candidates(self) -> list[Shape]:
        orders = [inverse_permutation(order) for _, order, _ in self.entering]
        orders += [order for _, read in self.leaving for order in sorted(read)]
        return [order for order, _ in Counter(orders).most_common(_MAX_CANDIDATES)]

    def cost(self, order: Shape) -> tuple[int, int]:
        """Elements moved, and then Transpose layers, if the region's tensors are transposed by `order`."""
        back, unchanged = inverse_permutation(order), tuple(range(len(order)))
        moves = []
        for origin, seen, kept in self.entering:
            if (needed := tuple(seen[axis] for axis in order)) not in kept:
                moves.append((origin.info.shape, needed))
        for shape, read in self.leaving:
            stored = tuple(shape[axis] for axis in order)
            moves += [(stored, tuple(back[axis] for axis in wanted)) for wanted in read]
        return sum(_cost(*move) for move in moves), sum(needed != unchanged for _, needed in moves)


def _is_constant(layer: Layer) -> bool:
    source = layer.producers[0] if isinstance(layer.kind, layers.Dequantize) else layer
    return isinstance(source.kind, layers.Constant)
