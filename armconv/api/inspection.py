"""armconv.inspect."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from armconv.api.report import drawing
from armconv.api.report.tensors import (
    Binding,
    DeclaredBinding,
    LayerTensor,
    describe_bindings,
    describe_declared,
    describe_tensor,
)
from armconv.api.requests import takes
from armconv.api.requests.inspect import InspectRequest
from armconv.api.sources.contents import ON_A_CONVERTED_FILE, Contents, read_contents
from armconv.api.sources.opening import Source, open_source
from armconv.api.sources.parsing import goal_for
from armconv.armnn.constraints.registry import oldest_release
from armconv.base.errors import ConversionError, ErrorDescription
from armconv.base.files import as_paths, check_outputs, write_file
from armconv.base.options.groups import GoalOptions
from armconv.base.targets import Target
from armconv.ir import layers
from armconv.ir.graph import InputSlot, Kind, Layer, TensorInfo
from armconv.ir.graph.record import Record
from armconv.ir.layers.conversion import producing_slot
from armconv.ir.runtime.cost import weight_bytes
from armconv.parsers.source import SourceModel


@dataclass(frozen=True)
class LayerInput:
    """A tensor that a layer reads. `layer` and `slot` say where it comes from, and are None if the layer stores it."""

    role: str
    layer: int | None
    slot: int | None
    tensor: LayerTensor


@dataclass(frozen=True)
class LayerSummary:
    """One layer of the file. `index` is its position there."""

    index: int
    name: str
    type: str
    parameters: dict[str, object]
    inputs: list[LayerInput]
    outputs: list[LayerTensor]


@dataclass(frozen=True)
class InspectionReport:
    """What a file holds. `target` is None for a .armnn file, and `source_operators` for all but a source model."""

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
    # How the file was made or, for any other model, would be.
    record: Record


@dataclass(frozen=True)
class BlockedInspectionReport:
    """A source model that cannot be converted, as it describes itself, with the `error` that says why."""

    file: str
    format: str
    inputs: list[DeclaredBinding]
    outputs: list[DeclaredBinding]
    source_operators: dict[str, int]
    exit_status: int
    error: ErrorDescription


@takes(InspectRequest)
def inspect(request: InspectRequest) -> InspectionReport | BlockedInspectionReport:
    """Describe a .armnn file, or any other model as `convert` would write it, and draw its graph in the file `dot`.

    A source model that can be read but not converted gives a BlockedInspectionReport instead of an exception.
    """
    source = open_source(request.model, request)
    if source.armnn_file:
        request.refuse(GoalOptions.declared(), ON_A_CONVERTED_FILE)
    goal = goal_for(request, source.provenance)
    dot = request.dot
    check_outputs([dot], [*source.files_read, *as_paths(request.costs)])
    try:
        contents = read_contents(source, goal)
    except ConversionError as error:
        if source.model is None:
            raise
        if dot is not None:
            write_file(dot, drawing.draw_source(source.model, error.blockers).encode())
        return _describe_blocked(source, source.model, error)
    if dot is not None:
        write_file(dot, drawing.draw_layers(contents.layers).encode())
    return _describe(source, contents, goal.target)


def _histogram(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(sorted(names)).most_common())


def _source_operators(model: SourceModel) -> dict[str, int]:
    return _histogram(node.operator for node in model.nodes)


def _describe_blocked(source: Source, model: SourceModel, error: ConversionError) -> BlockedInspectionReport:
    return BlockedInspectionReport(
        file=source.name,
        format=source.format,
        inputs=[describe_declared(model, name) for name in source.options.input_names or model.inputs],
        outputs=[describe_declared(model, name) for name in source.options.output_names or model.outputs],
        source_operators=_source_operators(model),
        exit_status=error.exit_status,
        error=ErrorDescription.of(error),
    )


def _describe(source: Source, contents: Contents, target: Target) -> InspectionReport:
    indexes = {layer: index for index, layer in enumerate(contents.layers)}
    return InspectionReport(
        file=source.name,
        format=source.format,
        target=None if source.armnn_file else target.release,
        inputs=describe_bindings(contents.network.inputs),
        outputs=describe_bindings(contents.network.outputs),
        layer_count=len(contents.layers),
        size_bytes=contents.size_bytes,
        weight_bytes=weight_bytes(contents.layers),
        oldest_release=_oldest_release(contents),
        operators=_histogram(layer.kind.name for layer in contents.layers),
        source_operators=_source_operators(source.model) if source.model else None,
        notes=contents.network.notes + _quirk_notes(contents),
        layers=[_summarize(layer, indexes) for layer in contents.layers],
        record=contents.network.record,
    )


def _oldest_release(contents: Contents) -> str:
    """The first release that has all the layers, and reads the file's way of storing them."""
    fixes = [quirk.fixed_in for _, quirk in contents.quirks if quirk.fixed_in]
    return max([oldest_release(contents.network), *fixes])


def _quirk_notes(contents: Contents) -> list[str]:
    """A note for each way in which every release from some point on misreads the file."""
    examples = {quirk: layer for layer, quirk in reversed(contents.quirks) if quirk.fixed_in is None}
    return [
        f"From Arm NN {quirk.since} on, {layer} goes wrong. {quirk.sentence} See `armconv check`."
        for quirk, layer in examples.items()
    ]


def _input(slot: InputSlot, role: str, indexes: Mapping[Layer, int]) -> LayerInput:
    source = producing_slot(slot)
    index = indexes.get(source.owner)
    return LayerInput(role, index, None if index is None else source.index, describe_tensor(slot.source.info))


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
    outputs = list(map(describe_tensor, layer.output_infos))
    return LayerSummary(indexes[layer], layer.name, layer.kind.name, _parameters(layer.kind), inputs, outputs)
