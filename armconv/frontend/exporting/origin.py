"""Where a model came from, and what all exporters share."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from armconv.base.errors import ArmconvError, ConversionError, UsageError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array
from armconv.ir.graph.record import Processors

_LONGEST_REASON = 600
# The modules that each of armconv's extras installs.
_EXTRAS = {
    "torch": ("torch", "onnxscript"),
    "transformers": ("torch", "onnxscript", "transformers"),
    "hub": ("huggingface_hub", "transformers"),
    "tensorflow": ("tensorflow", "keras"),
}


@frozen
class Original:
    """An exported model as its own framework runs it."""

    # The framework's name and version.
    title: str
    # From the inputs to all outputs, both by the names that a file binds them under.
    run: Callable[[Mapping[str, Array]], Mapping[str, Array]]
    # Whether it computes in 16 bits.
    is_half: bool = False


@frozen
class Origin:
    """A file that a parser reads, and what the user gave for it."""

    file: Path
    # What reports call it.
    name: str
    # The default path of a converted file, without an extension. None for a model in memory.
    stem: str | None
    # The files that `file` was exported from.
    exported_from: Sequence[Path] = ()
    original: Original | None = None
    processors: Processors | None = None
    # The folders of its files that are deleted with this object.
    scratch: Sequence[TemporaryDirectory[str]] = ()


def require_extra(extra: str, purpose: str, modules: Sequence[str] = ()) -> None:
    """Raise UsageError unless these modules, or else all of the extra's, are installed."""
    missing = [name for name in modules or _EXTRAS[extra] if importlib.util.find_spec(name) is None]
    if missing:
        wanted = " ".join(missing)
        raise UsageError(
            f"{purpose} needs {' and '.join(missing)}. "
            f'Run: pip install {wanted}, or in a clone of armconv: pip install ".[{extra}]"'
        )


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keep a framework from printing its logs, warnings and progress."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)


@contextlib.contextmanager
def framework_call(failure: str, way_out: str = "") -> Iterator[None]:
    """Run a framework quietly, and turn whatever it raises into a ConversionError that starts with `failure`."""
    try:
        with quietly():
            yield
    except (ArmconvError, MemoryError):
        raise
    except Exception as error:
        raise ConversionError(f"{failure}: {_reason(error)}", way_out=way_out) from error


def _reason(error: BaseException) -> str:
    """The first paragraph of the error's cause. PyTorch's exporter wraps that in a page of general advice."""
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:
        error = error.__cause__
    paragraph = str(error).strip().partition("\n\n")[0]
    return " ".join(paragraph.split())[:_LONGEST_REASON] or type(error).__name__
