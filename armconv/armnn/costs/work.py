"""Finds a layer's class in the table of costs, and counts the amounts of work that its cost grows with."""

from __future__ import annotations

import math
from typing import NamedTuple

from armconv.armnn.costs.keys import Amount, Key, WorkClass, key_for
from armconv.armnn.costs.threads import TRANSPOSE_BLOCK, busiest_amounts, parts_of
from armconv.base.errors import ConversionError
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, TensorInfo
from armconv.ir.layers import ActivationFunction, BinaryOperation, ReduceOperation, ResizeMethod
from armconv.ir.layers.convolution import Convolution
from armconv.ir.layers.elementwise import Broadcasting
from armconv.ir.layers.normalization import SoftmaxFamily
from armconv.ir.layers.pooling import Pooling
from armconv.ir.layers.recurrent import LstmFamily
from armconv.ir.layers.slicing import Slicing
from armconv.ir.lowering.shaping import ceil_div

Amounts = dict[Amount, float]

_VECTOR_BYTES = 16
# A matrix product computes this many output channels at a time.
_FLOAT_CHANNEL_BLOCK = 4
_INTEGER_CHANNEL_BLOCK = 16
# With fewer output channels, a float product has another kernel.
_WIDE_PRODUCT = 12
# The windows that have Winograd's method, with their class and the tile of outputs that it computes at a time.
_WINOGRAD_WINDOWS: dict[tuple[int, ...], tuple[WorkClass, tuple[int, int]]] = {
    (3, 3): (WorkClass.WINOGRAD_3X3, (4, 4)),
    (5, 5): (WorkClass.WINOGRAD_5X5, (2, 2)),
    (1, 3): (WorkClass.WINOGRAD_1X3, (1, 6)),
    (3, 1): (WorkClass.WINOGRAD_1X3, (6, 1)),
    (1, 5): (WorkClass.WINOGRAD_1X5, (1, 4)),
    (5, 1): (WorkClass.WINOGRAD_1X5, (4, 1)),
    (1, 7): (WorkClass.WINOGRAD_1X7, (1, 2)),
    (7, 1): (WorkClass.WINOGRAD_1X7, (2, 1)),
}
_WINOGRAD_MIN_CHANNELS = 16
# The depthwise windows that have kernels of their own. The kernel for any other computes a tile of outputs at a time.
_DEPTHWISE_WINDOWS = ((3, 3), (5, 5))
_DEPTHWISE_TILE = (3, 3)
# GpuAcc convolves directly for few output channels, and for fewer than many in a large first layer.
_DIRECT_MAX_OUTPUTS = 8
_DIRECT_STEM_OUTPUTS = 64
_DIRECT_MIN_RESULTS = 16 * 8192
_SLOW_ACTIVATIONS = {
    ActivationFunction.Sigmoid: WorkClass.SIGMOID,
    ActivationFunction.SoftReLu: WorkClass.SIGMOID,
    ActivationFunction.Elu: WorkClass.SIGMOID,
    ActivationFunction.TanH: WorkClass.TANH,
}
_QUICK_OPERATIONS = (BinaryOperation.Add, BinaryOperation.Sub, BinaryOperation.Mul)
# The kinds whose cost grows only with the rows and the elements of their output.
_CLASS_BY_KIND: dict[type[Kind], WorkClass] = {
    layers.ElementwiseUnary: WorkClass.UNARY,
    layers.Floor: WorkClass.FLOOR,
    layers.Dequantize: WorkClass.DEQUANTIZE,
    layers.Cast: WorkClass.CAST,
    layers.Pad: WorkClass.PAD,
    layers.Tile: WorkClass.TILE,
    layers.ChannelShuffle: WorkClass.CHANNEL_SHUFFLE,
    layers.SpaceToDepth: WorkClass.SPACE_TO_DEPTH,
    layers.SpaceToBatchNd: WorkClass.SPACE_TO_BATCH,
    layers.BatchToSpaceNd: WorkClass.BATCH_TO_SPACE,
    layers.BatchNormalization: WorkClass.BATCH_NORMALIZATION,
    layers.InstanceNormalization: WorkClass.INSTANCE_NORMALIZATION,
    layers.L2Normalization: WorkClass.L2_NORMALIZATION,
    layers.Normalization: WorkClass.LOCAL_NORMALIZATION,
    # These move values as another kind does.
    layers.GatherNd: WorkClass.GATHER_OF_ROWS,
    layers.ReverseV2: WorkClass.STRIDED_SLICE,
    # These count as a copy of their output. No choice turns on them, and most run only on CpuRef.
    layers.DetectionPostProcess: WorkClass.SLICE,
    layers.Fill: WorkClass.SLICE,
    layers.Merge: WorkClass.SLICE,
    layers.Rank: WorkClass.SLICE,
    layers.ScatterNd: WorkClass.SLICE,
    layers.Shape: WorkClass.SLICE,
    layers.StandIn: WorkClass.SLICE,
    layers.Switch: WorkClass.SLICE,
}


class Work(NamedTuple):
    """What one layer does: its class, the type that it computes on, and its amounts of work."""

    work_class: WorkClass
    dtype: DataType
    amounts: Amounts
    # How many times GpuAcc launches the class's kernels.
    passes: int = 1
    # How many of CpuAcc's threads it can occupy. None stands for any number.
    parts: int | None = None

    @property
    def key(self) -> Key:
        return key_for(self.work_class, self.dtype)

    def busiest(self, threads: int) -> Amounts:
        """The amounts of the thread that has the most, with the layer itself."""
        return busiest_amounts(self.work_class, self.amounts, self.parts, threads)


def work_of(layer: Layer) -> Work:
    """The work of a layer that has inputs and outputs. Raises ConversionError for a kind that has no class."""
    work = _undivided_work(layer)
    return work._replace(parts=parts_of(layer, work.work_class))


def _undivided_work(layer: Layer) -> Work:
    kind = layer.kind
    x = layer.inputs[0].source.info
    y = layer.output.info
    match kind:
        case layers.Activation(function):
            return Work(_SLOW_ACTIVATIONS.get(function, WorkClass.ACTIVATION), x.dtype, {Amount.ELEMENTS: y.size})
        case Broadcasting():
            return _binary(layer, x, y)
        case layers.Reshape():
            return Work(WorkClass.RESHAPE, x.dtype, _by_rows(x))
        case layers.Transpose():
            return _transpose(kind, x)
        case layers.Gather(axis):
            work_class = WorkClass.GATHER_OF_ELEMENTS if _is_last(axis, x) else WorkClass.GATHER_OF_ROWS
            return Work(work_class, x.dtype, _by_rows(y))
        case Slicing():
            is_strided = kind.ranges(x.shape)[-1].step != 1
            return Work(WorkClass.STRIDED_SLICE if is_strided else WorkClass.SLICE, x.dtype, _by_rows(y))
        case layers.Splitter():
            return Work(WorkClass.SLICE, x.dtype, _by_rows(x), kind.output_count)
        case layers.Concat() | layers.Stack():
            work_class = WorkClass.CONCAT if isinstance(kind, layers.Concat) else WorkClass.STACK
            rows = sum(map(_row_count, layer.input_infos))
            amounts: Amounts = {Amount.INPUTS: kind.count, Amount.ROWS: rows, Amount.ELEMENTS: y.size}
            return Work(work_class, x.dtype, amounts, kind.count)
        case layers.DepthToSpace():
            return Work(WorkClass.DEPTH_TO_SPACE, x.dtype, {Amount.ROWS: _row_count(y), Amount.ELEMENTS: y.size})
        case layers.Resize():
            is_bilinear = kind.method is ResizeMethod.Bilinear
            return Work(WorkClass.BILINEAR_RESIZE if is_bilinear else WorkClass.NEAREST_RESIZE, x.dtype, _by_rows(y))
        case layers.Quantize():
            return Work(WorkClass.QUANTIZE, y.dtype, _by_rows(y))
        case SoftmaxFamily(axis):
            work_class = WorkClass.SOFTMAX_OF_ROWS if _is_last(axis, x) else WorkClass.SOFTMAX_OF_COLUMNS
            return Work(work_class, x.dtype, _by_rows(x))
        case layers.Reduce():
            return _reduction(kind, x)
        case layers.ArgMinMax():
            return Work(WorkClass.ARG_MIN_MAX, x.dtype, _by_rows(x))
        case Pooling():
            taps = y.size * math.prod(kind.size)
            return Work(WorkClass.POOLING, x.dtype, {Amount.ELEMENTS: y.size, Amount.TAPS: taps})
        case layers.FullyConnected():
            rows = y.shape[0]
            work_class = WorkClass.FULLY_CONNECTED if rows > 1 else WorkClass.FULLY_CONNECTED_OF_A_ROW
            return Work(work_class, x.dtype, _product(rows, x.size // rows, y))
        case layers.BatchMatMul():
            return _batch_matmul(layer, kind, y)
        case Convolution():
            return _convolution(layer, kind, x, y)
        case LstmFamily() | layers.QuantizedLstm():
            return _lstm(layer, x, y)
    for base, work_class in _CLASS_BY_KIND.items():
        if isinstance(kind, base):
            # A Dequantize loops over vectors of its input's type.
            return Work(work_class, x.dtype, _by_rows(x if base is layers.Dequantize else y))
    raise ConversionError(f"{layer}: its kind has no class in the table of costs")


def _is_last(axis: int, info: TensorInfo) -> bool:
    return axis % info.rank == info.rank - 1


def _row_count(info: TensorInfo) -> int:
    return math.prod(info.shape[:-1])


def _by_rows(info: TensorInfo) -> Amounts:
    """The amounts of a kernel that loops over the rows, and takes what does not fill a vector one by one."""
    rows = _row_count(info)
    lanes = _VECTOR_BYTES // info.dtype.numpy.itemsize
    return {Amount.ROWS: rows, Amount.ELEMENTS: info.size, Amount.LEFTOVERS: rows * (info.size // rows % lanes)}


def _binary(layer: Layer, x: TensorInfo, y: TensorInfo) -> Work:
    kind = layer.kind
    is_quick = isinstance(kind, layers.ElementwiseBinary) and kind.operation in _QUICK_OPERATIONS
    if all(info.shape == y.shape for info in layer.input_infos):
        if is_quick:
            return Work(WorkClass.ADD_OR_MUL, x.dtype, {Amount.ELEMENTS: y.size})
        return Work(WorkClass.OTHER_BINARY, x.dtype, _by_rows(y))
    work_class = WorkClass.BROADCAST_ADD_OR_MUL if is_quick else WorkClass.BROADCAST_OTHER_BINARY
    # GpuAcc loops over a fourth axis, unless an operand is a single row.
    has_single_row = any(_row_count(info) == 1 for info in layer.input_infos)
    return Work(work_class, x.dtype, _by_rows(y), 1 if has_single_row else math.prod(y.shape[:-3]))


def _transpose(kind: layers.Transpose, x: TensorInfo) -> Work:
    if kind.axes == (1, 2, 0):
        planes, lines, width = x.shape
        lanes = _VECTOR_BYTES // x.dtype.numpy.itemsize
        return Work(WorkClass.TRANSPOSE_OF_PLANES, x.dtype, _in_blocks(lines, planes, width, lanes))
    if kind.axes == (*range(x.rank - 2), x.rank - 1, x.rank - 2):
        *batch, height, width = x.shape
        amounts = _in_blocks(math.prod(batch), height, width, TRANSPOSE_BLOCK)
        return Work(WorkClass.TRANSPOSE_OF_MATRICES, x.dtype, amounts)
    return Work(WorkClass.TRANSPOSE, x.dtype, {Amount.ROWS: _row_count(x), Amount.ELEMENTS: x.size})


def _in_blocks(matrices: int, height: int, width: int, block: int) -> Amounts:
    """The amounts of a kernel that transposes matrices in square blocks, and what is left of them one by one."""
    whole_rows = height - height % block
    return {
        Amount.MATRICES: matrices,
        Amount.ROWS: matrices * height,
        Amount.ELEMENTS_IN_BLOCKS: matrices * whole_rows * (width - width % block),
        Amount.ELEMENTS_RIGHT_OF_BLOCKS: matrices * whole_rows * (width % block),
        Amount.ELEMENTS_BELOW_BLOCKS: matrices * (height - whole_rows) * width,
        # For a library that has no kernel for matrices.
        Amount.ELEMENTS: matrices * height * width,
    }


def _reduction(kind: layers.Reduce, x: TensorInfo) -> Work:
    axes = kind.reduced_axes(x.rank)
    is_of_rows = axes == (x.rank - 1,)
    if kind.operation is ReduceOperation.Mean:
        work_class = WorkClass.MEAN_OF_ROWS if is_of_rows else WorkClass.MEAN_OF_COLUMNS
    else:
        work_class = WorkClass.REDUCTION_OF_ROWS if is_of_rows else WorkClass.REDUCTION_OF_COLUMNS
    return Work(work_class, x.dtype, _by_rows(x), len(axes))


def _product(rows: int, depth: int, y: TensorInfo) -> Amounts:
    """The amounts of a matrix product with this many rows, each of `depth` values."""
    channels = y.size // rows
    block = _FLOAT_CHANNEL_BLOCK if y.dtype.is_float else _INTEGER_CHANNEL_BLOCK
    weights = depth * ceil_div(channels, block) * block
    is_narrow = y.dtype.is_float and channels < _WIDE_PRODUCT
    return {
        Amount.ROWS: rows,
        Amount.INPUTS: rows * depth,
        Amount.WEIGHTS: weights,
        Amount.PRODUCTS: 0 if is_narrow else rows * weights,
        Amount.NARROW_PRODUCTS: rows * weights if is_narrow else 0,
        Amount.ELEMENTS: y.size,
    }


def _batch_matmul(layer: Layer, kind: layers.BatchMatMul, y: TensorInfo) -> Work:
    a, b = layer.input_infos
    amounts = _product(_row_count(y), a.shape[-2 if kind.transpose_x else -1], y)
    amounts[Amount.WEIGHTS] = b.size
    amounts[Amount.SUMMED_WEIGHTS] = b.size if a.quantization.offset else 0
    amounts[Amount.MATRICES] = math.prod(y.shape[:-2])
    amounts[Amount.TRANSPOSES] = kind.transpose_x + kind.transpose_y
    amounts[Amount.TRANSPOSED_ELEMENTS] = a.size * kind.transpose_x + b.size * kind.transpose_y
    return Work(WorkClass.BATCH_MATMUL, a.dtype, amounts)


def _convolution(layer: Layer, kind: Convolution, x: TensorInfo, y: TensorInfo) -> Work:
    channels = x.shape[kind.layout.channel_axis]
    pixels = y.size // y.shape[kind.layout.channel_axis]
    weights = layer.input_infos[1]
    if isinstance(kind, layers.Convolution3d):
        products = kind.multiply_accumulates(layer.input_infos, y)
        return Work(WorkClass.CONVOLUTION_3D, x.dtype, {Amount.ELEMENTS: y.size, Amount.PRODUCTS: products})
    if isinstance(kind, layers.DepthwiseConvolution2d):
        return _depthwise(kind, x, weights, y)
    kernel = kind.layout.split(weights)[1]
    amounts = _product(pixels, channels * math.prod(kernel), y)
    if isinstance(kind, layers.TransposeConvolution2d):
        amounts |= {Amount.INPUT_ELEMENTS: x.size, Amount.UPSAMPLED: pixels * channels}
        return Work(WorkClass.TRANSPOSE_CONVOLUTION, x.dtype, amounts)
    if kernel == (1, 1) and kind.strides == (1, 1):
        return Work(WorkClass.CONVOLUTION_1X1, x.dtype, amounts)
    amounts |= {Amount.WINDOW_LINES: pixels * kernel[0], Amount.TAPS: pixels * math.prod(kernel)}
    if max(kind.dilations) > 1:
        return Work(WorkClass.DILATED_CONVOLUTION, x.dtype, amounts)
    if channels < _WINOGRAD_MIN_CHANNELS:
        return Work(WorkClass.CONVOLUTION_OF_FEW_CHANNELS, x.dtype, amounts)
    if not winograd_tile(layer):
        return Work(WorkClass.CONVOLUTION, x.dtype, amounts)
    work_class, tile = _WINOGRAD_WINDOWS[kernel]
    return Work(work_class, x.dtype, _in_whole_tiles(amounts, kind.layout.split(y)[1], tile))


def _depthwise(kind: layers.DepthwiseConvolution2d, x: TensorInfo, weights: TensorInfo, y: TensorInfo) -> Work:
    window = weights.shape[1:3]
    batch, sizes, outputs = kind.layout.split(y)
    pixels = batch * math.prod(sizes)
    amounts: Amounts = {
        Amount.ROWS: pixels,
        Amount.TAPS: pixels * math.prod(window),
        Amount.PRODUCTS: y.size * math.prod(window),
        Amount.ELEMENTS: y.size,
    }
    if outputs != x.shape[kind.layout.channel_axis]:
        return Work(WorkClass.DEPTHWISE_WITH_MULTIPLIER, x.dtype, amounts)
    if window in _DEPTHWISE_WINDOWS:
        return Work(WorkClass.DEPTHWISE, x.dtype, amounts)
    return Work(WorkClass.DEPTHWISE_OF_ANY_WINDOW, x.dtype, _in_whole_tiles(amounts, sizes, _DEPTHWISE_TILE))


def _in_whole_tiles(amounts: Amounts, sizes: tuple[int, ...], tile: tuple[int, int]) -> Amounts:
    """The amounts for a kernel that computes whole tiles, even at the edges of a picture of these sizes."""
    factor = math.prod(ceil_div(size, side) * side / size for size, side in zip(sizes, tile, strict=True))
    return {name: amount * factor for name, amount in amounts.items()}


def winograd_tile(layer: Layer) -> tuple[int, int] | None:
    """The tile of outputs that CpuAcc computes at a time, if it takes Winograd's method for this convolution."""
    kind = layer.kind
    assert isinstance(kind, Convolution)
    _, kernel, channels = kind.layout.split(layer.input_infos[1])
    is_plain = layer.input_infos[0].dtype.is_float and kind.strides == kind.dilations == (1, 1)
    if not is_plain or kernel not in _WINOGRAD_WINDOWS or channels < _WINOGRAD_MIN_CHANNELS:
        return None
    return _WINOGRAD_WINDOWS[kernel][1]


def is_direct_on_gpu(layer: Layer) -> bool:
    """Whether it is a convolution that a recent Mali runs as one kernel, straight from its input and its weights."""
    kind = layer.kind
    if not isinstance(kind, layers.Convolution2d) or kind.layout.channels_first or max(kind.dilations) > 1:
        return False
    y = layer.output.info
    outputs, _, channels = kind.layout.split(layer.input_infos[1])
    if not y.dtype.is_float:
        return False
    is_large = math.prod(y.shape[1:]) >= _DIRECT_MIN_RESULTS
    is_stem = channels < _WINOGRAD_MIN_CHANNELS and kind.strides != (1, 1) and outputs < _DIRECT_STEM_OUTPUTS
    return outputs <= _DIRECT_MAX_OUTPUTS or (is_large and is_stem)


def _lstm(layer: Layer, x: TensorInfo, y: TensorInfo) -> Work:
    kind = layer.kind
    time_steps = x.shape[0 if kind.time_major else 1] if isinstance(kind, layers.UnidirectionalSequenceLstm) else 1
    products = kind.multiply_accumulates(layer.input_infos, y)
    return Work(WorkClass.LSTM, x.dtype, {Amount.TIME_STEPS: time_steps, Amount.PRODUCTS: products}, time_steps)
