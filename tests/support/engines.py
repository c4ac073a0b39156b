"""The engines that run a .armnn file in tests: ours, and the real Arm NN where it is installed."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import armconv
from tests.oracle import armnn_oracle

SHARED = Path(__file__).resolve().parents[3] / "shared"


def need(available, reason):
    """Skip without it, except under .ci/run, which installs everything."""
    if not available:
        (pytest.fail if os.environ.get("ARMCONV_REQUIRE_ALL") else pytest.skip)(reason)


def shared_path(relative):
    need((SHARED / relative).exists(), "needs the shared models beside the checkout")
    return SHARED / relative


@dataclass(frozen=True)
class Engine:
    build: str | None
    backend: str | None

    @property
    def release(self):
        return (self.build or "23.08")[:5]

    def installed(self):
        if self.build:
            need((armnn_oracle.HOME / self.build / "run").exists(), f"needs Arm NN: tests/oracle/install {self.build}")
        return self

    def run(self, path, feeds, repeats=1):
        """Feeds are cast to the types that the file binds; those that it lacks are left out."""
        bound = {name: np.asarray(feeds[name]).astype(dtype) for name, dtype in armnn_oracle.input_dtypes(path).items()}
        if self.build is None:
            return armconv.run(armconv.load(path), bound)
        outputs = armnn_oracle.run(path, bound, build=self.build, backends=self.backend, repeats=repeats).outputs
        # CpuAcc stores true as 255.
        return {name: value.view(np.uint8) != 0 if value.dtype == bool else value for name, value in outputs.items()}


RUNTIME = Engine(None, None)
CPUREF = Engine("23.08", "CpuRef")
CPUACC = Engine("23.08-arm64", "CpuAcc")
OLD_CPUREF = Engine("20.08", "CpuRef")
