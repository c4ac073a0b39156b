"""What a batch reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from armconv.api.batching.jobs import Status
from armconv.base.errors import ErrorDescription
from armconv.base.wording import counted


@dataclass(frozen=True)
class ModelResult:
    """What became of one model. `error` is None unless it failed."""

    name: str
    source: str
    weights: str | None
    output: str
    status: Status
    exit_status: int
    seconds: float
    error: ErrorDescription | None
    # A failure leaves the output of an earlier run as it was.
    earlier_output_kept: bool
    # What `convert` reported, in this run or in the one that made the output.
    conversion: dict[str, Any] | None


@dataclass(frozen=True)
class BatchReport:
    """What `batch` did. `exit_status` is the gravest of the models', and `counts` is by status."""

    folder: str
    exit_status: int
    seconds: float
    counts: dict[str, int]
    models: list[ModelResult]
    skipped_files: list[str]

    @property
    def summary(self) -> str:
        """The number of models, the time and the counts, as one line."""
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return f"{counted(len(self.models), 'model')} in {self.seconds:.1f} s: {counts}"
