"""armconv.profile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.files import PathLike, check_outputs, write_file
from armconv.pipeline.contents import read_contents
from armconv.pipeline.sources import ModelLike, SourceOptions, open_source
from armconv.profiler.profile import Profile, profile_network
from armconv.profiler.trace import chrome_trace
from armconv.runtime.cost import check_affordable
from armconv.samples import Range, SampleOptions, SampleSources, load_samples
from armconv.targets import DEFAULT_RELEASE, Target

_DEFAULT_INFERENCES = 3
_TIMES_NOTE = "Times are those of armconv's reference runtime (NumPy) on this machine, not of Arm NN on a device."


@dataclass(frozen=True)
class ProfileReport(Profile):
    """A model's profile. `samples` says in words which inputs were timed."""

    file: str
    samples: str
    notes: list[str]


def profile(
    model: ModelLike,
    *,
    inputs: SampleSources | None = None,
    samples: int | None = None,
    seed: int = 0,
    input_ranges: Mapping[str, Range] | None = None,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    bgr: bool = False,
    target: str = DEFAULT_RELEASE,
    backend: str | None = None,
    trace: PathLike | None = None,
    **options: Unpack[SourceOptions],
) -> ProfileReport:
    """Count and time each layer of a .armnn file, or of any other model as `convert` would write it.

    Each sample is one timed inference on the reference runtime. `trace` is a file for a Chrome trace.
    """
    goal = Target(target, backend)
    sample_options = SampleOptions(inputs, samples, seed, input_ranges or {}, mean, std, bgr)
    source = open_source(model, **options)
    contents = read_contents(source, goal)
    check_affordable(contents.network, "`armconv inspect` describes it without running it.")
    loaded = load_samples(contents.network, sample_options, _DEFAULT_INFERENCES)
    check_outputs([trace], [*source.files_read, *loaded.files])
    measured = profile_network(contents.network, contents.layers, loaded)
    if trace is not None:
        write_file(Path(trace), chrome_trace(measured).encode())
    notes = [*contents.network.notes, _TIMES_NOTE]
    return ProfileReport(**vars(measured), file=source.name, samples=loaded.description, notes=notes)
