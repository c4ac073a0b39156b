"""Between a kind's fields and its descriptor on the wire, with the few layers where the two differ."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from armconv import layers
from armconv.errors import require
from armconv.graph import Kind, Layer, Shape, TensorInfo
from armconv.layers.recurrent import FloatLstm
from armconv.layers.rules import replace_at
from armconv.serializer.codec import Values
from armconv.serializer.layer_table import Row


def describe(layer: Layer, row: Row) -> Values:
    values = _derived_fields(layer)
    for field in row.descriptor:
        if not field.name.startswith("_"):
            name, *indexes = field.name.split(".")
            value = getattr(layer.kind, name)
            for index in indexes:
                value = value[int(index)]
            values[field.name] = value
    return values


def make_kind(row: Row, values: Values, outputs: Sequence[TensorInfo]) -> Kind:
    require(None not in values.values(), "its descriptor lacks a vector")
    regular = {name: value for name, value in values.items() if not name.startswith("_")}
    return row.kind(**_nest(regular), **_restored_fields(row.kind, values, outputs))


def _nest(flat: Values) -> Values:
    """{"pads.0.0": 1, "pads.0.1": 2} becomes {"pads": ((1, 2),)}."""
    nested: Values = {}
    for name, group in itertools.groupby(sorted(flat), lambda path: path.partition(".")[0]):
        parts = {path.partition(".")[2]: flat[path] for path in group}
        nested[name] = parts[""] if "" in parts else tuple(_nest(parts).values())
    return nested


def _origins(axis: int, origins: Sequence[Shape]) -> Values:
    return {"_axis": axis, "_count": len(origins), "_rank": len(origins[0]), "_origins": _views(origins)}


def _views(vectors: Sequence[Shape]) -> list[Values]:
    return [{"data": vector} for vector in vectors]


def _vectors(views: Sequence[Values]) -> tuple[Any, ...]:
    return tuple(view["data"] for view in views)


def _concat_origins(axis: int, parts: Sequence[TensorInfo]) -> list[Shape]:
    starts = itertools.accumulate((part.shape[axis] for part in parts[:-1]), initial=0)
    return [replace_at((0,) * parts[0].rank, axis, start) for start in starts]


def _derived_fields(layer: Layer) -> Values:
    """What the wire states, and a kind leaves to its inputs."""
    match kind := layer.kind:
        case layers.Concat():
            return _origins(kind.axis, _concat_origins(kind.axis, layer.input_infos))
        case layers.Splitter():
            return {"_views": _origins(1, kind.origins), "_sizes": _views(kind.sizes)}
        case layers.Stack():
            return {"_axis": kind.axis, "_input_shape": layer.input_infos[0].shape}
        case layers.Reshape():
            return {"_shape": kind.shape}
        case layers.FullyConnected():
            return {"_constant": all(isinstance(producer.kind, layers.Constant) for producer in layer.producers[1:])}
        case layers.StandIn():
            return {"_output_count": kind.output_count}
        case FloatLstm():
            return {"_activation": kind.activation}
    return {}


def _restored_fields(kind: type[Kind], values: Values, outputs: Sequence[TensorInfo]) -> Values:
    """What a kind states, and the wire spells otherwise or leaves to the outputs."""
    if issubclass(kind, layers.Concat):
        # CpuRef goes by the origins, which a file may contradict with its axis.
        origins = _vectors(values["_origins"])
        return {
            "axis": next((axis for axis, at in enumerate(origins[-1]) if at), values["_axis"]),
            "count": len(origins),
        }
    if kind is layers.Splitter:
        return {"origins": _vectors(values["_views"]["_origins"]), "sizes": _vectors(values["_sizes"])}
    # Arm NN's own parsers put negative numbers into these two unsigned fields.
    if kind is layers.Stack:
        return {"axis": (values["_axis"] + outputs[0].rank * (values["_axis"] >= 2**31)) % 2**32}
    if kind is layers.Reshape:
        return {"shape": values["_shape"] if 0 < max(values["_shape"], default=0) < 2**31 else outputs[0].shape}
    if kind is layers.StandIn:
        return {"results": tuple(outputs)}
    if kind is layers.Fill or (kind is layers.ScatterNd and not values["input_enabled"]):
        return {"shape": outputs[0].shape}
    if issubclass(kind, FloatLstm):
        return {"activation": layers.LstmActivation(values["_activation"])}
    return {}


def unused_parameters(kind: Kind) -> Sequence[str]:
    """What the loader demands although nothing reads it."""
    return ["cell_to_input"] if isinstance(kind, layers.Lstm) and not (kind.cifg or kind.peephole) else []


def check_concat_origins(layer: Layer, values: Values) -> None:
    assert isinstance(layer.kind, layers.Concat)
    in_order = list(_vectors(values["_origins"])) == _concat_origins(layer.kind.axis, layer.input_infos)
    require(in_order, f"{layer}: its views do not follow one another along one axis")
