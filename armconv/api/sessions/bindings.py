"""A session's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armconv.armnn.device.runner import TYPES
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Quantization, Shape, TensorInfo
from armconv.ir.runtime import decode, encode


@frozen
class SessionBinding:
    """An input or an output. A quantized one holds stored integers: real = scale * (stored - offset)."""

    name: str
    info: TensorInfo
    # For an input, the lowest and the highest value for which the file is right, if it records them.
    range: tuple[float, float] | None
    is_state: bool

    @cached_property
    def shape(self) -> Shape:
        """Its sizes."""
        return self.info.shape

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of its arrays."""
        return self.info.dtype.numpy

    @property
    def scale(self) -> float:
        """It is 1 unless the type is quantized."""
        return self.info.quantization.scale

    @property
    def offset(self) -> int:
        """It is 0 unless the type is quantized."""
        return self.info.quantization.offset

    def quantize(self, real: ArrayLike) -> Array:
        """Real values as it stores them."""
        return encode(np.atleast_1d(real), self.info)

    def dequantize(self, stored: Array) -> Array:
        """The real values that stored ones stand for."""
        return decode(stored, self.info)

    def __repr__(self) -> str:
        return f"<{self.name!r}: {self.info}>"


def read_binding(described: Mapping[str, Any]) -> SessionBinding:
    """A binding from the loader's description of it."""
    dtype = TYPES[described["type"]]
    info = TensorInfo(described["shape"], dtype)
    if dtype.is_quantized:
        info = info.with_type(dtype, Quantization(described["scale"], described["offset"]))
    limits = described["range"]
    return SessionBinding(described["name"], info, limits and tuple(limits), described["is_state"])
