"""Source models to networks. Each format's package offers `read(files, options) -> SourceModel`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path

from armconv.base.errors import MALFORMED, ConversionError, UsageError
from armconv.parsers.source import ParseOptions, SourceModel


def read_source(files: Sequence[Path], source_format: str, options: ParseOptions) -> SourceModel:
    """Import the format's parser, and with it that format's libraries, and read the model's structure."""
    if len(files) > 1 and source_format != "caffe":
        raise UsageError(f"only a Caffe model comes as two files, and {files[0]} is in the {source_format} format")
    parser = importlib.import_module(f"armconv.parsers.{source_format}")
    try:
        model: SourceModel = parser.read(files, options)
    except MALFORMED as error:
        raise ConversionError(f"{files[0]} is damaged, cut short, or no {source_format} model ({error})") from error
    return model
