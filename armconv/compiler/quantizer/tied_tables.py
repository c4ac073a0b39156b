"""Looks a table's rows up in the 8-bit weights of the product that is tied to it, so that the file holds them once.

A language model's logits mostly come from its table of embeddings. By the time that they are rounded, the product's
weights have taken in a normalization's gamma, and all that `row_scaling` does to them. The look-up undoes both.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armconv.compiler.quantizer.row_scaling import Rows, RowScaledProduct
from armconv.compiler.quantizer.stored_weights import weight_matrix
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network
from armconv.ir.lowering import Tensor, arithmetic
from armconv.ir.runtime import decode

# Of the largest weight in a column. Scaling it in float32 moves it by less.
_TOLERANCE = 1e-5
# A table of its own has about 40 dB. Less is left of it where a few columns of the weights dwarf all others.
_LEAST_SNR_DB = 32
_ROWS_FOR_SNR = 4096


class Tie(NamedTuple):
    """A product whose weights are a table, times a gain for each column."""

    product: Layer
    table: Array
    gains: Array


def find_ties(network: Network, products: Collection[Layer]) -> dict[Layer, Tie]:
    """For each Gather of rows whose table is tied to one of these FullyConnected layers, that tie."""
    ties = {}
    for layer in network:
        table = layer.inputs[0].source.constant if layer.kind == layers.Gather(0) else None
        if table is None:
            continue
        for product in products:
            gains = _gains(table, weight_matrix(product))
            if gains is not None:
                ties[layer] = Tie(product, table, gains)
    return ties


@np.errstate(all="ignore")
def _gains(table: Array, weights: Array) -> Array | None:
    """The factor from each column of the table to that of the weights, if there is one."""
    if table.shape != weights.shape or table.dtype != weights.dtype:
        return None
    largest = np.abs(weights).argmax(axis=0), np.arange(weights.shape[1])
    gains: Array = weights[largest] / table[largest]
    errors = np.abs(table * gains - weights).max(axis=0)
    return gains if (errors < _TOLERANCE * np.abs(weights[largest])).all() else None


@dataclass(frozen=True)
class TiedTable:
    """A table that is read from a row-scaled product's weights, which have one scale."""

    tie: Tie
    constants: RowScaledProduct

    @property
    def is_accurate(self) -> bool:
        """Whether the weights have kept enough of the table."""
        some = slice(None, None, 1 + len(self.tie.table) // _ROWS_FOR_SNR)
        exact = self.tie.table[some]
        stored = self.constants.weights[some]
        unit_rows = decode(stored, self.constants.weights_info.with_shape(stored.shape))
        errors = self._restored(unit_rows * self.constants.output_ranges[some, None]) - exact
        return bool(np.vdot(exact, exact) >= 10 ** (_LEAST_SNR_DB / 10) * np.vdot(errors, errors))

    def look_up(self, weights: Tensor, indices: Tensor) -> Tensor:
        """The table's rows, one for each index, from the constant that holds the product's weights."""
        positions = indices.reshape([-1])
        unit_rows = arithmetic.dequantize(weights.apply(layers.Gather(0), positions))
        ranges = unit_rows.constant_like(self.constants.output_ranges[:, None]).apply(layers.Gather(0), positions)
        return self._restored(unit_rows * ranges).reshape([*indices.shape, -1])

    def _restored(self, smoothed: Rows) -> Rows:
        """The table's rows, from those of W'."""
        weights = self.constants.scaling.restore_weights(smoothed)
        common = self.constants.common_weights
        return (weights if common is None else weights + common) / self.tie.gains
