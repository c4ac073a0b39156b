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
        if self.build is None:
            return armconv.run(armconv.load(path), _bound(path, feeds))
        return _as_numpy(
            armnn_oracle.run(path, _bound(path, feeds), build=self.build, backends=self.backend, repeats=repeats)
        )

    def run_many(self, feeds_by_path):
        """For each file its outputs, or the ArmnnError, from one start of the real Arm NN."""
        jobs = {path: _bound(path, feeds) for path, feeds in feeds_by_path.items()}
        results = armnn_oracle.run_many(jobs, build=self.build, backends=self.backend)
        return [result if isinstance(result, Exception) else _as_numpy(result) for result in results]


def _bound(path, feeds):
    return {name: np.asarray(feeds[name]).astype(dtype) for name, dtype in armnn_oracle.input_dtypes(path).items()}


def _as_numpy(result):
    # CpuAcc stores true as 255.
    return {name: y.view(np.uint8) != 0 if y.dtype == bool else y for name, y in result.outputs.items()}


RUNTIME = Engine(None, None)
CPUREF = Engine("23.08", "CpuRef")
CPUACC = Engine("23.08-arm64", "CpuAcc")
OLD_CPUREF = Engine("20.08", "CpuRef")
