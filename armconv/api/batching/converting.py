"""What a worker does with one job: find that the model is up to date, or convert it.

A worker is a program of its own, and calls the public `armconv.convert` as any other program would.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path

import armconv
from armconv.api.batching.jobs import BatchModel, Job, JournalRecord, Outcome, Status, as_text, with_paths
from armconv.api.requests.convert import ConvertRequest
from armconv.api.sources.opening import open_source
from armconv.base.errors import ArmconvError, ConversionError, UsageError
from armconv.base.files import hash_files
from armconv.frontend.exporting.locating import hub_address
from armconv.frontend.samples.finding import SampleFinder
from armconv.parsers.formats import exporting_framework, files_to_export


def run_job(job: Job) -> Outcome:
    """Convert the job's model unless it is up to date. A refusal is an outcome, not an exception."""
    try:
        if job.earlier and _is_up_to_date(job, job.earlier):
            return Outcome.of_record(job.earlier, Status.UP_TO_DATE)
        return Outcome.of_record(_convert(job), Status.CONVERTED)
    except ArmconvError as error:
        return Outcome.of_error(error)
    except MemoryError:
        return Outcome.of_error(ConversionError("there is not enough memory for this model; try fewer --jobs"))


def _digest(file: Path) -> str:
    """The SHA-256 of a file, or "" if it cannot be read."""
    try:
        return hash_files([file]) if file.is_file() else ""
    except (OSError, ConversionError):
        return ""


def _relative_to_model(file: Path, model: BatchModel) -> str:
    """A path from the model's folder, so that outputs stay up to date when everything is moved elsewhere."""
    same_drive = file.absolute().drive == model.source.absolute().drive
    return os.path.relpath(file.resolve(), model.source.parent.resolve()) if same_drive else str(file.absolute())


@functools.cache
def _digest_as_loaded(plugin: Path) -> str:
    """A plugin's hash when this worker first used it. It is run only once, so later jobs get it as it was then."""
    return _digest(plugin)


def _sample_files(model: BatchModel) -> list[Path]:
    try:
        return [file for path in model.sample_paths for file in SampleFinder({}, "input").candidates(path)]
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error


def _recipe(model: BatchModel) -> str:
    options = with_paths(model.options, lambda path: _relative_to_model(path, model))
    files = [_relative_to_model(file, model) for file in (*model.files, *_sample_files(model))]
    return as_text([armconv.__version__, files, options])


def _is_up_to_date(job: Job, earlier: JournalRecord) -> bool:
    """Never for a model on the hub, which may have changed there."""
    return (
        hub_address(job.model.source) is None
        and earlier.recipe == _recipe(job.model)
        and earlier.output == _digest(job.destination)
        and all(digest == _digest(job.model.source.parent / name) for name, digest in earlier.sources.items())
    )


def _model_files(model: BatchModel) -> Sequence[Path]:
    """The files that hold the model and its weights. One that needs an export is not opened, as that takes long."""
    if hub_address(model.source) is not None:
        return []
    if exporting_framework(model.source):
        return files_to_export(model.source)
    return open_source(model.source, ConvertRequest(model.source, weights=model.weights, **model.options)).model_files


def _convert(job: Job) -> JournalRecord:
    model = job.model
    # Hashed first: a file that changes during the conversion must count as changed afterwards.
    recipe = _recipe(model)
    sources = {_relative_to_model(plugin, model): _digest_as_loaded(plugin) for plugin in model.plugins}
    files_read = [*_model_files(model), *model.value_files, *_sample_files(model)]
    sources |= {_relative_to_model(file, model): _digest(file) for file in files_read}
    report = dataclasses.asdict(armconv.convert(model.source, job.destination, weights=model.weights, **model.options))
    conversion = {key: value for key, value in report.items() if key not in ("source", "output")}
    if conversion["verification"]:
        # An entry for every layer of every model would swamp the journal and the batch's own report.
        del conversion["verification"]["layers"]
    return JournalRecord(recipe, sources, _digest(job.destination), conversion)
