"""Reads plain text as samples, with the tokenizer that came with the model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from armconv.base.errors import UsageError
from armconv.base.wording import quoted
from armconv.frontend.samples import tensor_files
from armconv.ir.graph import Array, TensorInfo
from armconv.ir.graph.record import Record


def read_prose(path: Path) -> str | None:
    """The text of a file, unless it is of another kind or holds only numbers."""
    if path.suffix.lower() != ".txt":
        return None
    text = tensor_files.read_text(path)
    return None if tensor_files.has_only_numbers(text) else text


def readers_by_line(
    text: str, path: Path, infos: Mapping[str, TensorInfo], record: Record
) -> list[dict[str, Callable[[], Array]]]:
    """For each line that is not blank, a function for each input that the tokenizer gives."""
    processors = record.processors
    assert processors is not None
    offered = processors.tokenize("")
    keys = {name: key for name in infos if (key := record.input_origins.get(name, name)) in offered}
    if not keys:
        raise UsageError(f"{path} is text, whose tokenizer gives {quoted(offered)}, but the inputs are {quoted(infos)}")

    def read(line: str, name: str) -> Array:
        info = infos[name]
        tokens = processors.tokenize(line, info.shape[-1])[keys[name]]
        return np.broadcast_to(tokens, info.shape).astype(info.dtype.numpy)

    lines = filter(None, map(str.strip, text.splitlines()))
    return [{name: functools.partial(read, line, name) for name in keys} for line in lines]
