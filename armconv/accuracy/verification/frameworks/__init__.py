"""The frameworks that run the source formats. Each is imported only when it is used."""

from __future__ import annotations

import importlib
from typing import NamedTuple

from armconv.accuracy.verification.frameworks.base import Framework
from armconv.base.errors import UsageError


class _Engine(NamedTuple):
    # The module of this package and its class.
    adapter: str
    title: str
    module: str
    install: str


_EXTRA = ', or in a clone of armconv: pip install ".[verify]"'
_ENGINES = {
    "tflite": _Engine("litert.LiteRt", "LiteRT", "ai_edge_litert", f"pip install ai-edge-litert{_EXTRA}"),
    "onnx": _Engine("onnx_runtime.OnnxRuntime", "ONNX Runtime", "onnxruntime", f"pip install onnxruntime{_EXTRA}"),
    "caffe": _Engine("opencv.OpenCv", "OpenCV", "cv2", f'pip install "opencv-python-headless<5"{_EXTRA}'),
    "tensorflow": _Engine("tensorflow.TensorFlow", "TensorFlow", "tensorflow", "pip install tensorflow"),
}


def how_to_get_framework(source_format: str) -> str:
    """A sentence with the command that installs a format's framework."""
    engine = _ENGINES[source_format]
    return f"To compare with {engine.title}, run: {engine.install}"


def find_framework(source_format: str) -> type[Framework]:
    """The adapter for a format's framework. Raises UsageError, with the command to install it, if it is missing."""
    engine = _ENGINES[source_format]
    module, _, name = engine.adapter.partition(".")
    try:
        adapter: type[Framework] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    except ImportError as error:
        state = "is not installed" if error.name == engine.module else f"cannot be used ({error})"
        raise UsageError(f"verifying this model needs {engine.title}, which {state}. Run: {engine.install}") from error
    return adapter
