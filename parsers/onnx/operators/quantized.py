"""QuantizeLinear and DequantizeLinear, from which the other quantized operators are made."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from armconv.base.errors import require
from armconv.ir.graph import Array, DataType, Quantization, TensorInfo
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import Tensor, arithmetic, indexing, shaping
from armconv.ir.lowering.quantized import dequantize_as, real_weights
from armconv.parsers.onnx.op import MICROSOFT, OnnxOp, operator
from armconv.parsers.onnx.tensors import type_name

# The type that holds each quantized type, and its range.
_RANGES: dict[int, tuple[DataType, int, int]] = {
    TensorProto.UINT8: (DataType.QAsymmU8, 0, 255),
    TensorProto.INT8: (DataType.QAsymmS8, -128, 127),
    TensorProto.UINT16: (DataType.Signed32, 0, 65535),
    TensorProto.INT16: (DataType.Signed32, -32768, 32767),
    TensorProto.UINT4: (DataType.QAsymmU8, 0, 15),
    TensorProto.INT4: (DataType.QAsymmS8, -8, 7),
    # UINT2 and INT2, which older onnx packages have no names for.
    25: (DataType.QAsymmU8, 0, 3),
    26: (DataType.QAsymmS8, -2, 1),
}
_BYTES: dict[DataType, int] = {DataType.QAsymmU8: TensorProto.UINT8, DataType.QAsymmS8: TensorProto.INT8}


def per_tensor_quantization(scale: Array, zero: Array) -> Quantization | None:
    """The one quantization that these scales and zero points amount to, if they are all the same and usable."""
    if scale.size and zero.size and np.ptp(scale) == 0 and (zero == zero.flat[0]).all() and _are_usable(scale):
        return Quantization(scale.flat[0], zero.flat[0])
    return None


def _are_usable(scales: Array) -> bool:
    return bool(((scales > 0) & np.isfinite(scales)).all())


def stored_values(x: Tensor) -> Tensor:
    """The numbers that ONNX sees in the tensor, as floats."""
    return arithmetic.cast(x, DataType.Float32)


def _aligned(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point as floats that broadcast against x."""
    parameter = stored_values(parameter)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = x.axis(axis) if x.rank > 1 else 0
    if block_size:
        blocks = replace_at(x.shape, axis, shaping.ceil_div(x.shape[axis], block_size))
        require(
            parameter.shape == blocks,
            f"blocks of {block_size} need scales of {list(blocks)}, not {list(parameter.shape)}",
        )
        return indexing.gather(parameter, x.builder.constant(np.arange(x.shape[axis]) // block_size), axis)
    if parameter.rank == 1:
        parameter = parameter.reshape(replace_at((1,) * x.rank, axis, -1))
    fits = parameter.rank == x.rank and all(n in (1, size) for n, size in zip(parameter.shape, x.shape, strict=True))
    require(fits, f"{parameter.size} scales or zero points do not fit {list(x.shape)} on axis {axis}")
    return parameter


def _parameters(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int) -> tuple[Tensor, Tensor]:
    return _aligned(scale, x, axis, block_size), _aligned(zero or x.builder.constant(0.0), x, axis, block_size)


def dequantized(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block_size: int = 0) -> Tensor:
    """(x - zero) * scale, as floats. Constants stay quantized wherever Arm NN has an encoding for them."""
    scale, zero = _parameters(x, scale, zero, axis, block_size)
    if x.dtype.is_quantized and scale.has_value and zero.has_value:
        quantization = per_tensor_quantization(scale.value, zero.value)
        if x.has_value:
            return _dequantized_constant(x, scale, zero, quantization)
        if quantization:
            return dequantize_as(x, quantization)
    return _by_arithmetic(x, scale, zero)


def _by_arithmetic(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    centred = stored_values(x) if zero.is_filled_with(0) else stored_values(x) - zero
    return centred if scale.is_filled_with(1) else centred * scale


def _dequantized_constant(x: Tensor, scale: Tensor, zero: Tensor, quantization: Quantization | None) -> Tensor:
    if quantization:
        return arithmetic.dequantize(x.builder.constant(x.value, x.info.with_type(x.dtype, quantization)))
    axes = [axis for axis, size in enumerate(scale.shape) if size > 1]
    if len(axes) == 1 and _are_usable(scale.value):
        centred = x.value - zero.value.astype(np.int32)
        if np.array_equal(centred, centred.astype(np.int8)):
            info = TensorInfo(x.shape, DataType.QSymmS8, Quantization(scale.value, axis=axes[0]))
            return arithmetic.dequantize(x.builder.constant(centred, info))
    return real_weights(x, scale, zero)


def quantized(
    x: Tensor, scale: Tensor, zero: Tensor | None, element_type: int, axis: int = 1, block_size: int = 0
) -> Tensor:
    """round(x / scale) + zero, saturated to the element type. It is a Quantize layer wherever one can do it."""
    require(element_type in _RANGES, f"Arm NN cannot quantize to {type_name(element_type)}")
    dtype, low, high = _RANGES[element_type]
    x = stored_values(x)
    scale, zero = _parameters(x, scale, zero, axis, block_size)
    # A constant is quantized by arithmetic, where halves round to even as ONNX says.
    fixed = dtype.is_quantized and scale.has_value and zero.has_value and not x.has_value
    quantization = per_tensor_quantization(scale.value, zero.value) if fixed else None
    if quantization is not None:
        if element_type not in _BYTES.values():
            x = arithmetic.clip(x, *((end - quantization.offset) * quantization.scale for end in (low, high)))
        return arithmetic.quantize(x, dtype, quantization)
    if dtype.is_integer and not x.has_value:
        x.builder.note("Layers with 16-bit activations compute in float, and round where the model does.")
    return arithmetic.cast(arithmetic.clip(arithmetic.round_half_even(x / scale) + zero, low, high), dtype)


def byte_type(x: Tensor) -> int:
    """The element type of an int8 or uint8 tensor."""
    require(x.dtype in _BYTES, f"it needs int8 or uint8 here, not {x.dtype.numpy}")
    return _BYTES[x.dtype]


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """Quantize x. `saturate` is only for 8-bit floats, which are refused, and the division is always float32."""
    element_type = output_dtype or op.stored_type(2) or (byte_type(zero) if zero else TensorProto.UINT8)
    return quantized(x, scale, zero, element_type, axis, block_size)


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    op: OnnxOp,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    """Dequantize x. Whatever float `output_dtype` names is computed as float32."""
    return dequantized(x, scale, zero, axis, block_size)
