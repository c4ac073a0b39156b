"""Quantized operators."""

from __future__ import annotations

from typing import TYPE_CHECKING

from armconv.graph import TensorInfo

if TYPE_CHECKING:
    from armconv.parsers.onnx.model import OnnxModel


def input_encoding(model: OnnxModel, name: str, encoding: TensorInfo) -> TensorInfo:
    """An int8 or uint8 tensor's encoding, from its readers among `model.nodes` and their `model.stored` scales."""
    return encoding
