"""The TFLite parser."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from armconv.parsers.source import ParseOptions
from armconv.parsers.tflite.model import TfliteModel
from armconv.parsers.tflite.op import OPERATORS


def read(files: Sequence[Path], options: ParseOptions) -> TfliteModel:
    """Read the signature of a .tflite file that the options choose."""
    return TfliteModel(files[0], options)


def supported_operators() -> list[str]:
    """The builtin and custom operators that convert, spelled as in a model."""
    return sorted(name for _, name in OPERATORS.operators())
