"""Runs a network on inputs across their ranges, to see how large its tensors get."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from armconv.accuracy.metrics import finite
from armconv.compiler.precision import range_sensitive
from armconv.compiler.precision.observing import activations
from armconv.compiler.precision.predicates import is_compute_heavy
from armconv.frontend.samples import Range, SampleOptions, load_samples
from armconv.ir.graph import Array, Network, OutputSlot, TensorInfo

# The ranges that models usually take pictures in, the widest last.
_PICTURE_RANGES = ((-1, 1), (0, 1), (0, 255))
# A larger result from the last weighted layer shows that the model is not meant for that range.
_LARGEST_LIKELY_RESULT = 4096

_Peaks = dict[OutputSlot, float]


@dataclass(frozen=True)
class Trials:
    """The largest finite magnitude of each tensor, in each run on noise and in all runs, and the inputs' ranges."""

    on_noise: list[_Peaks]
    peaks: _Peaks
    ranges: dict[str, Range]


def run_trials(network: Network) -> Trials:
    """Run on noise, and on both ends of each range throughout, as in a white picture, whose sums noise never reaches.

    A picture of no stated range is tried in each that models usually take.
    """
    stated = network.record.ranges
    floats = [layer for layer in network.inputs if layer.output.info.dtype.is_float]
    pictures = [layer.name for layer in floats if _is_picture(layer.output.info) and layer.name not in stated]
    runs = [_run(network, dict.fromkeys(pictures, bounds), sum(bounds)) for bounds in _PICTURE_RANGES]
    last = next(filter(is_compute_heavy, reversed(network.topological_order())), None)
    if pictures and last and runs[-1][0].get(last.output, 0) > _LARGEST_LIKELY_RESULT:
        runs.pop()
    on_noise = [peaks for peaks, _ in runs]
    ranges = {}
    for layer in floats:
        name = layer.name
        ends = [stated[name].low, stated[name].high] if name in stated else [x for _, seen in runs for x in seen[name]]
        ranges[name] = (min(ends), max(ends))
    at_ends = [_run(network, {name: (ends[side],) * 2 for name, ends in ranges.items()}, 0)[0] for side in (0, 1)]
    peaks = {tensor: max(run[tensor] for run in on_noise + at_ends) for tensor in on_noise[0]}
    return Trials(on_noise, peaks, ranges)


def _run(network: Network, ranges: Mapping[str, Range], seed: int) -> tuple[_Peaks, dict[str, Range]]:
    """The peaks on one random sample, and the whole numbers that each of its inputs lies between."""
    samples = load_samples(network, SampleOptions(seed=seed, input_ranges=ranges))
    peaks = {tensor: range_sensitive.peak(finite(values)) for tensor, values in activations(network, samples)}
    return peaks, {name: _whole_bounds(values) for name, values in samples[0].items()}


def _whole_bounds(values: Array) -> Range:
    return math.floor(float(values.min())), math.ceil(float(values.max()))


def _is_picture(info: TensorInfo) -> bool:
    """Whether it has one or three channels, in NCHW or in NHWC."""
    return info.rank == 4 and (info.shape[1] in (1, 3) or info.shape[3] in (1, 3))
