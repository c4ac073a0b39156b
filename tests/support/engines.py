"""The engines that run a .armnn file in tests: ours, and the real Arm NN where it is installed."""

import os
from dataclasses import dataclass, replace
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
    """A build of Arm NN, the list of backends and the load options. Without a build it is our own runtime."""

    build: str | None
    backends: str | None
    options: str = ""

    def __str__(self):
        return "-".join(filter(None, [self.backends, self.release, self.options])) if self.build else "runtime"

    @property
    def release(self):
        return (self.build or "23.08")[:5]

    @property
    def backend(self):
        """The first of the list."""
        return self.backends and self.backends.split(",")[0]

    @property
    def with_fallback(self):
        return self if self.backend == "CpuRef" else replace(self, backends=f"{self.backends},CpuRef")

    def installed(self):
        if self.build:
            need(armnn_oracle.is_current(self.build), f"needs Arm NN: tests/oracle/install {self.build}")
        return self

    def run(self, path, feeds, repeats=1):
        """Feeds are cast to the types that the file binds; those that it lacks are left out."""
        if self.build is None:
            return armconv.run(armconv.load(path), _bound(path, feeds))
        (samples,) = self.run_samples({path: [feeds] * repeats})
        if isinstance(samples, Exception):
            raise samples
        return samples[-1]

    def run_many(self, feeds_by_path, dry_run=False):
        """For each file its outputs, or the ArmnnError, from one start of the real Arm NN."""
        results = self.run_samples({path: [feeds] for path, feeds in feeds_by_path.items()}, dry_run)
        return [result if isinstance(result, Exception) else result[0] for result in results]

    def run_samples(self, samples_by_path, dry_run=False):
        """For each file the outputs of each of its samples, from one load, or the ArmnnError."""
        jobs = {path: [_bound(path, feeds) for feeds in samples] for path, samples in samples_by_path.items()}
        where = {"build": self.build, "backends": self.backends, "options": self.options}
        results = armnn_oracle.run_many(jobs, dry_run=dry_run, **where)
        return [result if isinstance(result, Exception) else list(map(_as_numpy, result.samples)) for result in results]


def _bound(path, feeds):
    return {name: np.asarray(feeds[name]).astype(dtype) for name, dtype in armnn_oracle.input_dtypes(path).items()}


def _as_numpy(outputs):
    # CpuAcc stores true as 255.
    return {name: y.view(np.uint8) != 0 if y.dtype == bool else y for name, y in outputs.items()}


RUNTIME = Engine(None, None)
CPUREF = Engine("23.08", "CpuRef")
CPUACC = Engine("23.08-arm64", "CpuAcc")
GPUACC = Engine("23.08-mali", "GpuAcc")
OLD_CPUREF = Engine("20.08", "CpuRef")
