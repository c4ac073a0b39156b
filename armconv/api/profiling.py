"""armconv.profile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from armconv.api.profiler.device_profile import DeviceProfile, profile_device_run
from armconv.api.profiler.on_device import run_on_device
from armconv.api.profiler.profile import Profile, profile_network
from armconv.api.profiler.timeline import BACKEND
from armconv.api.profiler.trace import chrome_trace
from armconv.api.sources.contents import read_contents
from armconv.api.sources.opening import ModelLike, RunOptions, open_source, split_options
from armconv.armnn.device.options import choose_device
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.targets import DEFAULT_RELEASE, Target
from armconv.frontend.samples import Range, SampleOptions, SampleSources, load_samples
from armconv.ir.runtime.cost import check_affordable

_DEFAULT_INFERENCES = 3
_TIMES_NOTE = "Times are those of armconv's reference runtime (NumPy) on this machine, not of Arm NN on a device."
_COUNTS_NOTE = (
    "The emulator's times mean nothing, so these are exact counts, on one thread. An instruction count sees no cache "
    "miss, and a kernel launch can be short or long."
)


@dataclass(frozen=True)
class ProfileReport(Profile):
    """A model's profile. `samples` says in words which inputs were timed."""

    file: str
    samples: str
    notes: list[str]
    # None unless the real Arm NN ran it.
    device: DeviceProfile | None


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
    **options: Unpack[RunOptions],
) -> ProfileReport:
    """Count and time each layer of a .armnn file, or of any other model as `convert` would write it.

    Each sample is one timed inference on the reference runtime or, with `on`, on the real Arm NN, whose layers are
    then those that its Optimize leaves. `trace` is a file for a Chrome trace.
    """
    goal = Target(target, backend)
    sample_options = SampleOptions(inputs, samples, seed, input_ranges or {}, mean, std, bgr)
    source_options, device_options = split_options(options)
    device = choose_device(device_options, backend, target)
    source = open_source(model, **source_options)
    contents = read_contents(source, goal)
    network = contents.network
    if device is None:
        check_affordable(network, "`armconv inspect` describes it without running it.")
    loaded = load_samples(network, sample_options, _DEFAULT_INFERENCES)
    check_outputs([trace], [*source.files_read, *loaded.files])
    on_device = None
    if device is None:
        measured = profile_network(network, contents.layers, loaded)
        notes = [_TIMES_NOTE]
    else:
        run = run_on_device(device, contents.data, network, loaded)
        measured, on_device = profile_device_run(run, network)
        notes = run.session.warnings if on_device.figure == "time_ms" else [_COUNTS_NOTE]
    if trace is not None:
        write_file(Path(trace), chrome_trace(measured, on_device.title if on_device else BACKEND).encode())
    return ProfileReport(
        **vars(measured), file=source.name, samples=loaded.description, notes=[*network.notes, *notes], device=on_device
    )
