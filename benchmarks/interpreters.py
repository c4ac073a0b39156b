"""Pythons that load the emulator's Arm NN into their own process, as on a board: this one, and one for Arm under QEMU.

    python -m benchmarks.interpreters

fetches the second, with ONNX Runtime and LiteRT for it.
"""

import contextlib
import functools
import hashlib
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from armconv.armnn.device import debian, emulator
from armconv.armnn.device.cache import ensure_entry, run_tool

PEERS = ("onnxruntime==1.32.0", "ai-edge-litert==2.4.1")
PYTHON = "3.13"
DEBIAN_SUITE = "trixie"
WHEEL_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")
# The peers choose their kernels by /proc/cpuinfo, which under QEMU is the PC's. These are a Neoverse N1's.
CORE = {
    "Features": "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp",
    "CPU implementer": "0x41",
    "CPU architecture": "8",
    "CPU variant": "0x3",
    "CPU part": "0xd0c",
    "CPU revision": "1",
}
PEERS_ENTRY = f"peers-{hashlib.sha256(repr((PYTHON, PEERS)).encode()).hexdigest()[:12]}"


class Interpreter(NamedTuple):
    """A command that takes Python's arguments, and the variables to add to its environment."""

    command: list[str]
    environment: dict[str, str]


def native_python() -> Interpreter:
    """This Python with CpuRef. It starts on the emulator's C library, as Arm NN may need a later one than the PC's."""
    build = emulator.Build(emulator.EMULATED_RELEASES[-1], "amd64")
    return Interpreter([*emulator.loader_command(build.folder / "root", "amd64"), sys.executable], _settings_for(build))


def arm_python(counting: bool = False) -> Interpreter:
    """Debian's Python for arm64, with CpuAcc, NumPy and the peers. See `emulator.qemu_command` for `counting`."""
    peers = installed_peers()
    root = peers / "root"
    build = emulator.Build(emulator.EMULATED_RELEASES[-1])
    loader = emulator.loader_command(build.folder / "root", "arm64", [emulator.library_folder(root, "arm64")])
    # QEMU looks for each file under -L first.
    command = [*emulator.qemu_command(counting), "-L", str(peers / "board"), *loader]
    environment = {
        **_settings_for(build),
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": str(peers / "packages"),
        "PYTHONPYCACHEPREFIX": str(peers / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "OPENBLAS_NUM_THREADS": "1",
        "OPENBLAS_CORETYPE": "ARMV8",
    }
    return Interpreter([*command, str(root / f"usr/bin/python{PYTHON}"), "-P"], environment)


def _settings_for(build: emulator.Build) -> dict[str, str]:
    """What a user sets for an Arm NN in a folder of its own."""
    return {
        "CXX": build.compiler,
        "CXXFLAGS": shlex.join(build.compiler_flags),
        "ARMNN_BACKENDS_PATH": str(build.folder / "cpu-backends"),
    }


@functools.cache
def installed_peers() -> Path:
    """The cache's entry with an Arm Python and the peers, which is fetched on first use."""
    # This says how to install the emulator, if that is missing.
    emulator.choose_release(None, None, gpu=False)
    return ensure_entry(PEERS_ENTRY, _install_peers)


def _install_peers(folder: Path) -> None:
    print(f"Fetching Debian's Python {PYTHON} for arm64, and from PyPI {' and '.join(PEERS)}.", file=sys.stderr)
    with contextlib.closing(debian.Archive()) as archive:
        archive.unpack([f"python{PYTHON}", "libstdc++6"], "arm64", DEBIAN_SUITE, folder / "root")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", str(folder / "packages")]
    pip += ["--python-version", PYTHON, "--only-binary", ":all:", *(f"--platform={name}" for name in WHEEL_PLATFORMS)]
    run_tool([*pip, *PEERS], "fetching the peers")
    fields = "".join(f"{name}\t: {value}\n" for name, value in CORE.items())
    cpuinfo = folder / "board/proc/cpuinfo"
    cpuinfo.parent.mkdir(parents=True)
    cpuinfo.write_text("".join(f"processor\t: {core}\n{fields}\n" for core in range(os.cpu_count() or 1)))


if __name__ == "__main__":
    installed_peers()
