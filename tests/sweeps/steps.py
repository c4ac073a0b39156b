"""One step for each kind of layer that armconv writes. A step takes a `Numbers` and a tensor of rank 2 to 4."""

import numpy as np

from armconv import DataType, Quantization, layers
from armconv.ir.layers.rules import replace_at
from armconv.ir.lowering import arithmetic, convolution, logic, matrices, pooling, reduction, shaping
from armconv.layers import ArgMinMaxFunction, ComparisonOperation, DataLayout, PoolingAlgorithm, ReduceOperation

SAME = ((1, 1), (1, 1))


def on_image(step):
    """A tensor of a lower rank goes through the step as an image, between two Reshapes."""

    def reshaped(numbers, x):
        if x.rank == 4:
            return step(numbers, x)
        result = step(numbers, x.reshape([x.shape[0], *[1] * (4 - x.rank), *x.shape[1:]]))
        return result.reshape([result.shape[0], -1, result.shape[-1]] if x.rank == 3 else [result.shape[0], -1])

    return reshaped


def convolve(numbers, x, size, function=convolution.convolve, depthwise=False, channels_first=False):
    channels = x.shape[1 if channels_first else -1]
    kernel = [size] * (x.rank - 2)
    inputs = 1 if depthwise else channels
    shape = [channels, inputs, *kernel] if channels_first else [channels, *kernel, inputs]
    filters = numbers.weights(shape, np.prod(shape[1:]) ** -0.5)
    bias = x.constant_like(numbers.random.uniform(-1, 1, channels))
    return function(x, filters, bias, pads=[(size // 2, size // 2)] * len(kernel), channels_first=channels_first)


def on_volume(step):
    return on_image(lambda numbers, x: step(numbers, shaping.unsqueeze(x, [1])).reshape(x.shape))


def batch_normalization(numbers, x):
    statistics = [x.constant_like(numbers.random.uniform(0.8, 1.2, x.shape[-1])) for _ in range(4)]
    return x.apply(layers.BatchNormalization(), *statistics)


def is_above(numbers, x):
    return logic.compare(x, ComparisonOperation.Greater, numbers.input(x.shape))


def sequence_lstm(numbers, x):
    kind = layers.UnidirectionalSequenceLstm()
    width = x.shape[-1]
    sequence = x.reshape([x.shape[0], -1, width])
    shapes = [(width, width) if "_to_" in name else (width,) for name in kind.parameter_names]
    parameters = [x.constant_like(numbers.random.uniform(-0.5, 0.5, shape)) for shape in shapes]
    states = [x.constant_like(np.zeros((x.shape[0], width))) for _ in range(2)]
    return x.builder.add_multiple(kind, sequence, *states, *parameters)[2].reshape(x.shape)


def padded_to_even(x):
    return shaping.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)])


def repeated_to(x, axis, multiple):
    """x with a multiple of so many elements along the axis."""
    return x if x.shape[axis] % multiple == 0 else shaping.tile(x, replace_at((1,) * x.rank, axis, multiple))


STEPS = {
    "Input": lambda numbers, x: x,
    "ReLu": lambda numbers, x: arithmetic.relu(x),
    "BoundedReLu": lambda numbers, x: arithmetic.clip(x, -0.5, 1),
    "TanH": lambda numbers, x: arithmetic.tanh(x),
    "Linear": lambda numbers, x: arithmetic.linear(x, 0.5, 0.25),
    "Sin": lambda numbers, x: arithmetic.sin(x),
    "Add": lambda numbers, x: x + numbers.input(x.shape),
    "AddConstant": lambda numbers, x: x + numbers.weights(x.shape[-1:]),
    "Sub": lambda numbers, x: numbers.input(replace_at(x.shape, x.rank - 1, 1)) - x,
    "Mul": lambda numbers, x: x * numbers.weights(x.shape[-1:]),
    "Div": lambda numbers, x: x / numbers.random.uniform(1, 2, x.shape[-1:]),
    "Maximum": lambda numbers, x: arithmetic.maximum(x, numbers.input(x.shape)),
    "SqDiff": lambda numbers, x: arithmetic.squared_difference(arithmetic.clip(x, -0.5, 0.5), 0.25),
    "Prelu": lambda numbers, x: arithmetic.prelu(x, numbers.weights(x.shape[-1:])),
    "Floor": lambda numbers, x: arithmetic.floor(x),
    "Comparison": lambda numbers, x: arithmetic.to_float(is_above(numbers, x)),
    "LogicalBinary": lambda numbers, x: arithmetic.to_float(
        logic.logical_or(is_above(numbers, x), logic.logical_not(is_above(numbers, x)))
    ),
    "Cast": lambda numbers, x: arithmetic.to_float(arithmetic.cast(x, DataType.Signed32)),
    "Quantize": lambda numbers, x: arithmetic.dequantize(
        arithmetic.quantize(x, DataType.QAsymmU8, Quantization(0.0437, 128))
    ),
    "Convolution2d": on_image(lambda numbers, x: convolve(numbers, x, 3)),
    "Pointwise": on_image(lambda numbers, x: convolve(numbers, x, 1)),
    "Convolution2dNchw": on_image(lambda numbers, x: convolve(numbers, x, 3, channels_first=True)),
    "Depthwise": on_image(lambda numbers, x: convolve(numbers, x, 3, depthwise=True)),
    "TransposeConvolution2d": on_image(lambda numbers, x: convolve(numbers, x, 3, convolution.convolve_transposed)),
    "Convolution3d": on_volume(lambda numbers, x: convolve(numbers, x, 3)),
    "MaxPooling": on_image(lambda numbers, x: pooling.pool(x, PoolingAlgorithm.Max, [3, 3], pads=SAME)),
    "AveragePooling": on_image(lambda numbers, x: pooling.pool(x, PoolingAlgorithm.Average, [3, 3], pads=SAME)),
    "Pooling3d": on_volume(lambda numbers, x: pooling.pool(x, PoolingAlgorithm.Max, [3] * 3, pads=[(1, 1)] * 3)),
    "FullyConnected": lambda numbers, x: matrices.fully_connected(
        x, numbers.weights([x.shape[-1]] * 2, x.shape[-1] ** -0.5)
    ),
    "BatchMatMul": lambda numbers, x: matrices.matmul(
        x, numbers.input([*x.shape[:-2], x.shape[-1], x.shape[-1]], gain=1 / x.shape[-1])
    ),
    "Softmax": lambda numbers, x: reduction.softmax(x),
    "LogSoftmax": lambda numbers, x: reduction.log_softmax(x),
    "L2Normalization": on_image(lambda numbers, x: x.apply(layers.L2Normalization(eps=1))),
    "InstanceNormalization": on_image(
        lambda numbers, x: x.apply(layers.InstanceNormalization(eps=1, layout=DataLayout.NCHW))
    ),
    "Normalization": on_image(lambda numbers, x: x.apply(layers.Normalization(3, alpha=0.1))),
    "BatchNormalization": on_image(batch_normalization),
    "Reduce": lambda numbers, x: reduction.reduce(x, ReduceOperation.Max, [-1], keep_dims=True),
    "Mean": lambda numbers, x: reduction.mean(x, range(1, max(x.rank - 1, 2))),
    "ArgMinMax": lambda numbers, x: arithmetic.to_float(reduction.arg_extreme(x, ArgMinMaxFunction.Max, -1, True)),
    "Transpose": lambda numbers, x: x.move_axis(-1, -2),
    "Reshape": lambda numbers, x: x.reshape([*x.shape[:-2], x.shape[-1], x.shape[-2]]),
    "Pad": lambda numbers, x: shaping.pad(x, [(0, 0), *SAME, (0, 0)] if x.rank == 4 else [(1, 0)] * x.rank),
    "Concat": lambda numbers, x: shaping.concat([x, numbers.rounded(arithmetic.relu(numbers.input(x.shape)))], 0),
    "ConcatChannels": lambda numbers, x: shaping.concat([numbers.input(x.shape), x], -1),
    "Slice": lambda numbers, x: shaping.along(x, -1, slice(-3, None)),
    "StridedSlice": lambda numbers, x: shaping.flip(x, [-1]),
    "Gather": lambda numbers, x: x.apply(
        layers.Gather(x.rank - 1), x.builder.constant(np.int32([0, x.shape[-1] - 1, 0]))
    ),
    "Tile": lambda numbers, x: shaping.tile(x, replace_at((1,) * x.rank, x.rank - 1, 2)),
    "Resize": on_image(
        lambda numbers, x: x.apply(layers.Resize((x.shape[1], 2 * x.shape[2]), layers.ResizeMethod.Bilinear))
    ),
    "DepthToSpace": on_image(lambda numbers, x: repeated_to(x, 3, 4).apply(layers.DepthToSpace(2))),
    "SpaceToDepth": on_image(lambda numbers, x: padded_to_even(x).apply(layers.SpaceToDepth(2))),
    "SpaceToBatchNd": on_image(lambda numbers, x: padded_to_even(x).apply(layers.SpaceToBatchNd((1, 2)))),
    "BatchToSpaceNd": on_image(lambda numbers, x: repeated_to(x, 0, 2).apply(layers.BatchToSpaceNd((1, 2)))),
    "ChannelShuffle": on_image(lambda numbers, x: repeated_to(x, 3, 4).apply(layers.ChannelShuffle(2, 3))),
    "SequenceLstm": sequence_lstm,
    # CpuAcc leaves these casts to CpuRef, so that copies between the backends come round them.
    "Fallback": lambda numbers, x: arithmetic.to_float(arithmetic.cast(x, DataType.Float16)),
}
DISCONTINUOUS = {"Floor", "Comparison", "LogicalBinary", "Cast", "ArgMinMax", "Quantize", "Fallback"}
