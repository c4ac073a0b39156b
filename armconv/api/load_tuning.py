"""armconv.tune."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from armconv.api.requests import takes
from armconv.api.requests.tune import TuneRequest
from armconv.api.sources.contents import read_contents
from armconv.api.sources.opening import open_source
from armconv.api.sources.parsing import goal_for
from armconv.api.tuner.search import Search
from armconv.api.tuner.trials import Bench, Trial
from armconv.armnn.device.compatibility import check_load_options, check_release, with_present_backends
from armconv.armnn.device.connecting import describe_device, start_runner
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.options import Emulator, LoadOptions, choose_device
from armconv.base.errors import MismatchError, UsageError
from armconv.base.options.groups import SampleOptions, TargetOptions
from armconv.parsers.formats import detect_format


@dataclass(frozen=True)
class TuningReport:
    """What `tune` tried, in its order, and the quickest way that verified. `folder` is on the device, and keeps it."""

    file: str
    device: DeviceDescription
    samples: str
    trials: list[Trial]
    best: Trial
    folder: str
    notes: list[str]


@takes(TuneRequest)
def tune(request: TuneRequest) -> TuningReport:
    """Find the quickest way to load a .armnn file on a device, and keep it there for sessions and starters.

    A way counts only if its outputs verify on the samples. The load options that are given stay as they are.
    `progress` is called with each trial's name. Raises MismatchError, and keeps nothing, if no way verifies.
    """
    if detect_format(Path(request.file)) != "armnn":
        raise UsageError(f"{request.file} is not a .armnn file; convert it first")
    source = open_source(request.file)
    device = choose_device(request, source.provenance, needs=source.file_target)
    assert device is not None
    description = describe_device(device)
    check_release(device, description)
    check_load_options(request, description)
    with_present_backends(device, description)
    contents = read_contents(source, goal_for(TargetOptions()))
    bench = Bench(device, contents.data, contents.network, SampleOptions.of(request))
    has_state = bool(contents.network.record.states)
    search = Search(bench, description, request, tries_fp16=not request.keep_float32 and not has_state)
    if not search.kept:
        reasons = "".join(f"\n  {trial}: {trial.rejection}" for trial in search.trials)
        raise MismatchError(f"no way to load the file on {description.title} verifies:{reasons}")
    with start_runner(device) as runner:
        folder = runner.keep_tuning(contents.data, "".join(map(_line, search.kept)), search.gpu_tuning)

    best = search.kept[0]
    notes = []
    if isinstance(device.place, Emulator):
        notes.append("The emulator's times mean nothing. Tune on the board itself.")
    if best.options.fp16_turbo and not request.inputs:
        notes.append("Float16 was verified on random inputs. Give real ones with --input, or pass --keep-float32.")
    if has_state and not request.keep_float32 and not request.fp16_turbo:
        notes.append("Float16 was not tried: state carries its errors on, which single calls do not show.")
    return TuningReport(source.name, description, bench.samples.description, search.trials, best, folder, notes)


def _line(trial: Trial) -> str:
    """A way as native/loader/choosing.hpp reads it. Its list ends with the last backend that took a layer."""
    backends = trial.options.backends
    last = max(map(backends.index, trial.layers_by_backend), default=len(backends))
    return LoadOptions.of(trial.options, backends=backends[: last + 1]).as_settings(LoadOptions.declared()) + "\n"
