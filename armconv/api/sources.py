"""Opens any model, source or .armnn, as a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

from armconv.errors import ConversionError, UsageError
from armconv.files import PathLike, read_file
from armconv.graph import Network
from armconv.parsers import read_source
from armconv.parsers.formats import detect_format
from armconv.parsers.source import ParseOptions, SourceModel
from armconv.parsers.walk import build_network
from armconv.serializer.reader import StoredNetwork, read_stored


class SourceOptions(TypedDict, total=False):
    """The keyword arguments of every function that reads a model."""

    weights: PathLike | None
    format: str | None
    # By input name; a bare shape is for the only input.
    input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None
    dims: Mapping[str, int] | None
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    signature: str | None
    expose_state: bool
    legacy_bindings: bool


@dataclass(frozen=True)
class Source:
    """A model whose structure has been read. `model` is None for a .armnn file."""

    path: Path
    format: str
    options: ParseOptions
    model: SourceModel | None

    @property
    def files(self) -> Sequence[Path]:
        return self.model.files if self.model else [self.path]

    def build(self) -> Network:
        if self.model is None:
            return read_armnn(self.path).network
        network = build_network(self.model, self.options)
        network.validate()
        return network


def open_source(path: PathLike, **options: Unpack[SourceOptions]) -> Source:
    if unknown := options.keys() - SourceOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")
    files = [Path(file) for file in (path, options.get("weights")) if file is not None]
    source_format, *_ = [detect_format(file, options.get("format")) for file in files]
    shapes = options.get("input_shapes") or {}
    parse_options = ParseOptions(
        input_shapes=shapes if isinstance(shapes, Mapping) else {"": shapes},
        dims=options.get("dims") or {},
        input_names=_names(options.get("input_names")),
        output_names=_names(options.get("output_names")),
        signature=options.get("signature"),
        expose_state=options.get("expose_state", False),
        legacy_bindings=options.get("legacy_bindings", False),
    )
    if source_format != "armnn":
        return Source(files[0], source_format, parse_options, read_source(files, source_format, parse_options))
    if len(files) > 1 or parse_options != ParseOptions():
        raise UsageError(f"{path} is a .armnn file, whose shapes, inputs and outputs are fixed; convert its source")
    return Source(files[0], source_format, parse_options, None)


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def read_armnn(path: Path, data: bytes | memoryview | None = None) -> StoredNetwork:
    """The valid network in a file, or in the bytes that it is to hold."""
    data = read_file(path) if data is None else data
    try:
        stored = read_stored(data)
    except ConversionError as error:
        raise ConversionError(f"cannot read {path}: {error}") from error
    stored.network.validate()
    return stored
