"""Turns the judge's rules for one sample into plain tables, which a starter's self-test applies on the board."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from armconv.accuracy import limits
from armconv.accuracy.differences import ByDetection, ByElement
from armconv.accuracy.judging import Judge
from armconv.accuracy.source_runs import SourceRun
from armconv.accuracy.standards import output_standards
from armconv.ir.graph import Array, Network


@dataclass(frozen=True)
class Part:
    """The limit for the elements of an output that have this `number`. All but `spare` of them must keep it."""

    output: int
    number: int
    absolute: float
    of_peak: float = 0
    of_rms: float = 0
    or_of_rms: float = 0
    spare: int = 0


@dataclass(frozen=True)
class RowList:
    """Outputs that share their rows. Of the rows that must be there in any order, `spare` may be missing."""

    outputs: list[int]
    rows: int
    spare: int


@dataclass
class SelfTest:
    """The tables for one precision. `files` have each element's part, and the bounds of the rows that must be there."""

    parts: list[Part] = field(default_factory=list)
    lists: list[RowList] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    # The outputs of which the sample leaves most open.
    barely_tested: list[str] = field(default_factory=list)


def plan_self_test(network: Network, run: SourceRun, fp16_turbo: bool) -> SelfTest:
    """What a device's outputs for the sample must keep to."""
    floor = limits.precision_of_loading(fp16_turbo)
    precisions = limits.coarsest(network, limits.precision_on_device)
    on_device = {layer.name: max(floor, precisions[layer]) for layer in network.outputs}
    judge = Judge(network, output_standards(network, on_device, network.record.provenance))
    test = SelfTest()
    order = list(on_device)
    for names, comparer in judge.comparers(run, run.outputs):
        if isinstance(comparer, ByDetection):
            firm = _add_list(test, comparer, order)
        else:
            firm = _add_parts(test, comparer, order.index(names[0]))
        if 2 * firm.sum() < firm.size:
            test.barely_tested += names
    return test


def _add_parts(test: SelfTest, comparer: ByElement, output: int) -> Array:
    """Add the parts of an output, and return which of its elements are not open."""
    numbers = np.zeros(comparer.parts[0].members.shape, np.uint8)
    is_open = np.zeros(numbers.shape, bool)
    most_in_a_trial = 0
    for changed in comparer.changes():
        is_open |= changed
        most_in_a_trial = max(most_in_a_trial, int(changed.sum()))
    spare = int(comparer.spare_share * most_in_a_trial)
    for number, part in enumerate(comparer.parts, 1):
        numbers[part.members & ~is_open] = number
        limit = part.limit
        test.parts.append(Part(output, number, limit.absolute, limit.of_peak, limit.of_rms, limit.or_of_rms, spare))
    test.files[f"parts_{output}.bin"] = numbers.tobytes()
    return ~is_open


def _add_list(test: SelfTest, comparer: ByDetection, order: Sequence[str]) -> Array:
    """Add a list of detections, and return which of them are not open."""
    layout = comparer.layout
    firm, most_changed = comparer.firm()
    spare = int(comparer.spare_share * len(firm))
    test.files[f"rows_{len(test.lists)}.bin"] = comparer.bounds()[firm].tobytes()
    outputs = list(map(order.index, layout.widths))
    test.lists.append(RowList(outputs, layout.pictures * layout.rows_per_picture, spare))
    if layout.count is not None:
        output = order.index(layout.count)
        test.parts.append(Part(output, 1, absolute=most_changed + spare))
        test.files[f"parts_{output}.bin"] = bytes([1] * layout.pictures)
    return firm
