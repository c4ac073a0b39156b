"""Between the file's stored numbers and the real ones that operators are written in."""

from __future__ import annotations

import numpy as np

from armconv.ir.graph import Array, DataType, Quantization, TensorInfo
from armconv.ir.graph.tensor_info import UNSCALED
from armconv.ir.lowering import Builder, Tensor, arithmetic
from armconv.ir.lowering.quantized import dequantize_as, real_weights
from armconv.parsers.tflite.records import TensorRecord


def stored_constant(record: TensorRecord, builder: Builder) -> Tensor:
    """A constant for a stored tensor. It stays quantized wherever Arm NN has its encoding."""
    values = record.values()
    if record.is_complex:
        return builder.constant(np.stack([values.real, values.imag]))
    if values.dtype not in (np.int8, np.uint8, np.int16):
        return builder.constant(values)
    dtype = DataType.of(values.dtype)
    if record.has_blocks:
        return real_weights(builder.constant(values, TensorInfo(values.shape, dtype)), *record.blocks())
    if record.scaling is None:
        return builder.constant(values, TensorInfo(values.shape, dtype))
    scales, zero_points, axis = record.scaling
    if zero_points.any() and (scales.size > 1 or dtype is DataType.QSymmS16):
        # Arm NN has no such offsets.
        stored = builder.constant(values, TensorInfo(values.shape, dtype))
        return real_weights(stored, _along(scales, axis, values.ndim), _along(zero_points, axis, values.ndim))
    quantization = Quantization(scales, zero_points[0])
    if scales.size > 1:
        if not scales.all():
            # A channel that was all zeros may have a scale of 0, which Arm NN refuses.
            values = values * _along(scales > 0, axis, values.ndim)
            scales = np.where(scales > 0, scales, scales.max())
        quantization = Quantization(scales, axis=axis)
        if dtype is DataType.QAsymmS8:
            dtype = DataType.QSymmS8
    info = TensorInfo(values.shape, dtype, quantization)
    info.check()
    return builder.constant(values, info)


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape([-1 if other == axis else 1 for other in range(rank)])


def real_values(record: TensorRecord, values: Array) -> Array:
    """Dequantize stored values in NumPy, by the tensor's scales and zero points."""
    if record.scaling is None:
        return values.astype(np.float32)
    scales, zero_points, axis = record.scaling
    real: Array = values - _along(zero_points.astype(np.float32), axis, values.ndim)
    return np.asarray(real * _along(scales, axis, values.ndim), np.float32)


def initial_state(record: TensorRecord, builder: Builder) -> Tensor:
    """What a variable tensor holds before the first call."""
    if record.is_stored:
        return stored_constant(record, builder)
    zeros = builder.full(record.shape, np.float32(0))
    return arithmetic.convert_to(zeros, record.encoding)


def decode(x: Tensor) -> Tensor:
    """The real values of a quantized or half-precision tensor. Integers and Booleans stay as they are."""
    return arithmetic.to_float(x) if x.dtype.is_quantized or x.dtype is DataType.Float16 else x


def decode_as(x: Tensor, quantization: Quantization) -> Tensor:
    """What the stored numbers would stand for under another quantization."""
    if not x.dtype.is_quantized or x.info.quantization == quantization:
        return decode(x)
    if x.has_value:
        return decode(x.builder.constant(x.value, x.info.with_type(DataType.of(x.dtype.numpy), quantization)))
    if quantization == UNSCALED:
        return arithmetic.cast(x, DataType.Float32)
    return dequantize_as(x, quantization)


def as_symmetric(x: Tensor) -> Tensor:
    """Weights as the kernels that ignore a zero point see them. Early converters labelled such bytes UINT8."""
    if x.dtype not in (DataType.QAsymmU8, DataType.QAsymmS8) or not x.has_value:
        return x
    quantization = Quantization(x.info.quantization.scales, axis=x.info.quantization.axis)
    info = x.info.with_type(DataType.QAsymmS8, quantization)
    return x if info == x.info else x.builder.constant(x.value.view(np.int8), info)


def relabel(x: Tensor, info: TensorInfo) -> Tensor:
    """The same stored numbers, under this quantization."""
    return x if x.info.same_encoding(info) else arithmetic.convert_to(decode_as(x, info.quantization), info)
