"""Writes and reads tensor infos and constants."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import ConversionError, require
from armconv.base.targets import MAX_FILE_RANK
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Quantization, TensorInfo
from armconv.serializer import schema
from armconv.serializer.decoder import Decoder
from armconv.serializer.encoder import Encoder
from armconv.serializer.schema import Values

# The format's older names QuantisedAsymm8 and QuantisedSymm16.
_SUPERSEDED_TYPES = {2: DataType.QAsymmU8, 5: DataType.QSymmS16}


def describe_info(info: TensorInfo) -> Values:
    """The values of a TensorInfo table."""
    if not 1 <= info.rank <= MAX_FILE_RANK or info.size == 0:
        raise ConversionError(f"the format cannot hold a tensor of shape {list(info.shape)}")
    values: Values = {"dimensions": info.shape, "type": info.dtype}
    if info.is_per_axis:
        return values | {"scales": info.quantization.scales, "axis": info.quantization.axis}
    return values | {"scale": info.quantization.scale, "offset": info.quantization.offset}


def write_constant(encoder: Encoder, constant: layers.Constant) -> Values:
    """Write the constant's data, and return the values of its ConstTensor table."""
    tag = schema.PAYLOAD_TAGS[constant.value.itemsize]
    payload = {"data": encoder.array(constant.value)}
    return {"info": describe_info(constant.info), "payload_tag": tag, "payload": payload}


def read_info(values: Values) -> TensorInfo:
    """The tensor info in a TensorInfo table. A scalar gets the shape [1]."""
    dtype = _SUPERSEDED_TYPES.get(values["type"]) or DataType(values["type"])
    shape = (1,) if is_scalar(values) else values["dimensions"]
    require(values["dimensionality"] and shape and all(shape), "a tensor has no static shape")
    if len(shape) > MAX_FILE_RANK:
        raise ConversionError(f"a tensor has {len(shape)} axes, but the format allows {MAX_FILE_RANK}")
    # Arm NN writes a scale of 0 for a tensor that has none.
    if dtype.is_quantized or (dtype is DataType.Signed32 and (values["scale"] or values["scales"])):
        return TensorInfo(shape, dtype, _quantization(values))
    return TensorInfo(shape, dtype)


def is_scalar(values: Values) -> bool:
    """Whether a TensorInfo table describes a scalar."""
    return bool(values["dimensionality"] == schema.SCALAR_DIMENSIONALITY)


def _quantization(values: Values) -> Quantization:
    if values["scales"]:
        return Quantization(values["scales"], axis=values["axis"])
    return Quantization(values["scale"], values["offset"])


def read_constant(decoder: Decoder, values: Values) -> layers.Constant:
    """The constant in a ConstTensor table. Its values are a view of the file, where their type allows."""
    info = read_info(values["info"])
    expected_tag = schema.PAYLOAD_TAGS[info.dtype.numpy.itemsize]
    if values["payload_tag"] not in (0, expected_tag):
        raise ConversionError(f"a constant of {info} has the payload tag {values['payload_tag']}, not {expected_tag}")
    # True may be stored as any byte but 0.
    stored_type = np.dtype("uint8") if info.dtype is DataType.Boolean else info.dtype.numpy
    value = decoder.array(values["payload"]["data"], stored_type)
    if value.size != info.size:
        raise ConversionError(f"a constant of {info} holds {value.size} values")
    has_scale = values["info"]["scales"] or values["info"]["scale"] not in (0, 1)
    if info.dtype is DataType.Signed64 and has_scale:
        return _narrowed_bias(value.reshape(info.shape), _quantization(values["info"]))
    return layers.Constant(value.astype(info.dtype.numpy, copy=False).reshape(info.shape), info)


def _narrowed_bias(value: Array, quantization: Quantization) -> layers.Constant:
    """A Signed64 bias as Signed32. Arm NN's TFLite parser keeps the 64-bit biases of a 16-bit model."""
    narrow = value.astype(np.int32)
    require(np.array_equal(narrow, value), "a Signed64 bias does not fit 32 bits")
    return layers.Constant(narrow, TensorInfo(value.shape, DataType.Signed32, quantization))


def to_old_depthwise_layout(weights: layers.Constant, channels: int) -> layers.Constant:
    """Depthwise weights of [1, H, W, I * M] as [M, I, H, W]. Per-axis scales keep their order, but name axis 0."""
    _, height, width, _ = weights.value.shape
    value = weights.value.reshape(height, width, channels, -1).transpose(3, 2, 0, 1)
    return _rearranged(weights, value, scales_axis=0)


def from_old_depthwise_layout(weights: layers.Constant) -> layers.Constant:
    """Depthwise weights of [M, I, H, W] as [1, H, W, I * M]."""
    _, _, height, width = weights.value.shape
    value = weights.value.transpose(2, 3, 1, 0).reshape(1, height, width, -1)
    return _rearranged(weights, value, scales_axis=3)


def _rearranged(weights: layers.Constant, value: Array, scales_axis: int) -> layers.Constant:
    quantization = weights.info.quantization
    if weights.info.is_per_axis:
        quantization = Quantization(quantization.scales, axis=scales_axis)
    return layers.Constant(value, TensorInfo(value.shape, weights.info.dtype, quantization))
