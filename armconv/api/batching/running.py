"""Runs a planned batch, and collects what became of each model."""

from __future__ import annotations

import dataclasses
import os
import time
from collections import Counter
from pathlib import Path

from armconv.api.batching.jobs import BatchModel, Job, Outcome, Status
from armconv.api.batching.journal import Journal
from armconv.api.batching.planning import BatchPlan
from armconv.api.batching.pool import Pool
from armconv.api.batching.results import BatchReport, ModelResult
from armconv.base.errors import INCONCLUSIVE_STATUS, ConversionError, UsageError
from armconv.base.progress import Progress


class BatchRun:
    """One run of a plan into a folder. The stage that `progress` is told is the names of the models under way."""

    def __init__(self, plan: BatchPlan, folder: Path, progress: Progress) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"the output {folder} is a file; name a folder")
        self._plan = plan
        self._folder = folder
        self._progress = progress
        self._journal = Journal(folder)
        # Both are by the model's output.
        self._under_way: dict[Path, str] = {}
        self._results: dict[Path, ModelResult] = {}
        # The files that the outputs were made from, external weights included.
        self.files_read: list[Path] = []

    def convert_all(self, worker_count: int | None, timeout: float | None) -> BatchReport:
        """Convert every model that is not up to date, by default with one worker for each core."""
        began = time.monotonic()
        jobs = []
        # Large models go first, so that none is left to run alone at the end.
        for model in sorted(self._plan.models, key=_size, reverse=True):
            job = Job(model, self._folder / model.output, self._journal.get(model.output))
            if model.problem:
                self._finished(job, Outcome.of_error(ConversionError(model.problem)), seconds=0)
            else:
                jobs.append(job)
        Pool(worker_count or _cores(), timeout, self._started, self._finished).run(jobs)
        results = [self._results[model.output] for model in self._plan.models]
        counts = Counter(result.status for result in results)
        return BatchReport(
            folder=str(self._folder),
            exit_status=max((result.exit_status for result in results), key=_gravity),
            seconds=time.monotonic() - began,
            counts={status.value: counts[status] for status in Status if counts[status]},
            models=results,
            skipped_files=list(map(str, self._plan.skipped)),
        )

    def _started(self, job: Job) -> None:
        self._under_way[job.model.output] = _name(job.model)
        self._report_progress()

    def _finished(self, job: Job, outcome: Outcome, seconds: float) -> None:
        model = job.model
        if outcome.record:
            self.files_read += [model.source.parent / name for name in outcome.record.sources]
        if outcome.record and outcome.record != job.earlier:
            self._journal.add(model.output, outcome.record)
        error = outcome.error
        earlier_output_kept = error is not None and os.path.isfile(job.destination)
        if error and earlier_output_kept:
            kept = f"{job.destination} is from an earlier run, and was left as it was."
            error = dataclasses.replace(error, way_out=f"{error.way_out}\n{kept}".strip())
        self._results[model.output] = ModelResult(
            name=_name(model),
            source=str(model.source),
            weights=str(model.weights) if model.weights else None,
            output=str(job.destination),
            status=outcome.status,
            exit_status=outcome.exit_status,
            seconds=seconds,
            error=error,
            earlier_output_kept=earlier_output_kept,
            conversion=outcome.record.conversion if outcome.record else None,
        )
        self._under_way.pop(model.output, None)
        self._report_progress()

    def _report_progress(self) -> None:
        self._progress(", ".join(self._under_way.values()), len(self._results), len(self._plan.models))


def _gravity(exit_status: int) -> tuple[bool, int]:
    """An inconclusive model must not hide one that has no file."""
    return exit_status not in (0, INCONCLUSIVE_STATUS), exit_status


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _size(model: BatchModel) -> int:
    return sum(os.path.getsize(file) for file in model.files if os.path.isfile(file))


def _name(model: BatchModel) -> str:
    return model.output.as_posix().removesuffix(".armnn")
