"""A TensorList or a TensorArray, as the parser holds it while it unrolls the loops that use it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.base.errors import require
from armconv.ir.graph import Shape
from armconv.ir.lowering import Builder, Tensor, shaping


class TensorList(Tensor):
    """A list of tensors, in which None is an item that was never written. Writing makes a new list.

    It travels between nodes as a tensor does, but its own value is a stand-in that no layer reads.
    """

    __slots__ = ("can_grow", "item_shape", "items")

    def __init__(
        self, builder: Builder, items: Sequence[Tensor | None], item_shape: Shape | None, can_grow: bool = False
    ) -> None:
        super().__init__(builder, builder.constant(np.float32(0)).slot)
        self.items = tuple(items)
        self.item_shape = item_shape
        self.can_grow = can_grow

    def with_items(self, items: Sequence[Tensor | None]) -> TensorList:
        """A list like this one, with other items."""
        return TensorList(self.builder, items, self.item_shape, self.can_grow)

    def written(self, positions: Sequence[int], values: Sequence[Tensor], can_grow: bool = False) -> TensorList:
        """The list with these values at these positions."""
        require(len(positions) == len(values), f"it has {len(positions)} indices for {len(values)} items")
        items = list(self.items)
        if can_grow or self.can_grow:
            items += unwritten(max([len(items), *(position + 1 for position in positions)]))[len(items) :]
        for position, value in zip(positions, values, strict=True):
            _check_position(position, len(items))
            items[position] = value
        return self.with_items(items)

    def read(self, positions: Sequence[int], shape: Shape | None, dtype: np.dtype) -> list[Tensor]:
        """The items at these positions. One that was never written is zeros, of this shape if the list knows none."""
        for position in positions:
            _check_position(position, len(self.items))
        return [self.items[position] or self.zeros(shape, dtype) for position in positions]

    def zeros(self, shape: Shape | None, dtype: np.dtype) -> Tensor:
        """An item of zeros."""
        shapes = (shape, self.item_shape, *(item.shape for item in self.items if item))
        known = next((each for each in shapes if each is not None), None)
        require(known is not None, "it reads an item that was never written, and whose shape is unknown")
        return self.builder.full(known or (), np.zeros((), dtype))


def unwritten(count: int) -> list[Tensor | None]:
    """The items of a new list of this length."""
    require(0 <= count <= shaping.MAX_PARTS, f"a list may have 0 to {shaping.MAX_PARTS:,} items, not {count:,}")
    return [None] * count


def _check_position(position: int, length: int) -> None:
    require(0 <= position < length, f"the index {position} is outside a list of {length} items")
