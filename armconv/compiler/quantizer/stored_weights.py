"""Rounds the weights of layers that compute in float to 8 bits, so that `packing` can store them that way."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from armconv.base.targets import Target
from armconv.compiler.packing import packable_weights
from armconv.compiler.quantizer.rounding import Correlations
from armconv.compiler.quantizer.schemes import SCHEMES
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, OutputSlot
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.lowering.tensor import Builder
from armconv.ir.runtime import encode

# No column counts as smaller than this share of the largest, which keeps every factor within float16.
_SMALLEST_COLUMN = 1e-3


def can_store(layer: Layer, target: Target) -> bool:
    """Whether the layer has weights that are worth storing in 8 bits, and finite."""
    found = packable_weights(layer, target)
    return found is not None and bool(np.isfinite(_constant(layer, found[0])).all())


def _constant(layer: Layer, slot: int) -> Array:
    values = layer.inputs[slot].source.constant
    assert values is not None
    return values


def weight_matrix(layer: Layer) -> Array:
    """The constant weights of a FullyConnected layer, as [outputs, inputs]."""
    assert isinstance(layer.kind, layers.FullyConnected)
    return np.moveaxis(_constant(layer, 1), layer.kind.weights_output_axis, 0)


def column_sizes(products: Sequence[Layer]) -> Array:
    """For each input channel of these FullyConnected layers, the norm of its weights, as a share of the median."""
    energies = sum(np.einsum("oi,oi->i", matrix, matrix, dtype=float) for matrix in map(weight_matrix, products))
    norms = np.sqrt(energies)
    norms = np.maximum(norms, _SMALLEST_COLUMN * (norms.max() or 1))
    return np.asarray(norms / np.median(norms), np.float32)


class WeightRounder:
    """Rounds the weights of layers in a copy of a network. What the layers share, they go on sharing.

    In the `evened` products, the inputs take over the sizes of the weights' columns. A transformer has tiny columns
    for its largest channels, and those would be rounded away.
    """

    def __init__(self, builder: Builder, target: Target, evened: Collection[Layer]) -> None:
        self._builder = builder
        self._target = target
        self._evened = evened
        self._weights: dict[tuple[OutputSlot, int, tuple[OutputSlot, ...]], Tensor] = {}
        self._inputs: dict[tuple[OutputSlot, tuple[OutputSlot, ...]], Tensor] = {}

    def round(self, layer: Layer, copy: Layer, correlations: Correlations | None) -> Array:
        """Let the layer's copy read quantized weights, with a scale for each output channel or row of a table.

        Returns the weights that the copy now amounts to.
        """
        found = packable_weights(layer, self._target)
        assert found is not None
        slot, axis = found
        group = self._evened_together(layer)
        group_weights = tuple(member.inputs[1].source for member in group)
        sizes = column_sizes(group) if group else np.ones(1, np.float32)
        key = (layer.inputs[slot].source, axis, group_weights)
        if key not in self._weights:
            values = _constant(layer, slot)
            if group:
                values = values / np.expand_dims(sizes, axis)
            info = SCHEMES["int8"].weights_info(values, axis, np.zeros(1))
            stored = correlations.round(values, info) if correlations and not group else encode(values, info)
            self._weights[key] = arithmetic.dequantize(self._builder.constant(stored, info))
        copy.inputs[slot].reconnect(self._weights[key].slot)
        if group:
            x = copy.inputs[0].source
            if (x, group_weights) not in self._inputs:
                self._inputs[x, group_weights] = Tensor(self._builder, x) * sizes
            copy.inputs[0].reconnect(self._inputs[x, group_weights].slot)
        rounded = self._weights[key].value
        return rounded * np.expand_dims(sizes, axis) if group else rounded

    def _evened_together(self, layer: Layer) -> list[Layer]:
        """The products of one tensor share its factors, unless other layers read their weights too."""
        if layer not in self._evened:
            return []
        readers = [slot.owner for slot in layer.inputs[0].source.connections if slot.owner in self._evened]
        unshared = [reader for reader in readers if reader.inputs[1].source.connection_count == 1]
        return unshared if layer in unshared else [layer]
