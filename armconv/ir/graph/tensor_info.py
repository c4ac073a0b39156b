"""What is known of a tensor without its values: shape, type and quantization."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from armconv.base.errors import ValidationError

Array = NDArray[Any]
Shape = tuple[int, ...]


class DataType(IntEnum):
    """The types of Arm NN's tensors. The values are those of the file format."""

    Float16 = 0
    Float32 = 1
    Signed32 = 3
    Boolean = 4
    QAsymmU8 = 6
    QSymmS16 = 7
    QAsymmS8 = 8
    QSymmS8 = 9
    Signed64 = 10

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type that stores it."""
        return _STORAGE[self]

    @cached_property
    def is_float(self) -> bool:
        return self in (DataType.Float16, DataType.Float32)

    @cached_property
    def is_integer(self) -> bool:
        """Plain integers, as opposed to quantized ones."""
        return self in (DataType.Signed32, DataType.Signed64)

    @cached_property
    def is_quantized(self) -> bool:
        return DataType.QAsymmU8 <= self <= DataType.QSymmS8

    @staticmethod
    def of(dtype: DTypeLike) -> DataType:
        """The type that is stored as this NumPy type; int8 is QAsymmS8."""
        for data_type, storage in _STORAGE.items():
            if storage == dtype:
                return data_type
        raise ValidationError(f"Arm NN has no {np.dtype(dtype)} tensors")


_STORAGE: dict[DataType, np.dtype[Any]] = {
    DataType.Float32: np.dtype("float32"),
    DataType.Signed64: np.dtype("int64"),
    DataType.Signed32: np.dtype("int32"),
    DataType.Boolean: np.dtype("bool"),
    DataType.Float16: np.dtype("float16"),
    DataType.QAsymmU8: np.dtype("uint8"),
    DataType.QAsymmS8: np.dtype("int8"),
    DataType.QSymmS8: np.dtype("int8"),
    DataType.QSymmS16: np.dtype("int16"),
}


@dataclass(frozen=True, init=False)
class Quantization:
    """How stored integers stand for real numbers: real = scale * (stored - offset).

    There is one scale for the tensor or, if `axis` is given, one for each index along that axis.
    """

    scales: tuple[float, ...]
    offset: int
    axis: int | None

    def __init__(self, scale: float | Sequence[float] | Array = 1.0, offset: int = 0, axis: int | None = None) -> None:
        # Rounded as the file stores them, so that a network equals itself read back.
        object.__setattr__(self, "scales", tuple(np.asarray(scale, np.float32).ravel().tolist()))
        object.__setattr__(self, "offset", int(offset))
        object.__setattr__(self, "axis", axis)

    @property
    def scale(self) -> float:
        return self.scales[0]

    def broadcast_scales(self, rank: int) -> Array:
        """The scales as an array that broadcasts against a tensor of this rank."""
        return np.array(self.scales, np.float32).reshape([-1 if axis == self.axis else 1 for axis in range(rank)])

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.6g}, offset {self.offset}"
        return f"{len(self.scales)} scales on axis {self.axis}"


UNSCALED = Quantization()


@dataclass(frozen=True, init=False)
class TensorInfo:
    """A static shape of any rank, a type, and a quantization, which is scale 1 and offset 0 where there is none."""

    shape: Shape
    dtype: DataType
    quantization: Quantization

    def __init__(
        self, shape: Iterable[int], dtype: DataType = DataType.Float32, quantization: Quantization = UNSCALED
    ) -> None:
        object.__setattr__(self, "shape", tuple(map(int, shape)))
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "quantization", quantization)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.numpy.itemsize

    @property
    def is_scaled(self) -> bool:
        """Whether stored values stand for real ones: a quantized type, or a Signed32 bias."""
        return self.dtype.is_quantized or (self.quantization is not UNSCALED and self.quantization != UNSCALED)

    @property
    def is_plain_integer(self) -> bool:
        """Whether it holds Signed32 or Signed64 values that stand for themselves."""
        return self.dtype.is_integer and not self.is_scaled

    @property
    def is_per_axis(self) -> bool:
        return self.quantization.axis is not None

    def with_shape(self, shape: Iterable[int]) -> TensorInfo:
        """The same type and quantization with another shape."""
        sizes = tuple(shape)
        return self if sizes == self.shape else TensorInfo(sizes, self.dtype, self.quantization)

    def with_type(self, dtype: DataType, quantization: Quantization = UNSCALED) -> TensorInfo:
        """The same shape with another type and quantization."""
        return TensorInfo(self.shape, dtype, quantization)

    def binds_shape(self, shape: Shape) -> bool:
        """Whether values of that shape fit it as a binding. A file may add an axis to a scalar or to a vector."""
        shorter, longer = sorted([self.shape, shape], key=len)
        return shorter == longer or (len(shorter) <= 1 and longer == (1, *shorter))

    def same_encoding(self, other: TensorInfo) -> bool:
        """Whether both have the same type and quantization."""
        return self.dtype is other.dtype and self.quantization == other.quantization

    def check(self) -> None:
        """Raise ValidationError if the shape or the quantization makes no sense."""
        if min(self.shape, default=0) < 0:
            raise ValidationError(f"the shape {list(self.shape)} has a negative dimension")
        if self.quantization is not UNSCALED and self.is_scaled:
            self._check_quantization()

    def _check_quantization(self) -> None:
        scales = self.quantization.scales
        offset = self.quantization.offset
        axis = self.quantization.axis
        if not self.dtype.is_quantized and self.dtype is not DataType.Signed32:
            raise ValidationError(f"a {self.dtype.name} tensor cannot have a quantization")
        if not all(0 < scale < math.inf for scale in scales):
            raise ValidationError(f"a quantization scale must be positive and finite, but is {min(scales)}")
        if axis is not None and not 0 <= axis < self.rank:
            raise ValidationError(f"the quantization axis {axis} is outside the shape {list(self.shape)}")
        if len(scales) != (1 if axis is None else self.shape[axis]):
            raise ValidationError(f"{len(scales)} quantization scales do not fit {list(self.shape)} on axis {axis}")
        symmetric = axis is not None or self.dtype not in (DataType.QAsymmU8, DataType.QAsymmS8)
        limits = np.iinfo(self.dtype.numpy)
        if (symmetric and offset) or not limits.min <= offset <= limits.max:
            raise ValidationError(f"the quantization offset {offset} is not possible in {self}")

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}" + (f" ({self.quantization})" if self.is_scaled else "")
