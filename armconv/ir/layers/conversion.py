"""Layers that change a tensor's type. The new type is the output slot's, not part of the descriptor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, InputSlot, Kind, Layer, OutputSlot, TensorInfo
from armconv.ir.kernels.special import round_half_away
from armconv.ir.layers.elementwise import Elementwise


@frozen
class Quantize(Elementwise):
    """Quantizes a float tensor, or requantizes a quantized one, to the output slot's type and quantization."""

    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        if not x.dtype.is_float and not x.dtype.is_quantized:
            raise ValidationError(f"it reads {x}, but takes only float or quantized values")
        return x

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.is_scaled

    def compute(self, x: Array) -> Array:
        return x


@frozen
class Dequantize(Elementwise):
    """Converts a quantized or Float16 tensor to the output slot's float type, which is Float32 by default."""

    since = "20.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        if not x.is_scaled and x.dtype is not DataType.Float16:
            raise ValidationError(f"it reads {x}, but takes only quantized or Float16 values")
        return x.with_type(DataType.Float32)

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return declared.dtype.is_float

    def compute(self, x: Array) -> Array:
        return x


@frozen
class Cast(Elementwise):
    """Converts the stored values to the output slot's type, ignoring any quantization.

    Floats are truncated to Signed32 and Signed64. To the 8-bit and 16-bit types they are rounded, and saturate.
    """

    reads_stored_values = True
    since = "21.05"

    def accepts_output(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        return True

    def compute_stored(
        self, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> Sequence[Array]:
        (x,) = values
        target = outputs[0].dtype
        if target.is_quantized:
            limits = np.iinfo(target.numpy)
            x = np.clip(round_half_away(x.astype(np.float32)), limits.min, limits.max)
        return [x.astype(target.numpy)]


@frozen
class Reinterpret(Kind):
    """Views the input's bytes as a tensor described by `info`, which must have the same size in bytes.

    A file has no such layer: it stores an override of the tensor info on each input slot that reads this one.
    """

    info: TensorInfo
    reads_stored_values = True
    since = "23.08"

    def infer(self, x: TensorInfo) -> TensorInfo:
        if x.nbytes != self.info.nbytes:
            raise ValidationError(f"its input {x} has {x.nbytes} bytes, but {self.info} has {self.info.nbytes}")
        return self.info

    def compute_stored(
        self, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> Sequence[Array]:
        flat = np.ascontiguousarray(values[0]).reshape(-1)
        return [flat.view(self.info.dtype.numpy).reshape(self.info.shape)]


def producing_slot(slot: InputSlot) -> OutputSlot:
    """The output slot that holds this input's bytes, looking through Reinterpret layers, which are only views."""
    source = slot.source
    while isinstance(source.owner.kind, Reinterpret):
        source = source.owner.inputs[0].source
    return source


def is_constant_once_loaded(layer: Layer) -> bool:
    """Whether the layer is a Constant, or a Dequantize of one, which Arm NN folds as it loads a file."""
    return layer.is_constant or (isinstance(layer.kind, Dequantize) and layer.producers[0].is_constant)
