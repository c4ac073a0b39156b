"""A transposition apart from the shapes that it is written in, so that it can be moved across Reshapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Shape
from armconv.ir.layers.rules import inverse_permutation

# A tensor with more axes has too many orders to try.
_MAX_SEARCHED_RANK = 5


@frozen
class Permutation:
    """Splits a tensor's elements into axes of `sizes`, and reads those in `order`.

    It has no axis of size 1, and no two that stay neighbours. So two that do the same are equal.
    """

    sizes: Shape
    order: Shape

    @staticmethod
    def of(shape: Sequence[int], axes: Sequence[int]) -> Permutation:
        """What transposing a tensor of this shape does."""
        long_axes = [axis for axis, size in enumerate(shape) if size > 1]
        ranks = [long_axes.index(axis) for axis in axes if axis in long_axes]
        runs = itertools.groupby(enumerate(ranks), key=lambda pair: pair[1] - pair[0])
        blocks = [[long_axes[rank] for _, rank in run] for _, run in runs]
        in_source = sorted(blocks)
        sizes = tuple(math.prod(shape[axis] for axis in block) for block in in_source)
        return Permutation(sizes, tuple(map(in_source.index, blocks)))

    @staticmethod
    def of_indices(indices: Array) -> Permutation | None:
        """The one that reads the elements at these positions in turn, if there is one."""
        # The size and the stride of each axis of the result, the last first.
        axes = []
        remaining = indices.ravel()
        while len(remaining) > 1:
            stride = int(remaining[1])
            breaks = np.flatnonzero(np.diff(remaining) != stride)
            size = int(breaks[0]) + 1 if len(breaks) else len(remaining)
            if size == 1 or len(remaining) % size:
                return None
            axes.append((size, stride))
            remaining = remaining[::size]
        in_source = sorted(axes, key=lambda axis: -axis[1])
        sizes = [size for size, _ in in_source]
        order = [in_source.index(axis) for axis in reversed(axes)]
        if len(set(order)) < len(order):
            return None
        expected = np.arange(indices.size, dtype=indices.dtype).reshape(sizes).transpose(order)
        return Permutation.of(sizes, order) if np.array_equal(expected.ravel(), indices.ravel()) else None

    @property
    def keeps_order(self) -> bool:
        """Whether it is only a reshape."""
        return len(self.sizes) <= 1

    def axes_from(self, shape: Shape) -> Iterator[Shape]:
        """The axes of each Transpose that does this to a tensor of this shape."""
        return (axes for axes in _orders(len(shape)) if Permutation.of(shape, axes) == self)

    def axes_into(self, shape: Shape) -> Iterator[tuple[Shape, Shape]]:
        """The input's shape and the axes of each Transpose that does this, and gives a tensor of this shape."""
        for axes in _orders(len(shape)):
            source_shape = tuple(shape[axis] for axis in inverse_permutation(axes))
            if Permutation.of(source_shape, axes) == self:
                yield source_shape, axes


def _orders(rank: int) -> Iterator[Shape]:
    return itertools.permutations(range(rank)) if rank <= _MAX_SEARCHED_RANK else iter(())
