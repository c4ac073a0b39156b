"""armconv.batch."""

from __future__ import annotations

from pathlib import Path

from armconv.api.batching.jobs import BatchModel
from armconv.api.batching.journal import JOURNAL_NAME
from armconv.api.batching.planning import plan_batch
from armconv.api.batching.results import BatchReport
from armconv.api.batching.running import BatchRun
from armconv.api.report.batch import batch_junit, batch_page
from armconv.api.requests import takes
from armconv.api.requests.batch import BatchRequest
from armconv.api.requests.convert import ConversionOptions
from armconv.armnn.device.connecting import check_releases
from armconv.armnn.device.options import choose_device
from armconv.base.errors import UsageError
from armconv.base.files import as_paths, check_outputs, write_file
from armconv.frontend.interface.values import given_values


@takes(BatchRequest)
def batch(request: BatchRequest) -> BatchReport:
    """Convert many models into the folder `output`, in worker processes, skipping those that are up to date.

    Each path is a model, a folder of models or a manifest. The options of `convert` that are given override a
    manifest's defaults. A model that fails raises nothing: see the report's `exit_status` and `models`.
    `progress` is called with the names of the models being converted, how many are done, and how many there are.
    """
    options = dict(request.given(ConversionOptions))
    if request.input_values:
        # The journal and the plan compare options, which arrays would not allow.
        values = given_values(request.input_values).items()
        options["input_values"] = {name: each if isinstance(each, Path) else each.tolist() for name, each in values}
    folder = Path(request.output)
    named = as_paths(request.paths)
    junit = request.junit
    report = request.report
    plan = plan_batch(named, folder, request.manifest, options)
    options_by_model = list(map(_checked_options, plan.models))
    files_read = [*named, *as_paths(request.manifest)]
    files_read += [file for model in plan.models for file in (*model.files, *model.plugins, *model.value_files)]
    files_read += [path for model in plan.models for path in model.sample_paths]
    batch_outputs = [folder / JOURNAL_NAME, *(folder / model.output for model in plan.models)]
    check_outputs([junit, report], files_read, other_outputs=batch_outputs)
    check_releases(choose_device(each, made_for=each, needs=each.target) for each in options_by_model)

    run = BatchRun(plan, folder, request.progress)
    result = run.convert_all(request.jobs, request.timeout)
    # Only reading a model shows which other files hold its weights.
    check_outputs([junit, report], run.files_read)
    if junit is not None:
        write_file(junit, batch_junit(result))
    if report is not None:
        write_file(report, batch_page(result))
    return result


def _checked_options(model: BatchModel) -> ConversionOptions:
    """Raise UsageError, before any work, if a model's options from the flags and the manifest do not go together."""
    try:
        return ConversionOptions(**model.options)
    except UsageError as error:
        raise UsageError(f"{model.source}: {error}") from error
