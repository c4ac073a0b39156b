"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from armconv.errors import ConversionError, require
from armconv.graph import Array, DataType
from armconv.lowering import Builder, Tensor
from armconv.lowering.tensor import check_size

StoredTensor = TensorProto | SparseTensorProto
_T = TensorProto
# What each type is computed as.
_COMPUTED: dict[int, DataType] = {
    **dict.fromkeys((_T.FLOAT, _T.FLOAT16, _T.BFLOAT16, _T.DOUBLE), DataType.Float32),
    **dict.fromkeys((_T.INT64, _T.UINT64, _T.UINT32), DataType.Signed64),
    **dict.fromkeys((_T.INT32, _T.INT16, _T.UINT16), DataType.Signed32),
    _T.INT8: DataType.QAsymmS8,
    _T.UINT8: DataType.QAsymmU8,
    _T.BOOL: DataType.Boolean,
}
# These hold only quantized weights and zero points, and are widened as they are read.
PACKED_TYPES: dict[int, type] = {
    number: np.float32 if name.startswith("FLOAT") else np.uint8 if name.startswith("U") else np.int8
    for name, number in _T.DataType.items()
    if re.match(r"U?INT[24]$|FLOAT\dE", name)
}
SHORT_INTEGERS = (_T.INT16, _T.UINT16)
_SPELLINGS: dict[int, str] = {_T.FLOAT: "float32", _T.DOUBLE: "float64"}


def type_name(element_type: int) -> str:
    return _SPELLINGS.get(element_type) or _T.DataType.Name(element_type).lower()


def computed_type(element_type: int) -> DataType:
    require(element_type in _COMPUTED, f"Arm NN has no {type_name(element_type)} tensors")
    return _COMPUTED[element_type]


def to_constant(builder: Builder, values: Array) -> Tensor:
    element_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    if element_type in PACKED_TYPES:
        return builder.constant(values.astype(PACKED_TYPES[element_type]))
    computed_type(element_type)
    if values.dtype == np.float64:
        # The lowest double, as a mask, must not become -inf.
        limit = np.finfo(np.float32).max
        values = np.where(np.isinf(values), values, np.clip(values, -limit, limit))
    require(values.dtype != np.uint64 or values.max(initial=0) < 2**63, "a uint64 constant is above 2**63")
    return builder.constant(values)


def external_file(tensor: TensorProto, model_file: Path) -> Path | None:
    """Where the tensor's bytes are, if not in the model."""
    if tensor.data_location != _T.EXTERNAL:
        return None
    location = _external_fields(tensor).get("location", "").replace("\\", "/")
    path = model_file.parent / location
    # In Hugging Face's cache both files are links, into one other folder.
    folders = (model_file.parent.resolve(), model_file.resolve().parent)
    inside = location and any(map(Path(os.path.realpath(path)).is_relative_to, folders))
    require(inside, f"the weights file {location!r} is outside the model's folder; copy it there, without links")
    require(os.path.isfile(path), f"the model keeps its weights in {str(path)!r}, which is missing")
    return path


def _external_fields(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def read_tensor(tensor: StoredTensor, model_file: Path) -> Array:
    require(min(tensor.dims, default=0) >= 0, f"a stored tensor has the shape {list(tensor.dims)}")
    check_size(tensor.dims, 1)
    if isinstance(tensor, SparseTensorProto):
        return _densify(tensor, model_file)
    if path := external_file(tensor, model_file):
        raw_data = _read_external(tensor, path)
        if tensor.data_type in _COMPUTED:
            return np.frombuffer(raw_data, helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tensor.dims)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw_data)
    return numpy_helper.to_array(tensor)


def _read_external(tensor: TensorProto, path: Path) -> bytes:
    fields = _external_fields(tensor)
    unpacked = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset, length = int(fields.get("offset", 0)), min(int(fields.get("length", unpacked)), unpacked)
    try:
        fits = min(offset, length) >= 0 and offset + length <= path.stat().st_size
        require(fits, f"{str(path)!r} is cut short: it does not hold the tensor {tensor.name!r}")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise ConversionError(f"cannot read {str(path)!r}: {error.strerror}") from error


def _densify(tensor: SparseTensorProto, model_file: Path) -> Array:
    values, indices = read_tensor(tensor.values, model_file), read_tensor(tensor.indices, model_file)
    check_size(tensor.dims, max(values.itemsize, 4))
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense
