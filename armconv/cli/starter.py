"""armconv starter."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.starter import StarterRequest
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags, output_flag

if TYPE_CHECKING:
    from armconv.api.starters import StarterReport


@click.command()
@click.argument("file", type=PATH, metavar="FILE.armnn")
@output_flag("DIR", "The folder for the program.")
@flags(StarterRequest)
@json_option
def starter(file: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Write a small program, in C++ and in Python, that loads this file on the device, and tests itself.

    It has the file's inputs and outputs as typed members, and builds with CMake. The load options become its defaults,
    and the first sample is stored for the self-test.

    \b
    Examples:
      armconv starter model.armnn -o app
      armconv starter model.armnn -o app --backends GpuAcc,CpuRef --input cat.jpg
    """
    from armconv.api import starters

    finish(starters.starter(file, output, **options), as_json, _show)


def _show(report: StarterReport) -> None:
    text.say(f"Wrote a starter for {report.file} into {report.folder}, with a self-test on {report.sample}")
    text.say()
    text.show_bindings(report.inputs, report.outputs)
    text.say()
    text.show_notes(report.notes)
    text.say("In that folder, on the device: cmake -B build && cmake --build build && build/starter --self-test")
