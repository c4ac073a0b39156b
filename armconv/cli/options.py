"""Options that several commands take."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from armconv.base.targets import BACKENDS, CPUS, DEFAULT_RELEASE, RELEASES, SOURCE_FORMATS

F = TypeVar("F", bound=Callable[..., Any])
# Not checked here: a model that is missing or a folder is for the API to name, with exit status 3.
PATH = click.Path(path_type=Path, readable=False)


class ExactCaseChoice(click.Choice[str]):
    """A choice that takes any letter case, but shows the choices as Arm NN spells them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        spelled = next((choice for choice in self.choices if choice.lower() == str(value).lower()), value)
        return super().convert(spelled, param, ctx)


BACKEND = ExactCaseChoice(BACKENDS)


def parse_shape(text: str) -> tuple[int, ...]:
    """Parse a shape such as 1,3,224,224, 1x3x224x224 or [1, 3, 224, 224]."""
    sizes = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", text.strip().strip("[]()").strip().rstrip(","))
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,9}", size) for size in sizes):
        raise click.BadParameter(f"{text!r} is not a shape; write positive sizes, as in 1,3,224,224")
    return tuple(map(int, sizes))


def _shapes(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = {name.strip(): parse_shape(shape) for name, _, shape in (value.rpartition("=") for value in values)}
    if len(shapes) < len(values):
        raise click.BadParameter("each input takes one shape; write each as NAME=SHAPE")
    return shapes


def _dims(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, int]:
    matches = [re.fullmatch(r"\s*(.+?)\s*=\s*([1-9][0-9]{0,9})\s*", value) for value in values]
    if not all(matches):
        raise click.BadParameter("write a name and a positive size, as in batch=4")
    return {match[1]: int(match[2]) for match in matches if match}


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    """Combine options into one decorator, which lists them in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def plugin_option(command: F) -> F:
    """Add --plugin."""
    return click.option(
        "--plugin",
        "plugins",
        type=PATH,
        multiple=True,
        metavar="FILE.py",
        help="Run this Python file, which defines custom operators. Repeatable.",
    )(command)


def source_options(command: F) -> F:
    """Add the options that say how a model is read. They reach the command as those of `SourceOptions`."""
    return together(
        click.option(
            "--input-shape",
            "input_shapes",
            multiple=True,
            metavar="[NAME=]SHAPE",
            callback=_shapes,
            help="An input's shape, as in data=1,3,224,224. Repeatable.",
        ),
        click.option(
            "--dim", "dims", multiple=True, metavar="NAME=N", callback=_dims, help="A named dynamic dimension."
        ),
        click.option("--input-name", "input_names", multiple=True, metavar="TENSOR", help="Start here. Repeatable."),
        click.option("--output-name", "output_names", multiple=True, metavar="TENSOR", help="End here. Repeatable."),
        click.option("--format", type=ExactCaseChoice(SOURCE_FORMATS), help="If the file itself does not tell."),
        click.option("--signature", metavar="KEY", help="TFLite: the signature to convert."),
        click.option(
            "--expose-state", is_flag=True, help="TFLite: make state that lives across calls inputs and outputs."
        ),
        click.option(
            "--max-detections",
            type=int,
            metavar="K",
            help="Give outputs whose size depends on the data K rows, and add the output num_detections.",
        ),
        plugin_option,
    )(command)


def target_option(help: str = "The oldest Arm NN release that must load the file") -> Callable[[F], F]:
    """The --target option, with this start of its help text."""
    return click.option(
        "--target",
        type=click.Choice(RELEASES),
        default=DEFAULT_RELEASE,
        metavar="RELEASE",
        show_default=True,
        help=f"{help}, from {RELEASES[0]} on.",
    )


def cpu_option(command: F) -> F:
    """Add --cpu."""
    help = "The device's processor. With armv8.2, and a Compute Library built for it, CpuAcc runs float16."
    return click.option("--cpu", type=ExactCaseChoice(CPUS), help=help)(command)


def target_options(command: F) -> F:
    """Add --target and --backend."""
    backend = click.option(
        "--backend", type=BACKEND, help="Tune for this backend, and refuse unless it runs every layer."
    )
    return together(target_option(), backend)(command)
