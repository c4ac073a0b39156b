"""The Caffe parser."""

from __future__ import annotations

# Importing a family registers its layers.
from armconv.parsers.caffe import convolution, elementwise, normalization, priors, recurrent, shaping  # noqa: F401
from armconv.parsers.caffe.layer import LAYERS
from armconv.parsers.caffe.model import read

__all__ = ["read", "supported_operators"]


def supported_operators() -> list[str]:
    return sorted(LAYERS)
