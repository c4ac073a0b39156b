"""armconv run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.device_options import device_options
from armconv.cli.interface_options import input_value_option
from armconv.cli.options import PATH, source_options
from armconv.cli.sample_options import sample_options

if TYPE_CHECKING:
    from armconv.api.running import OutputSummary, RunReport


@click.command()
@click.argument("file", type=PATH)
@click.argument("weights", type=PATH, required=False)
@sample_options()
@click.option("--save", type=PATH, metavar="OUT.npz", help="Write the outputs, by name, as they are stored.")
@source_options
@input_value_option
@device_options
@json_option
def run(
    file: Path,
    inputs: Mapping[str, Path],
    samples: int | None,
    seed: int,
    input_ranges: Mapping[str, tuple[float, float]],
    mean: Sequence[float],
    std: Sequence[float],
    bgr: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a .armnn file or a source model on the reference runtime or, with --on, on the real Arm NN.

    Inputs that you do not give are seeded random values.

    \b
    Examples:
      armconv run model.armnn
      armconv run model.armnn --input data=x.npy --save out.npz
      armconv run model.armnn --input cat.jpg --mean 127.5 --std 127.5
    """
    from armconv.api.running import run_and_summarize
    from armconv.frontend.samples import SampleOptions

    sample_options = SampleOptions(inputs, samples, seed, input_ranges, mean, std, bgr)
    with text.progress_display() as progress:
        report = run_and_summarize(file, sample_options, progress=progress, **options)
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
