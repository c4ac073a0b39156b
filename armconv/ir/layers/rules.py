"""The checks and the shape arithmetic that many shape rules share. A failed check raises ValidationError."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from armconv.base.errors import ValidationError
from armconv.ir.graph import DataType, Shape, TensorInfo
from armconv.ir.kernels import Pads

T = TypeVar("T")


def expect_rank(info: TensorInfo, *ranks: int, role: str = "input") -> None:
    """Check that the tensor has one of these ranks. `role` names it in the message."""
    if info.rank not in ranks:
        raise ValidationError(f"its {role} is {info}, but must have rank {' or '.join(map(str, ranks))}")


def expect_shape(info: TensorInfo, shape: Sequence[int], role: str) -> None:
    """Check that the tensor has this shape. `role` names it in the message."""
    if info.shape != tuple(shape):
        raise ValidationError(f"its {role} is {info}, but must have the shape {list(shape)}")


def expect_same_type(*infos: TensorInfo) -> None:
    """Check that the tensors all have the same data type."""
    if any(info.dtype is not infos[0].dtype for info in infos):
        raise ValidationError(f"its inputs have different types: {', '.join(map(str, infos))}")


def expect_real(*infos: TensorInfo) -> None:
    """Check that each tensor is float or quantized."""
    for info in infos:
        if not info.dtype.is_float and not info.is_scaled:
            raise ValidationError(f"it reads {info}, but takes only float or quantized values")


def expect_numbers(info: TensorInfo) -> None:
    """Check that the tensor is not Boolean."""
    if info.dtype is DataType.Boolean:
        raise ValidationError(f"it reads {info}, but arithmetic does not take Boolean values")


def expect_one_per_axis(info: TensorInfo, **fields: Sequence[object]) -> None:
    """Check that each descriptor field has one entry for each axis of the tensor."""
    for name, values in fields.items():
        if len(values) != info.rank:
            raise ValidationError(f"its {name} {list(values)} must have one entry for each axis of {info}")


def expect_one_per_spatial_axis(spatial: Shape, **fields: Sequence[object]) -> None:
    """Check that each descriptor field has one entry for each spatial axis."""
    for name, values in fields.items():
        if len(values) != len(spatial):
            raise ValidationError(f"its {name} {list(values)} must have {len(spatial)} entries, one per spatial axis")


def expect_positive(**fields: Sequence[float]) -> None:
    """Check that every number of each descriptor field is above 0."""
    for name, values in fields.items():
        if min(values, default=1) <= 0:
            raise ValidationError(f"its {name} {list(values)} must be positive")


def expect_valid_pads(pads: Pads, name: str = "pads") -> None:
    """Check that no pad is negative. `name` is the descriptor field's."""
    if min(map(min, pads), default=0) < 0:
        raise ValidationError(f"its {name} {list(pads)} cannot be negative")


def expect_axes(info: TensorInfo, axes: Sequence[int]) -> None:
    """Check that the tensor has each of these axes, counted from 0."""
    for axis in axes:
        if not 0 <= axis < info.rank:
            raise ValidationError(f"axis {axis} is outside its input, {info}")


def normalize_axis(axis: int, rank: int) -> int:
    """The axis counted from 0. A negative one counts from the end."""
    if not -rank <= axis < rank:
        raise ValidationError(f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis % rank)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that these shapes broadcast to, by NumPy's rules."""
    if len(set(shapes)) == 1:
        return shapes[0]
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    result = []
    for sizes in zip(*padded, strict=True):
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
    """The axes of the transpose that undoes a transpose by `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def permuted_axis(axis: int, order: Sequence[int]) -> int:
    """Where an axis, which may be negative, ends up after a transpose by `order`."""
    return order.index(axis % len(order))
