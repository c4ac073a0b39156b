"""Fits the rates of a table of costs to measured layers."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from armconv.api.layer_costs.measuring import Measurement
from armconv.api.profiler.clocks import NANOSECONDS_PER_MILLISECOND, Effort
from armconv.armnn.costs import roofline
from armconv.armnn.costs.keys import Amount, Key
from armconv.armnn.costs.table import GpuEntry, Rates
from armconv.armnn.costs.work import is_direct_on_gpu, work_of

# The error of a layer counts by this power of its cost, as large layers decide what a network takes.
_IMPORTANCE_OF_SIZE = 0.25


def fit_cpu(measurements: Iterable[Measurement], threads: int) -> dict[Key, Rates]:
    """The rates of the busiest thread's work, for each key that was measured."""
    return {
        key: _fit([work_of(layer).busiest(threads) for layer, _ in alike], [_cpu_figure(effort) for _, effort in alike])
        for key, alike in _by_key(measurements).items()
    }


def _cpu_figure(effort: Effort) -> float:
    """The time in nanoseconds or, from the emulator, the busiest thread's instructions."""
    return effort.busiest_thread or NANOSECONDS_PER_MILLISECOND * (effort.time_ms or 0)


def fit_gpu(measurements: Iterable[Measurement]) -> dict[Key, GpuEntry]:
    """The entry for each key that was measured. A direct convolution is priced apart from its class."""
    entries = {}
    for key, alike in _by_key(each for each in measurements if not is_direct_on_gpu(each.layer)).items():
        works = [work_of(layer) for layer, _ in alike]
        amounts = [work.busiest(1) for work in works]
        efforts = [effort for _, effort in alike]
        launches = [(effort.kernel_launches or 0) / work.passes for work, effort in zip(works, efforts, strict=True)]
        entries[key] = GpuEntry(
            launches=round(statistics.mean(launches)),
            time=_fit(amounts, list(map(_gpu_nanoseconds, efforts))),
            arithmetic=_fit(amounts, [(x.gpu_products or 0) / roofline.PRODUCTS_PER_NANOSECOND for x in efforts]),
        )
    return entries


def _gpu_nanoseconds(effort: Effort) -> float:
    if effort.time_ms is None:
        return (effort.gpu_bytes or 0) / roofline.BYTES_PER_NANOSECOND
    return NANOSECONDS_PER_MILLISECOND * effort.time_ms


def _by_key(measurements: Iterable[Measurement]) -> dict[Key, list[Measurement]]:
    groups = defaultdict(list)
    for each in measurements:
        groups[work_of(each.layer).key].append(each)
    return groups


def _fit(amounts: Sequence[Mapping[Amount, float]], figures: Sequence[float]) -> Rates:
    """The rates, none negative, with the least squared relative error. Figures of 0 have none, and are left out."""
    names = list(amounts[0])
    taken = np.array(figures)
    done = np.array([[each[name] for name in names] for each in amounts])[taken > 0]
    taken = taken[taken > 0]
    if not taken.size:
        return {}
    importance = (taken / np.median(taken)) ** _IMPORTANCE_OF_SIZE
    shares = done * (importance / taken)[:, None]
    fits = []
    for length in range(1, len(names) + 1):
        for chosen in itertools.combinations(range(len(names)), length):
            rates = np.linalg.lstsq(shares[:, chosen], importance, rcond=None)[0]
            if rates.min() > 0:
                error = round(float(np.sum((shares[:, chosen] @ rates - importance) ** 2)), 6)
                fits.append((error, {names[i]: float(f"{rate:.3g}") for i, rate in zip(chosen, rates, strict=True)}))
    return min(fits, key=lambda each: each[0])[1]
