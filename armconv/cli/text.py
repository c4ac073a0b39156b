"""Text for a terminal. Names come from models, so everything printed passes through `printable`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from armconv.api.bindings import Binding


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def warn(line: str) -> None:
    click.echo(printable(line), err=True)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns that are never wrapped or cut, so that a name can be copied and a line searched."""
    cells = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        click.secho("  ".join(map(str.ljust, row, widths)).rstrip(), bold=number == 0)


def show_bindings(inputs: Sequence[Binding], outputs: Sequence[Binding]) -> None:
    def row(side: str, bound: Binding) -> list[object]:
        quantization = "-" if bound.scale is None else f"scale {bound.scale:.6g}, offset {bound.offset}"
        return [side, bound.name, bound.binding_id, list(bound.shape), bound.type, quantization]

    rows = [*(row("input", bound) for bound in inputs), *(row("output", bound) for bound in outputs)]
    show_table(["", "name", "binding id", "shape", "type", "quantization"], rows)


def size_in_units(size: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"


@contextlib.contextmanager
def stages() -> Iterator[Callable[[str], None]]:
    """On a terminal, a spinner that names the stage at hand."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("starting") as status:
        yield lambda stage: status.update(Text(printable(stage)))
