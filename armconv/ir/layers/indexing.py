"""Layers that read or write at given indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from armconv.base.errors import ConversionError, ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, Shape, TensorInfo
from armconv.ir.layers.rules import (
    expect_numbers,
    expect_same_type,
    expect_shape,
    normalize_axis,
    permuted_axis,
    replace_at,
)


class ScatterNdFunction(IntEnum):
    """How `ScatterNd` combines an update with the value in its place. Update replaces the value."""

    Update = 0
    Add = 1
    Sub = 2
    Max = 3
    Min = 4


_COMBINERS: dict[ScatterNdFunction, np.ufunc] = {
    ScatterNdFunction.Add: np.add,
    ScatterNdFunction.Sub: np.subtract,
    ScatterNdFunction.Max: np.maximum,
    ScatterNdFunction.Min: np.minimum,
}


def _expect_indices(indices: TensorInfo) -> None:
    if not indices.dtype.is_integer or indices.is_scaled:
        raise ValidationError(f"its indices are {indices}, but must be integers without a scale")


def _check_range(indices: Array, size: int) -> None:
    """Refuse an index outside an axis of this size. Negative indices count from the end, as on CpuRef."""
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise ConversionError(f"the index {outside[0]} is outside an axis of size {size}")


def _index_tuple(indices: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    """The NumPy index for the coordinates in the last axis of `indices`: an array for each axis addressed."""
    # The extra axis keeps a single coordinate an array.
    per_axis = tuple(np.moveaxis(indices, -1, 0)[..., None])
    for coordinates, size in zip(per_axis, shape, strict=False):
        _check_range(coordinates, size)
    return per_axis


@frozen
class Gather(Kind):
    """Takes the slices of `data` at the integer `indices` along `axis`, as numpy.take does.

    In the output, the axes of `indices` replace that axis. A negative index counts from the end.
    """

    axis: int = 0
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("data", "indices")

    def infer(self, data: TensorInfo, indices: TensorInfo) -> TensorInfo:
        _expect_indices(indices)
        axis = normalize_axis(self.axis, data.rank)
        return data.with_shape(replace_at(data.shape, axis, *indices.shape))

    def compute(self, data: Array, indices: Array) -> Array:
        _check_range(indices, data.shape[self.axis])
        return np.take(data, indices, self.axis)

    @property
    def index_inputs(self) -> Sequence[int]:
        return (1,)

    @property
    def selects_values(self) -> bool:
        return True

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=permuted_axis(self.axis, order))


@frozen
class GatherNd(Kind):
    """Takes the slices of `data` at the coordinates in the last axis of `indices`.

    Indices of [..., K] address the first K axes of the data, so the output is [..., *data.shape[K:]].
    """

    since = "22.05"

    @property
    def input_names(self) -> Sequence[str]:
        return ("data", "indices")

    def infer(self, data: TensorInfo, indices: TensorInfo) -> TensorInfo:
        _expect_indices(indices)
        depth = indices.shape[-1] if indices.rank else 0
        if not 0 < depth <= data.rank:
            raise ValidationError(f"its indices, {indices}, have {depth} coordinates each, which do not fit {data}")
        shape = (*indices.shape[:-1], *data.shape[depth:])
        return data.with_shape(shape or [1])

    def compute(self, data: Array, indices: Array) -> Array:
        return np.asarray(data[_index_tuple(indices, data.shape)])

    @property
    def index_inputs(self) -> Sequence[int]:
        return (1,)

    @property
    def selects_values(self) -> bool:
        return True


@frozen
class ScatterNd(Kind):
    """A copy of `data`, with `updates` combined into it at the coordinates in the last axis of `indices`.

    `updates` has the shape that GatherNd would give. Without `input_enabled` the data is all zeros: input 0 then
    holds its shape, and the field `shape` must repeat it. Arm NN does not implement `axis_enabled`.
    """

    function: ScatterNdFunction = ScatterNdFunction.Update
    input_enabled: bool = True
    axis: int = 0
    axis_enabled: bool = False
    shape: tuple[int, ...] = ()
    since = "24.05"

    @property
    def input_names(self) -> Sequence[str]:
        return ("data" if self.input_enabled else "shape", "indices", "updates")

    def infer(self, data: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        if self.axis_enabled:
            raise ValidationError("it has axis_enabled, but Arm NN does not define scattering along an axis")
        data = data if self.input_enabled else updates.with_shape(self.shape)
        expect_same_type(data, updates)
        if self.function is ScatterNdFunction.Sub:
            expect_numbers(data)
        expect_shape(updates, GatherNd().infer(data, indices).shape, "update tensor")
        return data

    def compute(self, data: Array, indices: Array, updates: Array) -> Array:
        result = data.copy() if self.input_enabled else np.zeros(self.shape, updates.dtype)
        places = _index_tuple(indices, result.shape)
        updates = updates.reshape(places[0].shape + result.shape[len(places) :])
        if self.function is ScatterNdFunction.Update:
            result[places] = updates
        else:
            _COMBINERS[self.function].at(result, places, updates)
        return result

    @property
    def index_inputs(self) -> Sequence[int]:
        return (1,) if self.input_enabled else (0, 1)
