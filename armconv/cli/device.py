"""armconv device."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.armnn.device.options import EMULATED_RELEASES, DeviceOptions
from armconv.base.options.values import Choice
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import flag, flags, output_flag

if TYPE_CHECKING:
    from armconv.api.device_calibration import DeviceCalibrationReport
    from armconv.api.devices import DeviceReport, InstallReport


@click.group()
def device() -> None:
    """Install the emulator, or describe or measure a device, for --on."""


@device.command()
@click.option("--gpu", is_flag=True, help="Also the stand-in Mali, for GpuAcc. It takes 1 GB, and is not open source.")
@flag("release", Choice(EMULATED_RELEASES, "The release of Arm NN.", flag="--release", default=EMULATED_RELEASES[-1]))
@json_option
def install(gpu: bool, release: str | None, as_json: bool) -> None:
    """Fetch Debian's builds of Arm NN, and QEMU to run them, into a cache.

    This needs Debian or Ubuntu on x86-64, and compilers for this PC and for arm64. Run by root, it installs those if
    they are missing. Otherwise it prints the command that does.
    """
    from armconv.api import devices

    with text.progress_display() as progress:
        progress("installing")
        report = devices.device_install(gpu=gpu, release=release or EMULATED_RELEASES[-1], announce=text.warn)
    finish(report, as_json, _show_installation)


def _show_installation(report: InstallReport) -> None:
    state = "is now installed" if report.fetched else "was already installed"
    text.say(f"Arm NN {report.release}, with {', '.join(report.backends)}, {state} in {report.folder}")
    text.say("Use it with --on emulator.")


@device.command()
@output_flag("BOARD.json", "The table to write.")
@flags(DeviceOptions, "on", "backends", "threads", "fast_math", "device_timeout")
@json_option
def calibrate(output: Path, on: str | None, as_json: bool, **options: Any) -> None:
    """Measure what each class of layers takes on a device, for --costs of convert and quantize.

    It measures CpuAcc and GpuAcc, as far as the device has them, or else CpuRef. That takes up to ten minutes, in
    which the device should be idle. Without --on, the device is the emulator.
    """
    from armconv.api.device_calibration import device_calibrate

    with text.progress_display(log_stages=True) as progress:
        report = device_calibrate(output, on or "emulator", progress=progress, **options)
    finish(report, as_json, _show_calibration)


def _show_calibration(report: DeviceCalibrationReport) -> None:
    text.say(f"Wrote {report.output}: the costs of {' and '.join(report.backends)}, for {report.device}")
    for backend, classes in report.unmeasured.items():
        if classes:
            text.say(f"Classes of layers that {backend} did not run, and that get the usual rates: {len(classes)}")
    text.say(f"Use it with --costs {report.output}")


@device.command()
@flags(DeviceOptions, "on", "device_timeout")
@json_option
def info(on: str | None, device_timeout: float | None, as_json: bool) -> None:
    """Show a device's release of Arm NN, its backends and processors, the flags to convert with, and what it lacks.

    Without --on, the device is the emulator.
    """
    from armconv.api import devices

    finish(devices.device_info(on or "emulator", device_timeout=device_timeout), as_json, _show_info)


def _show_info(report: DeviceReport) -> None:
    text.say(f"{report.title} (library version {report.version})")
    facts = {
        "Backends": ", ".join(report.backends) or "none",
        "Board": report.board,
        "Processor": report.processor,
        "GPU": report.gpu,
        "CMake toolchain": report.cmake_toolchain,
    }
    for heading, fact in facts.items():
        if fact:
            text.say(f"{heading}: {fact}")
    text.say()
    text.show_table(["for backend", "convert with"], report.convert_flags.items())
    text.show_notes(report.notes)
