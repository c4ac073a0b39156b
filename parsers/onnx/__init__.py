"""The ONNX parser."""

from armconv.parsers.onnx.graphs import supported_operators
from armconv.parsers.onnx.model import read

__all__ = ["read", "supported_operators"]
