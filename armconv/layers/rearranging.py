"""Layers that put one tensor's elements in another order or shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armconv.errors import require
from armconv.graph import Array, DataType, Kind, Quantization, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.layers.rules import expect_one_per_axis, inverse_permutation, normalize_axis, reorder, replace_at


def _with_scales_on(x: TensorInfo, shape: Sequence[int], axis: int) -> TensorInfo:
    return TensorInfo(shape, x.dtype, Quantization(x.quantization.scales, axis=axis))


@dataclass(frozen=True)
class Reshape(Kind):
    shape: Shape
    copies_bytes = True
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        fits = math.prod(self.shape) == x.size and min(self.shape, default=0) >= 0
        expect(fits, f"{list(x.shape)} cannot be reshaped to {list(self.shape)}")
        if (old := x.quantization.axis) is None:
            return x.with_shape(self.shape)
        place = (math.prod(x.shape[:old]), x.shape[old])
        axes = [axis for axis, size in enumerate(self.shape) if (math.prod(self.shape[:axis]), size) == place]
        expect(axes, f"reshaping to {list(self.shape)} breaks up the quantized axis of {x}")
        return _with_scales_on(x, self.shape, axes[0])

    def compute(self, x: Array) -> Array:
        return x.reshape(self.shape)


@dataclass(frozen=True)
class Transpose(Kind):
    """Output axis i is input axis mappings[i], as in NumPy."""

    mappings: Shape
    copies_bytes = True
    since = "20.08"

    @property
    def axes(self) -> Shape:
        return tuple(self.mappings)

    def infer(self, x: TensorInfo) -> TensorInfo:
        valid = sorted(self.mappings) == list(range(x.rank))
        expect(valid, f"{list(self.mappings)} is no permutation of the axes of {list(x.shape)}")
        shape = [x.shape[axis] for axis in self.axes]
        if x.quantization.axis is None:
            return x.with_shape(shape)
        return _with_scales_on(x, shape, self.axes.index(x.quantization.axis))

    def compute(self, x: Array) -> Array:
        return x.transpose(self.axes)


@dataclass(frozen=True)
class Permute(Transpose):
    """Input axis i goes to output axis mappings[i]."""

    since = "20.08"

    @property
    def axes(self) -> Shape:
        return inverse_permutation(self.mappings)


@dataclass(frozen=True)
class ChannelShuffle(Kind):
    """Views the axis as [groups, n], and swaps the two."""

    groups: int
    axis: int
    since = "21.11"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect(0 <= self.axis < x.rank, f"axis {self.axis} is outside {x}")
        fits = self.groups > 0 and x.shape[self.axis] % self.groups == 0
        expect(fits, f"axis {self.axis} of {x} does not divide into {self.groups} groups")
        return x

    def compute(self, x: Array) -> Array:
        return x.reshape(replace_at(x.shape, self.axis, self.groups, -1)).swapaxes(self.axis, self.axis + 1)

    @property
    def selects_values(self) -> bool:
        return True

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True)
class Tile(Kind):
    multiples: Shape
    since = "23.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, multiples=self.multiples)
        expect(min(self.multiples, default=0) >= 0, "its multiples cannot be negative")
        return x.with_shape(size * multiple for size, multiple in zip(x.shape, self.multiples, strict=True))

    def compute(self, x: Array) -> Array:
        return np.tile(x, self.multiples)

    @property
    def selects_values(self) -> bool:
        return True

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return Tile(reorder(self.multiples, order))


@dataclass(frozen=True)
class ReverseV2(Kind):
    since = "23.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "axes")

    def infer(self, x: TensorInfo, axes: TensorInfo) -> TensorInfo:
        expect(axes == TensorInfo([axes.size], DataType.Signed32), f"its axes must be a Signed32 vector, not {axes}")
        return x

    def compute(self, x: Array, axes: Array) -> Array:
        flipped = {normalize_axis(axis, x.ndim) for axis in axes.tolist()}
        require(len(flipped) == axes.size, f"its axes {axes.tolist()} name one axis twice")
        return np.flip(x, tuple(flipped))

    @property
    def index_inputs(self) -> Sequence[int]:
        return (1,)

    @property
    def selects_values(self) -> bool:
        return True
