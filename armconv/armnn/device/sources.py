"""The sources in native/, and how the runner and the loader's library are compiled from them."""

from __future__ import annotations

import re
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
LOADER = NATIVE / "loader"
RUNNER_SOURCE = NATIVE / "runner.cpp"
LIBRARY_SOURCE = LOADER / "armconv.cpp"
# The runner itself does no work that is worth optimizing, and a small board compiles slowly.
RUNNER_FLAGS = ("-std=c++17", "-O0", "-w", "-pthread")
LIBRARY_FLAGS = ("-std=c++17", "-O1", "-w", "-pthread", "-shared", "-fPIC")
RUNNER_LIBRARIES = ("-larmnn", "-larmnnSerializer", "-ldl")
_OWN_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)


def with_includes(source: Path) -> str:
    """A source as one text, in which each of our own headers stands where it is first included."""
    seen: set[Path] = set()

    def expand(path: Path) -> str:
        if path in seen:
            return ""
        seen.add(path)
        text = path.read_text(encoding="utf-8").replace("#pragma once\n", "")
        return _OWN_INCLUDE.sub(lambda include: expand(path.parent / include[1]), text)

    return expand(source)
