"""Turns readings of a device's clock into costs: time on a board, and counts on the emulator."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armconv.armnn.device.runner import Interval

NANOSECONDS_PER_MILLISECOND = 1e6
_NANOSECONDS_PER_RECORD = 1000
# A record of native/counting_clock.c: instructions, and kernel launches.
_RECORD = np.dtype((np.uint64, 2))


@dataclass(frozen=True)
class Effort:
    """What some work took. A board gives the time, and the emulator the counts."""

    time_ms: float | None = None
    instructions: int | None = None
    kernel_launches: int | None = None


def total_effort(efforts: Iterable[Effort]) -> Effort:
    """The sum of each figure that any of them has."""
    totals: dict[str, float] = {}
    for effort in efforts:
        for name in Effort.__annotations__:
            if (figure := getattr(effort, name)) is not None:
                totals[name] = totals.get(name, 0) + figure
    return Effort(**totals)  # type: ignore[arg-type]


def time_taken(interval: Interval) -> Effort:
    """The effort between two readings of a real clock."""
    return Effort(time_ms=(interval.end - interval.start) / NANOSECONDS_PER_MILLISECOND)


def create_counts_file(path: Path) -> Path:
    """Make the file that the emulator counts in."""
    path.write_bytes(bytes(_RECORD.itemsize))
    return path


class Counts:
    """The counts at each reading of the emulator's clock."""

    def __init__(self, path: Path) -> None:
        self._records = np.fromfile(path, _RECORD)

    def between(self, interval: Interval) -> Effort:
        """The instructions and the kernel launches between two readings."""
        start, end = (self._records[round(reading / _NANOSECONDS_PER_RECORD)] for reading in interval)
        instructions, launches = map(int, end - start)
        return Effort(instructions=instructions, kernel_launches=launches)
