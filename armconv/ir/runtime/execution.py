"""Runs one layer, or a whole network a layer at a time."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from armconv.base.errors import ConversionError, UsageError
from armconv.ir.graph import Array, Constant, Input, Kind, Layer, Network, Output, OutputSlot, TensorInfo
from armconv.ir.runtime.encoding import decode, encode
from armconv.ir.runtime.liveness import last_uses


def evaluate(
    kind: Kind, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> list[Array]:
    """Run one layer, from stored values to stored values: decode, compute in float32, and encode once."""
    with np.errstate(all="ignore"):
        if kind.reads_stored_values:
            return list(kind.compute_stored(values, inputs, outputs))
        computed = kind.compute(*(values if kind.copies_bytes else map(decode, values, inputs)))
        results = [computed] if isinstance(computed, np.ndarray | np.generic) else computed
        shaped = [np.asarray(result).reshape(info.shape) for result, info in zip(results, outputs, strict=True)]
        return shaped if kind.copies_bytes else list(map(encode, shaped, outputs))


def _bind(layer: Layer, feeds: Mapping[str, ArrayLike]) -> Array:
    info = layer.output.info
    if layer.name not in feeds:
        raise UsageError(f"no value was given for the input {layer.name!r}, which is {info}")
    return bind_value(layer.name, info, feeds[layer.name])


def bind_value(name: str, info: TensorInfo, given: ArrayLike) -> Array:
    """An input's value in its type and shape. Raises UsageError if it does not fit."""
    try:
        value = np.asarray(given)
    except ValueError as error:
        raise UsageError(f"the input {name!r} was given no array: {error}") from None
    if value.dtype == info.dtype.numpy and value.shape == info.shape:
        return value
    # Another width of the same sort of number is no mistake; real numbers for a quantized input would be.
    convertible = value.dtype == info.dtype.numpy or (
        not info.dtype.is_quantized and value.dtype.kind == info.dtype.numpy.kind
    )
    if not info.binds_shape(value.shape) or not convertible:
        expected = f"{info.dtype.numpy}{list(info.shape)}"
        raise UsageError(f"the input {name!r} takes {expected}, but was given {value.dtype}{list(value.shape)}")
    bound = value.astype(info.dtype.numpy, copy=False).reshape(info.shape)
    if info.dtype.is_integer and not np.array_equal(bound.ravel(), value.ravel()):
        raise UsageError(f"the input {name!r} was given values that do not fit {info.dtype.numpy}")
    return bound


def bind_inputs(network: Network, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """The value for each input, in its type and shape. Raises UsageError if one is missing or does not fit."""
    return {layer.name: _bind(layer, feeds) for layer in network.inputs}


class Execution:
    """One inference. Iterating runs a layer and yields it, with its results in `values`.

    A caller may read or replace those results before it goes on. Each is freed after its last reader.
    `known` gives the values of some tensors, and then only the layers that the outputs still need are run.
    """

    def __init__(
        self, network: Network, feeds: Mapping[str, ArrayLike], known: Mapping[OutputSlot, Array] | None = None
    ) -> None:
        order = network.topological_order()
        self._order = _still_needed(order, known) if known else order
        self._inputs = bind_inputs(network, feeds)
        self.values: dict[OutputSlot, Array] = dict(known or {})
        self.outputs: dict[str, Array] = {}

    def __iter__(self) -> Iterator[Layer]:
        for layer, dead in last_uses(self._order):
            self.values.update(zip(layer.outputs, self._compute(layer), strict=True))
            yield layer
            for tensor in dead:
                self.values.pop(tensor, None)

    def _compute(self, layer: Layer) -> Sequence[Array]:
        if isinstance(layer.kind, Constant):
            return [layer.kind.value]
        if isinstance(layer.kind, Input):
            return [self._inputs[layer.name]]
        values = [self.values[slot.source] for slot in layer.inputs]
        if isinstance(layer.kind, Output):
            self.outputs[layer.name] = values[0].copy()
            return []
        try:
            return evaluate(layer.kind, values, layer.input_infos, layer.output_infos)
        except ConversionError as error:
            raise ConversionError(f"{layer}: {error}") from None


def _still_needed(order: Sequence[Layer], known: Container[OutputSlot]) -> list[Layer]:
    """The layers, in their order, that lead to an output from the known tensors, the inputs and the constants."""
    needed = {layer for layer in order if isinstance(layer.kind, Output)}
    for layer in reversed(order):
        if layer in needed:
            needed.update(slot.source.owner for slot in layer.inputs if slot.source not in known)
    return [layer for layer in order if layer in needed]


def run(
    network: Network, feeds: Mapping[str, ArrayLike], known: Mapping[OutputSlot, Array] | None = None
) -> dict[str, Array]:
    """Run one inference, and return the stored values of every output. Feeds that name no input are ignored.

    `known` is as in `Execution`.
    """
    execution = Execution(network, feeds, known)
    for _ in execution:
        pass
    return execution.outputs
