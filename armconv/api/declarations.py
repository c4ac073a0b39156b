"""A source model's tensors as it declares them, which needs no conversion."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from armconv.errors import MALFORMED, ConversionError
from armconv.parsers.source import Dimension, SourceModel


@dataclass(frozen=True)
class DeclaredBinding:
    """None stands for what the model does not say, and for a type that Arm NN lacks."""

    name: str
    shape: Sequence[Dimension] | None = None
    type: str | None = None
    scale: float | None = None
    offset: int | None = None


def declared_binding(model: SourceModel, name: str) -> DeclaredBinding:
    try:
        declared = model.declared(model.resolve(name))
    except (ConversionError, *MALFORMED):
        declared = None
    if declared is None:
        return DeclaredBinding(name)
    info = declared.encoding
    scale, offset = (info.quantization.scale, info.quantization.offset) if info.is_scaled else (None, None)
    return DeclaredBinding(name, declared.shape, declared.replaced_type or info.dtype.name, scale, offset)


def declared_bindings(model: SourceModel, names: Iterable[str]) -> list[DeclaredBinding]:
    return [declared_binding(model, name) for name in names]
