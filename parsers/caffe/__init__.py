"""The Caffe parser."""

from __future__ import annotations

# Importing a family registers its layers.
from armconv.parsers.caffe import (  # noqa: F401
    convolution,
    detection,
    elementwise,
    matrices,
    normalization,
    pooling,
    priors,
    recurrent,
    shaping,
)
from armconv.parsers.caffe.model import read
from armconv.parsers.caffe.op import OPERATORS

__all__ = ["read", "supported_operators"]


def supported_operators() -> list[str]:
    """The types of layer that convert, spelled as in a prototxt."""
    return sorted(name for _, name in OPERATORS.operators())
