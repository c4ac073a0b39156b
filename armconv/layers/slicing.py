"""Layers that cut a tensor down, or pad it out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from armconv.graph import Array, Kind, Quantization, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels import Pads
from armconv.layers.rules import DataLayout, expect_one_per_axis, reorder


class PaddingMode(IntEnum):
    Constant = 0
    Reflect = 1
    Symmetric = 2


def as_slice(indexes: range) -> slice:
    return slice(indexes.start, None if indexes.stop < 0 else indexes.stop, indexes.step)


@dataclass(frozen=True)
class Slicing(Kind):
    """A kind that keeps one range of indexes on each axis."""

    copies_bytes = True

    def ranges(self, shape: Shape) -> list[range]:
        raise NotImplementedError

    def sliced(self, x: TensorInfo) -> TensorInfo:
        ranges, quantization = self.ranges(x.shape), x.quantization
        if quantization.axis is not None:
            scales = quantization.scales[as_slice(ranges[quantization.axis])]
            quantization = Quantization(scales, axis=quantization.axis)
        return TensorInfo(map(len, ranges), x.dtype, quantization)

    def compute(self, x: Array) -> Array:
        return x[tuple(map(as_slice, self.ranges(x.shape)))]

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return slicing_kind(reorder(self.ranges(input_shape), order))


@dataclass(frozen=True)
class Slice(Slicing):
    begin: Shape
    size: Shape
    since = "20.08"

    def ranges(self, shape: Shape) -> list[range]:
        return [range(begin, begin + size) for begin, size in zip(self.begin, self.size, strict=True)]

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, begin=self.begin, size=self.size)
        inside = all(0 <= r.start <= r.stop <= n for r, n in zip(self.ranges(x.shape), x.shape, strict=True))
        expect(inside, f"a slice of {list(self.size)} from {list(self.begin)} is not inside {list(x.shape)}")
        return self.sliced(x)


@dataclass(frozen=True)
class StridedSlice(Slicing):
    """Python's slices, one for each axis. Like Arm NN, it ignores the ellipsis and new-axis masks, and the layout."""

    begin: Shape
    end: Shape
    strides: Shape
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    layout: DataLayout = DataLayout.NHWC
    since = "20.08"

    def ranges(self, shape: Shape) -> list[range]:
        ranges = []
        for axis, size in enumerate(shape):
            begin = None if self.begin_mask >> axis & 1 else self.begin[axis]
            end = None if self.end_mask >> axis & 1 else self.end[axis]
            shrunk = self.shrink_axis_mask >> axis & 1
            ranges.append(range(size)[begin:][:1] if shrunk else range(size)[begin : end : self.strides[axis]])
        return ranges

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, begin=self.begin, end=self.end, strides=self.strides)
        expect(all(self.strides), "a stride cannot be 0")
        info = self.sliced(x)
        if not self.shrink_axis_mask:
            return info
        expect(info.size, "it selects nothing")
        return info.with_shape([n for axis, n in enumerate(info.shape) if not self.shrink_axis_mask >> axis & 1] or [1])


def slicing_kind(ranges: Sequence[range]) -> Slice | StridedSlice:
    """The plainest kind that keeps these ranges."""
    sizes = tuple(map(len, ranges))
    if not all(sizes) or all(kept.step == 1 or len(kept) == 1 for kept in ranges):
        return Slice(tuple(kept.start if all(sizes) else 0 for kept in ranges), sizes)
    steps = tuple(kept.step if len(kept) > 1 else 1 for kept in ranges)
    ends = [kept[-1] + (1 if step > 0 else -1) for kept, step in zip(ranges, steps, strict=True)]
    # An end of -1 would mean the last element, so running down to index 0 takes the mask.
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    begins = tuple(kept.start for kept in ranges)
    return StridedSlice(begins, tuple(max(end, 0) for end in ends), steps, end_mask=end_mask)


@dataclass(frozen=True)
class Splitter(Kind):
    """One output for each view, which is an origin and a size on every axis."""

    origins: tuple[Shape, ...]
    sizes: tuple[Shape, ...]
    since = "20.08"

    @property
    def output_count(self) -> int:
        return len(self.origins)

    @property
    def views(self) -> list[Slice]:
        return list(map(Slice, self.origins, self.sizes))

    def infer(self, x: TensorInfo) -> Sequence[TensorInfo]:
        expect(len(self.origins) == len(self.sizes) > 0, "it needs a size for each origin")
        return [view.infer(x) for view in self.views]

    def compute(self, x: Array) -> Sequence[Array]:
        return [view.compute(x) for view in self.views]


@dataclass(frozen=True)
class Pad(Kind):
    """For a quantized tensor `value` is the stored value, so zero is the offset."""

    pads: Pads
    value: float = 0.0
    mode: PaddingMode = PaddingMode.Constant
    copies_bytes = True
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, pads=self.pads)
        expect(all(min(pair) >= 0 for pair in self.pads), "pads cannot be negative")
        expect(not x.is_per_axis, "it cannot pad a tensor that is quantized per axis")
        if self.mode is not PaddingMode.Constant:
            edge = self.mode is PaddingMode.Reflect
            fits = all(max(pair) <= size - edge for pair, size in zip(self.pads, x.shape, strict=True))
            expect(fits, f"{self.mode.name} pads of {list(self.pads)} are more than {list(x.shape)} can mirror")
        return x.with_shape(size + sum(pair) for size, pair in zip(x.shape, self.pads, strict=True))

    def compute(self, x: Array) -> Array:
        if self.mode is PaddingMode.Constant:
            return np.pad(x, self.pads, constant_values=np.array(self.value).astype(x.dtype))
        return np.pad(x, self.pads, "reflect" if self.mode is PaddingMode.Reflect else "symmetric")

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, pads=reorder(self.pads, order))
