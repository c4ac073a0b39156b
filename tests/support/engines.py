"""The engines that run a .armnn file in tests: ours, and the real Arm NN where it is installed."""

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import armconv
from armconv.armnn.device import emulator
from armconv.armnn.device.connection import Connection
from armconv.armnn.device.gpus import DEFAULT_GPU, GPUS
from armconv.armnn.device.options import DEFAULT_TIMEOUT_SECONDS, LoadOptions
from armconv.armnn.device.runner import ArmnnError, Failure, Runner
from tests.support import wire

BUILDS = ["20.08", "20.08-arm64", "23.08", "23.08-arm64", "23.08-mali", *(f"23.08-mali-{gpu}" for gpu in GPUS)]


def need(available, reason):
    """Skip without it, except under .ci/run, which installs everything."""
    if not available:
        (pytest.fail if os.environ.get("ARMCONV_REQUIRE_ALL") else pytest.skip)(reason)


@dataclass(frozen=True)
class Engine:
    """A build of Arm NN, the list of backends and the load options. Without a build it is our own runtime.

    A build is a release, for this PC or with "-arm64", "-mali" or a GPU such as "-mali-G52" after it. The options are
    "fast-math", "fp16" and "one-thread".
    """

    build: str | None
    backends: str | None
    options: str = ""

    def __str__(self):
        if not self.build:
            return "runtime"
        other_gpu = self.gpu if self.gpu != DEFAULT_GPU else None
        return "-".join(filter(None, [self.backends, self.release, other_gpu, self.options]))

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

    @property
    def has_gpu(self):
        return "-mali" in self.build

    @property
    def gpu(self):
        return (self.build.partition("-mali-")[2] or DEFAULT_GPU) if self.has_gpu else None

    def on_gpu(self, gpu):
        return replace(self, build=f"{self.release}-mali-{gpu}")

    @property
    def emulator_build(self):
        return emulator.Build(self.release, "amd64" if self.build == self.release else "arm64")

    @property
    def missing(self):
        """What to install first, or None."""
        if self.build is None or (emulator.is_installed(self.release) and (emulator.has_gpu() or not self.has_gpu)):
            return None
        return f"needs Arm NN: {emulator.install_command(self.release, self.has_gpu)}"

    def installed(self):
        need(not self.missing, self.missing)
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
        pending = list(samples_by_path.items())
        results = []
        while len(results) < len(pending):
            with self._runner(dry_run) as runner:
                for position, (path, samples) in enumerate(pending[len(results) :]):
                    try:
                        results.append(self._run_file(runner, path, samples))
                    except ArmnnError as error:
                        # An earlier file may have damaged the heap, so a crash counts only against a runner's first.
                        if error.failure is Failure.REFUSED or position == 0:
                            results.append(error)
                        if error.failure is not Failure.REFUSED:
                            break
        return results

    @contextlib.contextmanager
    def _runner(self, dry_run):
        build = self.emulator_build
        with contextlib.closing(Connection(build.launch(build.runner(), self.gpu, dry_run=dry_run))) as connection:
            connection.wait_for_runner(DEFAULT_TIMEOUT_SECONDS)
            yield Runner(connection, "the emulator", DEFAULT_TIMEOUT_SECONDS)

    def _run_file(self, runner, path, samples):
        backends = tuple(self.backends.split(","))
        threads = 1 if "one-thread" in self.options else None
        options = LoadOptions(
            backends=backends, fast_math="fast-math" in self.options, fp16_turbo="fp16" in self.options, threads=threads
        )
        runner.load(Path(path).read_bytes(), *wire.bindings(path), options)
        outputs = [runner.infer(_bound(path, feeds)).outputs for feeds in samples]
        runner.unload()
        return outputs


def _bound(path, feeds):
    return {name: np.asarray(feeds[name]).astype(dtype) for name, dtype in wire.input_dtypes(path).items()}


RUNTIME = Engine(None, None)
CPUREF = Engine("23.08", "CpuRef")
CPUACC = Engine("23.08-arm64", "CpuAcc")
GPUACC = Engine("23.08-mali", "GpuAcc")
OLD_CPUREF = Engine("20.08", "CpuRef")
OLD_CPUACC = Engine("20.08-arm64", "CpuAcc")
