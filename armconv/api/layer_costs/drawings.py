"""Draws layers of every class of work, in seeded sizes."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Iterable

import numpy as np

from armconv.armnn.constraints.registry import violations
from armconv.armnn.costs.keys import Key
from armconv.armnn.costs.work import work_of
from armconv.base.errors import ConversionError
from armconv.base.targets import Platform, Target
from armconv.ir import layers
from armconv.ir.graph import DataType, Kind, Layer, Network, Quantization, TensorInfo
from armconv.ir.layers import ActivationFunction, ArgMinMaxFunction, PoolingAlgorithm, ReduceOperation, ResizeMethod
from armconv.ir.lowering import Builder, Tensor, arithmetic, reduction, shaping
from armconv.ir.runtime.cost import multiply_accumulates

DRAWS = 14
# CpuRef is far slower than CpuAcc, and has one kernel for all sizes.
_MOST_PRODUCTS_ON_CPU_REF = 1_000_000
ENCODINGS = {
    DataType.Float32: Quantization(),
    DataType.QAsymmS8: Quantization(0.1, 3),
    DataType.QAsymmU8: Quantization(0.1, 131),
}
CHANNELS = (1, 2, 3, 4, 8, 12, 16, 24, 32, 50, 64, 128)


class Drawing:
    """Draws the tensors and the weights of one layer."""

    def __init__(self, builder: Builder, dtype: DataType, seed: str) -> None:
        self.builder = builder
        self.dtype = dtype
        self.choice = random.Random(seed).choice

    def input(self, *shape: int, encoding: Quantization | None = None) -> Tensor:
        """Behind a copy, so that Optimize neither moves nor fuses the layer."""
        position = len(self.builder.network.inputs)
        info = TensorInfo(shape, self.dtype, encoding or ENCODINGS[self.dtype])
        x = self.builder.input(f"x{position}", info, position)
        # The Compute Library slices no more than four axes.
        return self.builder.place(layers.Slice((0,) * len(shape), shape), x)[0] if len(shape) <= 4 else x

    def matrix(self) -> Tensor:
        return self.input(self.choice((1, 3, 16, 100, 500)), self.choice((*CHANNELS, 300)))

    def image(self, channels: int | None = None) -> Tensor:
        return self.input(1, self.choice((6, 12, 20)), self.choice((8, 16, 30)), channels or self.choice(CHANNELS))

    def weights(self, *shape: int) -> Tensor:
        encoding = Quantization(0.01, ENCODINGS[self.dtype].offset * (self.dtype is DataType.QAsymmU8))
        info = TensorInfo(shape, self.dtype, encoding if self.dtype.is_quantized else Quantization())
        return self.builder.constant(np.ones(shape), info)


def binary(draw: Drawing, kind: Kind, broadcast: bool) -> Tensor:
    x = draw.matrix()
    return x.apply(kind, draw.input(*draw.choice([(1, x.shape[1]), (x.shape[0], 1)]) if broadcast else x.shape))


def gather(draw: Drawing, axis: int) -> Tensor:
    x = draw.matrix()
    return x.apply(layers.Gather(axis), x.builder.constant(np.arange(x.shape[axis], dtype=np.int32)))


def convolution(
    draw: Drawing, kernel: tuple[int, int], strides: tuple[int, int], channels: int | None = None
) -> Tensor:
    x = draw.image(channels)
    pads = tuple(((size - 1) // 2, size // 2) for size in kernel)
    return x.apply(
        layers.Convolution2d(False, strides, pads), draw.weights(draw.choice(CHANNELS[1:-1]), *kernel, x.shape[3])
    )


def sequence_convolution(draw: Drawing, size: int, dilation: int = 1) -> Tensor:
    channels = draw.choice((16, 32, 64, 128))
    x = draw.input(1, 1, draw.choice((32, 100, 250)), channels)
    reach = size // 2 * dilation
    kind = layers.Convolution2d(False, pads=((0, 0), (reach, reach)), dilations=(1, dilation))
    return x.apply(kind, draw.weights(draw.choice((channels, channels, 32)), 1, size, channels))


def depthwise(draw: Drawing, multiplier: int) -> Tensor:
    x = draw.image(1 if multiplier > 1 else None)
    # With a multiplier, only a few windows have kernels of their own. The others are measured.
    size = draw.choice((3, 3, 5) if multiplier == 1 else (2, 4, 6))
    return x.apply(layers.DepthwiseConvolution2d(), draw.weights(1, size, size, x.shape[3] * multiplier))


def depthwise_of_any_window(draw: Drawing) -> Tensor:
    window = draw.choice([(1, 1), (1, 1), (2, 2), (7, 7), (1, 3), (1, 9), (3, 1), (15, 1)])
    height, width = (draw.choice((7, 12, 20) if taps > 1 else (1, 1, 14, 50)) for taps in window)
    x = draw.input(1, height, width, draw.choice((8, 16, 32, 64, 96)))
    pads = tuple(((taps - 1) // 2, taps // 2) for taps in window)
    return x.apply(layers.DepthwiseConvolution2d(pads=pads), draw.weights(1, *window, x.shape[3]))


def large_product(draw: Drawing, kind: Kind) -> Tensor:
    """A product of a transformer's size, which has other kernels than a small one."""
    rows, depth, columns = draw.choice((4, 16, 32, 64)), draw.choice((256, 384, 768)), draw.choice((256, 384))
    if isinstance(kind, layers.Convolution2d):
        return draw.input(1, 1, rows, depth).apply(kind, draw.weights(columns, 1, 1, depth))
    shape = (depth, columns) if isinstance(kind, layers.BatchMatMul) else (columns, depth)
    return draw.input(rows, depth).apply(kind, draw.weights(*shape))


def matmul_without_zero_point(draw: Drawing) -> Tensor:
    encoding = Quantization(0.1) if draw.dtype.is_quantized else None
    x = draw.input(draw.choice((1, 4, 16)), draw.choice((256, 768)), encoding=encoding)
    return x.apply(layers.BatchMatMul(), draw.weights(x.shape[1], draw.choice((256, 384))))


def transposed_convolution(draw: Drawing) -> Tensor:
    x = draw.input(1, draw.choice((2, 8)), draw.choice((8, 16)), draw.choice(CHANNELS[:-1]))
    size = draw.choice((2, 3, 4))
    weights = draw.weights(draw.choice(CHANNELS[:-3]), size, size, x.shape[3])
    return x.apply(layers.TransposeConvolution2d(False, (2, 2)), weights)


def fully_connected(draw: Drawing, rows: int) -> Tensor:
    sizes = (*CHANNELS, 300) if rows > 1 else (4, 16, 50, 128, 300, 512)
    x = draw.input(rows, draw.choice(sizes))
    return x.apply(layers.FullyConnected(False, True), draw.weights(draw.choice(sizes), x.shape[1]))


def pointwise(draw: Drawing) -> Tensor:
    x = draw.input(1, 1, draw.choice((1, 5, 64, 300, 1000)), draw.choice((*CHANNELS, 300)))
    return x.apply(layers.Convolution2d(), draw.weights(draw.choice(CHANNELS), 1, 1, x.shape[3]))


def batch_matmul(draw: Drawing) -> Tensor:
    matrices, rows, depth, columns = draw.choice((1, 4, 12)), *(draw.choice((8, 16, 32, 64)) for _ in range(3))
    transposed = draw.choice((False, True))
    second = draw.input(matrices, *((columns, depth) if transposed else (depth, columns)))
    return draw.input(matrices, rows, depth).apply(layers.BatchMatMul(transpose_y=transposed), second)


def sequence_lstm(draw: Drawing) -> Tensor:
    kind = layers.UnidirectionalSequenceLstm(time_major=True)
    features, units = draw.choice((8, 64)), draw.choice((8, 32, 96))
    shapes = {"input": (units, features), "recurrent": (units, units)}
    parameters = [draw.weights(*shapes.get(name.partition("_to_")[0], (units,))) for name in kind.parameter_names]
    x = draw.input(draw.choice((2, 5, 9)), 1, features)
    return draw.builder.place(kind, x, draw.input(1, units), draw.input(1, units), *parameters)[-1]


def global_average(draw: Drawing) -> Tensor:
    x = draw.image()
    return x.apply(layers.Pooling2d(PoolingAlgorithm.Average, draw.choice([x.shape[1:3], (2, 2), (3, 3)])))


def in_unit_range(y: Tensor, low: int = 0) -> Tensor:
    """Quantize the result from `low` to 1, as the Compute Library demands of a Sigmoid, a TanH and a Softmax."""
    if y.dtype.is_quantized:
        lowest = int(np.iinfo(y.dtype.numpy).min)
        y.slot.info = y.info.with_type(y.dtype, Quantization((1 - low) / 256, lowest - 128 * low))
    return y


def quantize(draw: Drawing) -> Tensor:
    x = Drawing(draw.builder, DataType.Float32, str(draw.choice(range(1000)))).matrix()
    dtype = draw.dtype if draw.dtype.is_quantized else DataType.QAsymmS8
    return arithmetic.quantize(x, dtype, ENCODINGS[dtype])


def cast(draw: Drawing) -> Tensor:
    x = draw.matrix()
    dtype = DataType.Signed32 if draw.dtype.is_float else DataType.Float32
    return x.apply(layers.Cast(), output=TensorInfo(x.shape, dtype))


def resize(draw: Drawing, method: ResizeMethod) -> Tensor:
    x = draw.image()
    return x.apply(layers.Resize((2 * x.shape[1], 2 * x.shape[2]), method, half_pixel_centers=True))


def reduce(draw: Drawing, axis: int) -> Tensor:
    operation = draw.choice((ReduceOperation.Sum, ReduceOperation.Max))
    x = draw.input(draw.choice((3, 16, 100, 500)), draw.choice(CHANNELS[1:]))
    return x.apply(layers.Reduce(operation, (axis,), True))


def stack(draw: Drawing) -> Tensor:
    x = draw.matrix()
    count = draw.choice((2, 3, 6))
    return x.apply(layers.Stack(draw.choice((0, 1)), count), *[x] * (count - 1))


def batch_normalization(draw: Drawing) -> Tensor:
    x = draw.image()
    return x.apply(layers.BatchNormalization(), *(draw.weights(x.shape[3]) for _ in range(4)))


def convolution_3d(draw: Drawing) -> Tensor:
    x = draw.input(1, draw.choice((4, 6)), 6, draw.choice((6, 10)), draw.choice(CHANNELS[:-3]))
    size = draw.choice((2, 3))
    return x.apply(layers.Convolution3d(), draw.weights(size, size, size, x.shape[4], draw.choice(CHANNELS[:-3])))


# A recipe's place in this list seeds its sizes, so a new one goes at the end.
RECIPES: list[Callable[[Drawing], Tensor]] = [
    lambda d: arithmetic.activation(d.matrix(), d.choice([ActivationFunction.ReLu, ActivationFunction.HardSwish])),
    lambda d: in_unit_range(arithmetic.sigmoid(d.matrix())),
    lambda d: in_unit_range(arithmetic.tanh(d.matrix()), low=-1),
    *(lambda d, b=b: binary(d, d.choice([layers.Addition(), layers.Multiplication()]), b) for b in (False, True, True)),
    *(lambda d, b=b: binary(d, d.choice([layers.Maximum(), layers.Prelu()]), b) for b in (False, True, True)),
    lambda d: d.matrix().reshape([-1]),
    lambda d: d.image().transpose(d.choice([(0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1)])),
    lambda d: d.input(d.choice(CHANNELS[1:]), d.choice((3, 64, 1000))).transpose([1, 0]),
    lambda d: d.input(d.choice((3, 64, 1000)), d.choice(CHANNELS[1:])).transpose([1, 0]),
    lambda d: d.input(d.choice((2, 50)), d.choice(CHANNELS[1:]), d.choice(CHANNELS[1:])).transpose([0, 2, 1]),
    lambda d: gather(d, 0),
    lambda d: gather(d, 1),
    lambda d: shaping.along(d.input(d.choice((1, 16, 500)), 200), 1, slice(d.choice(CHANNELS))),
    lambda d: shaping.along(d.input(d.choice((1, 16, 500)), 300), 1, slice(0, 2 + d.choice(CHANNELS), 2)),
    lambda d: shaping.pad(d.matrix(), d.choice([[(0, 0), (0, 4)], [(1, 1), (0, 0)], [(0, 0), (1, 1)]])),
    lambda d: shaping.concat([d.matrix()] * d.choice((2, 3, 6)), d.choice((0, 1))),
    lambda d: in_unit_range(reduction.softmax(d.input(d.choice((1, 16, 500)), d.choice(CHANNELS[1:])))),
    lambda d: in_unit_range(reduction.softmax(d.input(d.choice((2, 3, 20)), d.choice((20, 100, 1000))), 0)),
    lambda d: d.matrix().apply(layers.Mean((1,), True)),
    lambda d: d.image().apply(layers.Mean((1, 2), True)),
    global_average,
    lambda d: d.image(4 * d.choice(CHANNELS[:-3])).apply(layers.DepthToSpace(2)),
    lambda d: d.image(2 * d.choice(CHANNELS[1:-3])).apply(layers.ChannelShuffle(2, 3)),
    lambda d: fully_connected(d, 1),
    lambda d: fully_connected(d, 1),
    lambda d: fully_connected(d, d.choice((5, 64, 300))),
    pointwise,
    pointwise,
    batch_matmul,
    lambda d: convolution(d, (5, 5), (1, 1), d.choice((16, 24))),
    *(lambda d, k=k: convolution(d, (1, k), (1, 1), d.choice((16, 32, 64, 128))) for k in (3, 5, 7)),
    lambda d: convolution(d, d.choice([(4, 1), (1, 11), (2, 2)]), (1, 1), d.choice((16, 32, 64))),
    lambda d: convolution(d, (3, 3), (1, 1), d.choice((16, 32, 64))),
    *(
        lambda d: convolution(
            d, d.choice([(3, 3), (3, 2), (5, 5), (5, 2), (1, 7)]), (2, d.choice((1, 2))), d.choice(CHANNELS[:-1])
        )
        for _ in range(3)
    ),
    lambda d: convolution(d, d.choice([(3, 3), (3, 2), (5, 5)]), (d.choice((1, 2)), 1), d.choice(CHANNELS[:6])),
    *(lambda d, k=k: sequence_convolution(d, k) for k in (3, 5, 7, 11)),
    lambda d: sequence_convolution(d, d.choice((3, 7)), d.choice((2, 3, 5))),
    lambda d: arithmetic.rsqrt(d.matrix()),
    lambda d: depthwise(d, 1),
    lambda d: depthwise(d, d.choice((4, 16, 64))),
    transposed_convolution,
    sequence_lstm,
    quantize,
    lambda d: arithmetic.dequantize(d.matrix()),
    cast,
    lambda d: resize(d, ResizeMethod.NearestNeighbor),
    lambda d: resize(d, ResizeMethod.Bilinear),
    lambda d: d.matrix().apply(layers.Floor()),
    lambda d: reduce(d, 0),
    lambda d: reduce(d, 1),
    lambda d: d.matrix().apply(layers.ArgMinMax(ArgMinMaxFunction.Max, 1)),
    stack,
    lambda d: d.matrix().apply(layers.Tile(d.choice([(2, 1), (1, 2), (1, 4)]))),
    lambda d: d.image().apply(layers.SpaceToDepth(2)),
    lambda d: d.image().apply(layers.SpaceToBatchNd((2, 2))),
    lambda d: d.input(4, d.choice((3, 6)), d.choice((4, 15)), d.choice(CHANNELS)).apply(layers.BatchToSpaceNd((2, 2))),
    batch_normalization,
    lambda d: d.image().apply(layers.InstanceNormalization()),
    lambda d: d.image().apply(layers.L2Normalization()),
    lambda d: d.image().apply(layers.Normalization(5)),
    convolution_3d,
    depthwise_of_any_window,
    depthwise_of_any_window,
    lambda d: large_product(d, layers.FullyConnected(False, True)),
    lambda d: large_product(d, layers.Convolution2d()),
    lambda d: large_product(d, layers.BatchMatMul()),
    lambda d: d.input(d.choice((3, 64, 1000)), d.choice((1, 4)), d.choice(CHANNELS[1:])).transpose([1, 2, 0]),
    lambda d: d.input(d.choice(CHANNELS[1:]), d.choice((1, 4)), d.choice((64, 250))).transpose([1, 2, 0]),
    matmul_without_zero_point,
]


def draw_layers(
    recipes: Iterable[int], dtype: DataType, keys: Collection[Key], platform: Platform
) -> tuple[Network, list[Layer]]:
    """A network of what these `RECIPES` draw, and its drawn layers: those with these keys that the platform runs."""
    builder = Builder()
    network = builder.network
    drawn: list[Layer] = []
    for number in recipes:
        for repeat in range(DRAWS):
            try:
                y = RECIPES[number](Drawing(builder, dtype, f"{number} {repeat}"))
            except ConversionError:
                continue
            if work_of(y.layer).key in keys and all(_runs(layer, platform) for layer in (y.layer, *y.layer.producers)):
                y.layer.name = f"layer {number} {repeat}"
                network.add_output(f"y{len(drawn)}", y.slot, len(drawn))
                drawn.append(y.layer)
    network.remove_unread()
    for layer in network.inputs:
        if not layer.consumers:
            network.remove(layer)
    return network, drawn


def _runs(layer: Layer, platform: Platform) -> bool:
    if platform.backend == "CpuRef" and multiply_accumulates(layer) > _MOST_PRODUCTS_ON_CPU_REF:
        return False
    is_known = Target(platform.oldest).has(type(layer.kind))
    return is_known and not any(violation.is_unsupported for violation in violations(layer, platform))
