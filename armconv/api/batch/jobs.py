"""What passes between a batch and its workers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from armconv.errors import ArmconvError, Blocker, ConversionError, MismatchError


class Status(StrEnum):
    CONVERTED = "converted"
    UP_TO_DATE = "up to date"
    MISMATCH = "mismatch"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"


@dataclass(frozen=True)
class Model:
    """A model to convert. `output` is relative to the batch's folder; `problem` is why it cannot be tried."""

    source: Path
    output: Path
    weights: Path | None = None
    # Keyword arguments of `convert`.
    options: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""

    @property
    def files(self) -> list[Path]:
        return [self.source, self.weights] if self.weights else [self.source]


@dataclass(frozen=True)
class Record:
    """How an output was made. `sources` has each file's hash, by its path from the model's folder."""

    recipe: str
    sources: dict[str, str]
    output: str
    conversion: dict[str, Any]


@dataclass(frozen=True)
class Job:
    model: Model
    destination: Path
    earlier: Record | None


@dataclass(frozen=True)
class Outcome:
    status: Status
    exit_status: int = 0
    record: Record | None = None
    message: str = ""
    blockers: tuple[Blocker, ...] = ()
    way_out: str = ""

    @staticmethod
    def of_error(error: ArmconvError, status: Status = Status.FAILED) -> Outcome:
        refusal = error if isinstance(error, ConversionError) else ConversionError(str(error))
        status = Status.MISMATCH if isinstance(error, MismatchError) else status
        return Outcome(status, error.exit_status, None, refusal.message, refusal.blockers, refusal.way_out)
