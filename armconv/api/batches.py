"""armconv.batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack, cast

from armconv.api.batching.jobs import BatchModel
from armconv.api.batching.journal import JOURNAL_NAME
from armconv.api.batching.planning import plan_batch
from armconv.api.batching.results import BatchReport
from armconv.api.batching.running import BatchRun
from armconv.api.report.batch import batch_junit, batch_page
from armconv.api.sources.opening import ReadingOptions, check_keywords
from armconv.armnn.device.options import DeviceOptions, check_device_options
from armconv.base.errors import UsageError
from armconv.base.files import PathLike, as_paths, check_outputs, write_file
from armconv.base.progress import Progress, silent
from armconv.base.targets import DEFAULT_RELEASE, Target
from armconv.frontend.interface.options import BindingOptions, take_binding_changes
from armconv.frontend.interface.ranges import checked_ranges
from armconv.frontend.interface.values import given_values
from armconv.frontend.samples import Range


class BatchOptions(ReadingOptions, BindingOptions, DeviceOptions, total=False):
    """The keyword arguments that `batch` passes on to `convert`. Only those that are given override a manifest."""

    target: str
    backend: str | None
    cpu: str | None
    optimize: bool
    fp16: bool
    check: bool
    verify: bool
    input_ranges: Mapping[str, Range] | None
    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool


def batch(
    paths: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    manifest: PathLike | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    junit: PathLike | None = None,
    report: PathLike | None = None,
    progress: Progress = silent,
    **options: Unpack[BatchOptions],
) -> BatchReport:
    """Convert many models into the folder `output`, in worker processes, skipping those that are up to date.

    Each path is a model, a folder of models or a manifest. The `options` are those of `convert`, and override a
    manifest's defaults. A model that fails raises nothing: see the report's `exit_status` and `models`.
    `progress` is called with the names of the models being converted, how many are done, and how many there are.
    """
    _check_options(options, jobs, timeout)
    if "plugins" in options:
        options["plugins"] = as_paths(options["plugins"])
    if "input_values" in options:
        values = given_values(options["input_values"] or {})
        # The journal and the plan compare options, which arrays would not allow.
        options["input_values"] = {
            name: each if isinstance(each, Path) else each.tolist() for name, each in values.items()
        }
    if "input_ranges" in options:
        options["input_ranges"] = checked_ranges(options["input_ranges"] or {})
    folder = Path(output)
    named = as_paths(paths)
    manifest_path = None if manifest is None else Path(manifest)
    plan = plan_batch(named, folder, manifest_path, options)
    for model in plan.models:
        _check_binding_options(model)
    files_read = [*named, *as_paths(manifest)]
    files_read += [file for model in plan.models for file in (*model.files, *model.plugins, *model.value_files)]
    batch_outputs = [folder / JOURNAL_NAME, *(folder / model.output for model in plan.models)]
    check_outputs([junit, report], files_read, other_outputs=batch_outputs)

    run = BatchRun(plan, folder, progress)
    result = run.convert_all(jobs, timeout)
    # Only reading a model shows which other files hold its weights.
    check_outputs([junit, report], run.files_read)
    if junit is not None:
        write_file(Path(junit), batch_junit(result))
    if report is not None:
        write_file(Path(report), batch_page(result))
    return result


def _check_binding_options(model: BatchModel) -> None:
    """These come from both the flags and the manifest, so they can only be checked for each model."""
    options = cast(BatchOptions, dict(model.options))
    try:
        take_binding_changes(options, options.get("mean", ()), options.get("std", ()), options.get("bgr", False))
    except UsageError as error:
        raise UsageError(f"{model.source}: {error}") from error


def _check_options(options: BatchOptions, jobs: int | None, timeout: float | None) -> None:
    """Refuse at once what would otherwise fail for every model."""
    check_keywords(options, BatchOptions.__annotations__)
    Target(options.get("target", DEFAULT_RELEASE), options.get("backend"), options.get("cpu"))
    check_device_options(options)
    if jobs is not None and jobs < 1:
        raise UsageError(f"the number of jobs must be at least 1, but is {jobs}")
    if timeout is not None and timeout <= 0:
        raise UsageError(f"the timeout must be above 0 seconds, but is {timeout:g}")
