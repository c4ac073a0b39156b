"""armconv tune."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.tune import TuneRequest
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags

if TYPE_CHECKING:
    from armconv.api.load_tuning import TuningReport
    from armconv.api.tuner.trials import Trial


@click.command()
@click.argument("file", type=PATH, metavar="FILE.armnn")
@flags(TuneRequest)
@json_option
def tune(file: Path, as_json: bool, **options: Any) -> None:
    """Find the quickest way to load this file on a device, and keep it there for sessions and starters.

    It tries the backends, threads, fast math, float16 and the GPU's own tuner, and keeps a choice only if the outputs
    still verify. A load option that you give stays as it is.

    \b
    Examples:
      armconv tune model.armnn --on local
      armconv tune model.armnn --on ssh://user@board --input photos
    """
    from armconv.api import load_tuning

    with text.progress_display() as progress:
        report = load_tuning.tune(file, progress=progress, **options)
    finish(report, as_json, _show)


def _row(trial: Trial, best: Trial) -> list[object]:
    layers = ", ".join(f"{count} on {backend}" for backend, count in trial.layers_by_backend.items() if count)
    time = "-" if trial.time_ms is None else f"{trial.time_ms:.3f}"
    return [trial, layers or "-", time, "chosen" if trial is best else trial.rejection or "verified"]


def _show(report: TuningReport) -> None:
    text.say(f"Tuned {report.file} for {report.device.title}, on {report.samples}")
    text.say()
    text.show_table(["loaded with", "layers", "ms", "result"], [_row(trial, report.best) for trial in report.trials])
    text.say()
    text.show_notes(report.notes)
    text.say(f"Sessions and starters there now load it with {report.best}. That is kept in {report.folder}")
