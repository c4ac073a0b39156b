"""Layers that join several tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, Shape, TensorInfo
from armconv.ir.layers.rules import expect_axes, expect_same_type, permuted_axis, replace_at


@frozen
class Joining(Kind):
    """The base of the kinds that join `count` tensors of one type."""

    axis: int
    count: int = 2

    @property
    def input_names(self) -> Sequence[str]:
        return ("part",) * self.count


def _expect_parts(parts: Sequence[TensorInfo]) -> None:
    if not parts:
        raise ValidationError("it has no inputs")
    expect_same_type(*parts)


@frozen
class Concat(Joining):
    """Joins `count` tensors along `axis`, counted from 0. Their other axes must have the same sizes."""

    since = "20.08"

    def infer(self, *parts: TensorInfo) -> TensorInfo:
        _expect_parts(parts)
        first = parts[0]
        expect_axes(first, [self.axis])
        other_sizes = replace_at(first.shape, self.axis)
        for part in parts:
            if part.rank != first.rank or replace_at(part.shape, self.axis) != other_sizes:
                shapes = f"{list(first.shape)} and {list(part.shape)}"
                raise ValidationError(f"{shapes} cannot be joined on axis {self.axis}")
        length = sum(part.shape[self.axis] for part in parts)
        return first.with_shape(replace_at(first.shape, self.axis, length))

    def compute(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=permuted_axis(self.axis, order))


@frozen
class Merger(Concat):
    """The older name of Concat."""

    since = "20.08"


@frozen
class Stack(Joining):
    """Joins `count` tensors of one shape along a new axis, which is `axis` of the output, counted from 0."""

    since = "20.08"

    def infer(self, *parts: TensorInfo) -> TensorInfo:
        _expect_parts(parts)
        shape = parts[0].shape
        if not 0 <= self.axis <= len(shape):
            raise ValidationError(f"axis {self.axis} is outside its output, which has rank {len(shape) + 1}")
        for part in parts:
            if part.shape != shape:
                raise ValidationError(f"its inputs have different shapes: {list(shape)} and {list(part.shape)}")
        return parts[0].with_shape((*shape[: self.axis], len(parts), *shape[self.axis :]))

    def compute(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)
