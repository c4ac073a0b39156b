"""Finds the quantization of an int8 or uint8 input, which ONNX states only in the operators that read it."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from armconv.ir.graph import DataType, Quantization, TensorInfo
from armconv.parsers.onnx.operators.quantized import per_tensor_quantization
from armconv.parsers.source import Node

if TYPE_CHECKING:
    from armconv.parsers.onnx.model import OnnxModel

_KEEP_STORED_VALUES = ("Flatten", "Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# In each operator whose name starts so, a tensor's scale and zero point are the two inputs after it.
_READ_QUANTIZED = ("DequantizeLinear", "QGemm", "QLinear")


def input_encoding(model: OnnxModel, name: str, encoding: TensorInfo) -> TensorInfo:
    """The encoding, with the scale and zero point that all readers of the tensor agree on, if they do."""
    readers: defaultdict[str, list[Node]] = defaultdict(list)
    for node in model.nodes:
        for read in node.inputs:
            readers[read].append(node)
    pending = [name]
    found = set()
    while pending:
        tensor = pending.pop()
        for node in readers.pop(tensor, []):
            if node.operator in _KEEP_STORED_VALUES:
                pending.append(node.outputs[0])
            elif node.operator != "Shape":
                found.add(_quantization_read_by(model, node, tensor, encoding.dtype))
    quantization = found.pop() if len(found) == 1 else None
    return encoding.with_type(encoding.dtype, quantization) if quantization else encoding


def _quantization_read_by(model: OnnxModel, node: Node, name: str, dtype: DataType) -> Quantization | None:
    if not node.record.op_type.startswith(_READ_QUANTIZED):
        return None
    following = node.inputs[node.inputs.index(name) + 1 :]
    # Either may be left off.
    scale_name, zero_name, *_ = (*following, "", "")
    scale = model.stored(scale_name)
    zero = model.stored(zero_name) if zero_name else np.zeros((), dtype.numpy)
    if scale is None or zero is None or zero.dtype != dtype.numpy:
        return None
    return per_tensor_quantization(scale.astype(np.float32), zero)
