"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, Shape, TensorInfo
from armconv.ir.kernels.special import adjugate
from armconv.ir.layers.convolution import Weighted
from armconv.ir.layers.layout import DataLayout
from armconv.ir.layers.rules import broadcast_shapes, expect_numbers, expect_rank, expect_same_type


@frozen
class FullyConnected(Weighted):
    """Computes input @ weights + bias, which is [N, O]. The input is first flattened to [N, I], keeping axis 0.

    The weights are [I, O], or [O, I] with `transpose_weights`. The bias, if `bias_enabled`, is [O].
    """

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
        expect_rank(weights, 2, role="weight tensor")
        self.check_parameters(x, weights, bias)
        expected = weights.shape[1 if self.transpose_weights else 0]
        features = math.prod(x.shape[1:])
        if features != expected:
            raise ValidationError(f"its weights take {expected} values for each sample, but its input has {features}")
        return x.with_shape((x.shape[0], weights.shape[self.weights_output_axis]))

    def compute(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        result: Array = x.reshape(len(x), -1) @ (weights.T if self.transpose_weights else weights)
        if bias is not None:
            result = result + bias.ravel()
        return result


@frozen
class BatchMatMul(Kind):
    """Multiplies the matrices in x by those in y. The other axes broadcast.

    The matrices are the last two axes, or with a channels-last layout the two before the last. `transpose_x` first
    transposes those of x, and `adjoint_x` replaces them with their adjugates; likewise for y.
    """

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
        """The operand's shape as it is multiplied: [*batch, rows, columns]."""
        if info.rank < 2:
            raise ValidationError(f"it reads {info}, but a matrix needs at least two axes")
        if self.layout_x.channels_first:
            *batch, rows, columns = info.shape
        else:
            expect_rank(info, self.layout_x.rank)
            *batch, rows, columns, channels = info.shape
            batch.append(channels)
        if adjoint and transpose:
            raise ValidationError("it has both transpose and adjoint set for one input")
        if adjoint and rows != columns:
            raise ValidationError(f"it takes the adjoint of a {rows} by {columns} matrix, which is not square")
        return (*batch, columns, rows) if transpose else (*batch, rows, columns)

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        expect_numbers(x)
        expect_same_type(x, y)
        if self.layout_x.channels_first != self.layout_y.channels_first:
            raise ValidationError(f"its layouts {self.layout_x.name} and {self.layout_y.name} do not agree")
        left = self._operand_shape(x, self.transpose_x, self.adjoint_x)
        right = self._operand_shape(y, self.transpose_y, self.adjoint_y)
        if left[-1] != right[-2]:
            raise ValidationError(f"matrices of {list(left[-2:])} and {list(right[-2:])} cannot be multiplied")
        batch = broadcast_shapes(left[:-2], right[:-2])
        matrix = (left[-2], right[-1])
        if self.layout_x.channels_first:
            return x.with_shape((*batch, *matrix))
        return x.with_shape((*batch[:-1], *matrix, batch[-1]))

    def _operand(self, value: Array, transpose: bool, adjoint: bool) -> Array:
        if not self.layout_x.channels_first:
            value = np.moveaxis(value, -1, -3)
        if transpose:
            return np.swapaxes(value, -1, -2)
        return adjugate(value) if adjoint else value

    def compute(self, x: Array, y: Array) -> Array:
        left = self._operand(x, self.transpose_x, self.adjoint_x)
        right = self._operand(y, self.transpose_y, self.adjoint_y)
        product: Array = left @ right
        return product if self.layout_x.channels_first else np.moveaxis(product, -3, -1)

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return output.size * self._operand_shape(inputs[0], self.transpose_x, adjoint=False)[-1]
