"""Chooses the ways to try: for each list of backends, one option after the other on top of the best so far."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from armconv.api.requests.tune import GPU_TUNER_LEVELS, TuneRequest
from armconv.api.tuner.trials import Bench, Trial
from armconv.armnn.device.compatibility import has_option
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.options import MAX_THREADS, LoadOptions
from armconv.armnn.device.runner import ArmnnError
from armconv.base.targets import BACKENDS


class Search:
    """It leaves the options that the user gave as they are. `gpu_tuning` is the tuner's file, if that helped."""

    def __init__(self, bench: Bench, description: DeviceDescription, request: TuneRequest, tries_fp16: bool) -> None:
        self._bench = bench
        self._description = description
        self._request = request
        self._given = request.given(LoadOptions)
        self._tries_fp16 = tries_fp16
        self.trials: list[Trial] = []
        self.gpu_tuning = b""
        for backends in self._backend_lists():
            self._improve(self._try(LoadOptions.of(request, backends=backends)))

    @property
    def kept(self) -> list[Trial]:
        """The ways that verified, the quickest first."""
        return sorted((trial for trial in self.trials if not trial.rejection), key=lambda trial: trial.time_ms or 0)

    def _backend_lists(self) -> list[tuple[str, ...]]:
        """Each accelerated backend, with the slower ones behind it."""
        if "backends" in self._given:
            return [self._request.backends]
        present = tuple(backend for backend in self._description.backends if backend in BACKENDS)
        return [present[index:] for index, backend in enumerate(present) if backend != "CpuRef" or not index]

    def _improve(self, best: Trial) -> None:
        if best.rejection:
            return
        for change in self._changes(best):
            trial = self._try(LoadOptions.of(best.options, **change), best)
            best = best if trial.rejection else trial
        if best.uses("GpuAcc") and self._request.gpu_tuner != "off":
            self._try_gpu_tuner(best)

    def _changes(self, first: Trial) -> Iterator[dict[str, Any]]:
        """Float16 comes last, so that a session which declines it still finds the best of the others."""
        if first.uses("CpuAcc") and self._is_open("threads"):
            yield from ({"threads": count} for count in _thread_counts(self._description))
        if first.uses("CpuAcc") or first.uses("GpuAcc"):
            if self._is_open("fast_math"):
                yield {"fast_math": True}
            if self._is_open("fp16_turbo") and self._tries_fp16:
                yield {"fp16_turbo": True}

    def _is_open(self, name: str) -> bool:
        return name not in self._given and has_option(name, self._description)

    def _try_gpu_tuner(self, best: Trial) -> None:
        self._request.progress("running the GPU's tuner")
        try:
            tuning = self._bench.tune_gpu(best.options, GPU_TUNER_LEVELS.index(self._request.gpu_tuner))
        except ArmnnError as error:
            self.trials.append(Trial(best.options, uses_gpu_tuner=True, rejection=error.message))
            return
        if not tuning:
            self.trials.append(Trial(best.options, uses_gpu_tuner=True, rejection="it wrote no tuning file"))
        elif not self._try(best.options, best, tuning).rejection:
            self.gpu_tuning = tuning

    def _try(self, options: LoadOptions, to_beat: Trial | None = None, gpu_tuning: bytes = b"") -> Trial:
        self._request.progress(f"trying {Trial(options, bool(gpu_tuning))}")
        self.trials.append(self._bench.run(options, to_beat, gpu_tuning))
        return self.trials[-1]


def _thread_counts(description: DeviceDescription) -> list[int]:
    """All cores, those of each kind, half of them, and one."""
    total = sum(description.core_counts)
    counts = {total, *description.core_counts, total // 2, 1}
    return sorted((count for count in counts if 1 <= count <= MAX_THREADS), reverse=True)
