"""The TFLite parser."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from armconv.parsers.source import ParseOptions
from armconv.parsers.tflite.model import TfliteModel
from armconv.parsers.tflite.operators import DEFINITIONS


def read(files: Sequence[Path], options: ParseOptions) -> TfliteModel:
    return TfliteModel(files[0], options)


def supported_operators() -> list[str]:
    """The builtin and custom operators that convert, spelled as in a model."""
    return sorted(DEFINITIONS)
