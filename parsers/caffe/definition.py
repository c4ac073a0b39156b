"""Reads Caffe's files into one list of layers with their weights, whichever generation wrote them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armconv.errors import ConversionError, UsageError, require
from armconv.graph import Shape
from armconv.lowering.tensor import MAX_LAYERS
from armconv.parsers.caffe.layer import Blob
from armconv.parsers.caffe.schema import NET, V1_TYPES, WEIGHTS
from armconv.parsers.messages import enum_name, is_text, unknown_in_binary, unknown_in_text

_RAW_TYPES = {"DOUBLE": "<f8", "FLOAT": "<f4", "FLOAT16": "<f2", "INT": "<i4", "UINT": "<u4"}
_V1_NAMES = list(V1_TYPES.values())
_LAYER_CLASS: Any = type(NET.root(text=True).layer.add())


@dataclass
class Definition:
    """A layer as the files state it. `params` is a LayerParameter message."""

    params: Any
    blobs: list[Blob]
    unknown_fields: Sequence[str] = ()
    in_test_phase: bool = True


def find_files(files: Sequence[Path], prefer_merged: bool) -> list[Path]:
    """The file with the graph, then any other with the weights."""
    if len(files) == 2:
        graph, weights = sorted(files, key=lambda path: (not is_text(path), path.suffix.lower() == ".caffemodel"))
        if not is_text(graph):
            raise UsageError(f"{graph} and {weights} are both binary; pass one caffemodel, with its prototxt")
        return [graph, weights]
    (given,) = files
    if is_text(given):
        return [given, *_namesakes(given, ".caffemodel")[:1]]
    return [given] if prefer_merged else [*_namesakes(given, ".prototxt")[:1], given]


def _namesakes(path: Path, suffix: str) -> list[Path]:
    beside = (other for other in path.parent.iterdir() if other.stem == path.stem and other.name != path.name)
    return sorted((other for other in beside if other.suffix.lower() == suffix and other.is_file()), reverse=True)


def read_layers(graph: Path, weights: Path | None) -> list[Definition]:
    """Inputs that the net declares at its top level come first, as Input layers."""
    net = NET.read(graph, "Caffe model")
    require(not (net.layer and net.layers), f"{graph} mixes `layer` with the older `layers`")
    records = net.layer or net.layers
    require(records, f"{graph} has no layers, so it is no Caffe network")
    require(len(records) <= MAX_LAYERS, f"{graph} has more than {MAX_LAYERS:,} layers")
    if any(record.HasField("layer") for record in net.layers):
        raise ConversionError(f"{graph} is in Caffe's V0 format; update it with Caffe's upgrade_net_proto tools")
    layers = [
        Definition(_upgraded(record), list(map(_blob, record.blobs)), unknown, _in_test_phase(record, net.state))
        for record, unknown in zip(records, _unknown_fields(graph, net), strict=True)
    ]
    running = [layer for layer in layers if layer.in_test_phase]
    if weights is not None:
        _copy_weights(weights, running)
    _share_weights(running)
    return [*_declared_inputs(net), *layers]


def _unknown_fields(path: Path, net: Any) -> list[list[str]]:
    """For each layer."""
    if not is_text(path):
        return [unknown_in_binary(record) for record in net.layer or net.layers]
    found: list[list[str]] = [[] for _ in net.layer or net.layers]
    for entry, name in unknown_in_text(path, net):
        if entry is None or entry[0] not in ("layer", "layers"):
            raise ConversionError(f"{path} has the field {name}, which is unknown in a Caffe network")
        found[entry[1]].append(name)
    return found


def _new_layer(**fields: Any) -> Any:
    """In memory of its own, so that the file's can be freed."""
    return _LAYER_CLASS(**fields)


def _type_of(record: Any) -> str:
    if isinstance(record.type, str):
        return record.type
    return _V1_NAMES[record.type] if 0 <= record.type < len(_V1_NAMES) else f"V1 type {record.type}"


def _upgraded(record: Any) -> Any:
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
        chunks, dtype = [record.raw_data], _RAW_TYPES[enum_name(record, "raw_data_type")]
    else:
        chunks, dtype = (list(record.double_data), "<f8") if record.double_data else (list(record.data), "<f4")
    packed = chunks and isinstance(chunks[0], bytes)
    return Blob(np.frombuffer(b"".join(chunks), dtype) if packed else np.array(chunks, dtype), shape)


def _in_test_phase(record: Any, state: Any) -> bool:
    def holds(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or enum_name(rule, "phase") == "TEST")
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    return any(map(holds, record.include)) if record.include else not any(map(holds, record.exclude))


def _copy_weights(path: Path, layers: Sequence[Definition]) -> None:
    """By name. Layers that share a name take the weights of their own type, in order."""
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


def _share_weights(layers: Sequence[Definition]) -> None:
    """Blobs that `param { name }` gives the same name are one blob."""
    shared = {spec.name: blob for layer in layers for spec, blob in zip(layer.params.param, layer.blobs, strict=False)}
    for layer in layers:
        for position, spec in enumerate(layer.params.param):
            if spec.name and spec.name in shared and position <= len(layer.blobs):
                layer.blobs[position : position + 1] = [shared[spec.name]]


def _declared_inputs(net: Any) -> list[Definition]:
    require(not (net.input_dim and net.input_shape), "the net has both input_dim and input_shape")
    shapes: list[Shape] = [tuple(shape.dim) for shape in net.input_shape]
    if net.input_dim:
        count = len(net.input_dim)
        require(count == 4 * len(net.input), f"the net has {count} of input_dim, and each input needs four")
        shapes = [tuple(net.input_dim[start : start + 4]) for start in range(0, count, 4)]
    require(len(shapes) in (0, len(net.input)), "the net needs one input_shape for each input")
    layers = [_new_layer(name=name, type="Input", top=[name]) for name in net.input]
    for layer, shape in zip(layers, shapes, strict=False):
        layer.input_param.shape.add(dim=shape)
    return [Definition(layer, []) for layer in layers]
