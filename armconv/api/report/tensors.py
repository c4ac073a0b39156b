"""Tensors as every report describes them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from armconv.base.errors import MALFORMED, ConversionError
from armconv.base.frozen import frozen_keywords
from armconv.ir.graph import Layer, Quantization, TensorInfo
from armconv.ir.graph.record import InputRange, RangeOrigin
from armconv.parsers.shapes import describe_shape
from armconv.parsers.source import Dimension, SourceModel

BINDING_HEADINGS = ("", "name", "binding id", "shape", "type", "quantization")
DECLARED_BINDING_HEADINGS = ("", "name", "shape", "type", "quantization")
_RANGE_SENTENCES = {
    RangeOrigin.STATED: "{name!r} must lie {range}, as --input-range promised. The file may be wrong outside that.",
    RangeOrigin.TABLE: "{name!r} must lie {range}, as it indexes a table.",
    RangeOrigin.EXACT: "The file is exact for {name!r} {range}.",
    RangeOrigin.CACHE: "{name!r} must lie {range}, as the cache has room for no more.",
}
# A decoder has two pairs for each of its blocks.
_MOST_STATES_SHOWN = 5


@frozen_keywords
class TensorDescription:
    """A tensor's shape, type and quantization, as plain data. `scale` is None unless the type is quantized."""

    shape: tuple[int, ...]
    type: str
    scale: float | None = None
    offset: int | None = None

    @property
    def quantization(self) -> Quantization | None:
        """The scale and the offset together, or None unless the type is quantized."""
        return None if self.scale is None else Quantization(self.scale, self.offset or 0)

    def __str__(self) -> str:
        plain = f"{self.type}{list(self.shape)}"
        return f"{plain} ({self.quantization})" if self.quantization else plain


@frozen_keywords
class LayerTensor(TensorDescription):
    """A tensor that a layer reads or gives.

    With an `axis`, `scale` is a list, with an entry for each index along it.
    """

    scale: float | tuple[float, ...] | None = None  # type: ignore[assignment]
    axis: int | None = None

    @property
    def quantization(self) -> Quantization | None:
        """The scale, the offset and the axis together, or None unless the type is quantized."""
        return None if self.scale is None else Quantization(self.scale, self.offset or 0, self.axis)


@frozen_keywords
class _Named:
    """A name. As the last base of a dataclass, it puts that before all other fields."""

    name: str


@frozen_keywords
class Binding(TensorDescription, _Named):
    """An input or an output of a network.

    An input's `range` holds the values for which the file is right. If it is state, `fed_by` names its output.
    """

    binding_id: int
    range: InputRange | None = None
    fed_by: str | None = None


@frozen_keywords
class DeclaredBinding(TensorDescription, _Named):
    """An input or an output as a source model declares it.

    None stands for what the model does not say, and for a type that Arm NN lacks. A size may be a name.
    """

    shape: Sequence[Dimension] | None = None  # type: ignore[assignment]
    type: str | None = None  # type: ignore[assignment]


def _quantization_fields(info: TensorInfo) -> dict[str, Any]:
    return {"scale": info.quantization.scale, "offset": info.quantization.offset} if info.is_scaled else {}


def describe_tensor(info: TensorInfo) -> LayerTensor:
    """Describe a tensor that a layer reads or gives."""
    fields = _quantization_fields(info)
    if info.is_scaled and info.quantization.axis is not None:
        fields |= {"scale": info.quantization.scales, "axis": info.quantization.axis}
    return LayerTensor(shape=info.shape, type=info.dtype.name, **fields)


def describe_bindings(layers: Iterable[Layer]) -> list[Binding]:
    """Describe Input or Output layers."""
    return [
        Binding(
            name=layer.name,
            binding_id=layer.binding_id,
            shape=layer.bound_info.shape,
            type=layer.bound_info.dtype.name,
            range=None if layer.inputs else layer.network.record.ranges.get(layer.name),
            fed_by=_fed_by(layer),
            **_quantization_fields(layer.bound_info),
        )
        for layer in layers
    ]


def _fed_by(layer: Layer) -> str | None:
    state = None if layer.inputs else layer.network.record.states.get(layer.name)
    return state.output if state else None


def describe_declared(model: SourceModel, name: str) -> DeclaredBinding:
    """Describe a tensor of a source model, which need not be convertible, or even well formed."""
    try:
        declared = model.declared(model.resolve(name))
    except (ConversionError, *MALFORMED):
        declared = None
    if declared is None:
        return DeclaredBinding(name=name)
    return DeclaredBinding(
        name=name,
        shape=declared.shape,
        type=declared.replaced_type or declared.encoding.dtype.name,
        **_quantization_fields(declared.encoding),
    )


def binding_rows(inputs: Sequence[Binding], outputs: Sequence[Binding]) -> list[list[object]]:
    """The rows of a table under BINDING_HEADINGS."""
    return [
        [side, binding.name, binding.binding_id, list(binding.shape), binding.type, binding.quantization or "-"]
        for side, bindings in (("input", inputs), ("output", outputs))
        for binding in bindings
    ]


def range_sentences(inputs: Sequence[Binding]) -> list[str]:
    """A sentence for each input that has a range."""
    return [_RANGE_SENTENCES[x.range.origin].format(name=x.name, range=x.range) for x in inputs if x.range]


def state_sentences(inputs: Sequence[Binding]) -> list[str]:
    """A sentence on the inputs that are state, if any are."""
    pairs = [f"{x.fed_by!r} to {x.name!r}" for x in inputs if x.fed_by]
    return [f"State: after each call, a session or a starter feeds {', '.join(pairs)}."] if pairs else []


def without_further_states(
    inputs: Sequence[Binding], outputs: Sequence[Binding]
) -> tuple[list[Binding], list[Binding]]:
    """The bindings for a summary, which has only the first few pairs of state."""
    further = [x for x in inputs if x.fed_by][_MOST_STATES_SHOWN:]
    feeding = {x.fed_by for x in further}
    return [x for x in inputs if x not in further], [y for y in outputs if y.name not in feeding]


def declared_binding_rows(inputs: Sequence[DeclaredBinding], outputs: Sequence[DeclaredBinding]) -> list[list[object]]:
    """The rows of a table under DECLARED_BINDING_HEADINGS."""
    return [
        [side, binding.name, describe_shape(binding.shape), binding.type or "unknown", binding.quantization or "-"]
        for side, bindings in (("input", inputs), ("output", outputs))
        for binding in bindings
    ]
