"""The layer graph, in Arm NN's vocabulary."""

from armconv.ir.graph.kind import Constant, Input, Kind, Output
from armconv.ir.graph.layer import InputSlot, Layer, Mark, OutputSlot, SourceOperator
from armconv.ir.graph.names import Holding
from armconv.ir.graph.network import Network
from armconv.ir.graph.tensor_info import Array, DataType, Quantization, Shape, TensorInfo

__all__ = [
    "Array",
    "Constant",
    "DataType",
    "Holding",
    "Input",
    "InputSlot",
    "Kind",
    "Layer",
    "Mark",
    "Network",
    "Output",
    "OutputSlot",
    "Quantization",
    "Shape",
    "SourceOperator",
    "TensorInfo",
]
