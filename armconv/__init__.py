"""Converts TFLite, ONNX, Caffe and frozen TensorFlow models to Arm NN's .armnn format.

What this module, `armconv.graph` and `armconv.layers` export is public. Everything else is internal.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from armconv.errors import ArmconvError, ConversionError, MismatchError, OutputError, UsageError, ValidationError

if TYPE_CHECKING:
    from armconv import graph, layers
    from armconv.api.conversion import convert
    from armconv.api.networks import load, run, save
    from armconv.api.quantization import quantize
    from armconv.api.verification import verify
    from armconv.graph import DataType, Network, Quantization, TensorInfo

__version__ = "0.1.0"
__all__ = [
    "ArmconvError",
    "ConversionError",
    "DataType",
    "MismatchError",
    "Network",
    "OutputError",
    "Quantization",
    "TensorInfo",
    "UsageError",
    "ValidationError",
    "convert",
    "graph",
    "layers",
    "load",
    "quantize",
    "run",
    "save",
    "verify",
]

# Imported on first use, so that `armconv --help` does not wait for NumPy.
_HOMES = {
    **dict.fromkeys(("DataType", "Network", "Quantization", "TensorInfo"), "graph"),
    **dict.fromkeys(("load", "run", "save"), "api.networks"),
    "convert": "api.conversion",
    "quantize": "api.quantization",
    "verify": "api.verification",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(f"armconv.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"armconv.{name}")
    raise AttributeError(f"module 'armconv' has no attribute {name!r}")
