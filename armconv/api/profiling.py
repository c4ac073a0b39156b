"""Profiles a .armnn file, or a source model as `convert` would write it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.api.contents import read_contents
from armconv.api.sources import SourceOptions, open_source
from armconv.files import check_destination, write_file
from armconv.profiler.profile import Profile, profile_network
from armconv.profiler.trace import chrome_trace
from armconv.runtime.cost import check_affordable
from armconv.samples import SampleOptions, load_samples
from armconv.targets import Target

_DEFAULT_INFERENCES = 3
_WHOSE_TIMES = "Times are those of armconv's reference runtime (NumPy) on this machine, not of Arm NN on a device."


@dataclass(frozen=True)
class ProfileReport(Profile):
    file: str
    samples: str
    notes: list[str]


def profile(
    path: Path, target: Target, samples: SampleOptions, trace: Path | None = None, **options: Unpack[SourceOptions]
) -> ProfileReport:
    """Each sample is one timed inference."""
    source = open_source(path, **options)
    if trace:
        check_destination(trace, source.files)
    contents = read_contents(source, target)
    check_affordable(contents.network, "`armconv inspect` describes it without running it.")
    runs = load_samples(contents.network, samples, _DEFAULT_INFERENCES)
    measured = profile_network(contents.network, contents.layers, runs)
    if trace:
        write_file(trace, chrome_trace(measured).encode())
    notes = [*contents.network.notes, _WHOSE_TIMES]
    return ProfileReport(**vars(measured), file=str(source.path), samples=runs.description, notes=notes)
