"""The layer graph, in Arm NN's vocabulary."""

from armconv.graph.kind import Constant, Input, Kind, Output
from armconv.graph.layer import InputSlot, Layer, OutputSlot, SourceOperator
from armconv.graph.network import Network
from armconv.graph.tensor_info import Array, DataType, Quantization, Shape, TensorInfo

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
