"""Refuses the layers that no parser makes, but that a .armnn file or a Network may have."""

from __future__ import annotations

import numpy as np

from armconv.base.errors import require
from armconv.ir import layers
from armconv.ir.graph import Layer, Network
from armconv.ir.lowering.tensor import check_size


def check_admissible(network: Network) -> None:
    """Raise ConversionError for a tensor beyond the limits, or a Pad whose result is undefined."""
    for layer in network:
        for slot in layer.outputs:
            check_size(slot.info.shape, slot.info.dtype.numpy.itemsize)
        if isinstance(layer.kind, layers.Pad) and layer.kind.mode is layers.PaddingMode.Constant:
            _check_pad_value(layer, layer.kind.value)


def _check_pad_value(pad: Layer, value: float) -> None:
    dtype = pad.output.info.dtype
    if np.issubdtype(dtype.numpy, np.integer):
        limits = np.iinfo(dtype.numpy)
        require(limits.min <= value <= limits.max, f"{pad}: it pads with {value}, which {dtype.name} cannot store")
