"""What all commands share: --json, and turning errors into messages and exit statuses."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import importlib
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import click

from armconv.base.errors import ArmconvError, Blocker, ConversionError, ErrorDescription, UsageError
from armconv.cli.signals import interruptible
from armconv.cli.streams import discard, dropping_unwritable, prepare_streams
from armconv.cli.text import printable

# Each is the function of that name in the module of that name.
_COMMANDS = (
    "convert",
    "verify",
    "run",
    "inspect",
    "check",
    "quantize",
    "profile",
    "batch",
    "device",
    "tune",
    "starter",
)
# Layers and slots live long and point at each other, so frequent collections only rescan them.
_GC_THRESHOLDS = (100_000, 50, 100)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, for failures too.")


def finish(report: Any, as_json: bool, show: Callable[[Any], None], exit_status: int = 0) -> NoReturn:
    """Print a report, which is a dataclass, as JSON or through `show`, and exit."""
    if as_json:
        _print_json({"ok": exit_status == 0, **dataclasses.asdict(report)})
    else:
        show(report)
    sys.exit(exit_status)


def _print_json(document: dict[str, Any]) -> None:
    click.echo(json.dumps(_with_finite_numbers(document), indent=2, default=str))


def _with_finite_numbers(value: Any) -> Any:
    """Replace infinity and NaN, which JSON does not have, by None."""
    if isinstance(value, dict):
        return {key: _with_finite_numbers(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_finite_numbers, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_error(error: ErrorDescription) -> None:
    """Print an error on standard error, with its blockers and its way out."""
    lines = [*error.message.split("\n"), *_blocker_lines(error.blockers), *error.way_out.split("\n")]
    with dropping_unwritable(sys.stderr):
        click.echo("Error: " + "\n".join(printable(line) for line in lines if line), err=True)


def _blocker_lines(blockers: Sequence[Blocker]) -> list[str]:
    """One line for each operator and reason, with the nodes that share them."""
    nodes: dict[tuple[str, str], list[str]] = {}
    for blocker in blockers:
        nodes.setdefault((blocker.operator, blocker.reason), []).append(repr(blocker.node))
    return [f"  - {operator} {', '.join(names)}: {reason}" for (operator, reason), names in nodes.items()]


def _print_error_document(error: ArmconvError) -> None:
    details = dataclasses.asdict(ErrorDescription.of(error))
    _print_json({"ok": False, "exit_status": error.exit_status, "error": details})


class _Interrupted(ArmconvError):
    # As a shell reports a process that SIGINT ended.
    exit_status = 130


class _ClosedPipe(ArmconvError):
    # As a shell reports a process that SIGPIPE ended.
    exit_status = 141


@contextlib.contextmanager
def _catching_closed_pipe() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError as error:
        raise _ClosedPipe from error


class _Program(click.Command):
    """A command that keeps a closed pipe from click, which would give it the exit status of a mismatch."""

    def make_context(self, *arguments: Any, **settings: Any) -> click.Context:
        with _catching_closed_pipe():
            return super().make_context(*arguments, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        with _catching_closed_pipe():
            return super().invoke(ctx)


class Commands(_Program, click.Group):
    """A group that ends every failure with a message, its exit status and, under --json, a document."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"armconv.cli.{cmd_name}"), cmd_name) if cmd_name in _COMMANDS else None

    def main(
        self, args: Sequence[str] | None = None, *rest: Any, early_signals: Sequence[int] = (), **settings: Any
    ) -> NoReturn:
        arguments = sys.argv[1:] if args is None else list(args)
        error = _run_or_fail(functools.partial(super().main, arguments, *rest, **settings), early_signals)
        if "--json" in arguments:
            with dropping_unwritable(sys.stdout):
                _print_error_document(error)
        sys.exit(error.exit_status)


class OldCommand(_Program):
    """One of Arm NN's own tools, whose every failure has the exit status 1."""

    def main(self, *arguments: Any, early_signals: Sequence[int] = (), **settings: Any) -> NoReturn:
        _run_or_fail(functools.partial(super().main, *arguments, **settings), early_signals)
        sys.exit(1)


def _run_or_fail(main: Callable[..., int | None], early_signals: Sequence[int]) -> ArmconvError:
    """Run a command. If it ends by itself, exit; otherwise print why it failed, and return that."""
    gc.set_threshold(*_GC_THRESHOLDS)
    prepare_streams()
    error: ArmconvError
    try:
        with interruptible(early_signals):
            sys.exit(main(standalone_mode=False))
    except click.ClickException as usage:
        with dropping_unwritable(sys.stderr):
            usage.show()
        return UsageError(usage.format_message())
    except _ClosedPipe as closed:
        # The reader has seen enough, as `head` does, so there is nothing to say.
        discard(sys.stdout)
        return closed
    except (click.Abort, KeyboardInterrupt):
        error = _Interrupted("interrupted")
    except MemoryError:
        error = ConversionError("there is not enough memory for this model")
    except ArmconvError as refusal:
        error = refusal
    except OSError as failure:
        error = ArmconvError(f"{failure.filename or 'standard output'}: {failure.strerror}")
        if failure.filename is None:
            discard(sys.stdout)
    print_error(ErrorDescription.of(error))
    return error
