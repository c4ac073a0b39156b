"""Layers that put one tensor's elements in another order or shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armconv.base.errors import ConversionError, ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Kind, Quantization, Shape, TensorInfo
from armconv.ir.layers.rules import (
    expect_axes,
    expect_one_per_axis,
    inverse_permutation,
    normalize_axis,
    permuted_axis,
    reorder,
    replace_at,
)


def _with_scales_on(x: TensorInfo, shape: Sequence[int], axis: int) -> TensorInfo:
    return TensorInfo(shape, x.dtype, Quantization(x.quantization.scales, axis=axis))


@frozen
class Reshape(Kind):
    """The same elements, in row-major order, as a tensor of `shape`. Every size is given: there is no -1."""

    shape: Shape
    copies_bytes = True
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        if math.prod(self.shape) != x.size or min(self.shape, default=0) < 0:
            raise ValidationError(f"{list(x.shape)} cannot be reshaped to {list(self.shape)}")
        old_axis = x.quantization.axis
        if old_axis is None:
            return x.with_shape(self.shape)
        # The scales move to an axis of the same size that has as many elements before it.
        outer_size = math.prod(x.shape[:old_axis])
        for axis, size in enumerate(self.shape):
            if size == x.shape[old_axis] and math.prod(self.shape[:axis]) == outer_size:
                return _with_scales_on(x, self.shape, axis)
        raise ValidationError(f"reshaping to {list(self.shape)} breaks up the quantized axis of {x}")

    def compute(self, x: Array) -> Array:
        return x.reshape(self.shape)


@frozen
class Transpose(Kind):
    """Reorders the axes: output axis i is input axis mappings[i], as in numpy.transpose."""

    mappings: Shape
    copies_bytes = True
    since = "20.08"

    @property
    def axes(self) -> Shape:
        """The argument that makes numpy.transpose do the same."""
        return tuple(self.mappings)

    def infer(self, x: TensorInfo) -> TensorInfo:
        if sorted(self.mappings) != list(range(x.rank)):
            raise ValidationError(f"{list(self.mappings)} is not a permutation of the axes of {list(x.shape)}")
        shape = reorder(x.shape, self.axes)
        if x.quantization.axis is None:
            return x.with_shape(shape)
        return _with_scales_on(x, shape, self.axes.index(x.quantization.axis))

    def compute(self, x: Array) -> Array:
        return x.transpose(self.axes)


@frozen
class Permute(Transpose):
    """Reorders the axes: input axis i becomes output axis mappings[i]. This is the inverse of Transpose's rule."""

    since = "20.08"

    @property
    def axes(self) -> Shape:
        return inverse_permutation(self.mappings)


@frozen
class ChannelShuffle(Kind):
    """Interleaves `groups` equal parts of `axis`, as in ShuffleNet: it is viewed as [groups, n] and transposed."""

    groups: int
    axis: int
    since = "21.11"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_axes(x, [self.axis])
        if self.groups <= 0 or x.shape[self.axis] % self.groups != 0:
            raise ValidationError(f"axis {self.axis} of {x} does not divide into {self.groups} groups")
        return x

    def compute(self, x: Array) -> Array:
        grouped = x.reshape(replace_at(x.shape, self.axis, self.groups, -1))
        return grouped.swapaxes(self.axis, self.axis + 1)

    @property
    def selects_values(self) -> bool:
        return True

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=permuted_axis(self.axis, order))


@frozen
class Tile(Kind):
    """Repeats the input multiples[i] times along each axis i, as numpy.tile does."""

    multiples: Shape
    since = "23.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, multiples=self.multiples)
        if min(self.multiples, default=0) < 0:
            raise ValidationError(f"its multiples {list(self.multiples)} cannot be negative")
        return x.with_shape(size * multiple for size, multiple in zip(x.shape, self.multiples, strict=True))

    def compute(self, x: Array) -> Array:
        return np.tile(x, self.multiples)

    @property
    def selects_values(self) -> bool:
        return True

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return Tile(reorder(self.multiples, order))


@frozen
class ReverseV2(Kind):
    """Reverses the input along each axis in `axes`, a Signed32 vector. A negative axis counts from the end."""

    since = "23.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "axes")

    def infer(self, x: TensorInfo, axes: TensorInfo) -> TensorInfo:
        if axes != TensorInfo([axes.size], DataType.Signed32):
            raise ValidationError(f"its axes are {axes}, but must be a Signed32 vector without a scale")
        return x

    def compute(self, x: Array, axes: Array) -> Array:
        flipped = {normalize_axis(axis, x.ndim) for axis in axes.tolist()}
        if len(flipped) != axes.size:
            raise ConversionError(f"its axes {axes.tolist()} name one axis twice")
        return np.flip(x, tuple(flipped))

    @property
    def index_inputs(self) -> Sequence[int]:
        return (1,)

    @property
    def selects_values(self) -> bool:
        return True
