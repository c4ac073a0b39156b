"""Settles the range of each integer input, and what happens to arithmetic that outgrows 32 bits.

An input lies within the table that it indexes, or else within the range that the user stated. Any other gets the
widest range in which nothing overflows, if that reaches 2**24. Where something overflows even then, int32 arithmetic
wraps round as the source's does, and wider arithmetic is refused, unless its result is only needed as an index or a
float. Integers that are cast from floats count as inputs.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from armconv.base.errors import ConversionError
from armconv.compiler.goal import Goal
from armconv.compiler.integers import wide_sums
from armconv.compiler.legalize.integers import may_lose_bits
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.graph.names import names_a_mask
from armconv.ir.graph.record import InputRange, RangeOrigin
from armconv.ir.graph.walks import with_ancestors, with_descendants
from armconv.ir.layers import BinaryOperation, ReduceOperation
from armconv.ir.lowering.index_ranges import index_range
from armconv.ir.lowering.intervals import MAX_EXACT_INTEGER, ValueRange
from armconv.ir.lowering.matching import has_operation
from armconv.ir.lowering.value_ranges import assume_ranges, real_range, value_range
from armconv.ir.rewrite import blocker

_INT32 = np.iinfo(np.int32)
# The least range that an input is given without being asked.
_LEAST_LIMIT = MAX_EXACT_INTEGER - 1
# Expansions make bounds less tight, and a mask should still need no halves after them.
_MASK_MARGIN = 16
# The largest float32 that fits 32 bits.
_LARGEST_CAST = 2**31 - 128

# For each input or Cast, the magnitude that its values are taken to stay within.
Limits = Mapping[Layer, int]


def settle_integers(network: Network, goal: Goal) -> None:
    """Record the integer inputs' ranges, and make int32 sums wrap. Refuses wider arithmetic that may overflow.

    It goes by the layers' `integer_type`, so it must come before any rewrite. A second call changes nothing.
    """
    order = [layer for layer in network.topological_order() if _has_integers(layer)]
    if not any(layer.integer_type for layer in order):
        return
    assume_ranges(network, _table_ranges(network))
    analysis = _Analysis(order)
    limits = analysis.widest_limits()
    overflowing = analysis.overflows(limits)
    low_bits_suffice = _low_bits_suffice(order)
    wrapping = {layer for layer in overflowing if layer.integer_type == "int32" or layer in low_bits_suffice}
    too_wide = {layer: result for layer, result in overflowing.items() if layer not in wrapping}
    if wrong := {layer: result for layer, result in too_wide.items() if not wide_sums.is_total_for_floats(layer)}:
        raise _refusal(wrong, network)
    _record(network, limits)
    for layer in order:
        layer.integer_type = None
    if overflowing:
        wide_sums.rewrite_sums(network, set(filter(wide_sums.is_sum, wrapping)), too_wide, goal.target)


def _has_integers(layer: Layer) -> bool:
    return any(info.is_plain_integer for info in (*layer.input_infos, *layer.output_infos))


def _table_ranges(network: Network) -> dict[str, InputRange]:
    unknown = [layer for layer in network.inputs if layer.name not in network.record.ranges]
    tables = {layer.name: index_range(layer.output) for layer in unknown}
    return {name: InputRange(each.low, each.high, RangeOrigin.TABLE) for name, each in tables.items() if each}


def _whole_range(low: float, high: float) -> ValueRange:
    return ValueRange(low, high, may_be_nan=False, is_whole=True)


def _holdable(layer: Layer) -> ValueRange:
    """The values that both the source's type and Signed32 hold."""
    limits = np.iinfo(layer.integer_type or "int32")
    return _whole_range(max(limits.min, _INT32.min), min(limits.max, _INT32.max))


def _is_unbounded(layer: Layer) -> bool:
    """Whether the layer brings in integers of which nothing is known."""
    if isinstance(layer.kind, layers.Input):
        return layer.name not in layer.network.record.ranges
    is_from_floats = isinstance(layer.kind, layers.Cast) and layer.input_infos[0].dtype.is_float
    return is_from_floats and bool(layer.integer_type) and value_range(layer.output).magnitude > MAX_EXACT_INTEGER


def _within(layer: Layer, limit: int) -> ValueRange:
    """The values of an unbounded layer, up to this magnitude."""
    holdable = _holdable(layer)
    known = value_range(layer.output)
    return _whole_range(max(holdable.low, known.low, -limit), min(holdable.high, known.high, limit))


def _is_mask(layer: Layer) -> bool:
    in_source = layer.network.record.input_origins.get(layer.name, "")
    return isinstance(layer.kind, layers.Input) and (names_a_mask(layer.name) or names_a_mask(in_source))


class _Analysis:
    """Interval arithmetic on a network's integer layers, for trial limits on the unbounded ones."""

    def __init__(self, order: Sequence[Layer]) -> None:
        self._order = order
        self._unbounded = [layer for layer in order if _is_unbounded(layer)]

    def widest_limits(self) -> Limits:
        """The limits under which nothing overflows that need not. A mask's also keep it within float32."""
        limits = {layer: _LARGEST_CAST if layer.inputs else -_INT32.min for layer in self._unbounded}
        masks = list(filter(_is_mask, self._unbounded))
        others = [layer for layer in self._unbounded if layer not in masks]
        if masks:
            trial = self._narrowed({**limits, **dict.fromkeys(others, _LEAST_LIMIT)}, masks, 1, self._mask_troubles)
            limits |= {mask: trial[mask] for mask in masks}
        return self._narrowed(limits, self._unbounded, _LEAST_LIMIT, self._needless_overflows)

    def _narrowed(
        self, limits: Limits, sources: Sequence[Layer], least: int, troubles: Callable[[Limits], Collection[Layer]]
    ) -> Limits:
        """The limits, with the widest one for these sources that avoids all the troubles that `least` avoids."""

        def capped(chosen: Sequence[Layer], cap: int) -> Limits:
            return {**limits, **{layer: min(limits[layer], cap) for layer in chosen}}

        avoidable = set(troubles(limits)).difference(troubles(capped(sources, least))) if sources else set()
        if not avoidable:
            return limits
        before = _integer_ancestors(avoidable, self._order)
        culprits = [layer for layer in sources if layer in before]
        good, bad = least, -_INT32.min
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if avoidable.isdisjoint(troubles(capped(culprits, middle))) else (good, middle)
        return capped(culprits, good)

    def overflows(self, limits: Limits) -> dict[Layer, ValueRange]:
        """The layers whose results may not fit, each with the range of those."""
        return self._run(limits)[1]

    def _needless_overflows(self, limits: Limits) -> list[Layer]:
        return [layer for layer in self.overflows(limits) if not (layer.integer_type == "int32" and _multiplies(layer))]

    def _mask_troubles(self, limits: Limits) -> list[Layer]:
        ranges, overflows = self._run(limits)

        def with_margin(tensor: OutputSlot) -> ValueRange:
            return _whole_range(0, (ranges.get(tensor) or value_range(tensor)).magnitude * _MASK_MARGIN)

        return [layer for layer in self._order if layer in overflows or may_lose_bits(layer, with_margin)]

    def _run(self, limits: Limits) -> tuple[dict[OutputSlot, ValueRange], dict[Layer, ValueRange]]:
        ranges: dict[OutputSlot, ValueRange] = {}
        overflows: dict[Layer, ValueRange] = {}
        for layer in self._order:
            if layer in limits:
                ranges[layer.output] = _within(layer, limits[layer])
            elif layer.inputs and layer.outputs and layer.output.info.is_plain_integer:
                operands = [ranges.get(slot.source) or value_range(slot.source) for slot in layer.inputs]
                result = real_range(layer, operands) or value_range(layer.output)
                if overflows.keys().isdisjoint(layer.producers):
                    result = _within_table(layer, result)
                holdable = _holdable(layer)
                if not holdable.low <= result.low <= result.high <= holdable.high:
                    if layer.integer_type and _is_arithmetic(layer):
                        overflows[layer] = result
                    result = _whole_range(_INT32.min, _INT32.max)
                ranges |= dict.fromkeys(layer.outputs, result)
        return ranges, overflows


def _within_table(layer: Layer, result: ValueRange) -> ValueRange:
    """The range of an elementwise result, cut to what its table allows. Partial sums may lie outside."""
    table = index_range(layer.output) if isinstance(layer.kind, layers.ElementwiseBinary | layers.CumSum) else None
    if table is None or table.low > result.high or table.high < result.low:
        return result
    return _whole_range(max(result.low, table.low), min(result.high, table.high))


def _integer_ancestors(ends: Collection[Layer], order: Sequence[Layer]) -> set[Layer]:
    found = set(ends)
    for layer in reversed(order):
        if layer in found:
            found.update(slot.source.owner for slot in layer.inputs if slot.source.info.is_plain_integer)
    return found


def _is_arithmetic(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.ElementwiseBinary) or wide_sums.is_sum(layer) or _multiplies(layer)


def _multiplies(layer: Layer) -> bool:
    if isinstance(layer.kind, layers.Reduce):
        return layer.kind.operation is ReduceOperation.Prod
    return has_operation(layer, BinaryOperation.Mul, BinaryOperation.Power)


def _refusal(wrong: Mapping[Layer, ValueRange], network: Network) -> ConversionError:
    """Name the overflows that follow from no earlier one, and the inputs that they depend on."""
    later = with_descendants(reader for layer in wrong for reader in layer.consumers)
    first = [layer for layer in wrong if layer not in later]
    blockers = [blocker(layer, _describe(layer, wrong[layer])) for layer in first]
    before = with_ancestors(first)
    flags = [shlex.quote(f"{layer.name}=LOW,HIGH") for layer in network.inputs if layer in before]
    way_out = " --input-range ".join(["If the inputs are small enough for every result to fit, say so:", *flags])
    return ConversionError(
        "Arm NN computes with 32-bit integers, which may overflow here:", dict.fromkeys(blockers), way_out
    )


def _describe(layer: Layer, result: ValueRange) -> str:
    return f"its {layer.integer_type} result can lie from {result.low:.3g} to {result.high:.3g}"


def _low_bits_suffice(order: Sequence[Layer]) -> set[Layer]:
    """The layers whose results are only added, multiplied and moved on their way to indices, which fit 32 bits."""
    found: set[Layer] = set()
    for layer in reversed(order):
        passes_on = all(reader in found and _keeps_low_bits(reader) for reader in layer.consumers)
        if len(layer.outputs) == 1 and (passes_on or index_range(layer.output)):
            found.add(layer)
    return found


def _keeps_low_bits(layer: Layer) -> bool:
    return wide_sums.is_sum(layer) or has_operation(layer, BinaryOperation.Mul) or layer.kind.copies_bytes


def _record(network: Network, limits: Limits) -> None:
    """Record the range of each input that has less than its type's, and note that of each such Cast."""
    exact = {}
    for layer, limit in limits.items():
        values = _within(layer, limit)
        stated = InputRange(int(values.low), int(values.high), RangeOrigin.EXACT)
        if not layer.inputs:
            if layer.integer_type != "int32" or limit < -_INT32.min:
                exact[layer.name] = stated
        elif _restricts_cast(layer, limit):
            name = layer.source.name if layer.source else layer.name
            network.note(f"{name!r} casts floats to {layer.integer_type}. The file is exact for results {stated}.")
    assume_ranges(network, exact)


def _restricts_cast(cast: Layer, limit: int) -> bool:
    """Whether the source defines the Cast for larger floats that may reach it."""
    if index_range(cast.output) or value_range(cast.inputs[0].source).magnitude <= limit:
        return False
    return limit < _LARGEST_CAST or cast.integer_type != "int32"
