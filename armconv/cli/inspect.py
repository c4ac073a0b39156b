"""armconv inspect."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.inspect import InspectRequest
from armconv.base.wording import size_in_units
from armconv.cli import text
from armconv.cli.command import finish, json_option, print_error
from armconv.cli.flags import PATH, flags

if TYPE_CHECKING:
    from armconv.api.inspection import BlockedInspectionReport, InspectionReport, LayerInput, LayerSummary


@click.command()
@click.argument("file", type=PATH)
@click.argument("weights", type=PATH, required=False)
@click.option("--layers", "all_layers", is_flag=True, help="List every layer, with its tensors and parameters.")
@flags(InspectRequest)
@json_option
def inspect(file: Path, all_layers: bool, as_json: bool, **options: Any) -> None:
    """Show how a file was made, its bindings and layers, and the oldest Arm NN release that loads it.

    FILE is a .armnn file, or a source model, which is shown as convert would write it. If it cannot be converted,
    you get its own inputs and outputs, all that stands in the way, and exit status 3.

    \b
    Examples:
      armconv inspect model.armnn --layers
      armconv inspect model.onnx --dot graph.dot && dot -Tsvg -O graph.dot
    """
    from armconv.api import inspection

    report = inspection.inspect(file, **options)
    if isinstance(report, inspection.BlockedInspectionReport):
        finish(report, as_json, _show_blocked, report.exit_status)
    finish(report, as_json, functools.partial(_show, all_layers=all_layers))


def _show(report: InspectionReport, all_layers: bool) -> None:
    from armconv.api.report.record import record_lines

    subject = f"{report.file} ({report.format}), converted for Arm NN {report.target}" if report.target else report.file
    sizes = f"{size_in_units(report.size_bytes)} ({size_in_units(report.weight_bytes)} of weights)"
    text.say(f"{subject}: {report.layer_count} layers, {sizes}")
    text.say(f"Oldest Arm NN release that loads it: {report.oldest_release}")
    for line in record_lines(report.record):
        text.say(line)
    text.say()
    text.show_bindings(report.inputs, report.outputs, in_full=True)
    if report.source_operators:
        _show_histogram("source operator", report.source_operators)
    _show_histogram("layer", report.operators)
    if all_layers:
        text.say()
        text.show_table(["#", "layer", "reads", "gives", "name and parameters"], map(_layer_row, report.layers))
    if report.notes:
        text.say()
        text.show_notes(report.notes)


def _show_histogram(heading: str, counts: Mapping[str, int]) -> None:
    text.say()
    text.show_table([heading, "count"], counts.items())


def _origin(read: LayerInput) -> str:
    return f"#{read.layer}.{read.slot}" if read.slot else f"#{read.layer}"


def _layer_row(layer: LayerSummary) -> list[object]:
    reads = " ".join(_origin(read) for read in layer.inputs if read.layer is not None)
    embedded = [f"{read.role}={read.tensor}" for read in layer.inputs if read.layer is None]
    parameters = [
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}".replace(" ", "")
        for name, value in layer.parameters.items()
    ]
    gives = ", ".join(map(str, layer.outputs))
    # One column, since a single name can be wider than the screen.
    return [layer.index, layer.type, reads or "-", gives or "-", " ".join([f"{layer.name} ", *parameters, *embedded])]


def _show_blocked(report: BlockedInspectionReport) -> None:
    from armconv.api.report.tensors import DECLARED_BINDING_HEADINGS, declared_binding_rows

    text.say(f"{report.file} ({report.format}) cannot be converted as it is. It declares:")
    text.say()
    text.show_table(DECLARED_BINDING_HEADINGS, declared_binding_rows(report.inputs, report.outputs))
    _show_histogram("source operator", report.source_operators)
    text.say()
    print_error(report.error)
