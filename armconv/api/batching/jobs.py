"""What passes between a batch and its workers."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from armconv.base.errors import INCONCLUSIVE_STATUS, ArmconvError, ErrorDescription, MismatchError


class Status(StrEnum):
    """What became of a model."""

    CONVERTED = "converted"
    UP_TO_DATE = "up to date"
    INCONCLUSIVE = "inconclusive"
    MISMATCH = "mismatch"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"


@dataclass(frozen=True)
class BatchModel:
    """A model to convert. `output` is relative to the batch's folder; `problem` is why it cannot be tried."""

    source: Path
    output: Path
    weights: Path | None = None
    # Keyword arguments of `convert`.
    options: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""

    @property
    def files(self) -> list[Path]:
        """The model's file and, for Caffe, its weights."""
        return [self.source, self.weights] if self.weights else [self.source]

    @property
    def plugins(self) -> list[Path]:
        """The plugin files that it is converted with."""
        return list(self.options.get("plugins", ()))

    @property
    def value_files(self) -> list[Path]:
        """The files that hold the values of its fixed inputs, and its table of costs."""
        values = [*self.options.get("input_values", {}).values(), self.options.get("costs")]
        return [value for value in values if isinstance(value, Path)]

    @property
    def sample_paths(self) -> list[Path]:
        """The files and folders that hold its samples."""
        return [value for value in self.options.get("inputs", {}).values() if isinstance(value, Path)]


@dataclass(frozen=True)
class JournalRecord:
    """How an output was made, so that a later run can tell whether it is up to date."""

    # armconv's version, the model's files, those of its samples and the options, as JSON.
    recipe: str
    # The hash of each file that was read, by its path from the model's folder.
    sources: dict[str, str]
    # The hash of the output.
    output: str
    # What `convert` reported.
    conversion: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """A request to a worker. `earlier` is the journal's record of the last run, if it has one."""

    model: BatchModel
    destination: Path
    earlier: JournalRecord | None


@dataclass(frozen=True)
class Outcome:
    """A worker's answer: a `record` if the output is there, and otherwise an `error`."""

    status: Status
    exit_status: int = 0
    record: JournalRecord | None = None
    error: ErrorDescription | None = None

    @staticmethod
    def of_record(record: JournalRecord, status: Status) -> Outcome:
        """The outcome of a job whose output is there. One that could not be verified stays inconclusive."""
        verification = record.conversion["verification"]
        if verification and not verification["conclusive"]:
            return Outcome(Status.INCONCLUSIVE, INCONCLUSIVE_STATUS, record)
        return Outcome(status, record=record)

    @staticmethod
    def of_error(error: ArmconvError, status: Status = Status.FAILED) -> Outcome:
        """The outcome of a job that ended with this error."""
        if isinstance(error, MismatchError):
            status = Status.MISMATCH
        return Outcome(status, error.exit_status, error=ErrorDescription.of(error))


def as_text(value: object) -> str:
    """Options as JSON, to compare them. An array of samples is given by its hash."""

    def spell(other: Any) -> object:
        if hasattr(other, "__array__"):
            array = other.__array__()
            return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        return repr(other)

    return json.dumps(value, sort_keys=True, default=spell)


def with_paths(value: Any, change: Callable[[Path], object]) -> Any:
    """An option's value, or a mapping of such, with each path in it changed."""
    if isinstance(value, Mapping):
        return {key: with_paths(entry, change) for key, entry in value.items()}
    if isinstance(value, tuple):
        return tuple(with_paths(entry, change) for entry in value)
    return change(value) if isinstance(value, Path) else value
