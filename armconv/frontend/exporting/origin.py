"""Where a model came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from armconv.base.frozen import frozen
from armconv.ir.graph import Array
from armconv.ir.graph.record import Processors

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory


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
