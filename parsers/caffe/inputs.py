"""The layers that feed a net, whose tops become its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armconv.base.errors import require
from armconv.ir.lowering import Tensor
from armconv.parsers.caffe.op import CaffeOp, operator
from armconv.parsers.source import Dimension

_IMAGE_READERS = ("Data", "ImageData", "WindowData", "AnnotatedData", "BoxData", "DenseImageData", "ImageSegData")
INPUT_LAYERS = ("Input", "MemoryData", "DummyData", "HDF5Data", *_IMAGE_READERS)


def top_shape(message: Any, top: int) -> Sequence[Dimension] | None:
    """The shape that an input layer declares for one of its tops, if any."""
    if message.type == "MemoryData":
        params = message.memory_data_param
        # The second top holds the labels.
        return [params.batch_size] if top else [params.batch_size, params.channels, params.height, params.width]
    if message.type in _IMAGE_READERS:
        return None if top else [None] * 4
    params = message.dummy_data_param
    if params.num:
        return [_for_top(sizes, top) for sizes in (params.num, params.channels, params.height, params.width)]
    shapes = params.shape or message.input_param.shape
    return [size if size > 0 else None for size in _for_top(shapes, top).dim] if shapes else None


def _for_top(values: Sequence[Any], top: int) -> Any:
    require(len(values) == 1 or top < len(values), f"it needs one shape, or one for each top, but has {len(values)}")
    return values[top if len(values) > 1 else 0]


def is_constant_data(message: Any) -> bool:
    """Whether a layer is a DummyData whose fillers are all constants."""
    fillers = message.dummy_data_param.data_filler
    return message.type == "DummyData" and all(filler.type == "constant" for filler in fillers)


@operator("DummyData")
def dummy_data(op: CaffeOp) -> list[Tensor]:
    """Constants, as for the first state of an LSTM. In a net without an Input layer, its tops are inputs instead."""
    fillers = op.message.dummy_data_param.data_filler
    tops = []
    for top in range(len(op.message.top)):
        shape = top_shape(op.message, top) or [None]
        require(None not in shape, f"its top {top} has no shape, or a size that is not positive")
        value = _for_top(fillers, top).value if fillers else 0.0
        tops.append(op.builder.full([int(size or 0) for size in shape], value))
    return tops
