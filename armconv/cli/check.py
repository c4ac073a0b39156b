"""armconv check."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.check import CheckRequest
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags

if TYPE_CHECKING:
    from armconv.api.checking import LayerVerdict, SupportReport


@click.command()
@click.argument("model", type=PATH)
@click.argument("weights", type=PATH, required=False)
@click.option("--layers", "all_layers", is_flag=True, help="List the layers that pass, too.")
@flags(CheckRequest)
@json_option
def check(model: Path, all_layers: bool, as_json: bool, **options: Any) -> None:
    """Tell whether a backend runs every layer, and computes it correctly.

    MODEL is a .armnn file from any converter, or a source model, which is judged as convert would write it.
    --backend, --target and --cpu describe the device, and default to those that a file was made for.
    Arm NN need not be installed. The exit status is 1 if any layer has a problem.

    \b
    Examples:
      armconv check model.armnn --backend CpuAcc
      armconv check model.tflite --backend CpuRef --target 20.08
    """
    from armconv.api import checking

    report = checking.check(model, **options)
    finish(report, as_json, functools.partial(_show, all_layers=all_layers), 0 if report.supported else 1)


def _show(report: SupportReport, all_layers: bool) -> None:
    failing = [layer for layer in report.layers if layer.problems]
    for layer in report.layers if all_layers else failing:
        _show_layer(layer)
    if failing or all_layers:
        text.say()
    text.show_notes(report.notes)
    where = f"{report.backend} of Arm NN {report.target}"
    if not failing:
        text.say(f"Supported: {where} takes all {len(report.layers)} layers, and none meets a known bug.")
        return
    text.say(f"Not supported: {len(failing)} of {len(report.layers)} layers have a problem on {where}.")
    text.say(f"armconv convert --backend {report.backend} --target {report.target} rewrites those that it can.")


def _show_layer(layer: LayerVerdict) -> None:
    origin = f", from {layer.operator} {layer.node!r}" if layer.operator else ""
    text.say(f"{layer.kind} {layer.name!r}{origin}{'' if layer.problems else ': ok'}")
    for problem in layer.problems:
        text.say(f"  {problem.type} [{problem.rule}]: {problem.sentence}")
        text.say(f"    {problem.actual}")
