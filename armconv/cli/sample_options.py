"""The options that say which inputs a network is run on."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from armconv.cli.options import together

Command = Callable[..., Any]


def named_paths(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, Path]:
    """From [NAME=]PATH, with "" for no name."""
    paths = dict(map(_split_name, values))
    if len(paths) < len(values):
        raise click.BadParameter("write NAME=PATH, once for each name; put several samples in a folder")
    return paths


def _split_name(value: str) -> tuple[str, Path]:
    """A name or a path may have = in it, so the split is where the rest exists."""
    cuts = [-1, *(match.start() for match in re.finditer("=", value))]
    # The shell does not expand ~ after NAME=.
    splits = [(value[: max(cut, 0)].strip(), os.path.expanduser(value[cut + 1 :])) for cut in cuts]
    name, path = next((split for split in splits if os.path.exists(split[1])), splits[:2][-1])
    if not path:
        raise click.BadParameter(f"{value!r} names no file")
    return name, Path(path)


def _parse_numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, re.split(r"\s*(?:[,;:]|\.\.)\s*|\s+", text.strip().strip("[]()").strip())))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers with commas between them") from None


def _numbers(_context: click.Context, _parameter: click.Parameter, value: str | None) -> tuple[float, ...]:
    return () if value is None else _parse_numbers(value)


def _ranges(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, Sequence[float]]:
    ranges = {name.strip(): _parse_numbers(text) for name, _, text in (value.rpartition("=") for value in values)}
    if len(ranges) < len(values) or any(len(limits) != 2 for limits in ranges.values()):
        raise click.BadParameter("write two numbers, as in 0,255 or NAME=-1,1, once for each input")
    return dict(ranges)


def sample_options(flag: str = "--input") -> Callable[[Command], Command]:
    """They reach the command as `samples`, a SampleOptions. `flag` is the option that takes the user's files."""
    options = together(
        click.option(
            flag,
            "inputs",
            multiple=True,
            metavar="[NAME=]PATH",
            callback=named_paths,
            help="Your own inputs: .npy, .npz, ONNX .pb, text, raw .bin, a picture, or a folder of them. Repeatable.",
        ),
        click.option("--samples", "count", type=int, metavar="N", help="How many random samples, or of yours at most."),
        click.option("--seed", type=int, default=0, metavar="N", help="Of the random inputs.  [default: 0]"),
        click.option(
            "--input-range",
            "ranges",
            multiple=True,
            metavar="[NAME=]LOW,HIGH",
            callback=_ranges,
            help="The real values that random inputs lie between. Repeatable.",
        ),
        click.option("--mean", metavar="M[,M,M]", callback=_numbers, help="Pictures: subtracted from pixels of 0-255."),
        click.option("--std", metavar="S[,S,S]", callback=_numbers, help="Pictures: what pixels are then divided by."),
        click.option("--bgr", is_flag=True, help="Pictures: blue first, as Caffe and OpenCV have it."),
    )

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_samples(**arguments: Any) -> Any:
            from armconv.samples import SampleOptions

            fields = {name: arguments.pop(name) for name in SampleOptions.__dataclass_fields__}
            return command(samples=SampleOptions(**fields), **arguments)

        decorated: Command = options(with_samples)
        return decorated

    return decorate
