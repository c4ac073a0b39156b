"""Pieces that many shape rules share."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import TypeVar

from armconv.errors import ValidationError
from armconv.graph import Array, DataType, Shape, TensorInfo
from armconv.graph.kind import expect

T = TypeVar("T")


class DataLayout(IntEnum):
    NHWC = 0
    NCHW = 1
    NDHWC = 2
    NCDHW = 3

    @property
    def channels_first(self) -> bool:
        return self in (DataLayout.NCHW, DataLayout.NCDHW)

    @property
    def rank(self) -> int:
        return len(self.name)

    @property
    def channel_axis(self) -> int:
        return self.name.index("C")

    def split(self, info: TensorInfo) -> tuple[int, Shape, int]:
        """The batch, the spatial sizes and the channels of a tensor in this layout."""
        expect_rank(info, self.rank)
        spatial = info.shape[2:] if self.channels_first else info.shape[1:-1]
        return info.shape[0], spatial, info.shape[self.channel_axis]

    def join(self, batch: T, spatial: Sequence[T], channels: T) -> tuple[T, ...]:
        return (batch, channels, *spatial) if self.channels_first else (batch, *spatial, channels)

    def to_channels_last(self, x: Array) -> Array:
        return x.transpose(0, *range(2, x.ndim), 1) if self.channels_first else x

    def from_channels_last(self, x: Array) -> Array:
        return x.transpose(0, -1, *range(1, x.ndim - 1)) if self.channels_first else x


def expect_rank(info: TensorInfo, *ranks: int, role: str = "input") -> None:
    if info.rank not in ranks:
        raise ValidationError(f"its {role} must have rank {' or '.join(map(str, ranks))}, but is {info}")


def expect_shape(info: TensorInfo, shape: Sequence[int], role: str) -> None:
    if info.shape != tuple(shape):
        raise ValidationError(f"its {role} must have the shape {list(shape)}, but is {info}")


def expect_same_type(*infos: TensorInfo) -> None:
    if any(info.dtype is not infos[0].dtype for info in infos):
        raise ValidationError(f"its inputs must have one type, but are {', '.join(map(str, infos))}")


def expect_real(*infos: TensorInfo) -> None:
    for info in infos:
        if not info.dtype.is_float and not info.is_scaled:
            raise ValidationError(f"it takes float or quantized values, not {info.dtype.name}")


def expect_numbers(info: TensorInfo) -> None:
    expect(info.dtype is not DataType.Boolean, "arithmetic does not take Boolean")


def expect_one_per_axis(info: TensorInfo, **fields: Sequence[object]) -> None:
    for name, values in fields.items():
        expect(len(values) == info.rank, f"{name} {list(values)} needs one entry for each axis of {info}")


def normalize_axis(axis: int, rank: int) -> int:
    expect(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis % rank)


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise ValidationError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def replace_at(values: Sequence[T], axis: int, *replacement: T) -> tuple[T, ...]:
    """The values with the one at `axis` replaced by any number of others."""
    return (*values[:axis], *replacement, *values[axis + 1 :])


def reorder(values: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    """One value for each axis, after the axes are transposed by `order`."""
    return tuple(values[axis] for axis in order)


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))
