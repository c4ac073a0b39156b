"""Says why a board lacks a backend, and what to install."""

from __future__ import annotations

from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.runner import Installation

_DRIVER = "the OpenCL driver of the board's maker"
# By `Installation.opencl`: what GpuAcc lacks beside its own package.
_OPENCL_PROBLEMS = {
    "no library": f"there is no OpenCL library. On a board with a Mali, install {_DRIVER}",
    "no link": (
        "there is libOpenCL.so.1, but Arm NN opens only libOpenCL.so, libGLES_mali.so or libmali.so. "
        "If clinfo lists a Mali first, run: sudo apt-get install ocl-icd-opencl-dev"
    ),
    "no platform": (
        f"OpenCL lists no platform. On a board with a Mali, install {_DRIVER}, and let this user open /dev/mali0"
    ),
    "no gpu": (
        "OpenCL's first platform has no GPU. Do not install armnn-latest-all or GpuAcc's package: "
        "Arm NN would then crash in every program"
    ),
}


def diagnose(description: DeviceDescription, installation: Installation) -> list[str]:
    """A note for each backend that the board lacks. A PC has no use for the accelerated ones."""
    notes = []
    is_arm = any(name in description.processor for name in ("aarch64", "armv"))
    if "GpuAcc" not in description.backends and (is_arm or installation.has_gpu_backend):
        notes.append(f"GpuAcc is missing: {_gpu_problem(description, installation)}.")
    if "CpuAcc" not in description.backends and is_arm:
        notes.append(f"CpuAcc is missing: {_cpu_problem(description, installation)}.")
    if "CpuRef" not in description.backends:
        notes.append(
            f"Without CpuRef no layer can fall back, so convert with --backend, or {_install('CpuRef', description)}."
        )
    return notes


def _gpu_problem(description: DeviceDescription, installation: Installation) -> str:
    if installation.opencl != "ready":
        return _OPENCL_PROBLEMS[installation.opencl]
    if installation.has_gpu_backend:
        return "it is installed, and OpenCL has a GPU, but Arm NN cannot start it. This user may lack access to the GPU"
    return f"OpenCL has a GPU. If that is a Mali, {_install('GpuAcc', description)}"


def _cpu_problem(description: DeviceDescription, installation: Installation) -> str:
    if installation.pointer_bits < 64:
        return "this is a 32-bit system, for which Debian does not build it. Install the board's 64-bit system"
    return _install("CpuAcc", description)


def _install(backend: str, description: DeviceDescription) -> str:
    return f"run: sudo apt-get install {description.package_of(backend)}"
