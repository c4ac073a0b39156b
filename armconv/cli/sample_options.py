"""The options that say which inputs a network is run on."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from armconv.cli.options import F, together


def named_paths(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, Path]:
    """Parse the values of a [NAME=]PATH option. A path without a name goes under the empty name."""
    paths = dict(map(_split_name, values))
    if len(paths) < len(values):
        raise click.BadParameter("write NAME=PATH, once for each name; put several samples in a folder")
    return paths


def _split_name(value: str) -> tuple[str, Path]:
    """A name or a path may have = in it, so the split is where the rest exists, and otherwise at the first =."""
    # The shell does not expand ~ after NAME=.
    splits = [("", os.path.expanduser(value))]
    for match in re.finditer("=", value):
        splits.append((value[: match.start()].strip(), os.path.expanduser(value[match.end() :])))
    fallback = splits[1] if "=" in value else splits[0]
    name, path = next((split for split in splits if os.path.exists(split[1])), fallback)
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


def sample_options(flag: str = "--input", parameter: str = "inputs") -> Callable[[F], F]:
    """The options for samples, named as the API's parameters are. `flag` takes the user's files, for `parameter`."""
    return together(
        click.option(
            flag,
            parameter,
            multiple=True,
            metavar="[NAME=]PATH",
            callback=named_paths,
            help="Your own inputs: .npy, .npz, ONNX .pb, text, raw .bin, a picture, or a folder of them. Repeatable.",
        ),
        click.option("--samples", type=int, metavar="N", help="How many random samples, or of yours at most."),
        click.option("--seed", type=int, default=0, metavar="N", help="The seed of the random inputs.  [default: 0]"),
        input_range_option,
        picture_options,
    )


def input_range_option(command: F) -> F:
    """Add --input-range."""
    return click.option(
        "--input-range",
        "input_ranges",
        multiple=True,
        metavar="[NAME=]LOW,HIGH",
        callback=_ranges,
        help="The real values that an input lies between. Repeatable.",
    )(command)


def picture_options(command: F) -> F:
    """Add the options that say how pixels become a model's input values."""
    return together(
        click.option("--mean", metavar="M[,M,M]", callback=_numbers, help="Pictures: subtracted from pixels of 0-255."),
        click.option("--std", metavar="S[,S,S]", callback=_numbers, help="Pictures: what pixels are then divided by."),
        click.option("--bgr", is_flag=True, help="Pictures: blue first, as Caffe and OpenCV have it."),
    )(command)
