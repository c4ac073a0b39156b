"""Builds the project's wheel, away from the checkout."""

import shutil
import subprocess
import sys

from tests.project.markdown import ROOT


def build_wheel(folder):
    for name in ("armconv", "parsers", "serializer"):
        shutil.copytree(ROOT / name, folder / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=folder / "source", check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    return wheel
