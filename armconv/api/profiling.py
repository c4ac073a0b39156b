"""armconv.profile."""

from __future__ import annotations

from dataclasses import dataclass

from armconv.api.profiler.device_profile import DeviceProfile, profile_device_run
from armconv.api.profiler.on_device import run_on_device
from armconv.api.profiler.profile import Profile, profile_network
from armconv.api.profiler.timeline import BACKEND
from armconv.api.profiler.trace import chrome_trace
from armconv.api.requests import takes
from armconv.api.requests.profile import ProfileRequest
from armconv.api.sources.contents import ON_A_CONVERTED_FILE, read_contents
from armconv.api.sources.opening import open_source
from armconv.api.sources.parsing import goal_for
from armconv.armnn.device.options import choose_device
from armconv.base.files import as_paths, check_outputs, write_file
from armconv.base.options.groups import TargetOptions
from armconv.frontend.samples import load_samples
from armconv.ir.runtime.cost import check_affordable

_DEFAULT_INFERENCES = 3
_TIMES_NOTE = "Times are those of armconv's reference runtime (NumPy) on this machine, not of Arm NN on a device."
_COUNTS_NOTE = (
    "The emulator's times mean nothing, so these are counts. An instruction count sees no cache miss, and the "
    "roofline is the least time that an RK3588's published rates allow."
)


@dataclass(frozen=True)
class ProfileReport(Profile):
    """A model's profile. `samples` says in words which inputs were timed."""

    file: str
    samples: str
    notes: list[str]
    # None unless the real Arm NN ran it.
    device: DeviceProfile | None


@takes(ProfileRequest)
def profile(request: ProfileRequest) -> ProfileReport:
    """Count and time each layer of a .armnn file, or of any other model as `convert` would write it.

    Each sample is one timed inference on the reference runtime or, with `on`, on the real Arm NN, whose layers are
    then those that its Optimize leaves. `trace` is a file for a Chrome trace.
    """
    source = open_source(request.model, request)
    if source.armnn_file:
        # These two also choose what a device runs it with.
        for_device = () if request.on else ("target", "backend")
        for_conversion = ("optimize", "optimize_for", "costs", "fp16", "cpu", "rename", "state", "embed_preprocessing")
        request.refuse([*for_conversion, *for_device], ON_A_CONVERTED_FILE)
    made_for = TargetOptions.of(source.provenance, request)
    device = choose_device(request, made_for, needs=source.file_target if source.armnn_file else made_for.target)
    contents = read_contents(source, goal_for(request, source.provenance))
    trace = request.trace
    network = contents.network
    if device is None:
        check_affordable(network, "`armconv inspect` describes it without running it.")
    loaded = load_samples(network, request, _DEFAULT_INFERENCES)
    check_outputs([trace], [*source.files_read, *loaded.files, *as_paths(request.costs)])
    on_device = None
    if device is None:
        measured = profile_network(network, contents.layers, loaded)
        notes = [_TIMES_NOTE]
    else:
        run = run_on_device(device, contents.data, network, loaded)
        measured, on_device = profile_device_run(run, network)
        notes = run.connected.warnings if on_device.figure == "time_ms" else [_COUNTS_NOTE]
    if trace is not None:
        write_file(trace, chrome_trace(measured, on_device.title if on_device else BACKEND).encode())
    return ProfileReport(
        **vars(measured), file=source.name, samples=loaded.description, notes=[*network.notes, *notes], device=on_device
    )
