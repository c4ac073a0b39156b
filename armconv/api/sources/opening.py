"""Opens any model: a source model, a .armnn file, or a Network."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from armconv import __version__
from armconv.base.errors import ConversionError, UsageError, ValidationError
from armconv.base.files import PathLike, hash_files, read_file
from armconv.base.frozen import frozen
from armconv.base.mapped_files import MappedFiles
from armconv.base.options.groups import GraphOptions, SourceOptions
from armconv.frontend.interface.parsing import parse_model
from armconv.frontend.interface.values import given_values
from armconv.frontend.plugins.loading import operators_with
from armconv.ir.graph import Network
from armconv.ir.graph.record import Provenance, SourceIdentity, own_precision
from armconv.parsers import read_source
from armconv.parsers.formats import detect_format
from armconv.parsers.source import ParseOptions, SourceModel
from armconv.serializer.reader import StoredNetwork, read_stored
from armconv.serializer.record_trailer import read_provenance

# What the public functions take as a model.
ModelLike = PathLike | Network
_NO_OPTIONS = SourceOptions()


@frozen
class Source:
    """A model that has been opened: a source `model` whose structure is read, a `network`, or else a .armnn file."""

    # None for a Network.
    path: Path | None
    format: str
    options: ParseOptions
    model: SourceModel | None = None
    network: Network | None = None
    plugins: Sequence[Path] = ()

    @property
    def name(self) -> str:
        """What reports call it."""
        return "<network>" if self.path is None else str(self.path)

    @property
    def armnn_file(self) -> Path | None:
        """Its path if it is a .armnn file, and otherwise None."""
        return self.path if self.model is None else None

    @property
    def model_files(self) -> Sequence[Path]:
        """The files that hold the model and its weights."""
        if self.model is not None:
            return self.model.files
        return [] if self.path is None else [self.path]

    @property
    def files_read(self) -> Sequence[Path]:
        """Every file that opening it reads, none of which an output may overwrite."""
        value_files = [value for value in self.options.input_values.values() if isinstance(value, Path)]
        return [*self.model_files, *self.plugins, *value_files]

    @functools.cached_property
    def identity(self) -> SourceIdentity | None:
        """Its name, format and hash, or None for a Network. The first call reads all its files."""
        files = self.model_files
        return SourceIdentity(files[0].name, self.format, hash_files(files)) if files else None

    @functools.cached_property
    def provenance(self) -> Provenance | None:
        """How a .armnn file or a Network was made, if its record says so. None for a source model."""
        if self.network is not None:
            made = self.network.record.provenance
            # Its caller may have changed it since it was loaded.
            return made and dataclasses.replace(made, source=None)
        if self.armnn_file is None:
            return None
        data = memoryview(MappedFiles().read(self.armnn_file))
        with _naming_file(self.armnn_file):
            return read_provenance(data)

    @property
    def file_target(self) -> str | None:
        """The release that a .armnn file records as its target. None for a model that has yet to be converted."""
        return self.provenance.target if self.armnn_file and self.provenance else None

    def build(self) -> Network:
        """Make a valid network of it, before any rewrite. Each call gives a new one, which the caller may change."""
        if self.model is not None:
            network = parse_model(self.model, self.options, self.format)
            network.validate()
            names = tuple(plugin.name for plugin in self.plugins)
            made: Provenance | None = Provenance.of(
                self.options, version=__version__, plugin_names=names, precision=own_precision(network)
            )
        elif self.network is not None:
            network = copy_with_tensor_infos(self.network)
            network.validate()
            made = self.provenance
        else:
            assert self.path is not None
            return read_armnn(self.path).network
        network.record = dataclasses.replace(network.record, provenance=made)
        return network


def open_source(
    model: ModelLike, options: SourceOptions = _NO_OPTIONS, mapped_files: MappedFiles | None = None
) -> Source:
    """Load the plugins, find the model's format and read its structure. A Network is never changed.

    Given `mapped_files`, the weights may be views of the source's files.
    """
    plugins = options.plugins
    parse_options = ParseOptions.of(
        options, input_values=given_values(options.input_values), custom_operators=operators_with(plugins)
    )
    has_source_options = bool(options.changed([*GraphOptions.declared(), "input_values", "weights"]))
    if isinstance(model, Network):
        if has_source_options or options.format:
            raise UsageError("the model is a Network, whose shapes, inputs and outputs are fixed; pass those to load")
        return Source(None, "network", parse_options, network=model, plugins=plugins)
    path = Path(model)
    files = [path] if options.weights is None else [path, options.weights]
    # The weights are looked at too, so that a file that is not a model is named for what it is.
    formats = [detect_format(file, options.format) for file in files]
    if formats[0] != "armnn":
        source_model = read_source(files, formats[0], dataclasses.replace(parse_options, mapped_files=mapped_files))
        return Source(path, formats[0], parse_options, source_model, plugins=plugins)
    if has_source_options:
        raise UsageError(f"{model} is a .armnn file, whose shapes, inputs and outputs are fixed; convert its source")
    return Source(path, "armnn", parse_options, plugins=plugins)


def copy_with_tensor_infos(network: Network) -> Network:
    """Copy a caller's network, and infer in the copy the tensor infos that are not set."""
    for layer in network:
        for neighbour in (*layer.producers, *layer.consumers):
            if neighbour not in network:
                raise ValidationError(f"{neighbour}: it is connected to this network, but belongs to another")
    copy = network.copy()
    copy.infer_tensor_infos()
    return copy


def read_armnn(name: Path | str, data: bytes | memoryview | None = None) -> StoredNetwork:
    """Read and validate a .armnn file or, given `data`, the bytes that the file of that name would hold."""
    if data is None:
        data = read_file(Path(name))
    with _naming_file(name):
        stored = read_stored(data)
    stored.network.validate()
    return stored


@contextlib.contextmanager
def _naming_file(name: Path | str) -> Iterator[None]:
    try:
        yield
    except ConversionError as error:
        raise ConversionError(f"cannot read {name}: {error}") from error
