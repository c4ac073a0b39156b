"""Makes click's options from the declared ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from armconv.base.options.declaring import Option, Options
from armconv.base.options.values import File, Switch

F = TypeVar("F", bound=Callable[..., Any])
# Not checked here: a model that is missing or a folder is for the API to name, with exit status 3.
PATH = click.Path(path_type=Path, readable=False)


def flags(group: type[Options], *names: str) -> Callable[[F], F]:
    """Add the flags of a group, or only those of these options. One that is not given reaches the command as None."""
    options = [option for name, option in group.declared().items() if option.flag and (not names or name in names)]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = flag(option.name, option)(command)
        return command

    return decorate


def flag(name: str, option: Option[Any, Any], required: bool = False) -> Callable[[F], F]:
    """Add the flag of one option, whose value reaches the command as the parameter `name`."""

    def read(_context: click.Context, _parameter: click.Parameter, given: Sequence[Any]) -> Any:
        return option.from_flags(given) if given else None

    spelling = option.flag
    help = option.help
    settings: dict[str, Any] = {"metavar": option.metavar}
    if isinstance(option, Switch):
        spelling = f"{option.flag_for(True)}/{option.flag}" if option.default else option.flag
        help = f"{help} On by default." if option.default else help
        settings = {"is_flag": True, "default": ()}
    elif isinstance(option.default, str | int):
        help = f"{help}  [default: {option.default}]"
    spellings = filter(None, (option.short_flag, spelling))
    # Each may be repeated as far as click knows, as it would otherwise keep the last value in silence.
    return click.option(name, *spellings, multiple=True, required=required, callback=read, help=help, **settings)


def output_flag(metavar: str, help: str, required: bool = True) -> Callable[[F], F]:
    """Add -o, which Python takes as the argument `output`."""
    return flag("output", File(help, flag="--output", short_flag="-o", metavar=metavar), required)
