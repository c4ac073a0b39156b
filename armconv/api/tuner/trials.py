"""Loads a file in one way, times it, and verifies its outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from armconv.accuracy.limits import precision_of_loading
from armconv.accuracy.verification.references import Reference
from armconv.accuracy.verification.verifier import Verifier
from armconv.api.sessions.opening import Opened, read_description
from armconv.armnn.device.connecting import start_runner
from armconv.armnn.device.options import Device, LoadOptions
from armconv.armnn.device.remote import Remote
from armconv.armnn.device.runner import ArmnnError, GpuSettings, Runner
from armconv.base.options.groups import SampleOptions
from armconv.frontend.samples import Feeds
from armconv.ir.graph import Array, Network

_DEFAULT_SAMPLES = 3
# An inference is timed until both of the least are reached, or the most.
_LEAST_RUNS = 5
_LEAST_MS = 500
_MOST_RUNS = 100
# A smaller gain may be noise, and is not worth another option.
_LEAST_GAIN = 0.03


@dataclass(frozen=True)
class Trial:
    """One way to load the file. `time_ms` is the median inference, or None if it was not timed."""

    options: LoadOptions
    uses_gpu_tuner: bool = False
    time_ms: float | None = None
    # It has each backend that Arm NN put any layer on, even one that computes nothing.
    layers_by_backend: dict[str, int] = field(default_factory=dict)
    # Why it is not kept. None if it is.
    rejection: str | None = None

    def __str__(self) -> str:
        return f"{self.options}{' with the GPU tuner' if self.uses_gpu_tuner else ''}"

    def uses(self, backend: str) -> bool:
        """Whether this backend computes any layer."""
        return bool(self.layers_by_backend.get(backend))


class Bench:
    """A file and its samples on a device. Each trial has a new runner, as threads and tuning are a process's."""

    def __init__(self, device: Device, data: memoryview, network: Network, options: SampleOptions) -> None:
        self._device = device
        self._data = data
        self._network = network
        self._reference = Reference(network.copy())
        self.samples = Verifier(self._reference, network).load_samples(options, _DEFAULT_SAMPLES)

    def run(self, options: LoadOptions, to_beat: Trial | None = None, gpu_tuning: bytes = b"") -> Trial:
        """Try one way. It is kept if it is quicker than `to_beat`, and its outputs verify."""
        trial = Trial(options, bool(gpu_tuning))
        try:
            with self._loaded(options, GpuSettings(tuning=gpu_tuning)) as (_, engine, opened):
                trial = dataclasses.replace(trial, layers_by_backend=opened.layers_by_backend)
                # It could take minutes to time.
                if to_beat and _on_cpu_ref(trial) > _on_cpu_ref(to_beat) and len(trial.layers_by_backend) > 1:
                    return dataclasses.replace(trial, rejection="more layers fall back to CpuRef")
                # The first inference also prepares the weights.
                _infer(engine, opened, self.samples[0])
                time_ms = _median_ms(engine, opened, self.samples[0])
                trial = dataclasses.replace(trial, time_ms=time_ms)
                if to_beat and to_beat.time_ms is not None and time_ms > to_beat.time_ms * (1 - _LEAST_GAIN):
                    return dataclasses.replace(trial, rejection="no quicker")
                results = [_infer(engine, opened, feeds) for feeds in self.samples]
        except ArmnnError as error:
            return dataclasses.replace(trial, rejection=error.message)
        return dataclasses.replace(trial, rejection=self._verify(options, results))

    def tune_gpu(self, options: LoadOptions, level: int) -> bytes:
        """Run the GPU's tuner, and return its file. Raises ArmnnError if Arm NN fails."""
        with self._loaded(options, GpuSettings(tuning_level=level, tuning=b"")) as (runner, engine, opened):
            # It runs each kernel many times, so these outputs mean nothing.
            _infer(engine, opened, self.samples[0])
            return runner.finish_gpu_tuning()

    @contextlib.contextmanager
    def _loaded(self, options: LoadOptions, gpu: GpuSettings) -> Iterator[tuple[Runner, Remote, Opened]]:
        with start_runner(self._device, gpu) as runner:
            # With every option given, no earlier tuning has a say.
            engine = Remote(runner, contextlib.ExitStack(), self._data, options.as_settings(LoadOptions.declared()))
            yield runner, engine, read_description(engine, engine.description, runner.description, [])

    def _verify(self, options: LoadOptions, results: Sequence[Feeds]) -> str | None:
        """What is wrong with the outputs, if anything. Doubt counts only against an option that costs digits."""
        verifier = Verifier(self._reference, self._network, None, precision_of_loading(options.fp16_turbo))
        for feeds, outputs in zip(self.samples, results, strict=True):
            verifier.add(feeds, [outputs])
        findings = verifier.findings(self.samples.description)
        for result in findings.device_results:
            if result.differs:
                return f"{result.name!r} differs: {result.remark}"
        if not findings.passed and (options.fast_math or options.fp16_turbo):
            return "these inputs cannot show that it is right"
        return None


def _on_cpu_ref(trial: Trial) -> int:
    return trial.layers_by_backend.get("CpuRef", 0)


def _inputs(opened: Opened, feeds: Feeds) -> list[Array | None]:
    return [np.ascontiguousarray(feeds[binding.name]) for binding in opened.inputs]


def _infer(engine: Remote, opened: Opened, feeds: Feeds) -> dict[str, Array]:
    outputs = {binding.name: np.empty(binding.shape, binding.dtype) for binding in opened.outputs}
    engine.run(_inputs(opened, feeds), list(outputs.values()))
    return outputs


def _median_ms(engine: Remote, opened: Opened, feeds: Feeds) -> float:
    """By the device's own clock. No tensor crosses the connection meanwhile, so the device does not idle for long."""
    for index, binding in enumerate(opened.inputs):
        engine.set(index, np.ascontiguousarray(feeds[binding.name]))
    # Left to itself, state could leave its range.
    inputs = [
        values if x.is_state and x.range else None
        for x, values in zip(opened.inputs, _inputs(opened, feeds), strict=True)
    ]
    times: list[float] = []
    while len(times) < _MOST_RUNS and (len(times) < _LEAST_RUNS or sum(times) < _LEAST_MS):
        start, end = engine.timed_run(inputs, [None] * len(opened.outputs))
        times.append((end - start) / 1e6)
    return statistics.median(times)
