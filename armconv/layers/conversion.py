"""Layers that change a tensor's type. The new type is the output slot's, not part of the descriptor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armconv.graph import Array, DataType, Kind, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels.special import round_half_away
from armconv.layers.elementwise import Elementwise


@dataclass(frozen=True)
class Quantize(Elementwise):
    """From float, or from another quantization."""

    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect(x.dtype.is_float or x.dtype.is_quantized, f"it takes float or quantized values, not {x.dtype.name}")
        return x

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.is_scaled

    def compute(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Dequantize(Elementwise):
    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        takes = x.is_scaled or x.dtype is DataType.Float16
        expect(takes, f"it takes quantized or Float16 values, not {x.dtype.name}")
        return x.with_type(DataType.Float32)

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.dtype.is_float

    def compute(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Cast(Elementwise):
    """Converts stored values, whatever their scale. Floats truncate to Signed32, and round to narrower integers."""

    reads_stored_values = True
    since = "21.05"

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return True

    def compute_stored(
        self, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> Sequence[Array]:
        x, target = values[0], outputs[0].dtype
        if target.is_quantized:
            x = np.clip(round_half_away(x.astype(np.float32)), np.iinfo(target.numpy).min, np.iinfo(target.numpy).max)
        return [x.astype(target.numpy)]


@dataclass(frozen=True)
class Reinterpret(Kind):
    """The same bytes under another tensor info. In a file it is no layer, but an overridden input slot."""

    info: TensorInfo
    reads_stored_values = True
    since = "23.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        expect(x.nbytes == self.info.nbytes, f"{x} and {self.info} differ in size")
        return self.info

    def compute_stored(
        self, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> Sequence[Array]:
        return [np.ascontiguousarray(values[0]).reshape(-1).view(self.info.dtype.numpy).reshape(self.info.shape)]
