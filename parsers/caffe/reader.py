"""Reads Caffe's files into one list of layers with their weights, whichever generation wrote them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from armconv.base.errors import ConversionError, UsageError, require
from armconv.ir.graph import Shape
from armconv.ir.lowering.tensor import MAX_LAYERS
from armconv.parsers.caffe.op import Blob
from armconv.parsers.caffe.schema import NET, V1_TYPES, WEIGHTS
from armconv.parsers.messages import enum_name, is_text, read_text, unknown_in_binary
from armconv.parsers.text_fields import parse_fields, unknown_in_text

_RAW_TYPES = {"DOUBLE": "<f8", "FLOAT": "<f4", "FLOAT16": "<f2", "INT": "<i4", "UINT": "<u4"}
# The fields of a layer that wire it into the net or concern training, and so are none of its parameters.
_STRUCTURE_FIELDS = frozenset(
    """name type bottom top blobs param include exclude phase loss_weight propagate_down blobs_lr weight_decay
    blob_share_mode""".split()  # noqa: SIM905
)
_V1_NAMES = list(V1_TYPES.values())
_LAYER_CLASS: Any = type(NET.root(text=True).layer.add())


@dataclass
class CaffeLayer:
    """A layer as the files state it. `params` is a LayerParameter message."""

    params: Any
    blobs: list[Blob]
    unknown_fields: Sequence[str] = ()
    in_test_phase: bool = True
    # Its place among the file's layers.
    position: int = 0


def find_files(files: Sequence[Path], prefer_merged: bool) -> list[Path]:
    """The file with the graph, then any other with the weights.

    A lone file is joined by the one of the same name beside it, unless it is a caffemodel and `prefer_merged` is set.
    """
    if len(files) == 2:
        graph, weights = sorted(files, key=lambda path: (not is_text(path), path.suffix.lower() == ".caffemodel"))
        if not is_text(graph):
            raise UsageError(f"{graph} and {weights} are both binary; pass one caffemodel, with its prototxt")
        return [graph, weights]
    (given,) = files
    if is_text(given):
        return [given, *_files_beside(given, ".caffemodel")[:1]]
    return [given] if prefer_merged else [*_files_beside(given, ".prototxt")[:1], given]


def _files_beside(path: Path, suffix: str) -> list[Path]:
    """The other files in the folder that have the same stem and this suffix."""
    beside = (other for other in path.parent.iterdir() if other.stem == path.stem and other.name != path.name)
    return sorted((other for other in beside if other.suffix.lower() == suffix and other.is_file()), reverse=True)


def read_layers(graph: Path, weights: Path | None) -> list[CaffeLayer]:
    """Read a net's layers, with their weights. Inputs that it declares at its top level come first, as Input layers."""
    net = NET.read(graph, "Caffe model")
    require(not (net.layer and net.layers), f"{graph} mixes `layer` with the older `layers`")
    records = net.layer or net.layers
    require(records, f"{graph} has no layers, so it is no Caffe network")
    require(len(records) <= MAX_LAYERS, f"{graph} has more than {MAX_LAYERS:,} layers")
    if any(record.HasField("layer") for record in net.layers):
        raise ConversionError(f"{graph} is in Caffe's V0 format; update it with Caffe's upgrade_net_proto tools")
    layers = []
    for position, (record, unknown) in enumerate(zip(records, _unknown_fields(graph, net), strict=True)):
        blobs = list(map(_blob, record.blobs))
        layers.append(CaffeLayer(_upgraded(record), blobs, unknown, _in_test_phase(record, net.state), position))
    running = [layer for layer in layers if layer.in_test_phase]
    if weights is not None:
        _copy_weights(weights, running)
    _share_weights(running)
    return [*_declared_inputs(net), *layers]


def _unknown_fields(path: Path, net: Any) -> list[list[str]]:
    """For each layer, the fields that the schema lacks. Refuses such a field outside the layers."""
    if not is_text(path):
        return [unknown_in_binary(record) for record in net.layer or net.layers]
    found: list[list[str]] = [[] for _ in net.layer or net.layers]
    for unknown in unknown_in_text(path, net):
        if unknown.entry not in ("layer", "layers"):
            raise ConversionError(f"{path} has the field {unknown}, which is unknown in a Caffe network")
        found[unknown.entry_index].append(str(unknown))
    return found


def parameters_in_text(path: Path) -> list[dict[str, Any]]:
    """For each layer of a prototxt, its parameters as plain values, whether the schema has them or not."""
    net = parse_fields(read_text(path))
    layers = net.get("layer") or net["layers"]
    return list(map(_without_structure, layers if isinstance(layers, tuple) else [layers]))


def parameters_in_message(message: Any) -> dict[str, Any]:
    """The parameters of a LayerParameter message, as `parameters_in_text` gives them."""
    return _without_structure(parse_fields(text_format.MessageToString(message)))


def _without_structure(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _STRUCTURE_FIELDS}


def _new_layer(**fields: Any) -> Any:
    """A LayerParameter message in memory of its own, so that the file's can be freed."""
    return _LAYER_CLASS(**fields)


def _type_of(record: Any) -> str:
    if isinstance(record.type, str):
        return record.type
    return _V1_NAMES[record.type] if 0 <= record.type < len(_V1_NAMES) else f"V1 type {record.type}"


def _upgraded(record: Any) -> Any:
    """A copy of a layer of either generation, as the newer message and without its blobs."""
    layer = _new_layer(name=record.name, type=_type_of(record), bottom=record.bottom, top=record.top)
    for spec in record.param:
        layer.param.add(name=spec if isinstance(spec, str) else spec.name)
    for field, value in record.ListFields():
        if field.name.endswith("_param"):
            getattr(layer, field.name).MergeFromString(value.SerializeToString())
    return layer


def _blob(record: Any) -> Blob:
    legacy = (record.num, record.channels, record.height, record.width)
    shape = legacy if any(legacy) else tuple(record.shape.dim)
    if record.HasField("raw_data"):
        chunks = [record.raw_data]
        dtype = _RAW_TYPES[enum_name(record, "raw_data_type")]
    else:
        chunks = list(record.double_data or record.data)
        dtype = "<f8" if record.double_data else "<f4"
    # A binary file gives packed bytes, and a text file numbers.
    packed = chunks and isinstance(chunks[0], bytes)
    return Blob(np.frombuffer(b"".join(chunks), dtype) if packed else np.array(chunks, dtype), shape)


def _in_test_phase(record: Any, state: Any) -> bool:
    """Whether the layer's include and exclude rules let it run in the TEST phase."""

    def holds(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or enum_name(rule, "phase") == "TEST")
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    return any(map(holds, record.include)) if record.include else not any(map(holds, record.exclude))


def _copy_weights(path: Path, layers: Sequence[CaffeLayer]) -> None:
    """Give each layer the blobs of its namesake in a caffemodel. Repeated names are matched by type, then in order."""
    net = WEIGHTS.read(path, "caffemodel")
    require(net.layer or net.layers, f"{path} has no layers, so it is no caffemodel")
    uses = Counter(layer.params.name for layer in layers)

    def key(name: str, kind: str) -> tuple[str, str]:
        return name, kind if uses[name] > 1 else ""

    stored = defaultdict(list)
    for record in reversed(net.layer or net.layers):
        if record.name in uses and record.blobs:
            stored[key(record.name, _type_of(record))].append(record.blobs)
    for layer in layers:
        if found := stored[key(layer.params.name, layer.params.type)]:
            layer.blobs = list(map(_blob, found.pop()))


def _share_weights(layers: Sequence[CaffeLayer]) -> None:
    """Make the blobs that `param { name }` gives the same name one blob."""
    shared = {spec.name: blob for layer in layers for spec, blob in zip(layer.params.param, layer.blobs, strict=False)}
    for layer in layers:
        for position, spec in enumerate(layer.params.param):
            if spec.name and spec.name in shared and position <= len(layer.blobs):
                layer.blobs[position : position + 1] = [shared[spec.name]]


def _declared_inputs(net: Any) -> list[CaffeLayer]:
    require(not (net.input_dim and net.input_shape), "the net has both input_dim and input_shape")
    shapes: list[Shape] = [tuple(shape.dim) for shape in net.input_shape]
    if net.input_dim:
        count = len(net.input_dim)
        require(count == 4 * len(net.input), f"the net has {count} of input_dim, and each input needs four")
        shapes = [tuple(net.input_dim[start : start + 4]) for start in range(0, count, 4)]
    require(len(shapes) in (0, len(net.input)), f"the net has {len(shapes)} of input_shape for {len(net.input)} inputs")
    layers = [_new_layer(name=name, type="Input", top=[name]) for name in net.input]
    for layer, shape in zip(layers, shapes, strict=False):
        layer.input_param.shape.add(dim=shape)
    return [CaffeLayer(layer, []) for layer in layers]
