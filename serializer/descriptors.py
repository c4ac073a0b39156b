"""Converts between a kind's fields and its descriptor table in a file, including the few that differ."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from armconv.base.errors import ConversionError, require
from armconv.ir import layers
from armconv.ir.graph import Kind, Layer, Shape, TensorInfo
from armconv.ir.layers.conversion import is_constant_once_loaded
from armconv.ir.layers.recurrent import FloatLstm
from armconv.ir.layers.rules import replace_at
from armconv.serializer.layer_table import Row
from armconv.serializer.schema import Values

_INT32_MAX = 2**31 - 1


def describe(layer: Layer, row: Row) -> Values:
    """The values of the layer's descriptor table."""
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
    """The kind for a descriptor table that was read, and for the tensor infos of its outputs."""
    require(None not in values.values(), "its descriptor lacks a vector")
    regular = {name: value for name, value in values.items() if not name.startswith("_")}
    return row.kind(**_nest(regular), **_restored_fields(row.kind, values, outputs))


def _nest(flat: Values) -> Values:
    """{"pads.0.0": 1, "pads.0.1": 2} becomes {"pads": ((1, 2),)}."""
    nested: Values = {}
    elements: dict[str, Values] = {}
    for path, value in flat.items():
        name, _, indexes = path.partition(".")
        if indexes:
            elements.setdefault(name, {})[indexes] = value
        else:
            nested[name] = value
    for name, values in elements.items():
        nested[name] = tuple([value for _, value in sorted(_nest(values).items())])
    return nested


def _origins(axis: int, origins: Sequence[Shape]) -> Values:
    return {"_axis": axis, "_count": len(origins), "_rank": len(origins[0]), "_origins": _views(origins)}


def _views(vectors: Sequence[Shape]) -> list[Values]:
    return [{"data": vector} for vector in vectors]


def _vectors(views: Sequence[Values]) -> tuple[Any, ...]:
    return tuple(view["data"] for view in views)


def _concat_origins(axis: int, operands: Sequence[TensorInfo]) -> list[Shape]:
    starts = itertools.accumulate((operand.shape[axis] for operand in operands[:-1]), initial=0)
    return [replace_at((0,) * operands[0].rank, axis, start) for start in starts]


def _derived_fields(layer: Layer) -> Values:
    """The descriptor's underscore fields, which the kind lacks or spells otherwise."""
    kind = layer.kind
    match kind:
        case layers.Concat():
            return _origins(kind.axis, _concat_origins(kind.axis, layer.input_infos))
        case layers.Splitter():
            # A Splitter's origins are in the table that Concat uses, whose axis it does not read.
            return {"_views": _origins(1, kind.origins), "_sizes": _views(kind.sizes)}
        case layers.Stack():
            return {"_axis": kind.axis, "_input_shape": layer.input_infos[0].shape}
        case layers.Reshape():
            return {"_shape": kind.shape}
        case layers.FullyConnected():
            return {"_constant": all(map(is_constant_once_loaded, layer.producers[1:]))}
        case layers.StandIn():
            return {"_output_count": kind.output_count}
        case FloatLstm():
            return {"_activation": kind.activation}
    return {}


def _restored_fields(kind: type[Kind], values: Values, outputs: Sequence[TensorInfo]) -> Values:
    """The kind's fields that come from the descriptor's underscore fields, or from the outputs."""
    if issubclass(kind, layers.Concat):
        # CpuRef goes by the origins, which a file may contradict with its axis.
        origins = _vectors(values["_origins"])
        shifted_axes = [axis for axis, start in enumerate(origins[-1]) if start]
        return {"axis": shifted_axes[0] if shifted_axes else values["_axis"], "count": len(origins)}
    if kind is layers.Splitter:
        return {"origins": _vectors(values["_views"]["_origins"]), "sizes": _vectors(values["_sizes"])}
    if kind is layers.Stack:
        # Arm NN's parsers store negative axes in this unsigned field.
        axis = _as_int32(values["_axis"])
        return {"axis": axis + outputs[0].rank if axis < 0 else axis}
    if kind is layers.Reshape:
        # They also store -1 as a size, or leave the shape empty.
        is_explicit = 0 < max(values["_shape"], default=0) <= _INT32_MAX
        return {"shape": values["_shape"] if is_explicit else outputs[0].shape}
    if kind is layers.StandIn:
        return {"results": tuple(outputs)}
    if kind is layers.Fill or (kind is layers.ScatterNd and not values["input_enabled"]):
        return {"shape": outputs[0].shape}
    if issubclass(kind, FloatLstm):
        return {"activation": layers.LstmActivation(values["_activation"])}
    return {}


def _as_int32(unsigned: int) -> int:
    return unsigned - 2**32 if unsigned > _INT32_MAX else unsigned


def unused_parameters(kind: Kind) -> Sequence[str]:
    """The constants that Arm NN's loader demands of this kind, although nothing reads them."""
    if isinstance(kind, layers.Lstm) and not kind.cifg and not kind.peephole:
        return ["cell_to_input"]
    return []


def check_concat_origins(layer: Layer, values: Values) -> None:
    """Refuse a Concat whose descriptor places the inputs otherwise than end to end along its axis."""
    assert isinstance(layer.kind, layers.Concat)
    origins = list(_vectors(values["_origins"]))
    if origins != _concat_origins(layer.kind.axis, layer.input_infos):
        raise ConversionError(f"{layer}: its views start at {origins}, which is not end to end along one axis")
