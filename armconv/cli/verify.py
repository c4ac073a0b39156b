"""armconv verify."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.verify import VerifyRequest
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags

if TYPE_CHECKING:
    from armconv.api.verification import VerificationReport


@click.command()
@click.argument("files", type=PATH, nargs=-1, metavar="MODEL [WEIGHTS] FILE.armnn")
@click.option("--layers", "all_layers", is_flag=True, help="Show the error of every layer.")
@flags(VerifyRequest)
@json_option
def verify(files: tuple[Path, ...], all_layers: bool, as_json: bool, **options: Any) -> None:
    """Compare a .armnn file with its source, run by the source's own framework.

    On a mismatch it names the first layer that diverges, and exits with status 1. If the inputs cannot show whether
    the file is right, the status is 4. The file records how it was converted, so you need not repeat those flags.

    \b
    Examples:
      armconv verify model.onnx model.armnn
      armconv verify model.onnx model.armnn --on emulator --backends GpuAcc,CpuRef
      armconv verify deploy.prototxt net.caffemodel net.armnn --input photos --bgr --report out.html
      armconv verify model.tflite model.armnn --input case --actual case
    """
    if len(files) not in (2, 3):
        raise click.UsageError("give the source model, its weights if it is Caffe's, and the .armnn file")
    from armconv.api import verification

    weights = files[1] if len(files) == 3 else None
    with text.progress_display(log_stages=True) as progress:
        report = verification.verify(files[0], files[-1], weights=weights, progress=progress, **options)
    finish(report, as_json, functools.partial(_show, all_layers=all_layers), report.exit_status)


def _show(report: VerificationReport, all_layers: bool) -> None:
    from armconv.api.report import verification as tables

    if all_layers:
        text.show_table(tables.LAYER_HEADINGS, map(tables.layer_row, report.layers))
        text.say()
    for heading, results in (("output", report.results), ("on the device", report.device_results)):
        if results:
            text.show_table([heading, *tables.OUTPUT_HEADINGS[1:]], map(tables.output_row, results))
            text.show_notes(tables.remarks(results))
            text.say()
    show_verdict(report)


def show_verdict(report: VerificationReport) -> None:
    """Print a verification's warnings and its verdict."""
    from armconv.api.report.verification import verdict_sentence

    for warning in report.warnings:
        text.warn(f"Warning: {warning}")
    text.say(verdict_sentence(report))
