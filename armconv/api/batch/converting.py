"""One model's turn in a worker: find that it is up to date, or convert it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from pathlib import Path

from armconv import __version__
from armconv.api.batch.jobs import Job, Model, Outcome, Record, Status
from armconv.api.conversion import convert
from armconv.api.sources import SourceOptions, open_source
from armconv.errors import ArmconvError, ConversionError


def attempt(job: Job) -> Outcome:
    try:
        if job.earlier and _is_up_to_date(job, job.earlier):
            return Outcome(Status.UP_TO_DATE, record=job.earlier)
        return Outcome(Status.CONVERTED, record=_convert(job))
    except ArmconvError as error:
        return Outcome.of_error(error)
    except MemoryError:
        return Outcome.of_error(ConversionError("there is not enough memory for this model; try fewer --jobs"))


def _digest(file: Path) -> str:
    """Empty for what cannot be read."""
    try:
        if not file.is_file():
            return ""
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return ""


def _from_model(file: Path, model: Model) -> str:
    """Relative, so that models and outputs stay up to date when they are moved or checked out elsewhere."""
    same_drive = file.absolute().drive == model.source.absolute().drive
    return os.path.relpath(file.resolve(), model.source.parent.resolve()) if same_drive else str(file.absolute())


def _recipe(model: Model) -> str:
    return json.dumps([__version__, [_from_model(file, model) for file in model.files], model.options], sort_keys=True)


def _is_up_to_date(job: Job, earlier: Record) -> bool:
    return (
        earlier.recipe == _recipe(job.model)
        and earlier.output == _digest(job.destination)
        and all(digest == _digest(job.model.source.parent / name) for name, digest in earlier.sources.items())
    )


def _convert(job: Job) -> Record:
    model = job.model
    reading = {key: value for key, value in model.options.items() if key in SourceOptions.__annotations__}
    files = open_source(model.source, weights=model.weights, **reading).files
    # Hashed first: a file that changes during the conversion must count as changed afterwards.
    sources = {_from_model(file, model): _digest(file) for file in files}
    report = dataclasses.asdict(convert(model.source, job.destination, weights=model.weights, **model.options))
    conversion = {key: value for key, value in report.items() if key not in ("source", "output")}
    if conversion["verification"]:
        # An entry for every layer of every model would swamp the journal and the batch's own report.
        del conversion["verification"]["layers"]
    return Record(_recipe(model), sources, _digest(job.destination), conversion)
