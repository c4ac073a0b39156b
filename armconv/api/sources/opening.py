"""Opens any model: a source model, a .armnn file, or a Network."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TypedDict, Unpack, cast

from armconv.armnn.device.options import DeviceOptions
from armconv.base.errors import ConversionError, UsageError, ValidationError
from armconv.base.files import PathLike, as_paths, read_file
from armconv.base.mapped_files import MappedFiles
from armconv.compiler.goal import Goal
from armconv.frontend.interface.parsing import parse_model
from armconv.frontend.interface.values import given_values
from armconv.frontend.plugins.loading import operators_with
from armconv.ir.graph import Network
from armconv.ir.layers.ordering import MAX_LISTED
from armconv.parsers import read_source
from armconv.parsers.formats import detect_format
from armconv.parsers.source import ParseOptions, SourceModel
from armconv.parsers.survey import Blocked
from armconv.serializer.reader import StoredNetwork, read_stored

# What the public functions take as a model.
ModelLike = PathLike | Network


class ReadingOptions(TypedDict, total=False):
    """The keyword arguments that say how a model is read, which many models can share."""

    format: str | None
    # By input name; a bare shape is for the only input.
    input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None
    dims: Mapping[str, int] | None
    # By input name: a number, an array, or the path of a tensor file.
    input_values: Mapping[str, object] | None
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    signature: str | None
    expose_state: bool
    # The number of rows for outputs whose size depends on the data.
    max_detections: int | None
    legacy_bindings: bool
    # Python files that define custom operators.
    plugins: PathLike | Sequence[PathLike] | None


class SourceOptions(ReadingOptions, total=False):
    """The keyword arguments of every function that reads one model."""

    weights: PathLike | None


class RunOptions(SourceOptions, DeviceOptions, total=False):
    """The keyword arguments of every function that can also run its model on the real Arm NN."""


def split_options(options: RunOptions) -> tuple[SourceOptions, DeviceOptions]:
    """Separate the options for reading the model from those for the device."""
    for_device = {key: value for key, value in options.items() if key in DeviceOptions.__annotations__}
    for_reading = {key: value for key, value in options.items() if key not in for_device}
    return cast(SourceOptions, for_reading), cast(DeviceOptions, for_device)


@dataclass(frozen=True)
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

    def build(self, goal: Goal | None = None) -> Network:
        """Make a valid network of it, before any rewrite. Each call gives a new one, which the caller may change.

        The ways out of a refusal are tried for the `goal`.
        """
        if self.model is not None:
            try:
                network = parse_model(self.model, self.options, self.format)
            except Blocked as refusal:
                # Imported only here, as it needs the whole compiler, which reading a model does not.
                from armconv.api.sources.advice import advise_on_parsing

                # The traceback would keep the weights of the refused network in memory.
                raise advise_on_parsing(refusal.with_traceback(None), self, goal) from None
        elif self.network is not None:
            network = copy_with_tensor_infos(self.network)
        else:
            assert self.path is not None
            return read_armnn(self.path).network
        network.validate()
        return network


def open_source(
    model: ModelLike, mapped_files: MappedFiles | None = None, /, **options: Unpack[SourceOptions]
) -> Source:
    """Load the plugins, find the model's format and read its structure. A Network is never changed.

    Given `mapped_files`, the weights may be views of the source's files.
    """
    check_keywords(options, SourceOptions.__annotations__)
    plugins = as_paths(options.get("plugins"))
    parse_options = dataclasses.replace(_parse_options(options), custom_operators=operators_with(plugins))
    weights = options.get("weights")
    has_source_options = weights is not None or parse_options != ParseOptions()
    if isinstance(model, Network):
        if has_source_options or options.get("format"):
            raise UsageError("the model is a Network, whose shapes, inputs and outputs are fixed; pass those to load")
        return Source(None, "network", parse_options, network=model, plugins=plugins)
    path = Path(model)
    files = [path] if weights is None else [path, Path(weights)]
    # The weights are looked at too, so that a file that is not a model is named for what it is.
    formats = [detect_format(file, options.get("format")) for file in files]
    if formats[0] != "armnn":
        source_model = read_source(files, formats[0], dataclasses.replace(parse_options, mapped_files=mapped_files))
        return Source(path, formats[0], parse_options, source_model, plugins=plugins)
    if has_source_options:
        raise UsageError(f"{model} is a .armnn file, whose shapes, inputs and outputs are fixed; convert its source")
    return Source(path, "armnn", parse_options, plugins=plugins)


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Raise TypeError for an unknown keyword argument, as Python does for a function without `**options`."""
    unknown = sorted(name for name in given if name not in known)
    if unknown:
        raise TypeError(f"unexpected keyword arguments: {', '.join(unknown)}")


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
    try:
        stored = read_stored(data)
    except ConversionError as error:
        raise ConversionError(f"cannot read {name}: {error}") from error
    stored.network.validate()
    return stored


def _parse_options(options: SourceOptions) -> ParseOptions:
    shapes = options.get("input_shapes") or {}
    return ParseOptions(
        input_shapes=shapes if isinstance(shapes, Mapping) else {"": shapes},
        dims=options.get("dims") or {},
        input_values=given_values(options.get("input_values") or {}),
        input_names=_names(options.get("input_names")),
        output_names=_names(options.get("output_names")),
        signature=options.get("signature"),
        expose_state=options.get("expose_state", False),
        max_detections=_row_count(options.get("max_detections")),
        legacy_bindings=options.get("legacy_bindings", False),
    )


def _row_count(count: int | None) -> int | None:
    if count is not None and (
        isinstance(count, bool) or not isinstance(count, Integral) or not 0 < count <= MAX_LISTED
    ):
        raise UsageError(f"--max-detections is {count!r}, but takes a whole number from 1 to {MAX_LISTED:,}")
    return None if count is None else int(count)


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())
