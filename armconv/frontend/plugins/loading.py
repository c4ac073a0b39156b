"""Imports a user's plugin file."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path
from types import CodeType, ModuleType

from armconv.base.errors import ArmconvError, UsageError
from armconv.base.files import PathLike
from armconv.parsers.custom_operators import CUSTOM_OPERATORS

_loaded: set[Path] = set()


def load_plugin(path: PathLike) -> None:
    """Run a Python file, so that the operators that it registers apply to every later conversion in this process.

    A file that has been loaded is not run again. Raises UsageError if the file cannot be read or run, and then none of
    its operators is registered.
    """
    file = Path(path)
    try:
        identity = file.resolve()
        if identity in _loaded:
            return
        if file.exists() and not file.is_file():
            raise UsageError(
                f"the plugin {file} is {'a folder' if file.is_dir() else 'a device or a pipe'}, not a file"
            )
        source = file.read_bytes()
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"cannot read the plugin {file}: {reason}") from error
    code = _compile(source, file)
    # Marked first, so that plugins that load each other do not do so for ever.
    _loaded.add(identity)
    try:
        _run(code, file, identity)
    except BaseException:
        _loaded.discard(identity)
        raise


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
    registered = dict(CUSTOM_OPERATORS)
    loaded = set(_loaded)
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        CUSTOM_OPERATORS.clear()
        CUSTOM_OPERATORS.update(registered)
        _loaded.intersection_update(loaded)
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
