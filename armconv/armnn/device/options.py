"""What the user says about the device: where it is, and how the application loads a file there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from armconv.armnn.device.gpus import GPUS
from armconv.base.errors import UsageError
from armconv.base.targets import BACKENDS

# The releases that Debian has built, the newest last.
EMULATED_RELEASES = ("20.08", "23.08")
DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")
_GPU_BACKENDS = ("GpuAcc", "CpuRef")
DEFAULT_TIMEOUT_SECONDS = 900
MAX_TIMEOUT_SECONDS = 86_400
# Arm NN ignores a higher number.
MAX_THREADS = 64
# Neither the user nor the host starts with a hyphen, so ssh cannot take them for an option.
_SSH_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@\\-]*)@)?(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[\da-f:][\w:.%]*)\])(?::(?P<port>\d{1,5}))?/?",
    re.ASCII | re.IGNORECASE,
)
_HIGHEST_PORT = 65535


class DeviceOptions(TypedDict, total=False):
    """The keyword arguments that choose a device, and how a file is loaded there."""

    # "emulator", "emulator:20.08", "emulator:G52", "local" or "ssh://[user@]host[:port]".
    on: str | None
    # The application's list, the preferred one first.
    backends: str | Sequence[str] | None
    fast_math: bool
    fp16_turbo: bool
    threads: int | None
    # The seconds that one load or one inference may take.
    device_timeout: float | None


@dataclass(frozen=True)
class Emulator:
    """Debian's build of a release under QEMU. Without a release, it is one of those that are installed."""

    release: str | None = None
    # A key of `GPUS`, if the user named one.
    gpu: str | None = None

    def __str__(self) -> str:
        return f"the emulator's Mali-{self.gpu}" if self.gpu else "the emulator"


@dataclass(frozen=True)
class Board:
    """A machine with Arm NN installed, reached by ssh. Without a host, it is this machine."""

    host: str | None = None
    user: str | None = None
    port: int | None = None

    def __str__(self) -> str:
        return self.host or "this machine"


@dataclass(frozen=True)
class LoadOptions:
    """What an application gives to Arm NN's Optimize."""

    backends: tuple[str, ...] = DEFAULT_BACKENDS
    fast_math: bool = False
    fp16_turbo: bool = False
    threads: int | None = None

    def __str__(self) -> str:
        flags = {
            "--fast-math": self.fast_math,
            "--fp16-turbo": self.fp16_turbo,
            f"--threads {self.threads}": self.threads,
        }
        given = " ".join(flag for flag, is_set in flags.items() if is_set)
        return ",".join(self.backends) + (f" ({given})" if given else "")


@dataclass(frozen=True)
class Device:
    """Where a file is to run, and how it is loaded."""

    place: Emulator | Board
    load: LoadOptions = LoadOptions()
    # A backend that the user named must be there. Of the default ones, those that are there will do.
    backends_are_named: bool = True
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    # The release that the file was converted for, if that is known.
    target: str | None = None


def choose_device(options: DeviceOptions, backend: str | None = None, target: str | None = None) -> Device | None:
    """The device that the options name, or None without `on`. `backend` and `target` are those of the conversion."""
    where = options.get("on")
    if where is None:
        given = [key for key, value in options.items() if value is not None and value is not False]
        if given:
            flag = "--" + given[0].replace("_", "-")
            raise UsageError(f"{flag} is for the real Arm NN; add --on emulator, --on local or --on ssh://HOST")
        return None
    check_device_options(options)
    are_named = options.get("backends") is not None or backend is not None
    timeout = options.get("device_timeout") or DEFAULT_TIMEOUT_SECONDS
    place = parse_place(where)
    load = load_options(options, backend)
    if isinstance(place, Emulator) and place.gpu:
        if not are_named:
            load = replace(load, backends=_GPU_BACKENDS)
        elif "GpuAcc" not in load.backends:
            raise UsageError(f"--on {where} names a GPU, which {load} would not use; pass --backends GpuAcc,CpuRef")
    return Device(place, load, are_named, timeout, target)


def check_device_options(options: DeviceOptions) -> None:
    """Raise UsageError for a value that is wrong whatever the other options are."""
    if (where := options.get("on")) is not None:
        parse_place(where)
    load_options(options)
    timeout = options.get("device_timeout")
    if timeout is not None and not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise UsageError(f"--device-timeout is {timeout:g}, but takes seconds above 0, up to {MAX_TIMEOUT_SECONDS:,}")


def load_options(options: DeviceOptions, backend: str | None = None) -> LoadOptions:
    """The load options among the user's. Without `backends`, the list is the conversion's `backend`, or the default."""
    threads = options.get("threads")
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise UsageError(f"--threads is {threads}, but takes a number from 1 to {MAX_THREADS}")
    named = options.get("backends")
    backends = parse_backends((backend or DEFAULT_BACKENDS) if named is None else named)
    return LoadOptions(backends, options.get("fast_math", False), options.get("fp16_turbo", False), threads)


def parse_backends(given: str | Sequence[str]) -> tuple[str, ...]:
    """Parse a list such as "GpuAcc,CpuRef". A board may have backends of its maker, so any name will do."""
    text = given if isinstance(given, str) else ",".join(given)
    names = re.findall(r"[^,;\s]+", text)
    if not names or not all(name.isascii() and name.isidentifier() for name in names):
        raise UsageError(f"{text!r} is not a list of backends; write it as in GpuAcc,CpuRef")
    spellings = {name.lower(): name for name in BACKENDS}
    return tuple(dict.fromkeys(spellings.get(name.lower(), name) for name in names))


def parse_place(text: str) -> Emulator | Board:
    """Parse the value of --on."""
    where = text.strip()
    word, colon, variant = where.partition(":")
    if word.lower() == "emulator":
        return _emulator_variant(variant) if colon else Emulator()
    if where.lower() == "local":
        return Board()
    address = _SSH_ADDRESS.fullmatch(where)
    port = int(address["port"]) if address and address["port"] else None
    if not address or (port is not None and not 1 <= port <= _HIGHEST_PORT):
        raise UsageError(f"--on is {text!r}, but takes emulator, local or ssh://[user@]host[:port]")
    return Board(address["name"] or address["ipv6"], address["user"], port)


def _emulator_variant(variant: str) -> Emulator:
    """What follows "emulator:" is a release or a GPU. Only one release has GpuAcc, so there is no need for both."""
    if variant in EMULATED_RELEASES:
        return Emulator(release=variant)
    gpu = variant.upper().removeprefix("MALI-")
    if gpu not in GPUS:
        choices = ", ".join([*EMULATED_RELEASES, *GPUS])
        raise UsageError(f"the emulator has no release or GPU {variant!r}; choose from {choices}")
    return Emulator(gpu=gpu)
