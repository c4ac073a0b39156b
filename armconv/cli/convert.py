"""armconv convert."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.convert import ConvertRequest
from armconv.base.targets import Target
from armconv.base.wording import size_in_units
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags, output_flag

if TYPE_CHECKING:
    from armconv.api.conversion import ConversionReport


@click.command()
@click.argument("model", type=PATH)
@click.argument("weights", type=PATH, required=False)
@output_flag("OUT.armnn", "By default, beside the model.", required=False)
@click.option("-v", "--verbose", is_flag=True, help="List the rewrites that fired.")
@flags(ConvertRequest)
@json_option
def convert(model: Path, output: Path | None, verbose: bool, as_json: bool, **options: Any) -> None:
    """Convert a model to a .armnn file, and check the result.

    MODEL is TFLite, ONNX, a frozen TensorFlow graph, an older .armnn file, or a Caffe prototxt with its WEIGHTS.
    With its framework, also .pt2, .keras, a SavedModel, a folder of Transformers, or hf://OWNER/NAME.

    \b
    Examples:
      armconv convert model.tflite
      armconv convert model.onnx --input-shape 1,3,224,224 -o out.armnn --verify
      armconv convert model.onnx --fp16 --input photos --mean 127.5 --std 127.5
      armconv convert model.onnx --verify --on ssh://user@board
      armconv convert model.onnx --embed-preprocessing --mean 127.5 --std 127.5 --frame-order bgr
      armconv convert deploy.prototxt net.caffemodel --target 20.08
    """
    from armconv.api import conversion

    with text.progress_display(log_stages=bool(options.get("verify") or options.get("on"))) as progress:
        report = conversion.convert(model, output, progress=progress, **options)
    finish(report, as_json, functools.partial(show_conversion, verbose=verbose), report.exit_status)


def show_conversion(report: ConversionReport, verbose: bool = False) -> None:
    """Print what was written, its bindings and notes, and what was compared."""
    size = size_in_units(report.size_bytes)
    where = Target(report.target, report.backend)
    text.say(f"Wrote {report.output}: {report.layer_count} layers, {size}, for {where}")
    text.show_memory(report.memory_bytes)
    text.say()
    text.show_bindings(report.inputs, report.outputs)
    text.say()
    if verbose:
        text.show_table(["rewrite", "times"], sorted(report.rewrites.items()))
        text.say()
    text.show_notes(report.notes)
    text.say(f"Checked: {report.check.compared}." if report.check else "Not checked: --no-check was given.")
    if report.verification:
        from armconv.cli.verify import show_verdict

        show_verdict(report.verification)
