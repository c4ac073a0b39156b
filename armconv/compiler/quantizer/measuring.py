"""Runs a quantized file beside its float model, for the report. Nothing is chosen by what is measured here."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from armconv.accuracy.quality import (
    OutputQuality,
    QualityMeter,
    compare,
    find_parts,
    with_reference_outputs,
    worst_snr,
)
from armconv.accuracy.tasks.figures import Comparison, TaskTally
from armconv.base.progress import Progress, track
from armconv.compiler.quantizer.quantization import SAMPLES_FOR_PARTS, Quantizer
from armconv.frontend.samples import Samples
from armconv.ir.graph import Network

# The gain of another file is measured on at most this many of the samples.
_SAMPLES_FOR_GAIN = 16

# It gets each sample's name, and the outputs for it.
Observer = Callable[[str, Comparison], None]


@dataclass(frozen=True)
class Wanted:
    """What the report wants besides the signal-to-noise ratios."""

    tasks: Mapping[str, TaskTally] = field(default_factory=dict)
    observers: Sequence[Observer] = ()


@dataclass(frozen=True)
class Gain:
    """The worst output's signal-to-noise ratio in a file and in another, on the same samples."""

    before_db: float
    after_db: float
    sample_count: int


def measure(
    quantizer: Quantizer,
    samples: Samples,
    networks: Sequence[Network],
    other: Network | None,
    wanted: Wanted,
    progress: Progress,
) -> tuple[list[OutputQuality], Gain | None]:
    """The quality of a file's outputs and then of a detector's candidates, and what the `other` network gains on it.

    `networks` are the file and, for a detector, the same with its candidates as further outputs.
    """
    parts = quantizer.parts
    if not quantizer.calibration_samples:
        cases = with_reference_outputs(quantizer.parsed, samples.evenly_spaced(SAMPLES_FOR_PARTS))
        parts = find_parts(quantizer.parsed, cases)
    meter = QualityMeter(networks[-1], parts, wanted.tasks)
    before = QualityMeter(networks[-1], parts)
    after = QualityMeter(networks[-1], parts)
    for_gain = range(0, samples.count, math.ceil(samples.count / _SAMPLES_FOR_GAIN))
    for index, case in enumerate(with_reference_outputs(quantizer.parsed, track(progress, "measuring", samples))):
        name = samples.names[index]
        comparison = compare(networks[0], case)
        for observe in wanted.observers:
            observe(name, comparison)
        for exposed in networks[1:]:
            further = compare(exposed, case)
            comparison = further._replace(actual={**further.actual, **comparison.actual})
        meter.add(comparison, name)
        if other is not None and index in for_gain:
            before.add(comparison)
            after.add(compare(other, case))
    if other is None:
        return meter.qualities(), None
    before_db, after_db = (worst_snr(quantizer.candidates.judged(each.qualities())) for each in (before, after))
    return meter.qualities(), Gain(before_db, after_db, len(for_gain))
