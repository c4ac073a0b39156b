"""The tables that come with armconv, and which of their rates hold for a target.

All were measured on the emulator with one thread, by `python -m benchmarks.layer_costs`.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path

from armconv.armnn.costs.keys import Key, TypeClass, WorkClass
from armconv.armnn.costs.table import CostTable, read_table
from armconv.base.targets import DEFAULT_RELEASE, RELEASES, Target

FOLDER = Path(__file__).with_name("tables")
# Every entry, on a Neoverse-N1 and a Mali-G610, with the Compute Library 24.11.
USUAL = FOLDER / "usual.json"
# The products of 8 bits, on a Cortex-A72, which has no dot product.
ARMV8_0 = FOLDER / "armv8.0.json"
# What CpuAcc runs in 20.08, with the Compute Library of that date.
OLD_LIBRARY = FOLDER / "old_library.json"

# The first of Arm's own releases that is known to have today's kernel. Any other class is slow only in 20.08.
_QUICK_SINCE = {
    **dict.fromkeys(WorkClass, RELEASES[1]),
    WorkClass.NEAREST_RESIZE: "21.11",
    WorkClass.BILINEAR_RESIZE: "22.11",
    WorkClass.SLICE: "23.02",
    WorkClass.RESHAPE: "23.11",
    WorkClass.DEPTH_TO_SPACE: "24.02",
    WorkClass.SOFTMAX_OF_COLUMNS: "24.05",
    WorkClass.TRANSPOSE_OF_MATRICES: "24.11",
}

_read = functools.cache(read_table)


def usual_table() -> CostTable:
    """The table that has every entry."""
    return _read(USUAL)


def tables_for(target: Target) -> list[CostTable]:
    """The table for the likeliest board that the target allows, and then those for the others.

    A release comes with the library of its own date, but Debian pairs 23.08 with a later one.
    """
    library = RELEASES[-1] if target.release == DEFAULT_RELEASE else target.release
    is_armv8_0 = target.cpu == "armv8.0"
    boards = [(is_armv8_0, library), (is_armv8_0, target.release), (is_armv8_0, RELEASES[-1])]
    if target.cpu is None:
        boards.append((True, library))
    distinct = dict.fromkeys((lacks_dot_product, _slow_classes(release)) for lacks_dot_product, release in boards)
    return [_table_for(*board) for board in distinct]


def _slow_classes(library: str) -> frozenset[WorkClass]:
    return frozenset(work_class for work_class, since in _QUICK_SINCE.items() if library < since)


@functools.cache
def _table_for(is_armv8_0: bool, slow: frozenset[WorkClass]) -> CostTable:
    cpu = dict(usual_table().cpu)
    cpu |= {key: rates for key, rates in _read(OLD_LIBRARY).cpu.items() if key.work_class in slow}
    if WorkClass.TRANSPOSE_OF_MATRICES in slow:
        # They took the kernel of any other Transpose.
        cpu |= {Key(WorkClass.TRANSPOSE_OF_MATRICES, each): cpu[Key(WorkClass.TRANSPOSE, each)] for each in TypeClass}
    if is_armv8_0:
        cpu |= _read(ARMV8_0).cpu
    return replace(usual_table(), cpu=cpu)
