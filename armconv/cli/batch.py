"""armconv batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from armconv.base.errors import ErrorDescription
from armconv.cli import text
from armconv.cli.command import finish, json_option, print_error
from armconv.cli.device_options import device_options
from armconv.cli.interface_options import binding_options, input_value_option
from armconv.cli.options import PATH, cpu_option, source_options, target_options
from armconv.cli.sample_options import input_range_option, picture_options

if TYPE_CHECKING:
    from armconv.api.batching.results import BatchReport


@click.command()
@click.argument("paths", type=PATH, nargs=-1, metavar="PATH...")
@click.option("-o", "--output", type=PATH, metavar="DIR", required=True, help="Where the files go.")
@click.option("--manifest", type=PATH, metavar="FILE.toml", help="Options for single models.")
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Models at a time. By default, one a core.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="For each model.")
@click.option("--verify", is_flag=True, help="Also compare each file with its source's own framework.")
@click.option("--junit", type=PATH, metavar="OUT.xml", help="Write the results for CI.")
@click.option("--report", type=PATH, metavar="OUT.html", help="Write the results as one page.")
@source_options
@input_value_option
@input_range_option
@binding_options
@picture_options
@target_options
@cpu_option
@click.option("--optimize/--no-optimize", default=True, help="As for convert.")
@click.option("--check/--no-check", default=True, help="As for convert.")
@click.option("--fp16", is_flag=True, help="As for convert.")
@device_options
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

    # Only the flags that were typed override a manifest's defaults.
    origin = click.get_current_context().get_parameter_source
    given = {name: value for name, value in options.items() if origin(name) is not ParameterSource.DEFAULT}
    try:
        with text.progress_display() as progress:
            report = batches.batch(paths, progress=progress, **given)
    except KeyboardInterrupt:
        text.warn("The finished models are kept. Run the same command again to go on.")
        raise
    finish(report, as_json, _show, report.exit_status)


def _show(report: BatchReport) -> None:
    from armconv.api.report.batch import MODEL_HEADINGS, model_row

    for model in report.models:
        if model.exit_status:
            error = ErrorDescription.of(model.error)
            print_error(dataclasses.replace(error, message=f"{model.name}: {error.message}"))
            text.warn("")
    text.show_table(MODEL_HEADINGS, map(model_row, report.models))
    text.say()
    text.say(f"{report.summary}. The files are in {report.folder}")
    if report.skipped_files:
        text.say(f"Other files, not converted: {len(report.skipped_files)}. --report and --json list them.")
