"""The layer graph, in Arm NN's vocabulary."""

from armconv.ir.graph.kind import Constant, Input, Kind, Output
from armconv.ir.graph.layer import InputSlot, Layer, OutputSlot, SourceOperator
from armconv.ir.graph.network import Network
from armconv.ir.graph.tensor_info import Array, DataType, Quantization, Shape, TensorInfo

__all__ = [
    "Array",
    "Constant",
    "DataType",
    "Input",
    "InputSlot",
    "Kind",
    "Layer",
    "Network",
    "Output",
    "OutputSlot",
    "Quantization",
    "Shape",
    "SourceOperator",
    "TensorInfo",
]
