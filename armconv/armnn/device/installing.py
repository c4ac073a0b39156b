"""Fetches the components of the emulator into the cache."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from armconv.armnn.device import debian
from armconv.armnn.device.cache import CONTAINER_RECIPE, cache_folder, ensure_entry, run_tool
from armconv.armnn.device.emulator import OPENCL, QEMU, Build, library_folder
from armconv.base.errors import DeviceError

_DEBIAN_12 = "bookworm"
_DEBIAN_13 = "trixie"
# For each release, the suite that has it and the number in its packages' names.
_PACKAGES = {"20.08": (_DEBIAN_12, 22), "23.08": (_DEBIAN_13, 33)}
_OPENCL_PACKAGES = ("pyopencl", "intel-opencl-rt", "intel-cmplr-lib-rt")


class _Component(NamedTuple):
    """An entry of the cache, what to tell the user about it, and the function that fills its folder."""

    entry: str
    description: str
    fill: Callable[[Path], None]


def install_emulator(release: str, gpu: bool, announce: Callable[[str], None]) -> list[str]:
    """Install what is missing, and return a description of each component. `announce` gets them all beforehand."""
    _check_machine()
    with contextlib.closing(debian.Archive()) as archive:
        missing = [
            component
            for component in _components(release, gpu, archive)
            if not (cache_folder() / component.entry).exists()
        ]
        system_packages = _missing_system_packages(gpu)
        if system_packages and os.geteuid() != 0:
            raise _needs_packages(system_packages)
        if system_packages:
            announce(f"Installing with apt-get, for the whole system: {' '.join(system_packages)}.")
        for component in missing:
            announce(f"Fetching {component.description}.")
        if missing:
            announce(f"They are unpacked in {cache_folder()}.")
        if system_packages:
            _install_system_packages(system_packages, gpu)
        for component in missing:
            ensure_entry(component.entry, component.fill)
    for architecture in ("amd64", "arm64"):
        Build(release, architecture).runner()
    return [component.description for component in missing]


def _check_machine() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        problem = f"this is {platform.system()} on {platform.machine()}"
    elif not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        problem = "this machine lacks apt-get or dpkg-deb"
    elif {":", ";"} & set(str(cache_folder())):
        raise DeviceError(
            f"libraries cannot be loaded from {cache_folder()}. Set ARMCONV_CACHE to a path without : or ;"
        )
    else:
        return
    raise DeviceError(
        f"the emulator needs Debian or Ubuntu on x86-64, but {problem}.\n{CONTAINER_RECIPE}\n"
        "On an Arm machine, install Arm NN itself and use --on local."
    )


def _missing_system_packages(gpu: bool) -> list[str]:
    is_present = {
        "g++": shutil.which("gcc") and shutil.which(Build("", "amd64").compiler),
        "g++-aarch64-linux-gnu": shutil.which(Build("").compiler),
        "debian-archive-keyring": debian.KEYRING.exists(),
        "python3-venv": not gpu or importlib.util.find_spec("ensurepip"),
    }
    return [package for package, present in is_present.items() if not present]


def _needs_packages(packages: list[str]) -> DeviceError:
    command = f"sudo apt-get install {' '.join(packages)}"
    return DeviceError(
        f"the emulator needs packages that this system lacks. Run this, and then try again:\n  {command}"
    )


def _install_system_packages(packages: list[str], gpu: bool) -> None:
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"]
    # Another install may be updating the lists at this moment. If they are stale, the download says so.
    with contextlib.suppress(DeviceError):
        run_tool([*apt, "update"], "apt-get update")
    command = [*apt, "install", "--no-install-recommends", *packages]
    run_tool(command, f"apt-get install {' '.join(packages)}", {"DEBIAN_FRONTEND": "noninteractive"})
    importlib.invalidate_caches()
    if still_missing := _missing_system_packages(gpu):
        raise _needs_packages(still_missing)


def _components(release: str, gpu: bool, archive: debian.Archive) -> list[_Component]:
    emulated = Build(release)
    native = Build(release, "amd64")
    components = [
        _Component(
            emulated.name,
            f"Debian's Arm NN {release} for arm64, with the Compute Library (70 MB)",
            lambda folder: _unpack_build(emulated, archive, folder),
        ),
        _Component(
            native.name,
            f"Debian's Arm NN {release} for this PC, which runs CpuRef (30 MB)",
            lambda folder: _unpack_build(native, archive, folder),
        ),
        _Component(QEMU, "Debian's QEMU 7 (40 MB)", lambda folder: _unpack_qemu(archive, folder)),
    ]
    opencl = _Component(
        OPENCL,
        "pyopencl and Intel's OpenCL runtime for processors from PyPI, for the stand-in Mali (1 GB). "
        "Intel's runtime is not open source, and comes under Intel's own licence",
        _install_opencl,
    )
    return [*components, opencl] if gpu else components


def _unpack_build(build: Build, archive: debian.Archive, folder: Path) -> None:
    suite, number = _PACKAGES[build.release]
    backends = ("cpuref", "cpuacc", "gpuacc") if build.is_emulated else ("cpuref",)
    packages = ["libarmnn-dev", *(f"libarmnn-{backend}-backend{number}" for backend in backends)]
    # The tests and the benchmarks compare with Arm NN's own TFLite converter.
    packages.append("opencl-c-headers" if build.is_emulated else "libarmnntfliteparser-dev")
    root = folder / "root"
    archive.unpack(packages, build.architecture, suite, root)
    if suite != _DEBIAN_13:
        # The system's compiler may need newer C and C++ libraries than Debian 12 has.
        archive.unpack(["libstdc++6"], build.architecture, _DEBIAN_13, root)

    libraries = library_folder(root, build.architecture)
    headers = root / "usr/include"
    backend_files = list((libraries / f"armnn{number}").iterdir())
    _link_all([*headers.glob("armnn*"), *headers.glob("CL")], folder / "include")
    _link_all(list(libraries.glob("libarmnn*.so")), folder / "lib")
    _link_all(backend_files, folder / "backends")
    _link_all([file for file in backend_files if "GpuAcc" not in file.name], folder / "cpu-backends")


def _link_all(targets: list[Path], folder: Path) -> None:
    folder.mkdir()
    for target in targets:
        (folder / target.name).symlink_to(os.path.relpath(target, folder))


def _unpack_qemu(archive: debian.Archive, folder: Path) -> None:
    """Unpack Debian 12's qemu-aarch64.

    Later ones are linked statically, and so cannot load the plugin that counts instructions.
    """
    archive.unpack(["qemu-user"], "amd64", _DEBIAN_12, folder)
    for program in (folder / "usr/bin").iterdir():
        if program.name != "qemu-aarch64":
            program.unlink()


def _install_opencl(folder: Path) -> None:
    """Install Intel's OpenCL runtime. It works on any x86-64 processor and, unlike PoCL, has float16."""
    run_tool([sys.executable, "-m", "venv", str(folder)], "making an environment for OpenCL")
    pip = [str(folder / "bin/python"), "-I", "-m", "pip"]
    run_tool([*pip, "install", "--quiet", *_OPENCL_PACKAGES], "fetching Intel's OpenCL runtime")
