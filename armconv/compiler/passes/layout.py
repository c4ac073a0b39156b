"""Runs NCHW models in NHWC, which the Arm backends prefer, and leaves as few transposes as it can.

Each layer that has a layout is wrapped in transposes. The layers between them, which work in any order of axes,
form regions; a region changes its order if that strictly lowers the cost of the transposes at its boundary.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from armconv.base.targets import Target
from armconv.compiler.legalize.queries import needs_more_workarounds
from armconv.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from armconv.ir import layers
from armconv.ir.graph import InputSlot, Kind, Layer, Network, OutputSlot, Shape
from armconv.ir.graph.walks import connected_groups
from armconv.ir.layers.rules import inverse_permutation
from armconv.ir.lowering import Tensor, shaping
from armconv.ir.rewrite import MatchContext, Replacement, axes, rewrite, rule
from armconv.ir.rewrite.cleanup import merge_transposes

_MAX_ROUNDS = 4
_MAX_CANDIDATES = 4


@rule(*axes.WITH_LAYOUT)
def use_channels_last(context: MatchContext[Kind]) -> Replacement:
    """Replace an NCHW layer with the NHWC layer between two Transposes, unless that needs more workarounds."""
    transposed_back = axes.in_layout(context, channels_first=False)
    if transposed_back is None or transposed_back.has_value:
        return transposed_back
    (in_nhwc,) = transposed_back.layer.producers
    return None if needs_more_workarounds(in_nhwc, context.layer, context.target) else transposed_back


def cancel_transposes(network: Network, target: Target) -> Counter[str]:
    """Give each region the order of axes that makes the transposes at its boundary cheapest."""
    fired: Counter[str] = Counter()
    new_orders: dict[Layer, Shape] = {}

    @rule(Kind)
    def push_transposes(context: MatchContext[Kind]) -> Replacement:
        """Wrap a layer in the Transposes to and from its region's new order. Those within the region cancel."""
        order = new_orders.pop(context.layer, None)
        if order is None:
            return None
        data_count = len(axes.data_slots(context.layer))
        data = [_transposed(x, order) for x in context.inputs[:data_count]]
        result = context.rebuild(*data, *context.inputs[data_count:], kind=axes.permuted(context.layer, order))
        return result.transpose(inverse_permutation(order))

    for _ in range(_MAX_ROUNDS):
        new_orders.update(_better_orders(network))
        if not new_orders:
            break
        fired += rewrite(network, (push_transposes, merge_transposes), target)
        fired += eliminate_common_subexpressions(network, layers.Transpose)
    return fired


def _transposed(x: Tensor, order: Shape) -> Tensor:
    """x in this order of axes, from before any Transpose that made it."""
    if isinstance(x.kind, layers.Transpose):
        return x.operands[0].transpose([x.kind.axes[axis] for axis in order])
    return x.transpose(order)


def _better_orders(network: Network) -> Iterator[tuple[Layer, Shape]]:
    """Each layer whose region has a cheaper order of axes, with that order."""
    claimed: set[Layer] = set()
    for region in connected_groups(filter(axes.works_in_any_order, network), _data_neighbours):
        boundary = _Boundary(region)
        # Two regions cannot both count on cancelling the transpose between them.
        if not boundary.transposes or not claimed.isdisjoint(boundary.transposes):
            continue
        best = min([boundary.identity, *boundary.candidate_orders()], key=boundary.cost)
        if best != boundary.identity:
            claimed.update(boundary.transposes)
            yield from ((layer, best) for layer in region)


def _data_neighbours(layer: Layer) -> list[Layer]:
    producers = [slot.source.owner for slot in axes.data_slots(layer)]
    readers = [slot.owner for slot in layer.output.connections if _reads_data(slot)]
    return producers + readers


def _reads_data(slot: InputSlot) -> bool:
    return slot.index < len(axes.data_slots(slot.owner))


def _elements_moved(shape: Shape, order: Sequence[int]) -> int:
    return 0 if shaping.keeps_order(shape, order) else math.prod(shape)


def _transpose_axes(layer: Layer) -> Shape | None:
    return layer.kind.axes if isinstance(layer.kind, layers.Transpose) else None


def _is_weights(layer: Layer) -> bool:
    """Whether the layer gives a constant, which can be transposed at no cost."""
    source = layer.producers[0] if isinstance(layer.kind, layers.Dequantize) else layer
    return source.is_constant


class _Entry(NamedTuple):
    """A tensor that enters a region."""

    # The shape before any Transpose.
    shape: Shape
    # The order in which the region reads it.
    order: Shape
    # The orders that other readers need it in, which therefore cost nothing.
    free_orders: set[Shape]


class _Exit(NamedTuple):
    """A tensor that leaves a region, and the orders in which it is read outside."""

    shape: Shape
    orders: set[Shape]


class _Boundary:
    """The tensors that enter and leave a region, and the Transposes on them."""

    def __init__(self, region: Sequence[Layer]) -> None:
        self.identity = tuple(range(region[0].output.info.rank))
        self.transposes: list[Layer] = []
        self._inside = set(region)
        self._entries: list[_Entry] = []
        self._exits: list[_Exit] = []
        for tensor in dict.fromkeys(slot.source for layer in region for slot in axes.data_slots(layer)):
            if tensor.owner not in self._inside and not _is_weights(tensor.owner):
                self._add_entry(tensor)
        for layer in region:
            self._add_exit(layer.output)

    def _add_entry(self, tensor: OutputSlot) -> None:
        order = _transpose_axes(tensor.owner)
        if order:
            self.transposes.append(tensor.owner)
            tensor = tensor.owner.inputs[0].source
        readers = [slot.owner for slot in tensor.connections]
        needed_outside = [_transpose_axes(layer) for layer in readers if not self._inside.issuperset(layer.consumers)]
        self._entries.append(_Entry(tensor.info.shape, order or self.identity, set(filter(None, needed_outside))))

    def _add_exit(self, tensor: OutputSlot) -> None:
        readers = [slot.owner for slot in tensor.connections if slot.owner not in self._inside or not _reads_data(slot)]
        if readers:
            self.transposes += filter(_transpose_axes, readers)
            orders = {_transpose_axes(reader) or self.identity for reader in readers}
            self._exits.append(_Exit(tensor.info.shape, orders))

    def candidate_orders(self) -> list[Shape]:
        """The orders that would cancel the most Transposes."""
        orders = [inverse_permutation(entry.order) for entry in self._entries]
        orders += [order for leaving in self._exits for order in sorted(leaving.orders)]
        return [order for order, _ in Counter(orders).most_common(_MAX_CANDIDATES)]

    def cost(self, order: Shape) -> tuple[int, int]:
        """The elements moved, and the number of Transposes, if the region's tensors are transposed by `order`."""
        inverse = inverse_permutation(order)
        transposes = []
        for entry in self._entries:
            needed = tuple(entry.order[axis] for axis in order)
            if needed not in entry.free_orders:
                transposes.append((entry.shape, needed))
        for leaving in self._exits:
            shape = tuple(leaving.shape[axis] for axis in order)
            transposes += [(shape, tuple(inverse[axis] for axis in wanted)) for wanted in leaving.orders]
        elements = sum(_elements_moved(shape, needed) for shape, needed in transposes)
        return elements, sum(needed != self.identity for _, needed in transposes)
