"""Runs plugin files, and collects the operators that each defines in a table of its own."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path
from types import CodeType, ModuleType

from armconv.base.errors import ArmconvError, UsageError
from armconv.base.files import PathLike
from armconv.parsers.custom_operators import CustomOperator, CustomOperators

_Table = dict[tuple[str, str, str], CustomOperator]

# What the calling program defines itself, outside any plugin file.
_program_table: _Table = {}
_file_tables: dict[Path, _Table] = {}
# The table of the file that is running.
_running_table: ContextVar[_Table] = ContextVar("running_table")


def define(operators: CustomOperators) -> None:
    """Add operators to those of the plugin file that is running, or else to the program's own."""
    _running_table.get(_program_table).update(operators)


def operators_with(plugins: Iterable[PathLike]) -> CustomOperators:
    """The table for one conversion: the program's own operators, and over them those of these files, in order."""
    operators = dict(_program_table)
    for plugin in plugins:
        operators.update(_operators_of(Path(plugin)))
    return operators


def load_plugin(path: PathLike) -> None:
    """Define a file's operators as if its code stood here, in the calling program or in another plugin.

    Raises UsageError if the file cannot be read or run, and then defines none of them.
    """
    define(_operators_of(Path(path)))


def _operators_of(file: Path) -> CustomOperators:
    """The operators that a file defines. It is run only the first time."""
    try:
        identity = file.resolve()
        if identity in _file_tables:
            return _file_tables[identity]
        if file.exists() and not file.is_file():
            raise UsageError(
                f"the plugin {file} is {'a folder' if file.is_dir() else 'a device or a pipe'}, not a file"
            )
        source = file.read_bytes()
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"cannot read the plugin {file}: {reason}") from error
    code = _compile(source, file)
    # Entered first, so that plugins that load each other do not do so for ever.
    table = _file_tables[identity] = {}
    token = _running_table.set(table)
    try:
        _run(code, file, identity)
    except BaseException:
        del _file_tables[identity]
        raise
    finally:
        _running_table.reset(token)
    return table


def _compile(source: bytes, file: Path) -> CodeType:
    try:
        return compile(source, str(file), "exec", dont_inherit=True)
    except SyntaxError as error:
        where = f" on line {error.lineno}" if error.lineno else ""
        raise UsageError(f"the plugin {file} has a syntax error{where}: {error.msg}") from error
    except ValueError as error:
        raise UsageError(f"the plugin {file} is no Python source: {error}") from error


def _run(code: CodeType, file: Path, identity: Path) -> None:
    """Run the code as a module with a name of its own, so that it hides no installed module."""
    module = ModuleType(f"armconv_plugin:{identity}")
    module.__file__ = str(identity)
    # Dataclasses look up their module while they are defined.
    sys.modules[module.__name__] = module
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        line = last_line_in(str(file), error)
        raise UsageError(f"the plugin {file} failed on line {line}: {describe_exception(error)}") from error


def last_line_in(file: str, error: BaseException) -> int | None:
    """The last line of this file that ran before the exception was raised, if any did."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    return lines[-1] if lines else None


def describe_exception(error: BaseException) -> str:
    """An exception as text. armconv's own are plain sentences, which need no class name."""
    if isinstance(error, ArmconvError):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
