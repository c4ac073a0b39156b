"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armconv.graph import Array, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels.special import adjugate
from armconv.layers.convolution import Weighted
from armconv.layers.rules import DataLayout, broadcast_shapes, expect_numbers, expect_rank, expect_same_type


@dataclass(frozen=True)
class FullyConnected(Weighted):
    """The input is flattened after axis 0. Weights are [I, O], or [O, I] with `transpose_weights`."""

    transpose_weights: bool = False
    since = "20.08"

    @property
    def weights_output_axis(self) -> int:
        return 0 if self.transpose_weights else 1

    @property
    def output_channel_axis(self) -> int:
        return 1

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        expect_rank(x, 2, 3, 4)
        expect_rank(weights, 2, role="weights")
        self.check_parameters(x, weights, bias)
        takes, has = weights.shape[1 - self.weights_output_axis], math.prod(x.shape[1:])
        expect(takes == has, f"its weights take {takes} values for each sample, but its input has {has}")
        return x.with_shape((x.shape[0], weights.shape[self.weights_output_axis]))

    def compute(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        result: Array = x.reshape(len(x), -1) @ (weights.T if self.transpose_weights else weights)
        if bias is not None:
            result = result + bias.ravel()
        return result


@dataclass(frozen=True)
class BatchMatMul(Kind):
    """Multiplies the last two axes, or with a channels-last layout the two before the last. Adjoint is the adjugate."""

    transpose_x: bool = False
    transpose_y: bool = False
    adjoint_x: bool = False
    adjoint_y: bool = False
    layout_x: DataLayout = DataLayout.NCHW
    layout_y: DataLayout = DataLayout.NCHW
    since = "22.11"

    @property
    def input_names(self) -> Sequence[str]:
        return ("x", "y")

    def _operand_shape(self, info: TensorInfo, transpose: bool, adjoint: bool) -> Shape:
        """[*batch, rows, columns]."""
        expect(info.rank >= 2, f"its operands need at least two axes, but one is {info}")
        shape = info.shape
        if not self.layout_x.channels_first:
            expect_rank(info, self.layout_x.rank)
            shape = (*shape[:-3], shape[-1], *shape[-3:-1])
        expect(not adjoint or (shape[-1] == shape[-2] and not transpose), "adjoint needs a square, untransposed matrix")
        return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        expect_numbers(x)
        expect_same_type(x, y)
        expect(self.layout_x.channels_first == self.layout_y.channels_first, "its operands' layouts must agree")
        left = self._operand_shape(x, self.transpose_x, self.adjoint_x)
        right = self._operand_shape(y, self.transpose_y, self.adjoint_y)
        expect(left[-1] == right[-2], f"matrices of {list(left[-2:])} and {list(right[-2:])} cannot be multiplied")
        batch, matrix = broadcast_shapes(left[:-2], right[:-2]), (left[-2], right[-1])
        return x.with_shape((*batch, *matrix) if self.layout_x.channels_first else (*batch[:-1], *matrix, batch[-1]))

    def _operand(self, value: Array, transpose: bool, adjoint: bool) -> Array:
        value = value if self.layout_x.channels_first else np.moveaxis(value, -1, -3)
        return np.swapaxes(value, -1, -2) if transpose else adjugate(value) if adjoint else value

    def compute(self, x: Array, y: Array) -> Array:
        product: Array = self._operand(x, self.transpose_x, self.adjoint_x) @ self._operand(
            y, self.transpose_y, self.adjoint_y
        )
        return product if self.layout_x.channels_first else np.moveaxis(product, -3, -1)

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return output.size * self._operand_shape(inputs[0], self.transpose_x, False)[-1]
