"""Finds, in a few runs, the layers that cause the most of an error for what they would cost in float32.

Independent errors add up in their squares, which are called losses here. A run measures the loss of a whole group of
layers. The runs are spent on halving the groups that would be kept, so that their harmless halves need not be.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from armconv.compiler.float16.simulation import has_long_sum
from armconv.compiler.precision.predicates import is_compute_heavy, only_moves
from armconv.ir.graph import Layer
from armconv.ir.runtime.cost import multiply_accumulates, weight_bytes

# A product or another sum, with the cheap layers after it. They are kept together, which saves Casts.
Unit = tuple[Layer, ...]


@dataclass(frozen=True)
class _Group:
    units: Sequence[Unit]
    cost: float
    loss: float


def most_useful(
    order: Sequence[Layer], loss_of: Callable[[set[Layer]], float], share_left: float, halvings: int
) -> list[Unit]:
    """Some of these layers, without which only `share_left` of the loss is left, the most useful first.

    `order` is topological. `loss_of` measures the loss with only some layers in float16, at most twice for a halving.
    """
    units = _units(order)
    costs = _costs(units)

    def grouped(members: Sequence[Unit], loss: float | None = None) -> _Group:
        if loss is None:
            loss = loss_of({layer for unit in members for layer in unit})
        return _Group(members, sum(costs[unit] for unit in members), loss)

    def halved(group: _Group) -> list[_Group]:
        middle = len(group.units) // 2
        later = grouped(group.units[middle:])
        # The rest needs no run of its own, unless it is so small that the error of the difference would swamp it.
        return [grouped(group.units[:middle], group.loss - later.loss if 2 * later.loss < group.loss else None), later]

    # Sums without weights, as in attention, cost little and may lose much. Among the others they would not show.
    with_weights = [unit for unit in units if weight_bytes(unit[:1])]
    without_weights = [unit for unit in units if not weight_bytes(unit[:1])]
    groups = list(map(grouped, filter(None, (with_weights, without_weights))))
    for _ in range(halvings):
        divisible = [group for group in _enough(groups, share_left) if len(group.units) > 1]
        if not divisible:
            break
        dearest = max(divisible, key=lambda group: group.cost)
        groups.remove(dearest)
        groups += halved(dearest)
    return [unit for group in _enough(groups, share_left) for unit in group.units]


def _units(order: Sequence[Layer]) -> list[Unit]:
    """The layers that round, in units. Those that only move values are left to follow their neighbours."""
    rounding = [layer for layer in order if is_compute_heavy(layer) or not only_moves(layer)] or order
    units: list[list[Layer]] = []
    for layer in rounding:
        if not units or is_compute_heavy(layer) or has_long_sum(layer):
            units.append([])
        units[-1].append(layer)
    return list(map(tuple, units)) if len(units) > 1 else [(layer,) for layer in rounding]


def _costs(units: Sequence[Unit]) -> dict[Unit, float]:
    """What float32 would cost for each unit: its share of the weights, plus its share of the work."""
    costs = dict.fromkeys(units, 0.0)
    for amounts in (list(map(weight_bytes, units)), list(map(_work, units))):
        total = sum(amounts) or 1
        for unit, amount in zip(units, amounts, strict=True):
            costs[unit] += amount / total
    return costs


def _work(unit: Unit) -> int:
    return sum(multiply_accumulates(layer) + layer.output_infos[0].size for layer in unit)


def _enough(groups: Sequence[_Group], share_left: float) -> list[_Group]:
    """The groups with the most loss for their cost, until the others have only this share of it. At least one."""
    ranked = sorted(groups, key=lambda group: group.loss / group.cost, reverse=True)
    allowed = share_left * sum(group.loss for group in groups)
    count = 1
    while sum(group.loss for group in ranked[count:]) > allowed:
        count += 1
    # A dear last group may make some of those before it needless.
    chosen = ranked[:count]
    spare = allowed - sum(group.loss for group in ranked[count:])
    for group in reversed(chosen[:-1]):
        if group.loss <= spare:
            spare -= group.loss
            chosen.remove(group)
    return chosen
