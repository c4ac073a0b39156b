"""Debian 13's Python with PyArmNN, for the test of the starter. Install it with: python -m tests.support.pyarmnn"""

import contextlib

from armconv.armnn.device import debian
from armconv.armnn.device.cache import cache_folder, ensure_entry
from armconv.armnn.device.emulator import library_folder, loader_command

ENTRY = "pyarmnn"


def python_command():
    """The command and its environment, or None if it is not installed."""
    root = cache_folder() / ENTRY
    if not root.exists():
        return None
    libraries = library_folder(root, "amd64")
    loader = loader_command(root, "amd64", [libraries / "blas", libraries / "lapack"])
    environment = {"PYTHONHOME": str(root / "usr"), "ARMNN_BACKENDS_PATH": str(libraries / "armnn33")}
    environment["PYTHONPATH"] = str(root / "usr/lib/python3/dist-packages")
    return [*loader, str(root / "usr/bin/python3")], environment


if __name__ == "__main__":
    with contextlib.closing(debian.Archive()) as archive:
        packages = ["python3-pyarmnn", "libarmnn-cpuref-backend33"]
        ensure_entry(ENTRY, lambda folder: archive.unpack(packages, "amd64", "trixie", folder))
