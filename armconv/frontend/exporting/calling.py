"""Calls another framework: finds out whether it is installed, keeps it quiet, and words its errors."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import os
import warnings
from collections.abc import Iterator, Sequence

from armconv.base.errors import ArmconvError, ConversionError, UsageError

_LONGEST_REASON = 600
# The modules that each of armconv's extras installs.
_EXTRAS = {
    "torch": ("torch", "onnxscript"),
    "transformers": ("torch", "onnxscript", "transformers"),
    "hub": ("huggingface_hub", "transformers"),
    "tensorflow": ("tensorflow", "keras"),
}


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
    import logging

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
