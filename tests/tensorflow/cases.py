"""A case for each TensorFlow operator. After changing one, record TensorFlow's outputs again: see record.py."""

import itertools
import math

import numpy as np

from tests.tensorflow.loop_cases import LOOP_CASES
from tests.tensorflow.models import QUINT8, Case, Fed, random

X = (2, 7, 6, 4)
X_NCHW = (2, 4, 7, 6)
SMALL = (2, 3, 4)
POSITIVE = Fed(random(SMALL, 0.5, 3))
HALVES = Fed(np.round(random(SMALL, -6, 6)) / 2)
INTEGERS = Fed(np.int32(random(SMALL, -300, 300)))
BYTES = Fed(np.uint8(random((1, 2, 2, 1), 0, 255)))
QUANTIZED = np.uint8([0, 1, 255]).view(QUINT8)
BOOLEANS = [Fed(random(SMALL, seed=seed) > 0) for seed in (1, 2)]
STATISTICS = [random((4,), seed=1), random((4,), seed=2), random((4,), seed=3), random((4,), 0.5, 2)]
W = random((3, 2, 4, 5))
ONES = [1, 1, 1, 1]

UNARY = [
    "Abs",
    "Cos",
    "Elu",
    "Erf",
    "Erfc",
    "Exp",
    "Identity",
    "LogSoftmax",
    "Neg",
    "OnesLike",
    "PreventGradient",
    "Rank",
    "Relu",
    "Selu",
    "Shape",
    "Sigmoid",
    "Sin",
    "Size",
    "Snapshot",
    "Softmax",
    "Softplus",
    "Softsign",
    "Square",
    "StopGradient",
    "Tanh",
    "ZerosLike",
]
OF_POSITIVE = ["Inv", "Log", "Log1p", "Reciprocal", "Rsqrt", "Sqrt"]
ROUNDING = ["Ceil", "Floor", "Rint", "Round", "Sign"]
BINARY = [
    "Add",
    "AddV2",
    "Div",
    "FloorDiv",
    "FloorMod",
    "Maximum",
    "Minimum",
    "Mul",
    "RealDiv",
    "SquaredDifference",
    "Sub",
]
COMPARISONS = ["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"]
REDUCTIONS = ["Max", "Mean", "Min", "Prod", "Sum"]

ELEMENTWISE = [
    *(Case(op, SMALL) for op in UNARY),
    *(Case(op, POSITIVE) for op in OF_POSITIVE),
    *(Case(op, HALVES) for op in ROUNDING),
    *(Case(op, SMALL, (3, 1)) for op in BINARY),
    *(Case(op, HALVES, 0.5) for op in COMPARISONS),
    Case("Div", INTEGERS, 7),
    Case("FloorDiv", INTEGERS, 7),
    Case("FloorMod", INTEGERS, -7),
    Case("DivNoNan", SMALL, Fed(np.float32([1, 0, -2, 0]))),
    Case("Pow", POSITIVE, (4,)),
    Case("Relu6", Fed(random(SMALL, -9, 9))),
    Case("LeakyRelu", SMALL),
    Case("LeakyRelu", SMALL, alpha=1.5),
    Case("IsNan", Fed(np.float32([1, np.nan, np.inf]))),
    Case("LogicalAnd", *BOOLEANS),
    Case("LogicalOr", *BOOLEANS),
    Case("LogicalNot", BOOLEANS[0]),
    Case("AddN", SMALL, SMALL, SMALL),
    Case("BiasAddV1", SMALL, STATISTICS[0]),
    Case("BiasAdd", X, STATISTICS[0]),
    Case("BiasAdd", X_NCHW, STATISTICS[0], data_format="NCHW"),
    Case("ClipByValue", SMALL, -1.0, 0.5),
    Case("ClipByValue", SMALL, Fed(-POSITIVE.value), POSITIVE),
    Case("Select", Fed(np.array([True, False])), SMALL, SMALL),
    Case("SelectV2", BOOLEANS[0], (4,), 2.0),
    Case("Cast", SMALL, DstT=np.int64),
    Case("Cast", BYTES, DstT=np.float32),
    Case("Cast", BOOLEANS[0], DstT=np.float32),
    Case("Cast", HALVES, DstT=np.bool_),
    Case("Cast", INTEGERS, DstT=np.uint8),
    Case("Dequantize", QUANTIZED, -1.1, 126.4, T=QUINT8),
    Case("Dequantize", QUANTIZED, -1.1, 126.4, T=QUINT8, mode="MIN_FIRST"),
    Case("FakeQuantWithMinMaxArgs", SMALL, min=-1.1, max=2.65, num_bits=4),
    Case("FakeQuantWithMinMaxVars", SMALL, 0.5, 2.5, narrow_range=True),
    Case("FakeQuantWithMinMaxVarsPerChannel", (5, 2), [-1.0, 0.0], [2.0, 1.5], num_bits=2),
]

ARRAYS = [
    Case("Const", value=W, dtype=np.float32),
    Case("CheckNumerics", SMALL, message="checked"),
    Case("EnsureShape", SMALL, shape=SMALL),
    Case("IdentityN", SMALL, (2,)),
    Case("ShapeN", SMALL, (2,), out_type=np.int64),
    Case("Fill", [2, 3], 1.5),
    Case("Fill", [2, 3], ()),
    Case("Range", 9, 1, -3),
    Case("Range", 0.0, 1.0, 0.3),
    Case("Reshape", SMALL, [-1, 6]),
    Case("Squeeze", (1, 3, 1, 2)),
    Case("Squeeze", (1, 3, 1, 2), squeeze_dims=[-2]),
    Case("ExpandDims", SMALL, -1),
    Case("Transpose", SMALL, [2, 0, 1]),
    Case("Concat", 1, SMALL, (2, 1, 4)),
    Case("ConcatV2", SMALL, (2, 3, 1), -1),
    Case("Pack", SMALL, SMALL, axis=-2),
    Case("Stack", SMALL, SMALL),
    Case("Unpack", SMALL, axis=1, num=3),
    Case("Split", -1, SMALL, num_split=2),
    Case("SplitV", SMALL, [1, -1, 1], 2, num_split=3),
    Case("Slice", SMALL, [0, 1, 1], [1, -1, 2]),
    Case("StridedSlice", X, [1, 0], [2, 0], [1, -2], shrink_axis_mask=1, begin_mask=2, end_mask=2),
    Case("StridedSlice", SMALL, [0, 0, 1], [0, 0, -1], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2),
    Case("StridedSlice", SMALL, [1], [2], [1], shrink_axis_mask=1, begin_mask=1),
    Case("ReverseV2", SMALL, [0, -1]),
    Case("Gather", SMALL, Fed(np.int32([[1, 0], [1, 1]]))),
    Case("GatherV2", SMALL, 2, -1),
    Case("GatherV2", SMALL, [[3, 0], [1, 1]], 2, batch_dims=-1),
    Case("GatherNd", SMALL, Fed(np.int32([[1, 2], [0, 1]]))),
    Case("OneHot", Fed(np.int32([2, 0])), 3, 5.0, 1.0, axis=0),
    Case("Pad", SMALL, [[0, 1], [2, 0], [1, 1]]),
    Case("PadV2", SMALL, [[0, 0], [2, 0], [1, 1]], 7.0),
    Case("MirrorPad", SMALL, [[0, 0], [2, 1], [0, 3]], mode="REFLECT"),
    Case("MirrorPad", SMALL, [[0, 0], [3, 1], [0, 2]], mode="SYMMETRIC"),
    Case("ReverseSequence", SMALL, Fed(np.int32([3, 0, 4])), seq_dim=2, batch_dim=1),
    Case("Tile", SMALL, [1, 2, 3]),
    Case("BroadcastTo", (3, 1), [2, 3, 4]),
]

REDUCTIONS_AND_PRODUCTS = [
    *(Case(op, SMALL, [0, -1]) for op in REDUCTIONS),
    Case("Mean", X, [1, 2], keep_dims=True),
    Case("Mean", INTEGERS, 1),
    Case("Sum", SMALL, np.int32([])),
    Case("Any", BOOLEANS[0], 0),
    Case("All", BOOLEANS[0], 0),
    Case("ArgMax", SMALL, -1),
    Case("ArgMin", SMALL, 1, output_type=np.int32),
    Case("TopKV2", SMALL, 2),
    Case("TopKV2", (2, 40), 20),
    Case("Einsum", SMALL, random((4, 2, 5)), equation="abc,cde->abde"),
    Case("Einsum", SMALL, (1, 5, 4), equation="...ij,...kj->...ki"),
    Case("Einsum", (3, 2, 3), equation="iji->j"),
    Case("Cumsum", SMALL, 1, exclusive=True, reverse=True),
    Case("LRN", X, depth_radius=1, bias=2.0, alpha=0.5, beta=0.75),
    Case("FusedBatchNorm", X, *STATISTICS, is_training=False),
    Case("FusedBatchNormV2", X, *STATISTICS[:2], np.float32([]), np.float32([])),
    Case("FusedBatchNormV3", X_NCHW, *STATISTICS, is_training=False, epsilon=0.1, data_format="NCHW"),
    Case(
        "BatchNormWithGlobalNormalization",
        X,
        *STATISTICS[2:],
        *STATISTICS[:2],
        variance_epsilon=0.1,
        scale_after_normalization=False,
    ),
    Case("MatMul", (2, 3), random((3, 4))),
    Case("MatMul", (3, 2), (4, 3), transpose_a=True, transpose_b=True),
    Case("BatchMatMul", SMALL, (2, 4, 5)),
    Case("BatchMatMulV2", SMALL, (3, 1, 3, 5), adj_x=True),
    Case("BatchMatMulV3", SMALL, random((5, 4)), adj_y=True, Ta=np.float32, Tout=np.float32),
]

IMAGES = [
    Case("Conv2D", X, W, strides=[1, 2, 1, 1], padding="SAME"),
    Case("Conv2D", X, W, strides=ONES, padding="VALID", dilations=[1, 2, 3, 1]),
    Case("Conv2D", X, W, strides=ONES, padding="EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 3, 0, 0]),
    Case("Conv2D", X_NCHW, W, strides=[1, 1, 1, 2], padding="SAME", data_format="NCHW"),
    Case("Conv2D", X, random((1, 1, 2, 6)), strides=ONES, padding="SAME"),
    Case("Conv3D", (1, 3, 5, 4, 2), random((2, 2, 2, 2, 3)), strides=[1, 1, 2, 1, 1], padding="SAME"),
    Case("DepthwiseConv2dNative", X, W, strides=[1, 2, 2, 1], padding="SAME"),
    Case("DepthwiseConv2dNative", X, W, strides=ONES, padding="SAME", dilations=[1, 2, 2, 1]),
    Case("DepthwiseConv2dNative", X_NCHW, W, strides=ONES, padding="VALID", data_format="NCHW"),
    Case("Conv2DBackpropInput", [2, 8, 5, 4], W, (2, 4, 3, 5), strides=[1, 2, 2, 1], padding="SAME"),
    Case("Conv2DBackpropInput", [1, 8, 7, 4], W, (1, 2, 2, 5), strides=[1, 3, 3, 1], padding="VALID"),
    Case("Conv2DBackpropInput", [1, 6, 4, 4], W, (1, 2, 2, 5), strides=ONES, padding="VALID", dilations=[1, 2, 2, 1]),
    Case("Conv2DBackpropInput", [5, 4], W, (1, 5, 2, 2), strides=[1, 1, 2, 2], padding="VALID", data_format="NCHW"),
    Case(
        "Conv3DBackpropInputV2",
        [1, 4, 4, 4, 2],
        random((2, 2, 2, 2, 3)),
        (1, 2, 2, 2, 3),
        strides=[1, 2, 2, 2, 1],
        padding="SAME",
    ),
    Case("MaxPool", X, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="SAME"),
    Case("MaxPoolV2", X, [1, 2, 3, 1], [1, 2, 1, 1], padding="VALID"),
    Case("AvgPool", X, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="SAME"),
    Case("AvgPool", X_NCHW, ksize=[1, 1, 1, 6], strides=ONES, padding="VALID", data_format="NCHW"),
    *(
        Case(op, (1, 3, 4, 4, 2), ksize=[1, 2, 2, 2, 1], strides=[1, 2, 2, 2, 1], padding="SAME")
        for op in ("MaxPool3D", "AvgPool3D")
    ),
    Case("ResizeBilinear", X, [9, 4]),
    Case("ResizeBilinear", BYTES, [3, 4]),
    Case("ResizeBilinear", X, [9, 4], align_corners=True),
    Case("ResizeBilinear", X, [9, 4], half_pixel_centers=True),
    Case("ResizeNearestNeighbor", X, [9, 4]),
    Case("ResizeNearestNeighbor", X, [9, 4], align_corners=True),
    Case("ResizeNearestNeighbor", X, [9, 4], half_pixel_centers=True),
    Case("SpaceToDepth", (2, 4, 6, 3), block_size=2),
    Case("DepthToSpace", (2, 2, 3, 8), block_size=2),
    Case("DepthToSpace", (2, 8, 2, 3), block_size=2, data_format="NCHW"),
    Case("SpaceToBatchND", X, [2, 3], [[0, 1], [2, 1]]),
    Case("SpaceToBatchND", X, [1, 2, 3], [[0, 0], [0, 0], [1, 1]]),
    Case("SpaceToBatchND", SMALL, [2], [[1, 0]]),
    Case("BatchToSpaceND", (12, 2, 3, 2), [2, 3], [[0, 1], [2, 1]]),
    Case("BatchToSpaceND", (12, 2, 3, 2), [1, 2, 3], [[0, 0], [1, 0], [0, 2]]),
]

PLACES = np.int32([[1, 2], [0, 0], [1, 2]])
OUTSIDE = Fed(np.int32([[0, 3], [1, -1], [1, 1], [2, 0]]))
IDS = np.int32([2, -1, 0, 2, 2])
SORTED_IDS = [0, 0, 2, 2, 2]
ROWS = Fed(np.int32([1, 0, 3, 1, 2]))
SCATTERS = [
    *(
        Case(f"TensorScatter{name}", SMALL, places, (3, 4))
        for name in ("Update", "Add", "Sub", "Max", "Min")
        for places in (PLACES, Fed(PLACES))
    ),
    Case("TensorScatterAdd", SMALL, OUTSIDE, (4, 4), bad_indices_policy="IGNORE"),
    Case("ScatterNd", Fed(PLACES), (3, 4), list(SMALL)),
    *(
        Case(f"UnsortedSegment{name}", (5, 2), ids, 4)
        for name in ("Sum", "Prod", "Max", "Min")
        for ids in (IDS, Fed(IDS))
    ),
    Case("UnsortedSegmentSum", INTEGERS, Fed(np.int32([[1, 0, 1], [2, 1, -1]])), 3),
    *(Case(f"Segment{name}", (5, 2), SORTED_IDS) for name in ("Sum", "Prod", "Max", "Min", "Mean")),
    *(Case(f"SparseSegment{name}", (4, 2), ROWS, SORTED_IDS) for name in ("Sum", "Mean", "SqrtN")),
    *(
        Case(f"SparseSegment{name}WithNumSegments", (4, 2), ROWS, Fed(np.int32(SORTED_IDS)), 4)
        for name in ("Sum", "Mean", "SqrtN")
    ),
]

CASES = ELEMENTWISE + ARRAYS + REDUCTIONS_AND_PRODUCTS + IMAGES + SCATTERS


def transposed_convolution(size, kernel, stride, padding):
    """The gradient of a convolution over a square image of this size."""
    positions = size if padding == "SAME" else size - kernel + 1
    length = math.ceil(positions / stride)
    inputs = [[1, size, size, 2], random((kernel, kernel, 2, 3)), (1, length, length, 3)]
    return Case("Conv2DBackpropInput", *inputs, strides=[1, stride, stride, 1], padding=padding)


TRANSPOSED_GEOMETRIES = [
    transposed_convolution(size, kernel, stride, padding)
    for size, kernel, stride, padding in itertools.product((1, 4, 7), range(1, 5), range(1, 5), ("SAME", "VALID"))
    if padding == "SAME" or size >= kernel
]
RECORDED_CASES = CASES + TRANSPOSED_GEOMETRIES + LOOP_CASES
