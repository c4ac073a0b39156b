"""The emulator: Debian's builds of Arm NN in the cache, and the commands that run a program on them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from armconv.armnn.device.cache import cache_folder, compiled
from armconv.armnn.device.connection import Launch
from armconv.armnn.device.gpus import DEFAULT_GPU, GPUS
from armconv.armnn.device.options import DEFAULT_PROCESSOR, EMULATED_RELEASES
from armconv.armnn.device.sources import NATIVE, RUNNER_FLAGS, RUNNER_LIBRARIES, RUNNER_SOURCE
from armconv.base.errors import DeviceError, UsageError
from armconv.base.files import write_file

# Entries of the cache.
QEMU = "qemu"
OPENCL = "opencl"
# Intel's OpenCL runtime crashes on the kernels of the Compute Library 20.08.
GPU_RELEASE = "23.08"
_TRIPLETS = {"arm64": "aarch64-linux-gnu", "amd64": "x86_64-linux-gnu"}
_LOADERS = {"arm64": "ld-linux-aarch64.so.1", "amd64": "ld-linux-x86-64.so.2"}
_MALI_CRASH = "that was in the stand-in Mali, as it compiled or ran a kernel, so a real GPU may do otherwise"
_SHARED_LIBRARY = ("-O1", "-w", "-shared", "-fPIC")


def library_folder(root: Path, architecture: str) -> Path:
    """Where Debian's packages have their libraries."""
    return root / "usr/lib" / _TRIPLETS[architecture]


def loader_command(root: Path, architecture: str, first_folders: Sequence[Path] = ()) -> list[str]:
    """What runs a program on the libraries that are unpacked under `root`, and not on the system's."""
    # Debian 12 still has some in /lib.
    folders = [library_folder(root, architecture), root / "lib" / _TRIPLETS[architecture]]
    loader = next(path for folder in folders if (path := folder / _LOADERS[architecture]).exists())
    return [str(loader), "--library-path", ":".join(map(str, [*first_folders, *folders]))]


@dataclass(frozen=True)
class Build:
    """One build of Arm NN. The one for this PC has only CpuRef, but runs it many times faster than QEMU does."""

    release: str
    architecture: str = "arm64"
    # QEMU's name for it.
    processor: str = DEFAULT_PROCESSOR

    @property
    def name(self) -> str:
        """Its entry in the cache."""
        return f"armnn-{self.release}-{self.architecture}"

    @property
    def folder(self) -> Path:
        """Holds the packages in root/. include/ and lib/ have Arm NN alone, without the C library beside it."""
        return cache_folder() / self.name

    @property
    def is_emulated(self) -> bool:
        """Whether it runs under QEMU."""
        return self.architecture == "arm64"

    @property
    def compiler(self) -> str:
        """The system's C++ compiler for it."""
        return f"{_TRIPLETS[self.architecture]}-g++"

    @property
    def compiler_flags(self) -> list[str]:
        """What a program needs to compile against it. Its own C library is linked only at run time."""
        return [f"-I{self.folder / 'include'}", f"-L{self.folder / 'lib'}", "-Wl,--allow-shlib-undefined"]

    def runner(self) -> Path:
        """The runner, which is compiled on first use."""
        return compiled(
            "runner", self.compiler, RUNNER_SOURCE, [*RUNNER_FLAGS, *self.compiler_flags, *RUNNER_LIBRARIES]
        )

    def launch(
        self, program: Path, gpu: str | None = None, counts: Path | None = None, dry_run: bool = False
    ) -> Launch:
        """The command that runs a program that was compiled against it.

        `gpu`, a key of `GPUS`, adds the stand-in Mali, which in a `dry_run` runs no kernel. `counts` is the file for
        counting_clock.c.
        """
        environment = {"ARMNN_BACKENDS_PATH": str(self.folder / ("backends" if gpu else "cpu-backends"))}
        first_folders = [self._mali().parent] if gpu else []
        if counts is not None:
            first_folders.append(self._counting_clock().parent)
        command = loader_command(self.folder / "root", self.architecture, first_folders)
        if counts is not None:
            environment["ARMCONV_COUNTS"] = str(counts)
            # By name, as a space in a path would split it.
            command += ["--preload", self._counting_clock().name]
        if self.is_emulated:
            command = [*qemu_command(counts is not None, self.processor), *command]
        if gpu:
            opencl = cache_folder() / OPENCL
            environment |= GPUS[gpu].environment
            environment["OCL_ICD_VENDORS"] = str(opencl / "lib/libintelocl.so")
            environment["LD_LIBRARY_PATH"] = str(opencl / "lib")
            environment["MALI_DRY_RUN"] = "1" if dry_run else ""
            command = [str(opencl / "bin/python"), "-I", str(NATIVE / "mali_host.py"), *command]
        return Launch([*command, str(program)], environment, own_crash=_MALI_CRASH if gpu else "")

    def _mali(self) -> Path:
        flags = ["-std=c++17", *_SHARED_LIBRARY, f"-I{self.folder / 'include'}"]
        return compiled("libOpenCL.so", self.compiler, NATIVE / "mali.cpp", flags)

    def _counting_clock(self) -> Path:
        compiler = self.compiler.replace("g++", "gcc")
        return compiled("clock.so", compiler, NATIVE / "counting_clock.c", ["-std=c11", *_SHARED_LIBRARY])

    def cmake_toolchain(self, gpu: str = DEFAULT_GPU) -> Path:
        """Write a toolchain file, with which CMake builds a program for this build and ctest runs it."""
        launch = self.launch(Path(), gpu if has_gpu(self.release) else None)
        emulator = ["env", *map("=".join, launch.environment.items()), *launch.command[:-1]]
        suffix = "".join(f"-{name}" for name in (self.processor, gpu) if name not in (DEFAULT_PROCESSOR, DEFAULT_GPU))
        script = self.folder / f"run{suffix}"
        write_file(script, f'#!/bin/sh\nexec {shlex.join(emulator)} "$@"\n'.encode())
        lines = [
            "set(CMAKE_SYSTEM_NAME Linux)",
            "set(CMAKE_SYSTEM_PROCESSOR aarch64)",
            f"set(CMAKE_CXX_COMPILER {self.compiler})",
            "set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)",
            'set(CMAKE_PREFIX_PATH "${CMAKE_CURRENT_LIST_DIR}")',
            f'set(CMAKE_CROSSCOMPILING_EMULATOR sh "${{CMAKE_CURRENT_LIST_DIR}}/{script.name}")',
        ]
        toolchain = self.folder / f"toolchain{suffix}.cmake"
        write_file(toolchain, "\n".join([*lines, ""]).encode())
        return toolchain


def qemu_command(counting: bool, processor: str = DEFAULT_PROCESSOR) -> list[str]:
    """What runs an Arm program. If `counting`, its instructions are added up in the file $ARMCONV_COUNTS."""
    root = cache_folder() / QEMU
    command = [*loader_command(root, "amd64"), str(root / "usr/bin/qemu-aarch64"), "-cpu", processor]
    if counting:
        plugin = compiled("plugin.so", "gcc", NATIVE / "count_instructions.c", ["-std=c11", *_SHARED_LIBRARY])
        # In QEMU's options, a comma is written twice.
        command += ["-plugin", "file=" + str(plugin).replace(",", ",,")]
    return command


def check_gpu_release(release: str) -> None:
    """Raise UsageError unless the stand-in Mali runs the kernels of this release."""
    if release != GPU_RELEASE:
        raise UsageError(f"the emulator runs GpuAcc only with Arm NN {GPU_RELEASE}, and not with {release}")


def has_gpu(release: str = GPU_RELEASE) -> bool:
    """Whether this release has the stand-in Mali, and that is installed."""
    return release == GPU_RELEASE and (cache_folder() / OPENCL).exists()


def is_installed(release: str) -> bool:
    """Whether the emulator of this release is whole."""
    entries = (QEMU, Build(release).name, Build(release, "amd64").name)
    return all((cache_folder() / entry).exists() for entry in entries)


def install_command(release: str, gpu: bool = False) -> str:
    """The command that installs this emulator."""
    flags = ["--gpu"] * gpu + ["--release", release] * (release != EMULATED_RELEASES[-1])
    return " ".join(["armconv device install", *flags])


def choose_release(named: str | None, target: str | None, gpu: bool) -> str:
    """The named release or, of the installed ones, the oldest that loads a file for `target`, or else the newest."""
    installed = list(filter(is_installed, EMULATED_RELEASES))
    fitting = [release for release in installed if target and release >= target]
    release = named or min(fitting, default=max(installed, default=EMULATED_RELEASES[-1]))
    if gpu:
        release = named or GPU_RELEASE
        check_gpu_release(release)
    if release not in installed:
        raise DeviceError(f"the emulator of Arm NN {release} is not installed. Run: {install_command(release, gpu)}")
    if gpu and not has_gpu():
        raise DeviceError(f"the emulator was installed without its GPU. Run: {install_command(release, gpu)}")
    return release
