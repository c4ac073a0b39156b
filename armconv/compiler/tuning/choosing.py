"""Builds each of some equal forms of a layer in turn, and keeps the cheapest."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from armconv.armnn.constraints.bugs.rounding import spreads_errors
from armconv.armnn.constraints.registry import breaches
from armconv.armnn.costs.model import CostModel
from armconv.base.frozen import frozen
from armconv.base.targets import Target
from armconv.compiler.legalize.ranks import MAX_KERNEL_RANK
from armconv.ir import layers
from armconv.ir.graph import Kind, Layer, Network
from armconv.ir.layers.convolution import Convolution
from armconv.ir.lowering import Tensor
from armconv.ir.rewrite import MatchContext, Replacement, RewriteRule

# Builds a replacement for the layer at hand.
Form = Callable[[], Tensor]
# The table is no more exact than this, so a smaller saving changes nothing.
WORTHWHILE = 0.9
# The share of the network's cost that the forms of one pass may add on any other board that the file may meet.
_MOST_REGRET = 0.25


@frozen
class Choice:
    """A rewrite rule that goes by costs. Its function takes the cost model after the context."""

    propose: Callable[[MatchContext[Any], CostModel], Replacement]
    kinds: tuple[type[Kind], ...]
    changes_rounding: bool
    is_local: bool

    @property
    def name(self) -> str:
        return self.propose.__name__

    def rule(self, costs: CostModel) -> RewriteRule:
        """The rule that chooses by these costs."""
        rule = RewriteRule(self.name, self.kinds, lambda context: self.propose(context, costs), self.changes_rounding)
        return _skipping_lookalikes(rule) if self.is_local else rule


def choice(
    *kinds: type[Kind], changes_rounding: bool = False, is_local: bool = False
) -> Callable[[Callable[[MatchContext[Any], CostModel], Replacement]], Choice]:
    """Make a Choice of a function, as `rule` makes a rule.

    It `is_local` if it depends only on the layer and its next neighbours. It then skips each layer that looks like one
    it has declined, since a deep model repeats its blocks.
    """
    return lambda propose: Choice(propose, kinds, changes_rounding, is_local)


def cheapest(
    context: MatchContext[Any],
    costs: CostModel,
    forms: Iterable[Form],
    at_most: float = WORTHWHILE,
    instead_of: float | None = None,
) -> Tensor | None:
    """The legal form that saves the most, of those that cost `at_most` this share of what they replace, or None.

    `instead_of` is the cost of what they replace, where the usual estimate will not do. Otherwise a form must also not
    be much worse on the model's `other_boards`.
    """
    network = context.builder.network
    savings = []
    for form in forms:
        context.builder.created = []
        result = form()
        made = _still_read(context.builder.created, result)
        before = instead_of or _cost_of_replaced(context.layer, result, made, costs)
        after = _cost_of_made(context.layer, result, made, costs)
        if after < at_most * before and all(_may_stand_in(layer, context) for layer in made):
            losses = {
                board: _cost_of_made(context.layer, result, made, board)
                - _cost_of_replaced(context.layer, result, made, board)
                for board in (() if instead_of else costs.other_boards)
            }
            savings.append((before - after, form, losses))
        network.remove_unread(context.builder.created)
    context.builder.created = []
    # A convolution's forms let its weights meet zeros that they would not have met.
    if not savings or (isinstance(context.kind, Convolution) and reads_special_constants(context.layer)):
        return None
    regrets = context.builder.once(_Regrets, lambda: _Regrets(network))
    savings.sort(key=lambda saving: -saving[0])
    return next((form() for _, form, losses in savings if regrets.admit(losses)), None)


class _Regrets:
    """What the forms that one pass has taken add to a network's cost on other boards."""

    def __init__(self, network: Network) -> None:
        self._allowed = functools.cache(lambda board: _MOST_REGRET * (board.network_cost(network) or 0))
        self._added: defaultdict[CostModel, float] = defaultdict(float)

    def admit(self, losses: Mapping[CostModel, float]) -> bool:
        """Count a form that loses this much on each board, unless that is too much."""
        if any(loss > 0 and self._added[board] + loss > self._allowed(board) for board, loss in losses.items()):
            return False
        for board, loss in losses.items():
            self._added[board] += loss
        return True


def _may_stand_in(layer: Layer, context: MatchContext[Any]) -> bool:
    """Whether a form may have this layer. Nothing reads the form yet, so the old layer's readers count."""
    return is_legal(layer, context.target) and not spreads_errors(layer, context.layer.output)


def reads_special_constants(layer: Layer) -> bool:
    """Whether a NaN or an infinity is among the constants that the layer reads."""
    constants = [x.kind for x in layer.producers if isinstance(x.kind, layers.Constant)]
    return not all(np.isfinite(constant.value).all() for constant in constants)


def _skipping_lookalikes(rule: RewriteRule) -> RewriteRule:
    def propose(context: MatchContext[Any]) -> Replacement:
        declined: set[object] = context.builder.once(rule.name, set)
        surroundings = _surroundings(context.layer)
        if surroundings in declined:
            return None
        replacement = rule.propose(context)
        if replacement is None:
            declined.add(surroundings)
        return replacement

    return dataclasses.replace(rule, propose=propose)


def _surroundings(layer: Layer) -> object:
    """What a layer's cost depends on. Scales are left out, as each layer has its own."""
    producers = [
        (type(x.kind), x.output.connection_count, *(type(y.kind) for y in x.producers)) for x in layer.producers
    ]
    tensors = [(info.shape, info.dtype, info.is_per_axis) for info in layer.input_infos]
    return layer.kind, tuple(producers), tuple(tensors), tuple(type(reader.kind) for reader in layer.consumers)


def reshaped(x: Tensor, shape: Iterable[int]) -> Tensor:
    """x in this shape, from before any Reshape that made it."""
    return (x.operands[0] if isinstance(x.kind, layers.Reshape) else x).reshape(shape)


def is_legal(layer: Layer, target: Target) -> bool:
    """Whether the target takes the layer as it is, once the late workarounds are done."""
    if layer.output.info.rank > MAX_KERNEL_RANK:
        return False
    return all(violation.constraint.late for _, violation in breaches(layer, target))


def _still_read(created: Sequence[Layer], result: Tensor) -> list[Layer]:
    """Remove what a form built and then did not use, and return the rest."""
    needed = {result.layer}
    for layer in reversed(created):
        if layer in needed:
            needed.update(layer.producers)
        else:
            result.builder.network.remove(layer)
    return [layer for layer in created if layer in needed]


def _cost_of_made(old: Layer, result: Tensor, made: Sequence[Layer], costs: CostModel) -> float:
    return sum(costs.layer_cost(layer, old.consumers if layer is result.layer else layer.consumers) for layer in made)


def _cost_of_replaced(old: Layer, result: Tensor, made: Sequence[Layer], costs: CostModel) -> float:
    """The cost of `old`, and of the layers between it and what the form reads.

    Each reader of a layer bears an equal share of it, so that the first of several that can do without it counts that.
    """
    still_needed = {result.layer, *(producer for layer in made for producer in layer.producers)}
    cost = 0.0
    pending = [(old, 1.0)]
    while pending:
        layer, share = pending.pop()
        cost += share * costs.layer_cost(layer, layer.consumers)
        replaced = [producer for producer in layer.producers if producer not in still_needed]
        pending += [(producer, share / len(producer.consumers)) for producer in replaced]
    return cost
