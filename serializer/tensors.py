"""Tensor infos and constants, in both directions."""

from __future__ import annotations

import numpy as np

from armconv import layers
from armconv.errors import require
from armconv.graph import Array, DataType, Quantization, TensorInfo
from armconv.serializer import schema
from armconv.serializer.codec import Decoder, Encoder, Values
from armconv.targets import MAX_FILE_RANK

_SUPERSEDED_TYPES = {2: DataType.QAsymmU8, 5: DataType.QSymmS16}


def describe_info(info: TensorInfo) -> Values:
    fits = 1 <= info.rank <= MAX_FILE_RANK and info.size
    require(fits, f"the format cannot hold a tensor of shape {list(info.shape)}")
    values: Values = {"dimensions": info.shape, "type": info.dtype}
    if info.is_per_axis:
        return values | {"scales": info.quantization.scales, "axis": info.quantization.axis}
    return values | {"scale": info.quantization.scale, "offset": info.quantization.offset}


def write_constant(encoder: Encoder, constant: layers.Constant) -> Values:
    tag, payload = schema.PAYLOAD_TAGS[constant.value.itemsize], {"data": encoder.array(constant.value)}
    return {"info": describe_info(constant.info), "payload_tag": tag, "payload": payload}


def read_info(values: Values) -> TensorInfo:
    """A scalar becomes [1]."""
    dtype = _SUPERSEDED_TYPES.get(values["type"]) or DataType(values["type"])
    shape = (1,) if is_scalar(values) else values["dimensions"]
    require(values["dimensionality"] and shape and all(shape), "a tensor has no static shape")
    require(len(shape) <= MAX_FILE_RANK, f"a tensor has {len(shape)} axes, more than the format allows")
    # Arm NN writes a scale of 0 for a tensor that has none.
    if dtype.is_quantized or (dtype is DataType.Signed32 and (values["scale"] or values["scales"])):
        return TensorInfo(shape, dtype, _quantization(values))
    return TensorInfo(shape, dtype)


def is_scalar(values: Values) -> bool:
    return bool(values["dimensionality"] == schema.SCALAR_DIMENSIONALITY)


def _quantization(values: Values) -> Quantization:
    if values["scales"]:
        return Quantization(values["scales"], axis=values["axis"])
    return Quantization(values["scale"], values["offset"])


def read_constant(decoder: Decoder, values: Values) -> layers.Constant:
    info = read_info(values["info"])
    expected_tag = schema.PAYLOAD_TAGS[info.dtype.numpy.itemsize]
    require(values["payload_tag"] in (0, expected_tag), f"a constant of {info} has the wrong payload")
    value = decoder.array(
        values["payload"]["data"], np.dtype("uint8") if info.dtype is DataType.Boolean else info.dtype.numpy
    )
    require(value.size == info.size, f"a constant of {info} holds {value.size} values")
    if info.dtype is DataType.Signed64 and (values["info"]["scales"] or values["info"]["scale"] not in (0, 1)):
        return _narrowed_bias(value.reshape(info.shape), _quantization(values["info"]))
    return layers.Constant(value.astype(info.dtype.numpy, copy=False).reshape(info.shape), info)


def _narrowed_bias(value: Array, quantization: Quantization) -> layers.Constant:
    """Arm NN's TFLite parser keeps the 64-bit biases of a 16-bit model."""
    narrow = value.astype(np.int32)
    require(np.array_equal(narrow, value), "a Signed64 bias does not fit 32 bits")
    return layers.Constant(narrow, TensorInfo(value.shape, DataType.Signed32, quantization))


def to_old_depthwise_layout(weights: layers.Constant, channels: int) -> layers.Constant:
    """From [1, H, W, I * M] to [M, I, H, W]. The scales stay one for each output channel, but claim axis 0."""
    value = weights.value.reshape(*weights.value.shape[1:3], channels, -1).transpose(3, 2, 0, 1)
    return _rearranged(weights, value, scales_axis=0)


def from_old_depthwise_layout(weights: layers.Constant) -> layers.Constant:
    return _rearranged(weights, weights.value.transpose(2, 3, 1, 0).reshape(1, *weights.value.shape[2:], -1), 3)


def _rearranged(weights: layers.Constant, value: Array, scales_axis: int) -> layers.Constant:
    quantization = weights.info.quantization
    if weights.info.is_per_axis:
        quantization = Quantization(quantization.scales, axis=scales_axis)
    return layers.Constant(value, TensorInfo(value.shape, weights.info.dtype, quantization))
