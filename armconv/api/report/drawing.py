"""Draws a file's layers, or the operators of a model that cannot be converted, in DOT."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from armconv.api.report.dot import Arrow, Box, Role, dot_graph
from armconv.api.report.tensors import describe_declared
from armconv.base.errors import Blocker
from armconv.ir.graph import Input, Layer, Output, TensorInfo
from armconv.ir.layers.conversion import producing_slot
from armconv.parsers.shapes import describe_shape
from armconv.parsers.source import SourceModel

# An Activation's function, or a Comparison's operation, says more than its kind.
_VARIANTS = ("function", "operation", "algorithm")


def _shape_and_type(info: TensorInfo) -> str:
    return f"{list(info.shape)} {info.dtype.name}"


def _box(layer: Layer, indexes: Mapping[Layer, int]) -> Box:
    if isinstance(layer.kind, Input | Output):
        return Box([f"{layer.kind.name} {layer.binding_id}", layer.name], "binding")
    if layer.is_constant:
        return Box(["Constant"], "constant")
    slots = zip(layer.inputs, layer.kind.input_names, strict=True)
    embedded = [(role, slot.source.info) for slot, role in slots if producing_slot(slot).owner not in indexes]
    chosen = [field.name for field in dataclasses.fields(layer.kind) if field.init and field.name in _VARIANTS]
    title = " ".join([layer.kind.name, *(getattr(layer.kind, name).name for name in chosen)])
    return Box([title, layer.name, *(f"{role} {_shape_and_type(info)}" for role, info in embedded)], "layer")


def draw_layers(layers: Sequence[Layer]) -> str:
    """Draw the layers that a file lists. Weights that are stored inside a layer are listed in its box."""
    indexes = {layer: index for index, layer in enumerate(layers)}
    arrows = []
    for layer in layers:
        for slot in layer.inputs:
            producer = producing_slot(slot).owner
            if producer in indexes:
                arrows.append(Arrow(indexes[producer], indexes[layer], _shape_and_type(slot.source.info)))
    return dot_graph([_box(layer, indexes) for layer in layers], arrows)


class _Vertex(NamedTuple):
    """An operator, an input or an output of a source model."""

    operator: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]


def draw_source(model: SourceModel, blockers: Iterable[Blocker]) -> str:
    """Draw a source model's operators, with the blockers in red.

    Stored tensors are left out, and an edge has a shape only where the model declares one.
    """
    vertices = [
        *(_Vertex("Input", name, (), [name]) for name in model.inputs),
        *(_Vertex(node.operator, node.name, node.inputs, node.outputs) for node in model.nodes),
        *(_Vertex("Output", name, [model.resolve(name)], ()) for name in model.outputs),
    ]
    producers = {tensor: index for index, vertex in enumerate(vertices) for tensor in vertex.outputs if tensor}
    arrows = []
    for index, vertex in enumerate(vertices):
        for tensor in vertex.inputs:
            if tensor in producers:
                shape = describe_declared(model, tensor).shape
                arrows.append(Arrow(producers[tensor], index, "" if shape is None else describe_shape(shape)))
    blocked = {(blocker.operator, blocker.node) for blocker in blockers}
    return dot_graph([Box([vertex.operator, vertex.name], _role(vertex, blocked)) for vertex in vertices], arrows)


def _role(vertex: _Vertex, blocked: set[tuple[str, str]]) -> Role:
    if (vertex.operator, vertex.name) in blocked:
        return "blocker"
    return "binding" if vertex.operator in ("Input", "Output") else "layer"
