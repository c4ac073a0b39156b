"""Runs a network on inputs across their ranges, to see how large its tensors get."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from armconv.accuracy.metrics import finite
from armconv.base.errors import ConversionError
from armconv.compiler.precision import range_sensitive
from armconv.compiler.precision.observing import activations
from armconv.compiler.precision.predicates import is_compute_heavy
from armconv.frontend.samples import Range, SampleOptions, Samples, load_samples
from armconv.ir.graph import Array, Layer, Network, OutputSlot, TensorInfo

# The ranges that models usually take pictures in, the widest last.
_PICTURE_RANGES = ((-1, 1), (0, 1), (0, 255))
# A larger result from the last weighted layer shows that the model is not meant for that range.
_LARGEST_LIKELY_RESULT = 4096

_Peaks = dict[OutputSlot, float]
_Ranges = Mapping[str, Range]


@dataclass(frozen=True)
class Trials:
    """The largest finite magnitude of each tensor, in each run on noise and in all runs, and the inputs' ranges."""

    on_noise: list[_Peaks]
    peaks: _Peaks
    ranges: dict[str, Range]


def run_trials(network: Network, own_samples: Samples | None) -> Trials:
    """Run on the user's samples, on noise, and on both ends of each range throughout.

    The last is as a white picture, whose sums noise never reaches. An input of no stated range has that of the samples.
    """
    floats = [layer for layer in network.inputs if layer.output.info.dtype.is_float]
    ranges = {name: (each.low, each.high) for name, each in network.record.ranges.items()}
    if own_samples is None:
        return _trials_in_ranges(network, floats, ranges, {})
    given = [layer.name for layer in floats if layer.name not in (*ranges, *own_samples.random_inputs)]
    shown = _hulls({name: _whole_bounds(feeds[name]) for name in given} for feeds in own_samples)
    peaks = _peaks(network, own_samples)
    try:
        trials = _trials_in_ranges(network, floats, ranges, shown)
    except ConversionError:
        # Samples are also for the models that do not run on noise.
        return Trials([], peaks, ranges | shown)
    return replace(trials, peaks={tensor: max(peak, trials.peaks[tensor]) for tensor, peak in peaks.items()})


def _trials_in_ranges(network: Network, floats: Sequence[Layer], stated: _Ranges, shown: _Ranges) -> Trials:
    """A picture of no known range is tried in each that models usually take."""
    known = {**stated, **shown}
    pictures = [layer.name for layer in floats if _is_picture(layer.output.info) and layer.name not in known]
    runs = [_run(network, {**shown, **dict.fromkeys(pictures, bounds)}, sum(bounds)) for bounds in _PICTURE_RANGES]
    last = next(filter(is_compute_heavy, reversed(network.topological_order())), None)
    if pictures and last and runs[-1][0].get(last.output, 0) > _LARGEST_LIKELY_RESULT:
        runs.pop()
    on_noise = [peaks for peaks, _ in runs]
    drawn = _hulls(seen for _, seen in runs)
    ranges = {layer.name: known.get(layer.name) or drawn[layer.name] for layer in floats}
    at_ends = [_run(network, {name: (ends[side],) * 2 for name, ends in ranges.items()}, 0)[0] for side in (0, 1)]
    peaks = {tensor: max(run[tensor] for run in on_noise + at_ends) for tensor in on_noise[0]}
    return Trials(on_noise, peaks, ranges)


def _run(network: Network, ranges: _Ranges, seed: int) -> tuple[_Peaks, _Ranges]:
    """The peaks on one random sample, and the whole numbers that each of its inputs lies between."""
    samples = load_samples(network, SampleOptions(seed=seed, input_ranges=ranges))
    return _peaks(network, samples), {name: _whole_bounds(values) for name, values in samples[0].items()}


def _peaks(network: Network, samples: Samples) -> _Peaks:
    peaks: _Peaks = {}
    for tensor, values in activations(network, samples):
        peaks[tensor] = max(peaks.get(tensor, 0), range_sensitive.peak(finite(values)))
    return peaks


def _hulls(all_ranges: Iterable[_Ranges]) -> dict[str, Range]:
    """For each input, the range that covers all of its ranges."""
    hulls: dict[str, Range] = {}
    for ranges in all_ranges:
        for name, (low, high) in ranges.items():
            lowest, highest = hulls.get(name, (low, high))
            hulls[name] = min(lowest, low), max(highest, high)
    return hulls


def _whole_bounds(values: Array) -> Range:
    values = finite(values)
    return math.floor(float(values.min())), math.ceil(float(values.max()))


def _is_picture(info: TensorInfo) -> bool:
    """Whether it has one or three channels, in NCHW or in NHWC."""
    return info.rank == 4 and (info.shape[1] in (1, 3) or info.shape[3] in (1, 3))
