"""Turns readings of a device's clock into costs: time on a board, and counts on the emulator."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armconv.armnn.costs import roofline
from armconv.armnn.device.runner import Interval

NANOSECONDS_PER_MILLISECOND = 1e6
_NANOSECONDS_PER_RECORD = 1000
# A record of native/counting_clock.c has a slot for each thread. The GPU is counted in the first.
_SLOT = np.dtype(
    {"names": ["instructions", "launches", "bytes", "products"], "formats": [np.int64] * 4, "itemsize": 64}
)
# The runner's own, which do not compute.
_IDLE_THREADS = 3


@dataclass(frozen=True)
class Effort:
    """What some work took. A board gives the time, and the emulator the counts."""

    time_ms: float | None = None
    instructions: int | None = None
    kernel_launches: int | None = None
    # The instructions of the thread that has the most.
    busiest_thread: int | None = None
    # What the GPU's kernels read and write, and their multiply-accumulates, as those of float32 that take as long.
    gpu_bytes: int | None = None
    gpu_products: int | None = None
    # The time of these kernels on an RK3588, by the rate that binds each, and that of their launches.
    roofline_ms: float | None = None


def total_effort(efforts: Iterable[Effort]) -> Effort:
    """The sum of each figure that any of them has."""
    totals: dict[str, float] = {}
    for effort in efforts:
        for name in Effort.__annotations__:
            if (figure := getattr(effort, name)) is not None:
                totals[name] = totals.get(name, 0) + figure
    return Effort(**totals)  # type: ignore[arg-type]


def median_effort(efforts: Sequence[Effort]) -> Effort:
    """The lower median of each figure, so that a count stays a whole number."""
    figures = {name: [getattr(effort, name) for effort in efforts] for name in Effort.__annotations__}
    return Effort(**{name: statistics.median_low(values) for name, values in figures.items() if values[0] is not None})


def time_taken(interval: Interval) -> Effort:
    """The effort between two readings of a real clock."""
    return Effort(time_ms=(interval.end - interval.start) / NANOSECONDS_PER_MILLISECOND)


def _slot_count(threads: int) -> int:
    return 1 if threads == 1 else threads + _IDLE_THREADS


def create_counts_file(path: Path, threads: int = 1) -> Path:
    """Make the file that the emulator counts in."""
    path.write_bytes(bytes(_SLOT.itemsize * _slot_count(threads)))
    return path


class Counts:
    """The counts at each reading of the emulator's clock."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        self._records = np.fromfile(path, _SLOT).reshape(-1, _slot_count(threads))

    def between(self, interval: Interval) -> Effort:
        """The counts between two readings."""
        start, end = (round(reading / _NANOSECONDS_PER_RECORD) for reading in interval)
        by_thread = self._records[end]["instructions"] - self._records[start]["instructions"]
        # Each launch has a record of its own.
        gpu = self._records[start : end + 1, 0]
        launches, moved, products = (np.diff(gpu[name]) for name in ("launches", "bytes", "products"))
        running = np.maximum(moved / roofline.BYTES_PER_NANOSECOND, products / roofline.PRODUCTS_PER_NANOSECOND)
        nanoseconds = running.sum() + launches.sum() * roofline.NANOSECONDS_PER_LAUNCH
        return Effort(
            instructions=int(by_thread.sum()),
            kernel_launches=int(launches.sum()),
            busiest_thread=int(by_thread.max()),
            gpu_bytes=int(moved.sum()),
            gpu_products=int(products.sum()),
            roofline_ms=float(nanoseconds / NANOSECONDS_PER_MILLISECOND),
        )
