"""Converts TFLite, ONNX, Caffe and frozen TensorFlow models to Arm NN's .armnn format.

What the manual shows of this module, `armconv.graph`, `armconv.layers` and `armconv.plugins` is public.
"""

from __future__ import annotations

import importlib

# Not typing's, whose import would lengthen the moment in which Ctrl-C gives a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from armconv import graph, layers, plugins
    from armconv.api.batches import batch
    from armconv.api.batching.results import BatchReport
    from armconv.api.checking import SupportReport, check
    from armconv.api.conversion import ConversionReport, convert
    from armconv.api.devices import DeviceReport, InstallReport, device_info, device_install
    from armconv.api.inspection import BlockedInspectionReport, InspectionReport, inspect
    from armconv.api.networks import load, save
    from armconv.api.profiling import ProfileReport, profile
    from armconv.api.quantization import QuantizationReport, quantize
    from armconv.api.report.tensors import Binding
    from armconv.api.running import run
    from armconv.api.starters import StarterReport, starter
    from armconv.api.verification import VerificationReport, verify
    from armconv.base.errors import (
        ArmconvError,
        Blocker,
        ConversionError,
        DeviceError,
        MismatchError,
        OutputError,
        UsageError,
        ValidationError,
    )
    from armconv.ir.graph import DataType, Network, Quantization, TensorInfo

__version__ = "0.3.0"
__all__ = [
    "ArmconvError",
    "BatchReport",
    "Binding",
    "BlockedInspectionReport",
    "Blocker",
    "ConversionError",
    "ConversionReport",
    "DataType",
    "DeviceError",
    "DeviceReport",
    "InspectionReport",
    "InstallReport",
    "MismatchError",
    "Network",
    "OutputError",
    "ProfileReport",
    "Quantization",
    "QuantizationReport",
    "StarterReport",
    "SupportReport",
    "TensorInfo",
    "UsageError",
    "ValidationError",
    "VerificationReport",
    "batch",
    "check",
    "convert",
    "device_info",
    "device_install",
    "graph",
    "inspect",
    "layers",
    "load",
    "plugins",
    "profile",
    "quantize",
    "run",
    "save",
    "starter",
    "verify",
]

# Imported on first use, so that `armconv --help` does not wait for NumPy.
# No module of this package may have a function's name: importing the module would replace the function.
_LAZY_NAMES = {
    "api.batches": ("batch",),
    "api.checking": ("SupportReport", "check"),
    "api.conversion": ("ConversionReport", "convert"),
    "api.devices": ("DeviceReport", "InstallReport", "device_info", "device_install"),
    "api.inspection": ("BlockedInspectionReport", "InspectionReport", "inspect"),
    "api.networks": ("load", "save"),
    "api.profiling": ("ProfileReport", "profile"),
    "api.quantization": ("QuantizationReport", "quantize"),
    "api.running": ("run",),
    "api.starters": ("StarterReport", "starter"),
    "api.verification": ("VerificationReport", "verify"),
    "api.batching.results": ("BatchReport",),
    "base.errors": (
        "ArmconvError",
        "Blocker",
        "ConversionError",
        "DeviceError",
        "MismatchError",
        "OutputError",
        "UsageError",
        "ValidationError",
    ),
    "ir.graph": ("DataType", "Network", "Quantization", "TensorInfo"),
    "api.report.tensors": ("Binding",),
}


def __getattr__(name: str) -> object:
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return getattr(importlib.import_module(f"armconv.{module}"), name)
    if name in __all__:
        return importlib.import_module(f"armconv.{name}")
    raise AttributeError(f"module 'armconv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
