"""armconv.device_install and armconv.device_info."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from armconv.armnn.device import emulator
from armconv.armnn.device.cache import cache_folder
from armconv.armnn.device.connecting import start_runner
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.diagnosis import diagnose
from armconv.armnn.device.gpus import DEFAULT_GPU
from armconv.armnn.device.installing import install_emulator
from armconv.armnn.device.options import EMULATED_RELEASES, DeviceOptions, Emulator, LoadOptions, choose_device
from armconv.base.errors import UsageError
from armconv.base.progress import silent
from armconv.base.targets import BACKENDS


@dataclass(frozen=True)
class InstallReport:
    """What `device_install` did. `fetched` is empty if everything was there."""

    release: str
    backends: list[str]
    folder: str
    fetched: list[str]


@dataclass(frozen=True)
class DeviceReport(DeviceDescription):
    """A device, and how to convert for it."""

    # The flags for a file that runs on any of its backends, under "any", and for a leaner one for each alone.
    convert_flags: dict[str, str]
    # For the emulator: the file with which CMake builds a program for it, and ctest runs that.
    cmake_toolchain: str | None
    notes: list[str]


def device_install(
    *, gpu: bool = False, release: str = EMULATED_RELEASES[-1], announce: Callable[[str], None] = silent
) -> InstallReport:
    """Fetch Debian's builds of Arm NN and QEMU into the cache, for `on="emulator"`. `gpu` adds the stand-in Mali.

    `announce` is called with a sentence on each download, before any starts. For the superuser, it also installs the
    compilers that the system lacks. Raises DeviceError, with the command to run, for any other user.
    """
    if release not in EMULATED_RELEASES:
        raise UsageError(f"Debian has no build of Arm NN {release}; choose from {', '.join(EMULATED_RELEASES)}")
    if gpu:
        emulator.check_gpu_release(release)
    fetched = install_emulator(release, gpu, announce)
    # Starting it shows that it works.
    report = device_info(f"emulator:{release}")
    return InstallReport(release, report.backends, str(cache_folder()), fetched)


def device_info(on: str = "emulator", *, device_timeout: float | None = None) -> DeviceReport:
    """Start Arm NN on a device, and report its release, its backends, its processors and what to install."""
    device = choose_device(DeviceOptions(on=on, device_timeout=device_timeout))
    assert device is not None
    place = device.place
    if isinstance(place, Emulator):
        # It starts its GPU only if that is asked for.
        release = emulator.choose_release(place.release, None, gpu=place.gpu is not None)
        backend = "GpuAcc" if emulator.has_gpu(release) else "CpuAcc"
        device = dataclasses.replace(device, load=LoadOptions(backends=backend))
    with start_runner(device) as runner:
        description = runner.description
        notes = [] if isinstance(place, Emulator) else diagnose(description, runner.installation())
    toolchain = None
    if isinstance(place, Emulator):
        build = emulator.Build(description.release, processor=place.processor)
        toolchain = str(build.cmake_toolchain(place.gpu or DEFAULT_GPU))
        notes.append("The emulator gives Arm NN's real results, but its times mean nothing.")
        if description.gpu is None:
            command = emulator.install_command(emulator.GPU_RELEASE, gpu=True)
            notes.append(f"GpuAcc needs Arm NN {emulator.GPU_RELEASE} with the stand-in Mali: {command}")
    target = f"--target {description.release}"
    flags = {backend: f"{target} --backend {backend}" for backend in description.backends if backend in BACKENDS}
    return DeviceReport(
        **vars(description), convert_flags={"any": target, **flags}, cmake_toolchain=toolchain, notes=notes
    )
