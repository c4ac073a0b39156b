"""The order of an image tensor's axes."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import TypeVar

from armconv.base.errors import ValidationError
from armconv.ir.graph import Array, Shape, TensorInfo
from armconv.ir.layers.rules import expect_rank

T = TypeVar("T")


class DataLayout(IntEnum):
    """The order of the axes: N is the batch, C the channels, and D, H and W are depth, height and width."""

    NHWC = 0
    NCHW = 1
    NDHWC = 2
    NCDHW = 3

    @cached_property
    def channels_first(self) -> bool:
        """Whether the channels come before the spatial axes."""
        return self in (DataLayout.NCHW, DataLayout.NCDHW)

    @cached_property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.name)

    @cached_property
    def channel_axis(self) -> int:
        """The position of the channels."""
        return self.name.index("C")

    def split(self, info: TensorInfo) -> tuple[int, Shape, int]:
        """The batch, the spatial sizes and the channels of a tensor in this layout."""
        expect_rank(info, self.rank)
        spatial = info.shape[2:] if self.channels_first else info.shape[1:-1]
        return info.shape[0], spatial, info.shape[self.channel_axis]

    def join(self, batch: T, spatial: Sequence[T], channels: T) -> tuple[T, ...]:
        """The shape in this layout, from the parts that `split` returns."""
        return (batch, channels, *spatial) if self.channels_first else (batch, *spatial, channels)

    def to_channels_last(self, x: Array) -> Array:
        """A view with channels last of an array in this layout."""
        return x.transpose(0, *range(2, x.ndim), 1) if self.channels_first else x

    def from_channels_last(self, x: Array) -> Array:
        """A view in this layout of an array with channels last."""
        return x.transpose(0, -1, *range(1, x.ndim - 1)) if self.channels_first else x


def expect_layout_rank(layout: DataLayout, rank: int) -> None:
    """Check that the layout is one for tensors of this rank."""
    if layout.rank != rank:
        raise ValidationError(f"its layout {layout.name} has {layout.rank} axes, but it works on {rank}")
