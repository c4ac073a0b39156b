"""Sorts layers into classes that the Compute Library runs alike, and counts what their cost grows with."""

from __future__ import annotations

import math
from typing import NamedTuple

from armconv.ir import layers
from armconv.ir.graph import DataType, Layer, TensorInfo
from armconv.ir.layers import ActivationFunction, BinaryOperation, ReduceOperation
from armconv.ir.layers.elementwise import Broadcasting
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.slicing import Slicing
from armconv.ir.lowering.shaping import ceil_div

_VECTOR_BYTES = 16
# A matrix product computes this many output channels at a time.
_FLOAT_CHANNEL_BLOCK = 4
_INTEGER_CHANNEL_BLOCK = 16
# With fewer output channels, a float product has another kernel.
_WIDE_PRODUCT = 12
# The windows that have Winograd's method, and the tile of outputs that it computes at a time.
_WINOGRAD_TILES = {
    (3, 3): (4, 4),
    (5, 5): (2, 2),
    (1, 3): (1, 6),
    (3, 1): (6, 1),
    (1, 5): (1, 4),
    (5, 1): (4, 1),
    (1, 7): (1, 2),
    (7, 1): (2, 1),
}
_WINOGRAD_MIN_CHANNELS = 16
# The Compute Library transposes a matrix in square blocks of this size.
TRANSPOSE_BLOCK = 8
_SLOW_ACTIVATIONS = {
    ActivationFunction.Sigmoid: "Sigmoid",
    ActivationFunction.SoftReLu: "Sigmoid",
    ActivationFunction.Elu: "Sigmoid",
    ActivationFunction.TanH: "TanH",
}
_QUICK_OPERATIONS = (BinaryOperation.Add, BinaryOperation.Sub, BinaryOperation.Mul)


class Work(NamedTuple):
    """A layer's class in the table of costs, and its amounts of work. GpuAcc launches its kernels `passes` times."""

    name: str
    amounts: dict[str, float]
    passes: int = 1


def work_of(layer: Layer) -> Work:
    """The work of a layer that has inputs and outputs."""
    name, amounts, passes = _classify(layer, layer.input_infos[0], layer.output.info)
    return Work(f"{name}, {_type_class(layer.input_infos[0].dtype)}", {"layers": 1, **amounts}, passes)


def _type_class(dtype: DataType) -> str:
    if dtype is DataType.QAsymmU8:
        return "uint8"
    return "int8" if dtype.numpy.itemsize == 1 else "float"


def _by_rows(info: TensorInfo) -> dict[str, float]:
    """Most kernels loop over the rows of the last axis, and take what does not fill a vector one by one."""
    rows = math.prod(info.shape[:-1])
    lanes = _VECTOR_BYTES // info.dtype.numpy.itemsize
    return {"rows": rows, "elements": info.size, "leftovers": rows * (info.size // rows % lanes)}


def _classify(layer: Layer, x: TensorInfo, y: TensorInfo) -> Work:
    kind = layer.kind
    match kind:
        case layers.Activation(function):
            return Work(_SLOW_ACTIVATIONS.get(function, "Activation"), {"elements": y.size})
        case Broadcasting():
            return _binary(layer, y)
        case layers.Reshape():
            return Work("Reshape", _by_rows(x))
        case layers.Transpose():
            return _transpose(kind, x)
        case layers.Gather(axis):
            return Work("Gather of elements" if axis % x.rank == x.rank - 1 else "Gather of rows", _by_rows(y))
        case Slicing():
            return Work("Slice" if kind.ranges(x.shape)[-1].step == 1 else "Slice with steps", _by_rows(y))
        case layers.Concat():
            rows = sum(_by_rows(info)["rows"] for info in layer.input_infos)
            return Work("Concat", {"inputs": kind.count, "rows": rows, "elements": y.size}, kind.count)
        case SoftmaxFamily(axis):
            return Work("Softmax of rows" if axis % x.rank == x.rank - 1 else "Softmax of columns", _by_rows(x))
        case layers.Reduce(operation) if operation is ReduceOperation.Mean:
            axes = kind.reduced_axes(x.rank)
            return Work("Mean of rows" if axes == (x.rank - 1,) else "Mean of columns", _by_rows(x), len(axes))
        case Pooling():
            return Work("Pooling", {"elements": y.size, "taps": y.size * math.prod(kind.size)})
        case layers.DepthToSpace():
            return Work("DepthToSpace", {"rows": _by_rows(y)["rows"], "elements": y.size})
        case layers.FullyConnected():
            rows = y.shape[0]
            return Work("FullyConnected" if rows > 1 else "FullyConnected of a row", _product(rows, x.size // rows, y))
        case layers.BatchMatMul():
            return _batch_matmul(layer, kind, y)
        case layers.Convolution2d() | layers.DepthwiseConvolution2d() | layers.TransposeConvolution2d():
            return _convolution(layer, kind, x, y)
        case layers.UnidirectionalSequenceLstm():
            steps = x.shape[0 if kind.time_major else 1]
            return Work(
                "SequenceLstm", {"steps": steps, "products": kind.multiply_accumulates(layer.input_infos, y)}, steps
            )
    return Work(kind.name, _by_rows(y))


def _binary(layer: Layer, y: TensorInfo) -> Work:
    kind = layer.kind
    is_quick = isinstance(kind, layers.ElementwiseBinary) and kind.operation in _QUICK_OPERATIONS
    name = "Add or Mul" if is_quick else "other binary"
    if all(info.shape == y.shape for info in layer.input_infos):
        return Work(name, {"elements": y.size} if is_quick else _by_rows(y))
    # GpuAcc loops over a fourth axis, unless an operand is a single row.
    has_single_row = any(math.prod(info.shape[:-1]) == 1 for info in layer.input_infos)
    return Work(f"{name}, broadcast", _by_rows(y), 1 if has_single_row else math.prod(y.shape[:-3]))


def _transpose(kind: layers.Transpose, x: TensorInfo) -> Work:
    if kind.axes != (*range(x.rank - 2), x.rank - 1, x.rank - 2):
        return Work("Transpose", {"rows": _by_rows(x)["rows"], "elements": x.size})
    *batch, height, width = x.shape
    matrices = math.prod(batch)
    whole_rows = height - height % TRANSPOSE_BLOCK
    amounts = {
        "matrices": matrices,
        "rows": matrices * height,
        "elements in blocks": matrices * whole_rows * (width - width % TRANSPOSE_BLOCK),
        "elements right of blocks": matrices * whole_rows * (width % TRANSPOSE_BLOCK),
        "elements below blocks": matrices * (height - whole_rows) * width,
    }
    return Work("Transpose of matrices", dict(amounts))


def _product(rows: int, depth: int, y: TensorInfo) -> dict[str, float]:
    """The amounts of a matrix product with this many rows, each of `depth` values."""
    channels = y.size // rows
    block = _FLOAT_CHANNEL_BLOCK if y.dtype.is_float else _INTEGER_CHANNEL_BLOCK
    weights = depth * ceil_div(channels, block) * block
    is_narrow = y.dtype.is_float and channels < _WIDE_PRODUCT
    return {
        "rows": rows,
        "inputs": rows * depth,
        "weights": weights,
        "products": 0 if is_narrow else rows * weights,
        "narrow products": rows * weights if is_narrow else 0,
        "elements": y.size,
    }


def _batch_matmul(layer: Layer, kind: layers.BatchMatMul, y: TensorInfo) -> Work:
    a, b = layer.input_infos
    amounts = _product(y.size // y.shape[-1], a.shape[-2 if kind.transpose_x else -1], y)
    amounts["weights"] = b.size
    amounts["matrices"] = math.prod(y.shape[:-2])
    amounts["transposes"] = kind.transpose_x + kind.transpose_y
    amounts["transposed elements"] = a.size * kind.transpose_x + b.size * kind.transpose_y
    return Work("BatchMatMul", amounts)


def _convolution(
    layer: Layer,
    kind: layers.Convolution2d | layers.DepthwiseConvolution2d | layers.TransposeConvolution2d,
    x: TensorInfo,
    y: TensorInfo,
) -> Work:
    channels = x.shape[kind.layout.channel_axis]
    pixels = y.size // y.shape[kind.layout.channel_axis]
    weights = layer.input_infos[1]
    if isinstance(kind, layers.DepthwiseConvolution2d):
        taps = math.prod(weights.shape[1:3])
        name = "Depthwise" if weights.shape[3] == channels else "Depthwise with a multiplier"
        return Work(name, {"rows": pixels, "taps": pixels * taps, "products": y.size * taps, "elements": y.size})
    kernel = kind.layout.split(weights)[1]
    amounts = _product(pixels, channels * math.prod(kernel), y)
    if isinstance(kind, layers.TransposeConvolution2d):
        return Work("TransposeConvolution", amounts | {"input elements": x.size, "upsampled": pixels * channels})
    if kernel == (1, 1) and kind.strides == (1, 1):
        return Work("Convolution of 1x1", amounts)
    amounts |= {"kernel rows": pixels * kernel[0], "taps": pixels * math.prod(kernel)}
    if max(kind.dilations) > 1:
        return Work("Convolution, dilated", amounts)
    if channels < _WINOGRAD_MIN_CHANNELS:
        return Work("Convolution of few channels", amounts)
    tile = _WINOGRAD_TILES.get((kernel[0], kernel[1]))
    if tile is None or not x.dtype.is_float or kind.strides != (1, 1):
        return Work("Convolution", amounts)
    sizes = kind.layout.split(y)[1]
    in_whole_tiles = math.prod(ceil_div(size, step) * step / size for size, step in zip(sizes, tile, strict=True))
    scaled = {name: amount * in_whole_tiles for name, amount in amounts.items()}
    return Work(f"Convolution of {min(kernel)}x{max(kernel)}", scaled)
