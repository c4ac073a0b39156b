"""armconv profile."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.options import PATH, source_options, target_options
from armconv.cli.sample_options import sample_options
from armconv.wording import size_in_units

if TYPE_CHECKING:
    from armconv.api.profiling import ProfileReport
    from armconv.profiler.profile import Cost


@click.command()
@click.argument("file", type=PATH)
@click.argument("weights", type=PATH, required=False)
@click.option("--trace", type=PATH, metavar="OUT.json", help="Write a Chrome trace, which Perfetto opens.")
@sample_options()
@source_options
@target_options
@json_option
def profile(file: Path, as_json: bool, **options: Any) -> None:
    """Show each layer's time, multiply-accumulates, weights and live memory, the slowest first.

    FILE is a .armnn file, or a source model, which is profiled as convert would write it. Each sample is one timed
    inference, and there are 3 by default. Times are those of the reference runtime, not of Arm NN.

    \b
    Examples:
      armconv profile model.armnn
      armconv profile model.onnx --samples 10 --trace trace.json
    """
    from armconv.api import profiling

    with text.progress_display() as progress:
        progress("profiling")
        report = profiling.profile(file, **options)
    finish(report, as_json, _show)


def _show(report: ProfileReport) -> None:
    total = report.total

    def cells(cost: Cost) -> list[str]:
        share = cost.time_ms / (total.time_ms or 1)
        macs = f"{cost.multiply_accumulates:,}" if cost.multiply_accumulates else "-"
        weights = size_in_units(cost.weight_bytes) if cost.weight_bytes else "-"
        return [f"{cost.time_ms:.3f}", f"{share:.1%}", macs, weights, size_in_units(cost.live_bytes)]

    numbers = [["ms", "share", "MACs", "weights", "live memory"], *map(cells, report.layers), cells(total)]
    names = [["layer", "name"], *([layer.type, layer.name] for layer in report.layers), ["total", ""]]
    # Numbers are aligned on the right, and show_table aligns on the left.
    widths = [max(map(len, column)) for column in zip(*numbers, strict=True)]
    headings, *rows = ([*map(str.rjust, row, widths), *name] for row, name in zip(numbers, names, strict=True))
    text.show_table(headings, rows)
    text.say()
    text.say(
        f"{report.file}: {total.time_ms:.3f} ms an inference, {total.multiply_accumulates:,} multiply-accumulates, "
        f"{size_in_units(total.weight_bytes)} of weights, at most {size_in_units(total.live_bytes)} live"
    )
    text.say(f"Times are medians over {report.samples}.")
    text.show_notes(report.notes)
