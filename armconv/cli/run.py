"""armconv run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.run import RunRequest
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags

if TYPE_CHECKING:
    from armconv.api.running import OutputSummary, RunReport


@click.command()
@click.argument("file", type=PATH)
@click.argument("weights", type=PATH, required=False)
@flags(RunRequest)
@json_option
def run(file: Path, as_json: bool, **options: Any) -> None:
    """Run a .armnn file or a source model on the reference runtime or, with --on, on the real Arm NN.

    Inputs that you do not give are seeded random values.

    \b
    Examples:
      armconv run model.armnn
      armconv run model.armnn --input data=x.npy --save out.npz
      armconv run model.armnn --input cat.jpg --mean 127.5 --std 127.5
    """
    from armconv.api.running import run_and_summarize

    with text.progress_display() as progress:
        report = run_and_summarize(RunRequest(file, **options), progress)
    finish(report, as_json, _show)


def _row(result: OutputSummary) -> list[object]:
    statistics = (f"{number:.6g}" for number in (result.minimum, result.maximum, result.mean))
    best = "best: " + ", ".join(f"[{index}] {score:.4g}" for index, score in result.top)
    first = "first: " + ", ".join(f"{number:.4g}" for number in result.first_values)
    return [result.sample, result.name, *statistics, best if result.top else first]


def _show(report: RunReport) -> None:
    text.say(f"Ran {report.file} on {report.engine}, on {report.samples}")
    text.say()
    text.show_bindings(report.inputs, report.outputs)
    text.say()
    text.show_table(["sample", "output", "min", "max", "mean", "values"], map(_row, report.results))
    text.show_notes(report.notes)
    for name in dict.fromkeys(result.name for result in report.results if result.not_finite):
        text.warn(f"Warning: the output {name!r} holds NaN or infinity.")
    if report.saved:
        text.say(f"Wrote {report.saved}")
