"""Starts a runner on the device that the user chose."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from armconv.armnn.device import boards, emulator
from armconv.armnn.device.cache import cache_folder
from armconv.armnn.device.compatibility import check_release, with_present_backends
from armconv.armnn.device.connection import Connection, ConnectionEndedError, Field, Launch
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.gpus import DEFAULT_GPU
from armconv.armnn.device.options import Board, Device, Emulator, LoadOptions
from armconv.armnn.device.runner import GpuSettings, Loading, Runner, binding_ids, summarize_log
from armconv.base.errors import DeviceError
from armconv.base.targets import BACKENDS
from armconv.base.wording import quoted
from armconv.ir.graph import Network

# Logging in and compiling on a small board take this long at most, however short the user's timeout is.
_START_SECONDS = 300


@dataclass(frozen=True)
class ConnectedDevice:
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
) -> Iterator[ConnectedDevice]:
    """Start a runner that has the device's backends, and end it afterwards.

    `counts` and `dry_run` are for the emulator: see `Build.launch`.
    """
    with start_runner(device, GpuSettings(time_gpu_kernels), counts, dry_run) as runner:
        check_release(device, runner.description)
        yield ConnectedDevice(runner, *with_present_backends(device, runner.description))


def check_releases(devices: Iterable[Device | None]) -> None:
    """Ask each device once, ahead of many conversions. One that does not answer is left for those to report."""
    for device in dict.fromkeys(filter(None, devices)):
        with contextlib.suppress(DeviceError):
            check_release(device, describe_device(device))


def describe_device(device: Device) -> DeviceDescription:
    """Start a runner only to ask what the device is, whichever backends it has."""
    with start_runner(device) as runner:
        return runner.description


@contextlib.contextmanager
def start_runner(
    device: Device, gpu: GpuSettings | None = None, counts: Path | None = None, dry_run: bool = False
) -> Iterator[Runner]:
    """Start a runner, whichever release and backends the device has, and end it afterwards."""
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
        runner = Runner(connection, str(place), device.timeout, gpu)
        if isinstance(place, Emulator) and "aarch64" in runner.description.processor:
            # Under QEMU, /proc/cpuinfo is the PC's.
            runner.description = dataclasses.replace(
                runner.description, processor=f"QEMU's {place.processor} (aarch64)"
            )
        yield runner


def connect_if_any(device: Device | None) -> contextlib.AbstractContextManager[ConnectedDevice | None]:
    """`connect`, or None without a device."""
    return connect(device) if device else contextlib.nullcontext()


def _emulator_launch(device: Device, place: Emulator, counts: Path | None, dry_run: bool) -> Launch:
    backends = device.load.backends
    if unknown := [backend for backend in backends if backend not in BACKENDS]:
        raise DeviceError(f"the emulator has no backend {quoted(unknown)}; it has {', '.join(BACKENDS)}")
    gpu = (place.gpu or DEFAULT_GPU) if "GpuAcc" in backends else None
    release = emulator.choose_release(place.release, device.target, gpu is not None)
    is_native = backends == ("CpuRef",) and counts is None
    build = emulator.Build(release, "amd64" if is_native else "arm64", place.processor)
    return build.launch(build.runner(), gpu, counts, dry_run)
