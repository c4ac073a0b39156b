"""Starts a runner on the device that the user chose."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from armconv.armnn.device import boards, emulator
from armconv.armnn.device.cache import cache_folder
from armconv.armnn.device.connection import Connection, ConnectionEndedError, Field, Launch
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.gpus import DEFAULT_GPU
from armconv.armnn.device.options import EMULATED_RELEASES, Board, Device, Emulator, LoadOptions
from armconv.armnn.device.runner import Loading, Runner, binding_ids, summarize_log
from armconv.base.errors import DeviceError, UsageError
from armconv.base.targets import BACKENDS
from armconv.base.wording import quoted
from armconv.ir.graph import Network

# Logging in and compiling on a small board take this long at most, however short the user's timeout is.
_START_SECONDS = 300


@dataclass(frozen=True)
class Session:
    """A runner on a device, whose load options have only backends that are there."""

    runner: Runner
    device: Device
    warnings: list[str]

    @property
    def options(self) -> LoadOptions:
        """How files are loaded."""
        return self.device.load

    @property
    def description(self) -> DeviceDescription:
        """What the device is."""
        return self.runner.description

    @property
    def title(self) -> str:
        """Such as "CpuAcc,CpuRef of Arm NN 23.08 on the emulator"."""
        return f"{self.options} of {self.description.title}"

    def load(self, data: Field, network: Network, describe: bool = False) -> Loading:
        """Load a file, which holds this network."""
        inputs = binding_ids(network.inputs)
        return self.runner.load(data, inputs, binding_ids(network.outputs), self.options, describe)


@contextlib.contextmanager
def connect(
    device: Device, *, time_gpu_kernels: bool = False, counts: Path | None = None, dry_run: bool = False
) -> Iterator[Session]:
    """Start a runner that has the device's backends, and end it afterwards.

    `counts` and `dry_run` are for the emulator: see `Build.launch`.
    """
    with _start_runner(device, time_gpu_kernels, counts, dry_run) as runner:
        check_release(device, runner.description)
        yield _session(runner, device)


def check_release(device: Device, description: DeviceDescription) -> None:
    """Raise UsageError if the device is older than the file's target. What it does with such a file proves nothing."""
    target = device.needs
    if target is None or target <= description.newest_possible_release:
        return
    releases = " to ".join(dict.fromkeys([description.release, description.newest_possible_release]))
    other_device = f"use a device with Arm NN {target} or later"
    if isinstance(device.place, Emulator) and target <= EMULATED_RELEASES[-1]:
        other_device = f"pass --on emulator:{EMULATED_RELEASES[-1]}"
    raise UsageError(
        f"{description.where} has Arm NN {releases}, which is older than the file's target, {target}. "
        f"Convert with --target {description.release}, or {other_device}"
    )


def check_releases(devices: Iterable[Device | None]) -> None:
    """Ask each device once, ahead of many conversions. One that does not answer is left for those to report."""
    for device in dict.fromkeys(filter(None, devices)):
        with contextlib.suppress(DeviceError):
            check_release(device, describe_device(device))


def describe_device(device: Device) -> DeviceDescription:
    """Start a runner only to ask what the device is, whichever backends it has."""
    with _start_runner(device) as runner:
        return runner.description


@contextlib.contextmanager
def _start_runner(
    device: Device, time_gpu_kernels: bool = False, counts: Path | None = None, dry_run: bool = False
) -> Iterator[Runner]:
    place = device.place
    launch = (
        boards.board_launch(place) if isinstance(place, Board) else _emulator_launch(device, place, counts, dry_run)
    )
    with contextlib.closing(Connection(launch)) as connection:
        try:
            connection.wait_for_runner(max(device.timeout, _START_SECONDS))
        except ConnectionEndedError as ended:
            if isinstance(place, Board):
                raise boards.explain_failed_start(place, ended) from None
            advice = f"Delete {cache_folder()}, and run armconv device install again."
            raise DeviceError(f"the emulator does not start: {summarize_log(ended.log)}\n{advice}") from None
        runner = Runner(connection, str(place), device.timeout, time_gpu_kernels)
        if isinstance(place, Emulator) and "aarch64" in runner.description.processor:
            # Under QEMU, /proc/cpuinfo is the PC's.
            runner.description = dataclasses.replace(
                runner.description, processor=f"QEMU's {emulator.PROCESSOR} (aarch64)"
            )
        yield runner


def connect_if_any(device: Device | None) -> contextlib.AbstractContextManager[Session | None]:
    """`connect`, or no session without a device."""
    return connect(device) if device else contextlib.nullcontext()


def _emulator_launch(device: Device, place: Emulator, counts: Path | None, dry_run: bool) -> Launch:
    backends = device.load.backends
    if unknown := [backend for backend in backends if backend not in BACKENDS]:
        raise DeviceError(f"the emulator has no backend {quoted(unknown)}; it has {', '.join(BACKENDS)}")
    gpu = (place.gpu or DEFAULT_GPU) if "GpuAcc" in backends else None
    release = emulator.choose_release(place.release, device.target, gpu is not None)
    is_native = backends == ("CpuRef",) and counts is None
    build = emulator.Build(release, "amd64" if is_native else "arm64")
    return build.launch(build.runner(), gpu, counts, dry_run)


def _session(runner: Runner, device: Device) -> Session:
    """A session with those of the backends that the device has. A named one that it lacks is an error.

    Arm NN passes over a backend that it lacks in silence, which would verify the wrong one.
    """
    description = runner.description
    present = tuple(backend for backend in device.load.backends if backend in description.backends)
    missing = [backend for backend in device.load.backends if backend not in present]
    if not missing:
        return Session(runner, device, [])
    finding = f"{description.title} lacks {' and '.join(missing)}"
    if present and not device.backends_are_named:
        warning = f"{finding}, so only {present[0]} was run."
        load = dataclasses.replace(device.load, backends=present)
        return Session(runner, dataclasses.replace(device, load=load), [warning])
    major = description.version.partition(".")[0]
    packages = " ".join(f"libarmnn-{backend.lower()}-backend{major}" for backend in missing if backend in BACKENDS)
    advice = f" On Debian and Ubuntu, install {packages}." if packages else ""
    driver = " GpuAcc also needs an OpenCL driver that the user may open." if "GpuAcc" in missing else ""
    raise DeviceError(f"{finding}; it has {', '.join(description.backends) or 'no backend'}.{advice}{driver}")
