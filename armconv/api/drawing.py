"""Draws a file's layers, or the operators of a model that cannot be converted, in DOT."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from armconv.api.declarations import declared_binding
from armconv.errors import Blocker
from armconv.graph import Constant, Input, Layer, Output, TensorInfo
from armconv.parsers.shapes import describe_shape
from armconv.parsers.source import SourceModel
from armconv.report.dot import Arrow, Box, dot_graph
from armconv.runtime.cost import producing_slot

# An Activation's function, or a Comparison's operation, says more than its kind.
_VARIANTS = ("function", "operation", "algorithm")


def _shape_and_type(info: TensorInfo) -> str:
    return f"{list(info.shape)} {info.dtype.name}"


def _box(layer: Layer, indexes: Mapping[Layer, int]) -> Box:
    if isinstance(layer.kind, Input | Output):
        return Box([f"{layer.kind.name} {layer.binding_id}", layer.name], "binding")
    if isinstance(layer.kind, Constant):
        return Box(["Constant"], "constant")
    slots = zip(layer.inputs, layer.kind.input_names, strict=True)
    embedded = [(role, slot.source.info) for slot, role in slots if producing_slot(slot).owner not in indexes]
    chosen = [field.name for field in dataclasses.fields(layer.kind) if field.init and field.name in _VARIANTS]
    title = " ".join([layer.kind.name, *(getattr(layer.kind, name).name for name in chosen)])
    return Box([title, layer.name, *(f"{role} {_shape_and_type(info)}" for role, info in embedded)], "layer")


def draw_layers(layers: Sequence[Layer]) -> str:
    indexes = {layer: index for index, layer in enumerate(layers)}
    arrows = [
        Arrow(indexes[producer], indexes[layer], _shape_and_type(slot.source.info))
        for layer in layers
        for slot in layer.inputs
        if (producer := producing_slot(slot).owner) in indexes
    ]
    return dot_graph([_box(layer, indexes) for layer in layers], arrows)


def draw_source(model: SourceModel, blockers: Iterable[Blocker]) -> str:
    """Stored tensors are left out, and an edge has a shape only where the model declares one."""
    blocked = {(blocker.operator, blocker.node) for blocker in blockers}
    steps = [
        *(("Input", name, (), [name]) for name in model.inputs),
        *((node.operator, node.name, node.inputs, node.outputs) for node in model.nodes),
        *(("Output", name, [model.resolve(name)], ()) for name in model.outputs),
    ]
    makers = {tensor: number for number, (*_, outputs) in enumerate(steps) for tensor in outputs if tensor}
    boxes, arrows = [], []
    for number, (operator, name, inputs, _) in enumerate(steps):
        bound = operator in ("Input", "Output")
        boxes.append(
            Box([operator, name], "blocker" if (operator, name) in blocked else "binding" if bound else "layer")
        )
        shapes = [(makers[tensor], declared_binding(model, tensor).shape) for tensor in inputs if tensor in makers]
        arrows += [Arrow(maker, number, "" if shape is None else describe_shape(shape)) for maker, shape in shapes]
    return dot_graph(boxes, arrows)
