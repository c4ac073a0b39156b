"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from armconv.base.errors import ConversionError, require
from armconv.base.mapped_files import MappedFiles
from armconv.ir.graph import Array, DataType
from armconv.ir.lowering import Builder, Tensor, shaping
from armconv.ir.lowering.tensor import check_size

Initializer = TensorProto | SparseTensorProto
# What each type is computed as.
_COMPUTED: dict[int, DataType] = {
    **dict.fromkeys(
        (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE), DataType.Float32
    ),
    **dict.fromkeys((TensorProto.INT64, TensorProto.UINT64, TensorProto.UINT32), DataType.Signed64),
    **dict.fromkeys((TensorProto.INT32, TensorProto.INT16, TensorProto.UINT16), DataType.Signed32),
    TensorProto.INT8: DataType.QAsymmS8,
    TensorProto.UINT8: DataType.QAsymmU8,
    TensorProto.BOOL: DataType.Boolean,
}
# The packed types, by a pattern for their names, and what each is widened to as it is read.
_WIDENED = {r"INT[24]$": np.int8, r"UINT[24]$": np.uint8, r"FLOAT\dE": np.float32}
# These hold only quantized weights and zero points.
PACKED_TYPES: dict[int, type] = {
    number: widened
    for name, number in TensorProto.DataType.items()
    for pattern, widened in _WIDENED.items()
    if re.match(pattern, name)
}
SHORT_INTEGERS = (TensorProto.INT16, TensorProto.UINT16)
_SPELLINGS: dict[int, str] = {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}


def type_name(element_type: int) -> str:
    """An element type's name, as NumPy spells it."""
    return _SPELLINGS.get(element_type) or TensorProto.DataType.Name(element_type).lower()


def computed_type(element_type: int) -> DataType:
    """The type that tensors of an element type are computed in. Refuses one that Arm NN lacks."""
    require(element_type in _COMPUTED, f"Arm NN has no {type_name(element_type)} tensors")
    return _COMPUTED[element_type]


def to_constant(builder: Builder, values: Array) -> Tensor:
    """A constant for stored values of any element type that Arm NN can hold."""
    element_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    if element_type in PACKED_TYPES:
        return builder.constant(values.astype(PACKED_TYPES[element_type]))
    require(element_type in _COMPUTED, f"Arm NN has no {type_name(element_type)} tensors")
    if values.dtype == np.float64:
        # The lowest double, as a mask, must not become -inf.
        limit = np.finfo(np.float32).max
        values = np.where(np.isinf(values), values, np.clip(values, -limit, limit))
    require(values.dtype != np.uint64 or values.max(initial=0) < 2**63, "a uint64 constant is above 2**63")
    return builder.constant(values)


def external_file(tensor: TensorProto, model_file: Path) -> Path | None:
    """The file that holds the tensor's bytes, unless the model does. It must be inside the model's folder."""
    if tensor.data_location != TensorProto.EXTERNAL:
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


def read_tensor(tensor: Initializer, model_file: Path, mapped_files: MappedFiles | None = None) -> Array:
    """The values of a stored tensor, whether it is embedded, external or sparse."""
    require(min(tensor.dims, default=0) >= 0, f"a stored tensor has the shape {list(tensor.dims)}")
    check_size(tensor.dims, 1)
    if isinstance(tensor, SparseTensorProto):
        return _densify(tensor, model_file)
    if path := external_file(tensor, model_file):
        raw_data = _read_external(tensor, path, mapped_files)
        if tensor.data_type in _COMPUTED:
            values = np.frombuffer(raw_data, helper.tensor_dtype_to_np_dtype(tensor.data_type))
            return np.require(values, requirements="A").reshape(tensor.dims)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(raw_data))
    return numpy_helper.to_array(tensor)


def _stored_bytes(tensor: TensorProto) -> int:
    """How many bytes the tensor's values take. Those of fewer than 8 bits are packed."""
    packed = re.match(r"(?:U?INT|FLOAT)([246])(?:E|$)", TensorProto.DataType.Name(tensor.data_type))
    bits = int(packed[1]) if packed else 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return shaping.ceil_div(math.prod(tensor.dims) * bits, 8)


def _read_external(tensor: TensorProto, path: Path, mapped_files: MappedFiles | None) -> bytes | memoryview:
    fields = _external_fields(tensor)
    offset = int(fields.get("offset", 0))
    # Some exporters write a length of 0, which ONNX Runtime takes for none.
    length = min(int(fields.get("length") or 0) or _stored_bytes(tensor), _stored_bytes(tensor))
    try:
        fits = min(offset, length) >= 0 and offset + length <= path.stat().st_size
        require(fits, f"{str(path)!r} is cut short: it does not hold the tensor {tensor.name!r}")
        if mapped_files and (mapped := mapped_files.map(path)):
            return memoryview(mapped)[offset : offset + length]
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise ConversionError(f"cannot read {str(path)!r}: {error.strerror}") from error


def _densify(tensor: SparseTensorProto, model_file: Path) -> Array:
    values = read_tensor(tensor.values, model_file)
    indices = read_tensor(tensor.indices, model_file)
    check_size(tensor.dims, max(values.itemsize, 4))
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense
