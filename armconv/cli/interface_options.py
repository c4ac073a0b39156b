"""The options that give a file other inputs and outputs than its source has."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

import click

from armconv.cli.options import ExactCaseChoice, F, together

_TRUTH_VALUES = {"true": True, "false": False}


def _parse_number(text: str) -> float:
    if text.lower() in _TRUTH_VALUES:
        return _TRUTH_VALUES[text.lower()]
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else float(text)


def _parse_value(text: str) -> float | list[float] | Path:
    """One number, a list of numbers, or else the path of a file."""
    try:
        numbers = list(map(_parse_number, re.findall(r"[^\s,\[\]()]+", text)))
    except ValueError:
        # The shell does not expand ~ after NAME=.
        return Path(os.path.expanduser(text))
    return numbers[0] if len(numbers) == 1 and not re.search(r"[,\[]", text) else numbers


def _pairs(values: Sequence[str], form: str) -> dict[str, str]:
    pairs = {name.strip(): text.strip() for name, _, text in (value.partition("=") for value in values)}
    if len(pairs) < len(values) or not all((*pairs, *pairs.values())):
        raise click.BadParameter(f"write {form}, once for each name")
    return pairs


def _values(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, object]:
    return {name: _parse_value(text) for name, text in _pairs(values, "NAME=VALUE or NAME=FILE").items()}


def _names(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    return _pairs(values, "OLD=NEW")


def _size(_context: click.Context, _parameter: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*[xX,\N{MULTIPLICATION SIGN}]\s*([0-9]{1,9})\s*", value)
    if match is None:
        raise click.BadParameter(f"{value!r} is not a width and a height, as in 640x480")
    return int(match[1]), int(match[2])


def input_value_option(command: F) -> F:
    """Add --input-value."""
    return click.option(
        "--input-value",
        "input_values",
        multiple=True,
        metavar="NAME=VALUE|FILE",
        callback=_values,
        help="Fix an input as a constant, as in scale=2 or sizes=1,3,64,64. Repeatable.",
    )(command)


def binding_options(command: F) -> F:
    """Add the options of `BindingOptions`."""
    return together(
        click.option("--rename", multiple=True, metavar="OLD=NEW", callback=_names, help="Rename an input or output."),
        click.option(
            "--embed-preprocessing",
            is_flag=True,
            help="Take pictures as uint8 NHWC frames, and apply --mean, --std and --bgr in the file.",
        ),
        click.option(
            "--frame-order", type=ExactCaseChoice(["rgb", "bgr"]), help="OpenCV's frames are bgr.  [default: rgb]"
        ),
        click.option("--frame-size", metavar="WxH", callback=_size, help="Take frames of this size, and resize them."),
    )(command)
