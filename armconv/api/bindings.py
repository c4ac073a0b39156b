"""A network's inputs and outputs, as reports show them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from armconv.graph import Layer


@dataclass(frozen=True)
class Binding:
    """`scale` and `offset` are None unless the type is quantized."""

    name: str
    binding_id: int
    shape: tuple[int, ...]
    type: str
    scale: float | None
    offset: int | None


def describe_bindings(layers: Iterable[Layer]) -> list[Binding]:
    return [_describe(layer) for layer in layers]


def _describe(layer: Layer) -> Binding:
    info = layer.bound_info
    scale, offset = (info.quantization.scale, info.quantization.offset) if info.is_scaled else (None, None)
    return Binding(layer.name, layer.binding_id, info.shape, info.dtype.name, scale, offset)
