"""The padded tensor, and the ways to bring one to another size.

Along each axis the real elements come first. The padding after them may hold anything, so whatever mixes elements or
can fail on one first replaces it with `filled`. An element is read by its position only through the count, which
`suppression.stop_early` relies on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import numpy as np

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import OutputSlot
from armconv.ir.layers import ComparisonOperation
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, indexing, logic, shaping
from armconv.ir.lowering.padded import sizes
from armconv.ir.lowering.padded.lengths import Lengths
from armconv.ir.lowering.padded.sizes import Size
from armconv.ir.lowering.tensor import Builder, Tensor, check_size

Sizes = tuple[Size, ...]
NEEDS_FIXED_SIZES = "the shape of its input depends on the data, and it is only supported on fixed shapes"


class Padded(Tensor):
    """A tensor with a size that depends on the data. Each axis of `data` is as long as that size can be.

    It has no slot, so an operation that does not know about padding refuses it. Padding that is `computed` comes of
    zeros and of the real elements, by the model's own arithmetic. It is finite where those are, so a product clears it.
    """

    __slots__ = ("data", "has_computed_padding", "sizes")

    def __init__(self, data: Tensor, axis_sizes: Sizes, has_computed_padding: bool = False) -> None:
        self.has_computed_padding = has_computed_padding
        self.builder = data.builder
        self.data = data
        self.sizes = axis_sizes

    def __repr__(self) -> str:
        return f"<padded {self.data}>"

    @property
    def slot(self) -> NoReturn:  # type: ignore[override]
        raise ConversionError(NEEDS_FIXED_SIZES)


def data_of(x: Tensor) -> Tensor:
    """The ordinary tensor that holds x, with its padding if it has any."""
    return x.data if isinstance(x, Padded) else x


def sizes_of(x: Tensor) -> Sizes:
    """The size of each axis."""
    return x.sizes if isinstance(x, Padded) else tuple(map(Size, x.shape))


def variable_axes(x: Tensor) -> list[int]:
    """The axes whose size depends on the data."""
    return [axis for axis, size in enumerate(sizes_of(x)) if not size.is_fixed]


def is_constant(x: Tensor) -> bool:
    """Whether both x's shape and its values are known before the model runs."""
    return not isinstance(x, Padded) and x.has_value


def bounds_of(axis_sizes: Iterable[Size]) -> list[int]:
    """The shape of the data for these sizes. Refuses one that is too large."""
    bounds = [max(size.high, 0) for size in axis_sizes]
    check_size(bounds)
    return bounds


def with_sizes(data: Tensor, axis_sizes: Iterable[Size], like: Tensor | None = None) -> Tensor:
    """The tensor of these sizes that is the start of `data`, which is cut or lengthened to their bounds.

    Its padding is computed if that of `like` is.
    """
    settled = tuple(size if size.high > 0 else Size(0) for size in axis_sizes)
    pads = [(0, bound - length) for bound, length in zip(bounds_of(settled), data.shape, strict=True)]
    data = shaping.pad(data, pads)
    is_computed = like is not None and (not isinstance(like, Padded) or like.has_computed_padding)
    return data if all(size.is_fixed for size in settled) else Padded(data, settled, is_computed)


def positions(builder: Builder, count: int) -> Tensor:
    """The Signed32 numbers from 0 to count - 1."""
    return builder.once(("positions", count), lambda: builder.constant(np.arange(count, dtype=np.int32)))


def is_real(builder: Builder, size: Size) -> Tensor:
    """For each position up to the size's bound, whether it is before the padding."""
    return builder.once(
        ("is real", size),
        lambda: logic.compare(positions(builder, size.high), ComparisonOperation.Less, size.tensor(builder)),
    )


def padded_with_zeros(builder: Builder) -> set[tuple[OutputSlot, Sizes]]:
    """The data and the sizes of the padded tensors whose padding is known to be zeros."""
    return builder.once("padded with zeros", set)


def filled(x: Tensor, value: float, axes: Iterable[int] | None = None) -> Tensor:
    """x's data with this value as its padding, along these axes or else along all."""
    data = data_of(x)
    if value == 0 and isinstance(x, Padded) and (data.slot, x.sizes) in padded_with_zeros(x.builder):
        return data
    chosen = set(range(data.rank) if axes is None else map(data.axis, axes))
    by_product = isinstance(x, Padded) and x.has_computed_padding and data.dtype.is_float and math.isfinite(value)
    for axis in variable_axes(x):
        if axis in chosen and data.size:
            mask = is_real(x.builder, sizes_of(x)[axis]).reshape(replace_at((1,) * data.rank, axis, -1))
            if by_product:
                kept = arithmetic.to_float(mask)
                data = data * kept + arithmetic.linear(kept, -value, value) if value else data * kept
            else:
                data = logic.select(mask, data, data.constant_like(value))
    return data


def with_edge(x: Tensor, axis: int) -> Tensor:
    """x with its last real element along an axis as the padding there."""
    size = sizes_of(x)[axis]
    return with_sizes(_repeating_last(data_of(x), axis, size, size.high), sizes_of(x))


def _repeating_last(data: Tensor, axis: int, size: Size, count: int) -> Tensor:
    last = sizes.maximum(size - 1, Size(0)).tensor(data.builder)
    return indexing.gather(data, arithmetic.minimum(positions(data.builder, count), last), axis)


def stretch(x: Tensor, axis: int, size: Size) -> Tensor:
    """x with this size along an axis. In a run that the source accepts, it has that size already, or else 1."""
    own = sizes_of(x)[axis]
    if own == size:
        return x
    data = data_of(x)
    (bound,) = bounds_of([size])
    if own.is_fixed and size.is_fixed:
        require(own.constant == 1, f"an axis of size {own.constant} does not fit one of size {size.constant}")
    if own == Size(1):
        data = shaping.broadcast_to(data, replace_at(data.shape, axis, bound))
    elif not own.is_fixed:
        data = _repeating_last(data, axis, own, bound)
    return with_sizes(data, replace_at(sizes_of(x), axis, size))


def broadcast_sizes(builder: Builder, *shapes: Sequence[Size]) -> Sizes:
    """The sizes that tensors of these sizes broadcast to."""
    rank = max(map(len, shapes))
    result = [Size(1)] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast_pair(builder, result[axis], size)
    return tuple(result)


def _broadcast_pair(builder: Builder, a: Size, b: Size) -> Size:
    if a in (b, Size(1)):
        return b
    if b == Size(1):
        return a
    if a.is_fixed or b.is_fixed:
        fixed, other = (a, b) if a.is_fixed else (b, a)
        Lengths.of(builder).note_broadcast(other, fixed.constant)
        return fixed
    is_one = builder.once(("is one", a), lambda: logic.compare(a.tensor(builder), ComparisonOperation.Equal, 1))
    return sizes.select(is_one, b, a)


def elementwise(function: Callable[..., Tensor], *operands: Tensor, padding: float | None = None) -> Tensor:
    """Apply a function of each element, with broadcasting, to the operands' data.

    `padding` replaces theirs first, for a function that can fail or give NaN on what it happens to hold.
    """
    result_sizes = broadcast_sizes(operands[0].builder, *map(sizes_of, operands))
    aligned = []
    for x in operands:
        own_sizes = sizes_of(x)
        for axis, (own, size) in enumerate(
            zip(own_sizes, result_sizes[len(result_sizes) - len(own_sizes) :], strict=True)
        ):
            x = x if own == Size(1) else stretch(x, axis, size)
        aligned.append(data_of(x) if padding is None else filled(x, padding))
    return with_sizes(function(*aligned), result_sizes)


def describe(axis_sizes: Iterable[Size]) -> str:
    """Sizes for a message, such as "up to 300, 4"."""
    return ", ".join(str(size.constant) if size.is_fixed else f"up to {size.high}" for size in axis_sizes)
