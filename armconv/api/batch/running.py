"""Runs a planned batch, and collects what became of each model."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armconv.api.batch.jobs import Job, Model, Outcome, Status
from armconv.api.batch.journal import Journal
from armconv.api.batch.planning import Plan
from armconv.api.batch.pool import Pool
from armconv.errors import Blocker, ConversionError, UsageError

# Told how many models are done, and the names of those at hand.
Progress = Callable[[int, Sequence[str]], None]


@dataclass(frozen=True)
class ModelResult:
    """`conversion` is what `convert` reported, in this run or in the one that made the output."""

    name: str
    source: str
    weights: str | None
    output: str
    status: Status
    exit_status: int
    seconds: float
    message: str
    blockers: tuple[Blocker, ...]
    way_out: str
    # A failure leaves the output of an earlier run as it was.
    earlier_output_kept: bool
    conversion: dict[str, Any] | None

    @property
    def error(self) -> ConversionError:
        kept = f"{self.output} is from an earlier run, and was left as it was." if self.earlier_output_kept else ""
        return ConversionError(self.message, self.blockers, " ".join(filter(None, (self.way_out, kept))))


@dataclass(frozen=True)
class BatchReport:
    folder: str
    exit_status: int
    seconds: float
    counts: dict[str, int]
    models: list[ModelResult]
    skipped_files: list[str]

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return f"{len(self.models)} model{'s' * (len(self.models) > 1)} in {self.seconds:.1f} s: {counts}"


def convert_all(plan: Plan, folder: Path, jobs: int | None, timeout: float | None, progress: Progress) -> BatchReport:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"the output {folder} is a file; name a folder")
    began = time.monotonic()
    run = _Run(folder, progress)
    queued = [run.job(model) for model in sorted(plan.models, key=_size, reverse=True)]
    for job in queued:
        if job.model.problem:
            run.finished(job, Outcome.of_error(ConversionError(job.model.problem)), 0)
    Pool(jobs or _cores(), timeout, run.started, run.finished).run([job for job in queued if not job.model.problem])
    results = [run.results[model.output] for model in plan.models]
    counts = Counter(result.status for result in results)
    return BatchReport(
        folder=str(folder),
        exit_status=max(result.exit_status for result in results),
        seconds=time.monotonic() - began,
        counts={status.value: counts[status] for status in Status if counts[status]},
        models=results,
        skipped_files=list(map(str, plan.skipped)),
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _size(model: Model) -> int:
    """Large models go first, so that none is left to run alone at the end."""
    return sum(os.path.getsize(file) for file in model.files if os.path.isfile(file))


def _name(model: Model) -> str:
    return model.output.as_posix().removesuffix(".armnn")


class _Run:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self._folder, self._progress = folder, progress
        self._journal = Journal(folder)
        self._at_hand: dict[Path, str] = {}
        self.results: dict[Path, ModelResult] = {}

    def job(self, model: Model) -> Job:
        return Job(model, self._folder / model.output, self._journal.get(model.output))

    def started(self, job: Job) -> None:
        self._at_hand[job.model.output] = _name(job.model)
        self._progress(len(self.results), list(self._at_hand.values()))

    def finished(self, job: Job, outcome: Outcome, seconds: float) -> None:
        model = job.model
        if outcome.status is Status.CONVERTED and outcome.record:
            self._journal.add(model.output, outcome.record)
        self.results[model.output] = ModelResult(
            name=_name(model),
            source=str(model.source),
            weights=str(model.weights) if model.weights else None,
            output=str(job.destination),
            status=outcome.status,
            exit_status=outcome.exit_status,
            seconds=seconds,
            message=outcome.message,
            blockers=outcome.blockers,
            way_out=outcome.way_out,
            earlier_output_kept=outcome.record is None and os.path.isfile(job.destination),
            conversion=outcome.record.conversion if outcome.record else None,
        )
        self._at_hand.pop(model.output, None)
        self._progress(len(self.results), list(self._at_hand.values()))
