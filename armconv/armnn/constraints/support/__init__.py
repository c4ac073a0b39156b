"""What the format and each backend turn down. A kind that a backend's tables do not list is refused there."""

from __future__ import annotations

from dataclasses import replace

from armconv.armnn.constraints.constraint import FILE_KINDS, Constraint
from armconv.armnn.constraints.declaring import ABSENT, ACCELERATED, Table, from_table, nearest_entry
from armconv.armnn.constraints.lookup import ConstraintSet
from armconv.armnn.constraints.support import (
    compute_library,
    compute_library_windows,
    cpu_acc,
    cpu_ref,
    file_format,
    gpu_acc,
)


def _unlisted(table: Table, backends: tuple[str, ...]) -> Constraint:
    kinds = tuple(kind for kind in FILE_KINDS if nearest_entry(table, kind) is None)
    return replace(ABSENT, kinds=kinds, backends=backends)


_COMPUTE_LIBRARY: Table = {**compute_library.TABLE, **compute_library_windows.TABLE}

SUPPORT = ConstraintSet(
    [
        *from_table(cpu_ref.TABLE, ("CpuRef",)),
        _unlisted(cpu_ref.TABLE, ("CpuRef",)),
        *from_table(cpu_acc.TABLE, ("CpuAcc",)),
        *from_table(gpu_acc.TABLE, ("GpuAcc",)),
        *from_table(_COMPUTE_LIBRARY, ACCELERATED),
        _unlisted(_COMPUTE_LIBRARY, ACCELERATED),
        *file_format.CONSTRAINTS,
    ]
)
