"""What a device is: its release of Arm NN, its backends, its processor and its GPU."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass

from armconv.base.errors import DeviceError
from armconv.base.targets import BACKENDS, RELEASES

# The first release whose library has each version. 23.11 to 24.05 share one, and later ones have higher versions.
_FIRST_RELEASE = {
    (22, 0): "20.08", (23, 0): "20.11", (24, 0): "21.02", (25, 0): "21.05", (26, 0): "21.08", (27, 0): "21.11",
    (28, 0): "22.02", (29, 0): "22.05", (30, 0): "22.08", (31, 0): "22.11", (32, 0): "23.02", (32, 1): "23.05",
    (33, 0): "23.08", (33, 1): "23.11", (33, 2): "24.08",
}  # fmt: skip
_LAST_EXACT_RELEASE = "23.08"
# Arm's own cores, by the "CPU part" of /proc/cpuinfo.
_ARM_IMPLEMENTER = "0x41"
_CORES = {
    "0xc07": "Cortex-A7", "0xc09": "Cortex-A9", "0xc0f": "Cortex-A15", "0xd03": "Cortex-A53", "0xd04": "Cortex-A35",
    "0xd05": "Cortex-A55", "0xd07": "Cortex-A57", "0xd08": "Cortex-A72", "0xd09": "Cortex-A73", "0xd0a": "Cortex-A75",
    "0xd0b": "Cortex-A76", "0xd0c": "Neoverse-N1", "0xd0d": "Cortex-A77", "0xd40": "Neoverse-V1", "0xd41": "Cortex-A78",
    "0xd42": "Cortex-A78AE", "0xd44": "Cortex-X1", "0xd46": "Cortex-A510", "0xd47": "Cortex-A710",
    "0xd49": "Neoverse-N2", "0xd4f": "Neoverse-V2", "0xd80": "Cortex-A520", "0xd81": "Cortex-A720",
}  # fmt: skip


@dataclass(frozen=True)
class DeviceDescription:
    """A device. `version` is that of Arm NN's library, and `release` the oldest release that has it."""

    where: str
    release: str
    version: str
    backends: list[str]
    processor: str
    gpu: str | None
    board: str | None

    @property
    def newest_possible_release(self) -> str:
        """The newest release that it can be. Several releases may share a version of the library."""
        later = [release for release in _FIRST_RELEASE.values() if release > self.release]
        return RELEASES[RELEASES.index(later[0]) - 1] if later else RELEASES[-1]

    @property
    def core_counts(self) -> list[int]:
        """How many cores there are of each kind."""
        return list(map(int, re.findall(r"(?:^|, )(\d+) x ", self.processor)))

    def package_of(self, backend: str) -> str:
        """Debian's package with this backend."""
        return f"libarmnn-{backend.lower()}-backend{self.version.partition('.')[0]}"

    @property
    def title(self) -> str:
        """Such as "Arm NN 23.08 on the emulator"."""
        return f"Arm NN {self.release}{' or later' if self.release > _LAST_EXACT_RELEASE else ''} on {self.where}"


def describe_device(where: str, text: bytes) -> DeviceDescription:
    """Make a description of the loader's own, which is JSON."""
    facts = json.loads(text.decode(errors="replace"))
    backends = facts["backends"].split()
    return DeviceDescription(
        where=where,
        release=release_of(facts["version"]),
        version=facts["version"],
        backends=sorted(backends, key=lambda name: (-BACKENDS.index(name) if name in BACKENDS else 1, name)),
        processor=describe_processor(facts["cpuinfo"], facts["architecture"]),
        gpu=facts["gpu"] or None,
        board=facts["board"].strip("\0\n") or None,
    )


def release_of(version: str) -> str:
    """The oldest release that a library of this version can be from."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    releases = [release for first, release in _FIRST_RELEASE.items() if first <= numbers]
    if not releases:
        raise DeviceError(f"the device has version {version} of Arm NN's library, which is older than {RELEASES[0]}")
    return releases[-1]


def describe_processor(cpuinfo: str, architecture: str) -> str:
    """The cores that /proc/cpuinfo lists, as in "4 x Cortex-A55, 4 x Cortex-A76 (aarch64)"."""
    cores: Counter[str] = Counter()
    for paragraph in cpuinfo.split("\n\n"):
        fields = dict(re.findall(r"^(.*?)\s*: (.*)$", paragraph, re.MULTILINE))
        part = fields.get("CPU part")
        if fields.get("CPU implementer") == _ARM_IMPLEMENTER and part in _CORES:
            cores[_CORES[part]] += 1
        elif "processor" in fields:
            cores[fields.get("model name", f"part {part}")] += 1
    listed = ", ".join(f"{count} x {name}" for name, count in cores.items())
    return f"{listed} ({architecture})" if listed else architecture
