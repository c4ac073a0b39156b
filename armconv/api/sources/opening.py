"""Opens any model: a source model, one that its framework exports first, a .armnn file, or a Network."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from armconv import __version__
from armconv.base.errors import ConversionError, UsageError, ValidationError
from armconv.base.files import PathLike, hash_files, read_file
from armconv.base.frozen import frozen
from armconv.base.mapped_files import MappedFiles
from armconv.base.options.groups import GraphOptions, SourceOptions
from armconv.frontend.exporting.locating import locate, plain_file
from armconv.frontend.exporting.origin import Origin
from armconv.frontend.interface.parsing import parse_model
from armconv.frontend.interface.values import given_values
from armconv.frontend.plugins.loading import operators_with
from armconv.ir.graph import Network
from armconv.ir.graph.record import Provenance, SourceIdentity, own_precision
from armconv.parsers import read_source
from armconv.parsers.formats import detect_format
from armconv.parsers.source import ParseOptions, SourceModel
from armconv.serializer.record_trailer import read_provenance

if TYPE_CHECKING:
    from armconv.serializer.reader import StoredNetwork


class OnnxModelProto(Protocol):
    """An onnx.ModelProto, for type checkers."""

    def SerializeToString(self) -> bytes: ...


class TorchModule(Protocol):
    """A torch.nn.Module or an ExportedProgram, for type checkers."""

    def named_parameters(self) -> Iterator[Any]: ...


# What the public functions take as a model.
ModelLike = PathLike | Network | bytes | OnnxModelProto | TorchModule
_NO_OPTIONS = SourceOptions()


@frozen
class Source:
    """A model that has been opened: a source `model` whose structure is read, a `network`, or else a .armnn file."""

    # None for a Network.
    origin: Origin | None
    format: str
    options: ParseOptions
    model: SourceModel | None = None
    network: Network | None = None
    plugins: Sequence[Path] = ()

    @property
    def name(self) -> str:
        """What reports call it."""
        return "<network>" if self.origin is None else self.origin.name

    @property
    def path(self) -> Path | None:
        """The file that is read, or None for a Network."""
        return self.origin.file if self.origin else None

    def default_output(self, extension: str) -> Path:
        """Where a file that is made of it goes: beside it or, for one on the hub, in the current folder."""
        if self.origin is None or self.origin.stem is None:
            what = "a Network" if self.origin is None else "in memory"
            raise UsageError(f"the model is {what}, which has no path to write beside; pass an output")
        return Path(self.origin.stem + extension)

    @property
    def armnn_file(self) -> Path | None:
        """Its path if it is a .armnn file, and otherwise None."""
        return self.path if self.model is None else None

    @property
    def model_files(self) -> Sequence[Path]:
        """The files that hold the model and its weights, before any export."""
        if self.origin and self.origin.exported_from:
            return self.origin.exported_from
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
        if self.origin is None:
            return None
        is_own_file = self.origin.name == str(self.path)
        name = self.model_files[0].name if is_own_file else Path(self.origin.name).name
        return SourceIdentity(name, self.format, hash_files(self.model_files))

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
            assert self.origin is not None
            network.record = dataclasses.replace(network.record, processors=self.origin.processors)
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
    has_source_options = bool(options.changed([*GraphOptions.declared(), "input_values", "weights", "example_inputs"]))
    if isinstance(model, Network):
        if has_source_options or options.format:
            raise UsageError("the model is a Network, whose shapes, inputs and outputs are fixed; pass those to load")
        return Source(None, "network", parse_options, network=model, plugins=plugins)
    origin = locate(model, options)
    files = [origin.file] if options.weights is None else [origin.file, options.weights]
    # The weights are looked at too, so that a file that is not a model is named for what it is.
    source_format, *_ = [detect_format(file, None if origin.original else options.format) for file in files]
    if source_format == "armnn":
        if has_source_options:
            message = f"{origin.name} is a .armnn file, whose shapes, inputs and outputs are fixed; convert its source"
            raise UsageError(message)
        return Source(origin, "armnn", parse_options, plugins=plugins)
    if source_format != "tflite" and (options.expose_state or (options.signature and not origin.exported_from)):
        raise UsageError(f"--signature and --expose-state are for TFLite models, and {origin.name} is {source_format}")
    parse_options = dataclasses.replace(parse_options, binds_signature_names=bool(origin.exported_from))
    source_model = read_source(files, source_format, dataclasses.replace(parse_options, mapped_files=mapped_files))
    return Source(origin, source_format, parse_options, source_model, plugins=plugins)


def open_converted(file: ModelLike, advice: str) -> Source:
    """Open a .armnn file or a Network. For any other model, raise UsageError with this advice."""
    path = plain_file(file)
    is_path = isinstance(file, str | os.PathLike)
    if is_path and (path is None or detect_format(path) != "armnn"):
        raise UsageError(f"{file!s} is not a .armnn file; {advice}")
    source = open_source(file)
    if source.model is not None:
        raise UsageError(f"{source.name} is not a .armnn file; {advice}")
    return source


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
    from armconv.serializer.reader import read_stored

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
