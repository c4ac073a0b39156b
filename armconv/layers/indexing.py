"""Layers that read or write at given indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from armconv.errors import require
from armconv.graph import Array, Kind, Shape, TensorInfo
from armconv.graph.kind import expect
from armconv.layers.rules import expect_numbers, expect_same_type, expect_shape, normalize_axis, replace_at


class ScatterNdFunction(IntEnum):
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
    expect(indices.dtype.is_integer, f"its indices must be integers, not {indices.dtype.name}")
    expect(not indices.is_scaled, f"its indices cannot have a scale, but are {indices}")


def _in_range(indices: Array, size: int) -> Array:
    """Negative indices count from the end, as on CpuRef."""
    outside = indices[(indices < -size) | (indices >= size)]
    require(not outside.size, f"the index {outside.ravel()[:1].tolist()} is outside an axis of size {size}")
    return indices


def _index_tuple(indices: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    return tuple(map(_in_range, np.moveaxis(indices, -1, 0)[..., None], shape))


@dataclass(frozen=True)
class Gather(Kind):
    axis: int = 0
    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("data", "indices")

    def infer(self, data: TensorInfo, indices: TensorInfo) -> TensorInfo:
        _expect_indices(indices)
        return data.with_shape(replace_at(data.shape, normalize_axis(self.axis, data.rank), *indices.shape))

    def compute(self, data: Array, indices: Array) -> Array:
        return np.take(data, _in_range(indices, data.shape[self.axis]), self.axis)

    @property
    def index_inputs(self) -> Sequence[int]:
        return (1,)

    @property
    def selects_values(self) -> bool:
        return True

    def permuted(self, order: Shape, input_shape: Shape) -> Kind:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True)
class GatherNd(Kind):
    since = "22.05"

    @property
    def input_names(self) -> Sequence[str]:
        return ("data", "indices")

    def infer(self, data: TensorInfo, indices: TensorInfo) -> TensorInfo:
        _expect_indices(indices)
        expect(indices.rank and 0 < indices.shape[-1] <= data.rank, f"indices of {indices} do not fit {data}")
        return data.with_shape((*indices.shape[:-1], *data.shape[indices.shape[-1] :]) or [1])

    def compute(self, data: Array, indices: Array) -> Array:
        return np.asarray(data[_index_tuple(indices, data.shape)])

    @property
    def index_inputs(self) -> Sequence[int]:
        return (1,)

    @property
    def selects_values(self) -> bool:
        return True


@dataclass(frozen=True)
class ScatterNd(Kind):
    """Without `input_enabled`, input 0 is the shape of a tensor of zeros; `shape` repeats it for the shape rule."""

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
        expect(not self.axis_enabled, "Arm NN does not define scattering along an axis")
        data = data if self.input_enabled else updates.with_shape(self.shape)
        expect_same_type(data, updates)
        if self.function is ScatterNdFunction.Sub:
            expect_numbers(data)
        expect_shape(updates, GatherNd().infer(data, indices).shape, "updates")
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
