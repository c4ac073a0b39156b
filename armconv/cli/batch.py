"""armconv batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.batch import BatchRequest
from armconv.cli import text
from armconv.cli.command import finish, json_option, print_error
from armconv.cli.flags import PATH, flags, output_flag

if TYPE_CHECKING:
    from armconv.api.batching.results import BatchReport


@click.command()
@click.argument("paths", type=PATH, nargs=-1, metavar="PATH...")
@output_flag("DIR", "Where the files go.")
@flags(BatchRequest)
@json_option
def batch(paths: Sequence[Path], as_json: bool, **options: Any) -> None:
    """Convert many models in parallel, skipping those that are up to date.

    Each PATH is a model, a folder of models at any depth, or a TOML manifest that lists models:

    \b
      [[model]]
      path = "onnx/detector.onnx"
      input_shapes = { images = [1, 3, 320, 320] }
      output_names = ["boxes", "scores"]

    A model that fails does not stop the others, and the exit status is the worst of the models'.

    \b
    Examples:
      armconv batch models -o out --verify
      armconv batch models -o out --manifest models.toml --timeout 300 --junit results.xml
    """
    from armconv.api import batches

    try:
        with text.progress_display() as progress:
            report = batches.batch(paths, progress=progress, **options)
    except KeyboardInterrupt:
        text.warn("The finished models are kept. Run the same command again to go on.")
        raise
    finish(report, as_json, _show, report.exit_status)


def _show(report: BatchReport) -> None:
    from armconv.api.report.batch import MODEL_HEADINGS, model_row

    for model in report.models:
        if error := model.error:
            print_error(dataclasses.replace(error, message=f"{model.name}: {error.message}"))
            text.warn("")
    text.show_table(MODEL_HEADINGS, map(model_row, report.models))
    text.say()
    text.say(f"{report.summary}. The files are in {report.folder}")
    if report.skipped_files:
        text.say(f"Other files, not converted: {len(report.skipped_files)}. --report and --json list them.")
