"""Layers that slice, split or pad a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, Quantization, Shape, TensorInfo
from armconv.ir.kernels import Pads
from armconv.ir.layers.layout import DataLayout
from armconv.ir.layers.rules import expect_one_per_axis, expect_valid_pads, reorder


class PaddingMode(IntEnum):
    """What `Pad` adds: a constant, or a mirror image of the input.

    Padding [1, 2, 3] with two values in front gives [3, 2, 1, 2, 3] for Reflect, and [2, 1, 1, 2, 3] for Symmetric.
    """

    Constant = 0
    Reflect = 1
    Symmetric = 2


def as_slice(indexes: range) -> slice:
    """The slice that selects these indexes, none of which is negative."""
    return slice(indexes.start, None if indexes.stop < 0 else indexes.stop, indexes.step)


@frozen
class Slicing(Kind):
    """The base of the kinds that keep one range of indexes on each axis."""

    copies_bytes = True

    def ranges(self, shape: Shape) -> list[range]:
        """The indexes that are kept on each axis of an input of this shape."""
        raise NotImplementedError

    def sliced(self, x: TensorInfo) -> TensorInfo:
        """The tensor info of what is kept, with every axis still there."""
        ranges = self.ranges(x.shape)
        quantization = x.quantization
        if quantization.axis is not None:
            scales = quantization.scales[as_slice(ranges[quantization.axis])]
            quantization = Quantization(scales, axis=quantization.axis)
        return TensorInfo(map(len, ranges), x.dtype, quantization)

    def compute(self, x: Array) -> Array:
        return x[tuple(map(as_slice, self.ranges(x.shape)))]

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return slicing_kind(reorder(self.ranges(input_shape), order))


@frozen
class Slice(Slicing):
    """Keeps size[i] elements of each axis i, starting at begin[i]."""

    begin: Shape
    size: Shape
    since = "20.08"

    def ranges(self, shape: Shape) -> list[range]:
        return [range(begin, begin + size) for begin, size in zip(self.begin, self.size, strict=True)]

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, begin=self.begin, size=self.size)
        for begin, size, length in zip(self.begin, self.size, x.shape, strict=True):
            if not 0 <= begin <= begin + size <= length:
                wanted = f"a slice of {list(self.size)} from {list(self.begin)}"
                raise ValidationError(f"{wanted} is not inside {list(x.shape)}")
        return self.sliced(x)


def _has_bit(mask: int, axis: int) -> bool:
    return bool(mask & (1 << axis))


@frozen
class StridedSlice(Slicing):
    """Keeps begin[i]:end[i]:strides[i] of each axis i, as a Python slice does.

    Bit i of `begin_mask` or `end_mask` leaves that end of the slice open. Bit i of `shrink_axis_mask` keeps only the
    first element, and drops the axis. `ellipsis_mask`, `new_axis_mask` and `layout` are ignored, as in Arm NN.
    """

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
            begin = None if _has_bit(self.begin_mask, axis) else self.begin[axis]
            end = None if _has_bit(self.end_mask, axis) else self.end[axis]
            if _has_bit(self.shrink_axis_mask, axis):
                ranges.append(range(size)[begin:][:1])
            else:
                ranges.append(range(size)[begin : end : self.strides[axis]])
        return ranges

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, begin=self.begin, end=self.end, strides=self.strides)
        if not all(self.strides):
            raise ValidationError(f"its strides are {list(self.strides)}, but a stride cannot be 0")
        info = self.sliced(x)
        if not self.shrink_axis_mask:
            return info
        if not info.size:
            raise ValidationError(f"it selects nothing of {list(x.shape)} from {list(self.begin)} to {list(self.end)}")
        shape = [size for axis, size in enumerate(info.shape) if not _has_bit(self.shrink_axis_mask, axis)]
        return info.with_shape(shape or [1])


def slicing_kind(ranges: Sequence[range]) -> Slice | StridedSlice:
    """The kind that keeps these ranges: a Slice if that can, and otherwise a StridedSlice."""
    sizes = tuple(map(len, ranges))
    if not all(sizes):
        return Slice((0,) * len(sizes), sizes)
    begins = tuple(kept.start for kept in ranges)
    steps = tuple(kept.step if len(kept) > 1 else 1 for kept in ranges)
    if all(step == 1 for step in steps):
        return Slice(begins, sizes)
    ends = [kept[-1] + (1 if step > 0 else -1) for kept, step in zip(ranges, steps, strict=True)]
    # An end of -1 would mean the last element, so running down to index 0 takes the mask.
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return StridedSlice(begins, tuple(max(end, 0) for end in ends), steps, end_mask=end_mask)


@frozen
class Splitter(Kind):
    """Cuts the input into parts. Output k starts at origins[k] and has the shape sizes[k]."""

    origins: tuple[Shape, ...]
    sizes: tuple[Shape, ...]
    since = "20.08"

    @property
    def output_count(self) -> int:
        return len(self.origins)

    @property
    def views(self) -> list[Slice]:
        """The Slice that gives each output."""
        return list(map(Slice, self.origins, self.sizes))

    def infer(self, x: TensorInfo) -> Sequence[TensorInfo]:
        if not self.origins or len(self.origins) != len(self.sizes):
            counts = f"{len(self.origins)} origins and {len(self.sizes)} sizes"
            raise ValidationError(f"it has {counts}, but needs as many of each, and at least one")
        return [view.infer(x) for view in self.views]

    def compute(self, x: Array) -> Sequence[Array]:
        return [view.compute(x) for view in self.views]


@frozen
class Pad(Kind):
    """Adds pads[i] = (before, after) elements to each axis i, filled as `mode` says.

    For a quantized tensor `value` is the stored integer, so padding with a real 0 takes the tensor's offset.
    """

    pads: Pads
    value: float = 0.0
    mode: PaddingMode = PaddingMode.Constant
    copies_bytes = True
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect_one_per_axis(x, pads=self.pads)
        expect_valid_pads(self.pads)
        if x.is_per_axis:
            raise ValidationError(f"it reads {x}, but cannot pad a tensor that is quantized per axis")
        if self.mode is not PaddingMode.Constant:
            self._check_mirror_fits(x.shape)
        return x.with_shape(size + sum(pair) for size, pair in zip(x.shape, self.pads, strict=True))

    def _check_mirror_fits(self, shape: Shape) -> None:
        for pair, size in zip(self.pads, shape, strict=True):
            # Reflect does not repeat the element at the edge.
            widest = size - 1 if self.mode is PaddingMode.Reflect else size
            if max(pair) > widest:
                pads = f"{self.mode.name} pads of {list(self.pads)}"
                raise ValidationError(f"{pads} are more than {list(shape)} can mirror")

    def compute(self, x: Array) -> Array:
        if self.mode is PaddingMode.Constant:
            return np.pad(x, self.pads, constant_values=np.array(self.value).astype(x.dtype))
        return np.pad(x, self.pads, "reflect" if self.mode is PaddingMode.Reflect else "symmetric")

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, pads=reorder(self.pads, order))
