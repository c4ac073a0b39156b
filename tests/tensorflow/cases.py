"""A case for each TensorFlow operator, with its definition in NumPy."""

import math

import numpy as np

from tests.tensorflow.models import QUINT8, Case, Fed, random

X = (2, 7, 6, 4)
FIRST = (2, 4, 7, 6)
SMALL = (2, 3, 4)
POSITIVE = Fed(random(SMALL, 0.5, 3))
HALVES = Fed(np.round(random(SMALL, -6, 6)) / 2)
INTEGERS = Fed(np.int32(random(SMALL, -300, 300)))
BYTES = Fed(np.uint8(random((1, 2, 2, 1), 0, 255)))
QUANTIZED = np.uint8([0, 1, 255]).view(QUINT8)
TRUTHS = [Fed(random(SMALL, seed=seed) > 0) for seed in (1, 2)]
STATISTICS = [random((4,), seed=1), random((4,), seed=2), random((4,), seed=3), random((4,), 0.5, 2)]


def taps(x, kernel, strides, pads, dilations=None, fill=0):
    """What each tap of a sliding window sees of x, whose channels are last."""
    x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    axes = list(zip(x.shape[1:-1], kernel, strides, dilations or [1] * len(kernel), strict=True))
    for tap in np.ndindex(*kernel):
        cells = [slice(t * d, n - (k - 1 - t) * d, s) for t, (n, k, s, d) in zip(tap, axes, strict=True)]
        yield tap, x[:, *cells]


def conv(strides, pads, dilations=None):
    return lambda x, w: sum(cells @ w[tap] for tap, cells in taps(x, w.shape[:-2], strides, pads, dilations))


def grouped(x, w):
    return np.concatenate([x[..., :2] @ w[0, 0, :, :3], x[..., 2:] @ w[0, 0, :, 3:]], -1)


def depthwise(strides, pads, dilations=None):
    def definition(x, w):
        y = sum(cells[..., None] * w[tap] for tap, cells in taps(x, w.shape[:2], strides, pads, dilations))
        return y.reshape(*y.shape[:3], -1)

    return definition


def transposed(strides, pads, dilations=None):
    """Each value goes back to the cells that a convolution would have made it from."""

    def definition(sizes, w, x):
        y = np.zeros(np.prod(sizes) + 1)
        places = np.arange(y.size - 1).reshape(sizes)
        for tap, cells in taps(places, w.shape[:-2], strides, pads, dilations, fill=-1):
            np.add.at(y, cells, x @ w[tap].T)
        return y[:-1].reshape(sizes)

    return definition


def pool(reduce, kernel, strides, pads):
    return lambda x: reduce([cells for _, cells in taps(x, kernel, strides, pads, fill=np.nan)], 0)


def first(definition):
    """The same with channels first."""
    return lambda x, w: np.moveaxis(definition(np.moveaxis(x, 1, -1), w), -1, 1)


def resize(source, nearest=None):
    """`source` maps an output's index, the old size and the new size to a position in the input."""

    def definition(x, size):
        for axis, new in enumerate(size, 1):
            old = x.shape[axis]
            at = source(np.arange(new), old, new)
            at = nearest(at) if nearest else at
            x = np.apply_along_axis(lambda row, at=at, old=old: np.interp(at, np.arange(old), row), axis, x)
        return x

    return definition


def from_corner(index, old, new):
    return index * old / new


def between_corners(index, old, new):
    return index * (old - 1) / (new - 1)


def by_centres(index, old, new):
    return (index + 0.5) * old / new - 0.5


def round_up(at):
    return np.floor(at + 0.5)


def space_to_batch(x, block, pads):
    x = np.pad(x, [(0, 0), *pads] + [(0, 0)] * (x.ndim - 1 - len(block)))
    return np.concatenate([x[:, *map(slice, start, x.shape[1:], block)] for start in np.ndindex(*block)])


def batch_to_space(x, block, crops):
    sizes = x.shape[1 : 1 + len(block)] * block
    y = np.zeros([len(x) // block.prod(), *sizes, *x.shape[1 + len(block) :]])
    for start, part in zip(np.ndindex(*block), np.split(x, block.prod()), strict=True):
        y[:, *map(slice, start, sizes, block)] = part
    return y[:, *map(slice, crops[:, 0], sizes - crops[:, 1])]


def space_to_depth(x):
    return np.concatenate([x[:, i::2, j::2] for i, j in np.ndindex(2, 2)], -1)


def depth_to_space(x):
    return batch_to_space(np.concatenate(np.split(x, 4, -1)), np.array([2, 2]), np.zeros((2, 2), int))


def batch_norm(x, gamma, beta, mean, variance, epsilon=1e-4):
    return (x - mean) / np.sqrt(variance + epsilon) * gamma + beta


def lrn(x):
    sums = np.stack([np.square(x[..., max(c - 1, 0) : c + 2]).sum(-1) for c in range(4)], -1)
    return x / (2 + 0.5 * sums) ** 0.75


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def on_grid(step, low, high):
    return lambda x: np.floor(x / step + 0.5).clip(low, high) * step


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


UNARY = {
    "Abs": np.abs,
    "Cos": np.cos,
    "Elu": lambda x: elu(x),
    "Erf": np.vectorize(math.erf),
    "Erfc": np.vectorize(math.erfc),
    "Exp": np.exp,
    "Identity": np.copy,
    "LogSoftmax": lambda x: np.log(softmax(x)),
    "Neg": np.negative,
    "OnesLike": np.ones_like,
    "PreventGradient": np.copy,
    "Rank": np.ndim,
    "Relu": lambda x: x.clip(0),
    "Selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "Shape": np.shape,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Size": np.size,
    "Snapshot": np.copy,
    "Softmax": softmax,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Square": np.square,
    "StopGradient": np.copy,
    "Tanh": np.tanh,
    "ZerosLike": np.zeros_like,
}
OF_POSITIVE = {
    "Inv": np.reciprocal,
    "Log": np.log,
    "Log1p": np.log1p,
    "Reciprocal": np.reciprocal,
    "Rsqrt": lambda x: x**-0.5,
    "Sqrt": np.sqrt,
}
ROUNDING = {"Ceil": np.ceil, "Floor": np.floor, "Rint": np.rint, "Round": np.rint, "Sign": np.sign}
BINARY = {
    "Add": np.add,
    "AddV2": np.add,
    "Div": np.divide,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "SquaredDifference": lambda a, b: (a - b) ** 2,
    "Sub": np.subtract,
}
COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "NotEqual": np.not_equal,
}
REDUCTIONS = {"Max": np.max, "Mean": np.mean, "Min": np.min, "Prod": np.prod, "Sum": np.sum}
W = random((3, 2, 4, 5))
NONE = [(0, 0)] * 2
ONES = [1, 1, 1, 1]

ELEMENTWISE = [
    *(Case(op, function, SMALL) for op, function in UNARY.items()),
    *(Case(op, function, POSITIVE) for op, function in OF_POSITIVE.items()),
    *(Case(op, function, HALVES) for op, function in ROUNDING.items()),
    *(Case(op, function, SMALL, (3, 1)) for op, function in BINARY.items()),
    *(Case(op, function, HALVES, 0.5) for op, function in COMPARISONS.items()),
    Case("Div", lambda x: np.int32(x / 7), INTEGERS, 7),
    Case("FloorDiv", np.floor_divide, INTEGERS, 7),
    Case("FloorMod", np.mod, INTEGERS, -7),
    Case(
        "DivNoNan",
        lambda a, b: np.divide(a, b, out=np.zeros_like(a), where=b != 0),
        SMALL,
        Fed(np.float32([1, 0, -2, 0])),
    ),
    Case("Pow", np.power, POSITIVE, (4,)),
    Case("Relu6", lambda x: x.clip(0, 6), Fed(random(SMALL, -9, 9))),
    Case("LeakyRelu", lambda x: np.maximum(x, 0.2 * x), SMALL),
    Case("LeakyRelu", lambda x: np.where(x > 0, x, 1.5 * x), SMALL, alpha=1.5),
    Case("IsNan", np.isnan, Fed(np.float32([1, np.nan, np.inf]))),
    Case("LogicalAnd", np.logical_and, *TRUTHS),
    Case("LogicalOr", np.logical_or, *TRUTHS),
    Case("LogicalNot", np.logical_not, TRUTHS[0]),
    Case("AddN", lambda *terms: sum(terms), SMALL, SMALL, SMALL),
    Case("BiasAddV1", np.add, SMALL, STATISTICS[0]),
    Case("BiasAdd", np.add, X, STATISTICS[0]),
    Case("BiasAdd", first(np.add), FIRST, STATISTICS[0], data_format="NCHW"),
    Case("ClipByValue", np.clip, SMALL, -1.0, 0.5),
    Case("ClipByValue", np.clip, SMALL, Fed(-POSITIVE.value), POSITIVE),
    Case("Select", lambda c, a, b: np.where(c[:, None, None], a, b), Fed(np.array([True, False])), SMALL, SMALL),
    Case("SelectV2", np.where, TRUTHS[0], (4,), 2.0),
    Case("Cast", np.int32, SMALL, DstT=np.int64),
    Case("Cast", np.float32, BYTES, DstT=np.float32),
    Case("Cast", np.float32, TRUTHS[0], DstT=np.float32),
    Case("Cast", lambda x: x != 0, HALVES, DstT=np.bool_),
    Case("Cast", lambda x: x.astype(np.uint8), INTEGERS, DstT=np.uint8),
    Case("Dequantize", lambda: np.float32([-1.1, -0.6, 126.4]), QUANTIZED, -1.1, 126.4, T=QUINT8),
    Case("Dequantize", lambda: np.float32([-1, -0.5, 126.5]), QUANTIZED, -1.1, 126.4, T=QUINT8, mode="MIN_FIRST"),
    Case("FakeQuantWithMinMaxArgs", on_grid(0.25, -4, 11), SMALL, min=-1.1, max=2.65, num_bits=4),
    Case("FakeQuantWithMinMaxVars", on_grid(2 / 254, 0, 254), SMALL, 0.5, 2.5, narrow_range=True),
    Case(
        "FakeQuantWithMinMaxVarsPerChannel",
        on_grid(np.array([1, 0.5]), [-1, 0], [2, 3]),
        (5, 2),
        [-1.0, 0.0],
        [2.0, 1.5],
        num_bits=2,
    ),
]

ARRAYS = [
    Case("Const", lambda: W, value=W, dtype=np.float32),
    Case("CheckNumerics", np.copy, SMALL, message="checked"),
    Case("EnsureShape", np.copy, SMALL, shape=SMALL),
    Case("IdentityN", lambda *tensors: list(tensors), SMALL, (2,)),
    Case("ShapeN", lambda a, b: [a.shape, b.shape], SMALL, (2,), out_type=np.int64),
    Case("Fill", lambda shape, value: np.full(shape, value), [2, 3], 1.5),
    Case("Fill", lambda shape, value: np.full(shape, value), [2, 3], ()),
    Case("Range", np.arange, 9, 1, -3),
    Case("Range", np.arange, 0.0, 1.0, 0.3),
    Case("Reshape", lambda x: x.reshape(-1, 6), SMALL, [-1, 6]),
    Case("Squeeze", np.squeeze, (1, 3, 1, 2)),
    Case("Squeeze", lambda x: x[:, :, 0], (1, 3, 1, 2), squeeze_dims=[-2]),
    Case("ExpandDims", lambda x: x[..., None], SMALL, -1),
    Case("Transpose", np.transpose, SMALL, [2, 0, 1]),
    Case("Concat", lambda axis, *parts: np.concatenate(parts, axis), 1, SMALL, (2, 1, 4)),
    Case("ConcatV2", lambda a, b: np.concatenate([a, b], -1), SMALL, (2, 3, 1), -1),
    Case("Pack", lambda *parts: np.stack(parts, -2), SMALL, SMALL, axis=-2),
    Case("Stack", lambda *parts: np.stack(parts), SMALL, SMALL),
    Case("Unpack", lambda x: list(x.swapaxes(0, 1)), SMALL, axis=1, num=3),
    Case("Split", lambda _, x: np.split(x, 2, -1), -1, SMALL, num_split=2),
    Case("SplitV", lambda x: np.split(x, [1, 3], 2), SMALL, [1, -1, 1], 2, num_split=3),
    Case("Slice", lambda x: x[:1, 1:, 1:3], SMALL, [0, 1, 1], [1, -1, 2]),
    Case(
        "StridedSlice", lambda x: x[1, ::-2], X, [1, 0], [2, 0], [1, -2], shrink_axis_mask=1, begin_mask=2, end_mask=2
    ),
    Case(
        "StridedSlice",
        lambda x: x[..., None, 1:-1],
        SMALL,
        [0, 0, 1],
        [0, 0, -1],
        [1, 1, 1],
        ellipsis_mask=1,
        new_axis_mask=2,
    ),
    Case("StridedSlice", lambda x: x[1], SMALL, [1], [2], [1], shrink_axis_mask=1, begin_mask=1),
    Case("ReverseV2", lambda x: x[::-1, :, ::-1], SMALL, [0, -1]),
    Case("Gather", lambda x, indices: x[indices], SMALL, Fed(np.int32([[1, 0], [1, 1]]))),
    Case("GatherV2", lambda x: x[..., 2], SMALL, 2, -1),
    Case("GatherV2", lambda x, i: np.stack([x[0][:, i[0]], x[1][:, i[1]]]), SMALL, [[3, 0], [1, 1]], 2, batch_dims=-1),
    Case("GatherNd", lambda x, i: x[i[:, 0], i[:, 1]], SMALL, Fed(np.int32([[1, 2], [0, 1]]))),
    Case("OneHot", lambda: np.float32([[1, 5], [1, 1], [5, 1]]), Fed(np.int32([2, 0])), 3, 5.0, 1.0, axis=0),
    Case("Pad", lambda x, pads: np.pad(x, pads), SMALL, [[0, 1], [2, 0], [1, 1]]),
    Case("PadV2", lambda x, pads: np.pad(x, pads, constant_values=7), SMALL, [[0, 0], [2, 0], [1, 1]], 7.0),
    Case("MirrorPad", lambda x, pads: np.pad(x, pads, "reflect"), SMALL, [[0, 0], [2, 1], [0, 3]], mode="REFLECT"),
    Case("MirrorPad", lambda x, pads: np.pad(x, pads, "symmetric"), SMALL, [[0, 0], [3, 1], [0, 2]], mode="SYMMETRIC"),
    Case("Tile", lambda x: np.tile(x, (1, 2, 3)), SMALL, [1, 2, 3]),
    Case("BroadcastTo", lambda x: np.broadcast_to(x, SMALL), (3, 1), [2, 3, 4]),
]

SUMS = [
    *(Case(op, lambda x, _, *, reduce=reduce: reduce(x, (0, 2)), SMALL, [0, -1]) for op, reduce in REDUCTIONS.items()),
    Case("Mean", lambda x: x.mean((1, 2), keepdims=True), X, [1, 2], keep_dims=True),
    Case("Mean", lambda x: np.int32(x.mean(1)), INTEGERS, 1),
    Case("Sum", lambda x: x, SMALL, np.int32([])),
    Case("Any", lambda x: x.any(0), TRUTHS[0], 0),
    Case("All", lambda x: x.all(0), TRUTHS[0], 0),
    Case("ArgMax", lambda x: x.argmax(-1), SMALL, -1),
    Case("ArgMin", lambda x: x.argmin(1), SMALL, 1, output_type=np.int32),
    Case("TopKV2", lambda x: [-np.sort(-x)[..., :2], np.argsort(-x)[..., :2]], SMALL, 2),
    Case("Cumsum", lambda x: x.sum(1, keepdims=True) - x.cumsum(1), SMALL, 1, exclusive=True, reverse=True),
    Case("LRN", lrn, X, depth_radius=1, bias=2.0, alpha=0.5, beta=0.75),
    Case("FusedBatchNorm", batch_norm, X, *STATISTICS, is_training=False),
    Case(
        "FusedBatchNormV2",
        lambda x, g, b: batch_norm(x, g, b, x.mean((0, 1, 2)), x.var((0, 1, 2))),
        X,
        *STATISTICS[:2],
        np.float32([]),
        np.float32([]),
    ),
    Case(
        "FusedBatchNormV3",
        first(lambda x, _: batch_norm(x, *STATISTICS, 0.1)),
        FIRST,
        *STATISTICS,
        is_training=False,
        epsilon=0.1,
        data_format="NCHW",
    ),
    Case(
        "BatchNormWithGlobalNormalization",
        lambda x, m, v, b: batch_norm(x, 1, b, m, v, 0.1),
        X,
        *STATISTICS[2:],
        *STATISTICS[:2],
        variance_epsilon=0.1,
        scale_after_normalization=False,
    ),
    Case("MatMul", np.matmul, (2, 3), random((3, 4))),
    Case("MatMul", lambda a, b: a.T @ b.T, (3, 2), (4, 3), transpose_a=True, transpose_b=True),
    Case("BatchMatMul", np.matmul, SMALL, (2, 4, 5)),
    Case("BatchMatMulV2", lambda a, b: a.mT @ b, SMALL, (3, 1, 3, 5), adj_x=True),
    Case("BatchMatMulV3", lambda a, b: a @ b.T, SMALL, random((5, 4)), adj_y=True, Ta=np.float32, Tout=np.float32),
]

IMAGES = [
    Case("Conv2D", conv([2, 1], [(1, 1), (0, 1)]), X, W, strides=[1, 2, 1, 1], padding="SAME"),
    Case("Conv2D", conv([1, 1], NONE, [2, 3]), X, W, strides=ONES, padding="VALID", dilations=[1, 2, 3, 1]),
    Case(
        "Conv2D",
        conv([1, 1], [(2, 0), (1, 3)]),
        X,
        W,
        strides=ONES,
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 2, 0, 1, 3, 0, 0],
    ),
    Case(
        "Conv2D",
        first(conv([1, 2], [(1, 1), (0, 0)])),
        FIRST,
        W,
        strides=[1, 1, 1, 2],
        padding="SAME",
        data_format="NCHW",
    ),
    Case("Conv2D", grouped, X, random((1, 1, 2, 6)), strides=ONES, padding="SAME"),
    Case(
        "Conv3D",
        conv([1, 2, 1], [(0, 1)] * 3),
        (1, 3, 5, 4, 2),
        random((2, 2, 2, 2, 3)),
        strides=[1, 1, 2, 1, 1],
        padding="SAME",
    ),
    Case("DepthwiseConv2dNative", depthwise([2, 2], [(1, 1), (0, 0)]), X, W, strides=[1, 2, 2, 1], padding="SAME"),
    Case(
        "DepthwiseConv2dNative",
        depthwise([1, 1], [(2, 2), (1, 1)], [2, 2]),
        X,
        W,
        strides=ONES,
        padding="SAME",
        dilations=[1, 2, 2, 1],
    ),
    Case(
        "DepthwiseConv2dNative",
        first(depthwise([1, 1], NONE)),
        FIRST,
        W,
        strides=ONES,
        padding="VALID",
        data_format="NCHW",
    ),
    Case(
        "Conv2DBackpropInput",
        transposed([2, 2], [(0, 1), (0, 1)]),
        [2, 8, 5, 4],
        W,
        (2, 4, 3, 5),
        strides=[1, 2, 2, 1],
        padding="SAME",
    ),
    Case(
        "Conv2DBackpropInput",
        transposed([3, 3], NONE),
        [1, 8, 7, 4],
        W,
        (1, 2, 2, 5),
        strides=[1, 3, 3, 1],
        padding="VALID",
    ),
    Case(
        "Conv2DBackpropInput",
        transposed([1, 1], NONE, [2, 2]),
        [1, 6, 4, 4],
        W,
        (1, 2, 2, 5),
        strides=ONES,
        padding="VALID",
        dilations=[1, 2, 2, 1],
    ),
    Case(
        "Conv2DBackpropInput",
        lambda _, w, x: first(lambda x, w: transposed([2, 2], NONE)([1, 5, 4, 4], w, x))(x, w),
        [5, 4],
        W,
        (1, 5, 2, 2),
        strides=[1, 1, 2, 2],
        padding="VALID",
        data_format="NCHW",
    ),
    Case(
        "Conv3DBackpropInputV2",
        transposed([2, 2, 2], [(0, 0)] * 3),
        [1, 4, 4, 4, 2],
        random((2, 2, 2, 2, 3)),
        (1, 2, 2, 2, 3),
        strides=[1, 2, 2, 2, 1],
        padding="SAME",
    ),
    Case(
        "MaxPool",
        pool(np.nanmax, [3, 3], [2, 2], [(1, 1), (0, 1)]),
        X,
        ksize=[1, 3, 3, 1],
        strides=[1, 2, 2, 1],
        padding="SAME",
    ),
    Case("MaxPoolV2", pool(np.nanmax, [2, 3], [2, 1], NONE), X, [1, 2, 3, 1], [1, 2, 1, 1], padding="VALID"),
    Case(
        "AvgPool",
        pool(np.nanmean, [3, 3], [2, 2], [(1, 1), (0, 1)]),
        X,
        ksize=[1, 3, 3, 1],
        strides=[1, 2, 2, 1],
        padding="SAME",
    ),
    Case(
        "AvgPool",
        lambda x: x.mean(3, keepdims=True),
        FIRST,
        ksize=[1, 1, 1, 6],
        strides=ONES,
        padding="VALID",
        data_format="NCHW",
    ),
    *(
        Case(
            op,
            pool(reduce, [2, 2, 2], [2, 2, 2], [(0, 1), (0, 0), (0, 0)]),
            (1, 3, 4, 4, 2),
            ksize=[1, 2, 2, 2, 1],
            strides=[1, 2, 2, 2, 1],
            padding="SAME",
        )
        for op, reduce in (("MaxPool3D", np.nanmax), ("AvgPool3D", np.nanmean))
    ),
    Case("ResizeBilinear", resize(from_corner), X, [9, 4]),
    Case("ResizeBilinear", resize(from_corner), BYTES, [3, 4]),
    Case("ResizeBilinear", resize(between_corners), X, [9, 4], align_corners=True),
    Case("ResizeBilinear", resize(by_centres), X, [9, 4], half_pixel_centers=True),
    Case("ResizeNearestNeighbor", resize(from_corner, np.floor), X, [9, 4]),
    Case("ResizeNearestNeighbor", resize(between_corners, round_up), X, [9, 4], align_corners=True),
    Case("ResizeNearestNeighbor", resize(by_centres, round_up), X, [9, 4], half_pixel_centers=True),
    Case("SpaceToDepth", space_to_depth, (2, 4, 6, 3), block_size=2),
    Case("DepthToSpace", depth_to_space, (2, 2, 3, 8), block_size=2),
    Case(
        "DepthToSpace",
        lambda x: first(lambda x, _: depth_to_space(x))(x, None),
        (2, 8, 2, 3),
        block_size=2,
        data_format="NCHW",
    ),
    Case("SpaceToBatchND", space_to_batch, X, [2, 3], [[0, 1], [2, 1]]),
    Case("SpaceToBatchND", space_to_batch, X, [1, 2, 3], [[0, 0], [0, 0], [1, 1]]),
    Case("SpaceToBatchND", space_to_batch, SMALL, [2], [[1, 0]]),
    Case("BatchToSpaceND", batch_to_space, (12, 2, 3, 2), [2, 3], [[0, 1], [2, 1]]),
    Case("BatchToSpaceND", batch_to_space, (12, 2, 3, 2), [1, 2, 3], [[0, 0], [1, 0], [0, 2]]),
]

CASES = ELEMENTWISE + ARRAYS + SUMS + IMAGES
