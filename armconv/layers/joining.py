"""Layers that join several tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armconv.graph import Array, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.layers.rules import expect_same_type, expect_shape, replace_at


@dataclass(frozen=True)
class Joining(Kind):
    axis: int
    count: int = 2

    @property
    def input_names(self) -> Sequence[str]:
        return ("part",) * self.count


@dataclass(frozen=True)
class Concat(Joining):
    since = "20.08"

    def infer(self, *parts: TensorInfo) -> TensorInfo:
        expect(parts and 0 <= self.axis < parts[0].rank, f"it needs inputs that have an axis {self.axis}")
        expect_same_type(*parts)
        first = parts[0]
        for part in parts:
            if part.rank != first.rank or replace_at(part.shape, self.axis) != replace_at(first.shape, self.axis):
                expect(False, f"{list(first.shape)} and {list(part.shape)} cannot be joined on axis {self.axis}")
        return first.with_shape(replace_at(first.shape, self.axis, sum(part.shape[self.axis] for part in parts)))

    def compute(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True)
class Merger(Concat):
    """Concat's superseded name."""

    since = "20.08"


@dataclass(frozen=True)
class Stack(Joining):
    since = "20.08"

    def infer(self, *parts: TensorInfo) -> TensorInfo:
        expect(parts and 0 <= self.axis <= parts[0].rank, f"it needs inputs that can gain an axis {self.axis}")
        expect_same_type(*parts)
        shape = parts[0].shape
        for part in parts:
            expect_shape(part, shape, "every input")
        return parts[0].with_shape((*shape[: self.axis], len(parts), *shape[self.axis :]))

    def compute(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)
