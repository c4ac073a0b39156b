"""The layers that feed a net, whose tops become its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armconv.errors import require
from armconv.lowering import Tensor
from armconv.parsers.caffe.layer import Layer, converts
from armconv.parsers.source import Dimension

_IMAGE_READERS = ("Data", "ImageData", "WindowData", "AnnotatedData")
FEEDERS = ("Input", "MemoryData", "DummyData", "HDF5Data", *_IMAGE_READERS)


def top_shape(params: Any, top: int) -> Sequence[Dimension] | None:
    """The shape that a feeding layer declares, if any."""
    if params.type == "MemoryData":
        p = params.memory_data_param
        return [p.batch_size] if top else [p.batch_size, p.channels, p.height, p.width]
    if params.type in _IMAGE_READERS:
        return None if top else [None] * 4
    p = params.dummy_data_param
    if p.num:
        return [_for_top(sizes, top) for sizes in (p.num, p.channels, p.height, p.width)]
    shapes = p.shape or params.input_param.shape
    return [size if size > 0 else None for size in _for_top(shapes, top).dim] if shapes else None


def _for_top(values: Sequence[Any], top: int) -> Any:
    require(len(values) == 1 or top < len(values), "it needs one shape, or one for each top")
    return values[top if len(values) > 1 else 0]


def is_constant_feeder(params: Any) -> bool:
    fillers = params.dummy_data_param.data_filler
    return params.type == "DummyData" and all(filler.type == "constant" for filler in fillers)


@converts("DummyData")
def dummy_data(layer: Layer) -> list[Tensor]:
    """Beside a real input, as for the first state of an LSTM. Otherwise its tops are the inputs."""
    fillers, tops = layer.params.dummy_data_param.data_filler, []
    for top in range(len(layer.params.top)):
        shape = top_shape(layer.params, top) or [None]
        require(None not in shape, "it needs a shape with positive sizes")
        value = _for_top(fillers, top).value if fillers else 0.0
        tops.append(layer.builder.full([int(size or 0) for size in shape], value))
    return tops
