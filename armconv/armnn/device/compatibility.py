"""Whether a device has what a file and its load options need."""

from __future__ import annotations

import dataclasses

from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.options import EMULATED_RELEASES, Device, Emulator, LoadOptions
from armconv.base.errors import DeviceError, UsageError
from armconv.base.targets import BACKENDS

# The first release that has each load option.
_SINCE = {"fast_math": "20.11", "threads": "21.02"}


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


def has_option(name: str, description: DeviceDescription) -> bool:
    """Whether the device's release has this load option."""
    return description.release >= _SINCE.get(name, "")


def check_load_options(options: LoadOptions, description: DeviceDescription) -> None:
    """Raise UsageError if an option is set that the device's release lacks."""
    for option in options.changed(_SINCE):
        if not has_option(option.name, description):
            raise UsageError(
                f"{option.flag} needs Arm NN {_SINCE[option.name]} or later, but this is {description.title}"
            )


def with_present_backends(device: Device, description: DeviceDescription) -> tuple[Device, list[str]]:
    """The device with those of the backends that it has, and any warning. A named one that it lacks is an error.

    Arm NN passes over a backend that it lacks in silence, which would verify the wrong one.
    """
    present = tuple(backend for backend in device.load.backends if backend in description.backends)
    missing = [backend for backend in device.load.backends if backend not in present]
    if not missing:
        return device, []
    finding = f"{description.title} lacks {' and '.join(missing)}"
    if present and not device.backends_are_named:
        warning = f"{finding}, so only {present[0]} was run."
        load = dataclasses.replace(device.load, backends=present)
        return dataclasses.replace(device, load=load), [warning]
    packages = " ".join(description.package_of(backend) for backend in missing if backend in BACKENDS)
    advice = f" On Debian and Ubuntu, install {packages}." if packages else ""
    driver = " GpuAcc also needs an OpenCL driver; see: armconv device info" if "GpuAcc" in missing else ""
    raise DeviceError(f"{finding}; it has {', '.join(description.backends) or 'no backend'}.{advice}{driver}")
