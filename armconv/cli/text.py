"""Text for a terminal. Names come from models, so everything printed passes through `printable`."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from armconv.base.progress import silent
from armconv.base.wording import size_in_units
from armconv.cli.streams import dropping_unwritable

if TYPE_CHECKING:
    from armconv.api.report.tensors import Binding

MEMORY_SCOPE = "the peak, with the first inference, on top of Arm NN itself"
_BAR_WIDTH = 30
# A run that is shorter than this logs no stages.
_QUIET_SECONDS = 5


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(line: str = "") -> None:
    """Print a line on standard output."""
    click.echo(printable(line))


def warn(line: str) -> None:
    """Print a line on standard error."""
    with dropping_unwritable(sys.stderr):
        click.echo(printable(line), err=True)


def show_memory(estimates: Mapping[str, int]) -> None:
    """Print the estimated memory of a file on each backend."""
    figures = ", ".join(f"{size_in_units(size)} on {backend}" for backend, size in estimates.items())
    say(f"Estimated memory: {figures} ({MEMORY_SCOPE})")


def show_notes(notes: Iterable[str]) -> None:
    """Print each note on a line of its own."""
    for note in notes:
        say(f"Note: {note}")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose columns are never wrapped or cut, so that a name can be copied and a line searched."""
    cells = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        click.secho("  ".join(map(str.ljust, row, widths)).rstrip(), bold=number == 0)


def show_bindings(inputs: Sequence[Binding], outputs: Sequence[Binding], in_full: bool = False) -> None:
    """Print the table of a network's inputs and outputs, the inputs' ranges, and the state."""
    from armconv.api.report import tensors

    shown_inputs, shown_outputs = (inputs, outputs) if in_full else tensors.without_further_states(inputs, outputs)
    show_table(tensors.BINDING_HEADINGS, tensors.binding_rows(shown_inputs, shown_outputs))
    for sentence in [*tensors.range_sentences(inputs), *tensors.state_sentences(shown_inputs)]:
        say(sentence)
    if left_out := len(inputs) - len(shown_inputs):
        say(f"More pairs of state, which `armconv inspect` lists: {left_out}")


def _stage_log() -> Callable[..., None]:
    """A progress callback that prints a line for each stage, once the run has proved long."""
    start = time.monotonic()
    logged = None

    def log(stage: str, *_: int) -> None:
        nonlocal logged
        seconds = time.monotonic() - start
        if stage != logged and seconds >= _QUIET_SECONDS:
            warn(f"[{seconds:.0f} s] {stage}")
            logged = stage

    return log


@contextlib.contextmanager
def progress_display(log_stages: bool = False) -> Iterator[Callable[..., None]]:
    """Give a progress callback, which on a terminal shows the stage and, if its work is counted, a bar.

    Elsewhere it is silent or, with `log_stages`, prints a line for each stage of a long run.
    """
    if not sys.stderr.isatty():
        yield _stage_log() if log_stages else silent
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    columns = (
        progress.BarColumn(_BAR_WIDTH),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, expand=True) as bar:
        task = bar.add_task("starting", total=None, count="")

        def show(stage: str, done: int = 0, total: int = 0) -> None:
            count = f"{done}/{total}" if total else ""
            bar.update(task, description=printable(stage), completed=done, total=total or None, count=count)

        yield show
