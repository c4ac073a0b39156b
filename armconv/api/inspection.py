"""Describes a .armnn file, or a source model as `convert` would write it."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Unpack

from armconv import layers
from armconv.api import drawing
from armconv.api.bindings import Binding, describe_bindings
from armconv.api.contents import Contents, read_contents
from armconv.api.declarations import DeclaredBinding, declared_bindings
from armconv.api.sources import Source, SourceOptions, open_source
from armconv.backends.constraints.registry import oldest_release
from armconv.errors import Blocker, ConversionError
from armconv.files import check_destination, write_file
from armconv.graph import InputSlot, Kind, Layer, TensorInfo
from armconv.parsers.source import SourceModel
from armconv.runtime.cost import producing_slot, weight_bytes
from armconv.targets import Target


@dataclass(frozen=True)
class TensorSummary:
    """`scales` is empty unless the type is quantized, and `axis` None unless there is a scale for each index."""

    shape: tuple[int, ...]
    type: str
    scales: tuple[float, ...]
    offset: int
    axis: int | None


@dataclass(frozen=True)
class LayerInput:
    """`layer` and `slot` tell where it comes from, and are None for a tensor that is stored inside the layer."""

    role: str
    layer: int | None
    slot: int | None
    tensor: TensorSummary


@dataclass(frozen=True)
class LayerSummary:
    index: int
    name: str
    type: str
    parameters: dict[str, object]
    inputs: list[LayerInput]
    outputs: list[TensorSummary]


@dataclass(frozen=True)
class Inspection:
    """`target` and `source_operators` are None for a .armnn file."""

    file: str
    format: str
    target: str | None
    inputs: list[Binding]
    outputs: list[Binding]
    layer_count: int
    size_bytes: int
    weight_bytes: int
    oldest_release: str
    operators: dict[str, int]
    source_operators: dict[str, int] | None
    notes: list[str]
    layers: list[LayerSummary]


@dataclass(frozen=True)
class Refusal:
    type: str
    message: str
    blockers: tuple[Blocker, ...]
    way_out: str


@dataclass(frozen=True)
class BlockedInspection:
    """A source model that cannot be converted, as it describes itself."""

    file: str
    format: str
    inputs: list[DeclaredBinding]
    outputs: list[DeclaredBinding]
    source_operators: dict[str, int]
    exit_status: int
    error: Refusal


def inspect(
    path: Path, target: Target, dot: Path | None = None, **options: Unpack[SourceOptions]
) -> Inspection | BlockedInspection:
    source = open_source(path, **options)
    if dot:
        check_destination(dot, source.files)
    try:
        contents = read_contents(source, target)
    except ConversionError as error:
        if source.model is None:
            raise
        blocked = _describe_blocked(source, source.model, error)
        if dot:
            write_file(dot, drawing.draw_source(source.model, error.blockers).encode())
        return blocked
    if dot:
        write_file(dot, drawing.draw_layers(contents.layers).encode())
    return _describe(source, contents, target)


def _histogram(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(sorted(names)).most_common())


def _source_operators(model: SourceModel) -> dict[str, int]:
    return _histogram(node.operator for node in model.nodes)


def _describe_blocked(source: Source, model: SourceModel, error: ConversionError) -> BlockedInspection:
    return BlockedInspection(
        file=str(source.path),
        format=source.format,
        inputs=declared_bindings(model, source.options.input_names or model.inputs),
        outputs=declared_bindings(model, source.options.output_names or model.outputs),
        source_operators=_source_operators(model),
        exit_status=error.exit_status,
        error=Refusal(type(error).__name__, error.message, error.blockers, error.way_out),
    )


def _describe(source: Source, contents: Contents, target: Target) -> Inspection:
    indexes = {layer: index for index, layer in enumerate(contents.layers)}
    return Inspection(
        file=str(source.path),
        format=source.format,
        target=target.release if source.model else None,
        inputs=describe_bindings(contents.network.inputs),
        outputs=describe_bindings(contents.network.outputs),
        layer_count=len(contents.layers),
        size_bytes=contents.size_bytes,
        weight_bytes=weight_bytes(contents.layers),
        oldest_release=max([oldest_release(contents.network), *(quirk.fixed_in or "" for _, quirk in contents.quirks)]),
        operators=_histogram(layer.kind.name for layer in contents.layers),
        source_operators=_source_operators(source.model) if source.model else None,
        notes=contents.network.notes + _quirk_notes(contents),
        layers=[_summarize(layer, indexes) for layer in contents.layers],
    )


def _quirk_notes(contents: Contents) -> list[str]:
    """What no newer release cures, told once for each kind."""
    examples = {quirk: layer for layer, quirk in reversed(contents.quirks) if quirk.fixed_in is None}
    return [
        f"From Arm NN {quirk.since} on, {layer} goes wrong. {quirk.sentence} See `armconv check`."
        for quirk, layer in examples.items()
    ]


def _tensor(info: TensorInfo) -> TensorSummary:
    scales = info.quantization.scales if info.is_scaled else ()
    return TensorSummary(info.shape, info.dtype.name, scales, info.quantization.offset, info.quantization.axis)


def _input(slot: InputSlot, role: str, indexes: Mapping[Layer, int]) -> LayerInput:
    source = producing_slot(slot)
    index = indexes.get(source.owner)
    return LayerInput(role, index, None if index is None else source.index, _tensor(slot.source.info))


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, TensorInfo):
        return str(value)
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def _parameters(kind: Kind) -> dict[str, object]:
    fields = () if isinstance(kind, layers.Constant) else dataclasses.fields(kind)
    return {field.name: _plain(getattr(kind, field.name)) for field in fields if field.init}


def _summarize(layer: Layer, indexes: Mapping[Layer, int]) -> LayerSummary:
    inputs = [_input(slot, role, indexes) for slot, role in zip(layer.inputs, layer.kind.input_names, strict=True)]
    outputs = list(map(_tensor, layer.output_infos))
    return LayerSummary(indexes[layer], layer.name, layer.kind.name, _parameters(layer.kind), inputs, outputs)
