"""The sources in native/, and how the runner is compiled from them."""

from __future__ import annotations

from pathlib import Path

NATIVE = Path(__file__).with_name("native")
RUNNER_SOURCE = NATIVE / "runner.cpp"
# The runner itself does no work that is worth optimizing, and a small board compiles slowly.
RUNNER_FLAGS = ("-std=c++17", "-O0", "-w", "-pthread")
RUNNER_LIBRARIES = ("-larmnn", "-larmnnSerializer", "-ldl")
