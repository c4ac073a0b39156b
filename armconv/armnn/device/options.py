"""What the user says about the device: where it is, and how the application loads a file there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from armconv.armnn.device.gpus import GPUS
from armconv.base.errors import UsageError
from armconv.base.frozen import frozen
from armconv.base.options.declaring import Option, Options, expect, option_group
from armconv.base.options.groups import TargetOptions
from armconv.base.options.values import Count, Seconds, Switch, Text
from armconv.base.targets import BACKENDS

# The releases that Debian has built, the newest last.
EMULATED_RELEASES = ("20.08", "23.08")
# QEMU's name for each processor. The two Cortex cores have no dot product.
PROCESSORS = {"N1": "neoverse-n1", "A72": "cortex-a72", "A53": "cortex-a53"}
DEFAULT_PROCESSOR = PROCESSORS["N1"]
DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")
_GPU_BACKENDS = ("GpuAcc", "CpuRef")
DEFAULT_TIMEOUT_SECONDS = 900
MAX_TIMEOUT_SECONDS = 86_400
# Arm NN ignores a higher number.
MAX_THREADS = 64
# Neither the user nor the host starts with a hyphen, so ssh cannot take them for an option.
_SSH_ADDRESS = (
    r"ssh://(?:(?P<user>\w[\w.@\\-]*)@)?"
    r"(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[\da-f:][\w:.%]*)\])(?::(?P<port>\d{1,5}))?/?"
)
_HIGHEST_PORT = 65535


@frozen
class Emulator:
    """Debian's build of a release under QEMU. Without a release, it is one of those that are installed."""

    release: str | None = None
    # A key of `GPUS`, if the user named one.
    gpu: str | None = None
    processor: str = DEFAULT_PROCESSOR

    def __str__(self) -> str:
        if self.processor != DEFAULT_PROCESSOR:
            return f"the emulator's {self.processor.title()}"
        return f"the emulator's Mali-{self.gpu}" if self.gpu else "the emulator"


@frozen
class Board:
    """A machine with Arm NN installed, reached by ssh. Without a host, it is this machine."""

    host: str | None = None
    user: str | None = None
    port: int | None = None

    def __str__(self) -> str:
        return self.host or "this machine"


class _Backends(Option[str | Sequence[str], tuple[str, ...]]):
    """A list such as "GpuAcc,CpuRef". A board may have backends of its maker, so any name will do."""

    expected = 'a list of backends, as in ["GpuAcc", "CpuRef"]'
    expected_text = "a list of backends, as in GpuAcc,CpuRef"
    metavar = "A[,B]"
    default = DEFAULT_BACKENDS

    def convert(self, value: Any) -> tuple[str, ...]:
        names = re.findall(r"[^,;\s]+", value if isinstance(value, str) else ",".join(value))
        expect(names and all(name.isascii() and name.isidentifier() for name in names))
        spellings = {name.lower(): name for name in BACKENDS}
        return tuple(dict.fromkeys(spellings.get(name.lower(), name) for name in names))

    def spell(self, value: tuple[str, ...]) -> list[str]:
        return [f"{self.flag} {','.join(value)}"]


class _Place(Text):
    """Text that `parse_place` takes."""

    _variants = ", ".join([*EMULATED_RELEASES, *PROCESSORS, *GPUS])
    expected = expected_text = f"emulator, local, ssh://[user@]host[:port], or emulator: with one of {_variants}"
    metavar = "WHERE"

    def convert(self, value: Any) -> str:
        parse_place(super().convert(value))
        return str(value)


@option_group
class LoadOptions(Options):
    """What an application gives to Arm NN's Optimize."""

    backends: _Backends = _Backends(
        f"The application's list. By default the backend that the file is for, or {','.join(DEFAULT_BACKENDS)}."
    )
    fast_math: Switch = Switch("Load with FastMathEnabled.")
    fp16_turbo: Switch = Switch("Load with ReduceFp32ToFp16.")
    threads: Count[int | None] = Count("CpuAcc's threads.", most=MAX_THREADS)

    def __str__(self) -> str:
        flags = " ".join(self.flags(name for name in LoadOptions.declared() if name != "backends"))
        return ",".join(self.backends) + (f" ({flags})" if flags else "")

    def as_settings(self, names: Iterable[str]) -> str:
        """These options as native/loader/armconv.h takes them, such as "backends=CpuAcc,CpuRef fast_math=1"."""
        values = {name: getattr(self, name) for name in names}
        texts = {name: ",".join(value) if name == "backends" else int(value or 0) for name, value in values.items()}
        return " ".join(f"{name}={text}" for name, text in texts.items())


@option_group
class DeviceOptions(LoadOptions):
    """Which device runs a file, and how it is loaded there."""

    on: _Place = _Place("Run on the real Arm NN: emulator[:CPU or GPU], local or ssh://[user@]host[:port].")
    device_timeout: Seconds = Seconds(
        f"For one load or one inference. By default {DEFAULT_TIMEOUT_SECONDS}.", most=MAX_TIMEOUT_SECONDS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on is None and (stated := self.given(DeviceOptions)):
            # The default list of backends is a choice too, once it is stated.
            flags = [self.declared()[name].flag for name, value in stated.items() if value]
            if flags:
                raise UsageError(f"{flags[0]} is for the real Arm NN; add --on emulator, --on local or --on ssh://HOST")


@frozen
class Device:
    """Where a file is to run, and how it is loaded."""

    place: Emulator | Board
    load: LoadOptions
    # A backend that the user named must be there. Of the default ones, those that are there will do.
    backends_are_named: bool = True
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    # The release that the file was converted for, if that is known.
    target: str | None = None
    # The oldest release that will do. None if that is not known, or if the model is converted for the device.
    needs: str | None = None


def choose_device(
    options: DeviceOptions, made_for: TargetOptions | None = None, needs: str | None = None
) -> Device | None:
    """The device that the options name, or None without `on`.

    `made_for` gives the default backend and emulator. Connecting is bad usage if the device is older than `needs`.
    """
    if options.on is None:
        return None
    place = parse_place(options.on)
    load = choose_load_options(options, made_for)
    are_named = "backends" in load.given(LoadOptions)
    if isinstance(place, Emulator) and place.gpu:
        if not are_named:
            load = LoadOptions.of(load, backends=_GPU_BACKENDS)
        elif "GpuAcc" not in load.backends:
            raise UsageError(
                f"--on {options.on} names a GPU, which {load} would not use; pass --backends GpuAcc,CpuRef"
            )
    if "CpuAcc" not in load.backends:
        load.refuse(["threads"], "without CpuAcc among the backends")
    if load.backends == ("CpuRef",):
        load.refuse(["fast_math"], "on CpuRef")
    timeout = options.device_timeout or DEFAULT_TIMEOUT_SECONDS
    return Device(place, load, are_named, timeout, made_for.target if made_for else None, needs)


def choose_load_options(options: LoadOptions, made_for: TargetOptions | None) -> LoadOptions:
    """The user's load options. Unless they list backends, the list is the one that the file was made for, if any."""
    return LoadOptions.of(LoadOptions(backends=made_for.backend if made_for else None), options)


def parse_place(text: str) -> Emulator | Board:
    """Parse the value of --on. Raises ValueError if it names no place."""
    where = text.strip()
    word, colon, variant = where.partition(":")
    if word.lower() == "emulator":
        return _emulator_variant(variant) if colon else Emulator()
    if where.lower() == "local":
        return Board()
    address = re.fullmatch(_SSH_ADDRESS, where, re.ASCII | re.IGNORECASE)
    if address is None:
        raise ValueError(text)
    port = int(address["port"]) if address["port"] else None
    expect(port is None or 1 <= port <= _HIGHEST_PORT)
    return Board(address["name"] or address["ipv6"], address["user"], port)


def _emulator_variant(variant: str) -> Emulator:
    """Parse what follows "emulator:", a release, a processor or a GPU."""
    if variant in EMULATED_RELEASES:
        return Emulator(release=variant)
    if processor := PROCESSORS.get(variant.upper().removeprefix("CORTEX-").removeprefix("NEOVERSE-")):
        return Emulator(processor=processor)
    gpu = variant.upper().removeprefix("MALI-")
    expect(gpu in GPUS)
    return Emulator(gpu=gpu)
