"""Cases in float, plain integers and Booleans, for all but the recurrent operators."""

import itertools
import struct

import numpy as np

from tests.tflite.case import BOOL, INT32, INT64, Draw, case, fed, ints
from tests.tflite.models import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Result, Value

draw = Draw(1)
f, w, i, b = draw.floats, draw.weights, draw.integers, draw.booleans
one = np.int32
COMPARISONS = ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]
HALVES = np.float32([-2.5, -1.5, -0.5, -0.3, 0, 0.5, 0.7, 1.5, 2.5, 3, 1e10])


def strides(height, width, depth=None):
    return {"strideH": height, "strideW": width} | ({"strideD": depth} if depth else {})


def elementwise():
    names = "ABS COS ELU EXP GELU HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SIN SQUARE TANH"
    yield from (case(name, f(2, 3, 4, low=-7, high=7)) for name in names.split())
    yield from (case(name, f(3, 4, low=0.1)) for name in ("LOG", "SQRT", "RSQRT"))
    yield from (case(name, fed(HALVES[:-1])) for name in ("CEIL", "FLOOR", "SIGN"))
    yield case("ROUND", fed(HALVES)).within(0)
    yield from (case(name, i(3, 4), out=INT32) for name in ("ABS", "NEG", "SIGN"))
    yield case("GELU", f(3, 4), approximate=True)
    yield from (case("LEAKY_RELU", f(3, 4), alpha=alpha) for alpha in (0.2, 1.5, -0.5))
    for name, activation in {"ADD": RELU, "SUB": RELU_N1_TO_1, "MUL": RELU6, "DIV": RELU}.items():
        yield case(name, f(2, 1, 4), f(3, 1, low=0.5), fusedActivationFunction=activation)
        yield case(name, w(), f(2, 3, low=0.5))
        yield case(name, i(2, 5), i(5, low=1, high=6), out=INT32, fusedActivationFunction=activation)
    yield case("DIV", i(2, 5), ints(-3), out=INT32)
    yield case("ADD", f(2, 1, 2, 1, 3), f(1, 2, 1, 2, 3))
    yield case("ADD", f(), f())
    yield case("MUL", i(4, dtype=np.int64), np.int64([3]), out=INT64)
    for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
        yield case(name, f(2, 3, 4), f(3, 1))
        yield case(name, i(3, 4), i(4), out=INT32)
    yield from (case(f"STABLEHLO_{name}", f(2, 3), f(2, 3)) for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"))
    for name in ("FLOOR_DIV", "FLOOR_MOD"):
        yield case(name, f(3, 4, low=-9, high=9), np.float32([1.5, -2, 0.7, -3]))
        yield case(name, i(3, 4), fed(ints(3, -3, 7, -1)), out=INT32)
        yield case(name, i(3, 4, dtype=np.int8), np.int8([3, -3, 7, -1]), out=Result(np.int8))
    yield case("RIGHT_SHIFT", i(3, 4, low=-999, high=999), ints(0, 1, 3, 8), out=INT32)
    yield case("POW", f(3, 4, low=0.1), f(4))
    yield case("POW", f(3, 4), np.float32(3))
    yield case("POW", i(3, 4, low=-5, high=5), one(3), out=INT32)
    yield case("PRELU", f(1, 3, 4, 2), w(1, 1, 2))
    yield case("ADD_N", f(2, 3), w(2, 3), f(2, 3))
    yield case("ATAN2", f(8, 8), f(8, 8)).within(1e-6)
    yield case("ATAN2", fed(np.float32([0, 0, 0, 1, -1, 2, -2])), fed(np.float32([0, 1, -1, 0, 0, 2, -2])))
    yield case("BUCKETIZE", fed(HALVES), boundaries=[-1.5, 0, 2], out=INT32)
    yield case("STABLEHLO_SHIFT_LEFT", i(3), ints(0, 3, 20), out=INT32)
    yield case("STABLEHLO_SHIFT_LEFT", i(5), i(5, low=0, high=12), out=INT32)
    yield case("STABLEHLO_SHIFT_LEFT", i(3, dtype=np.int8), np.int8([1, 5, 9]), out=Result(np.int8))
    yield case("STABLEHLO_AND", fed([True, True, False]), fed([True, False, False]), out=BOOL)
    yield case("STABLEHLO_AND", ints(1, 7, 255, 0), i(4), out=INT32)
    yield case("REDUCE_WINDOW", f(4, 7), np.float32(0.5), *np.int64([[2, 3], [1, 2], [2, 1]]), reduceFunction=1)
    slices = {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0, 1], "sliceSizes": [1, 2]}
    starts = fed(ints([1, 0], [9, 2], [-1, 5]))
    yield case("STABLEHLO_GATHER", f(3, 4), starts, out=Result(shape=(3, 2)), indexVectorDim=1, **slices)


def logic():
    for name in COMPARISONS:
        yield case(name, fed(np.float32([[1], [2], [3]])), fed(np.float32([2, 3])), out=BOOL)
        yield case(name, i(3, 4, low=0, high=3), one(1), out=BOOL)
    yield case("EQUAL", b(3, 4), b(4), out=BOOL)
    yield from (case(name, b(3, 4), b(4), out=BOOL) for name in ("LOGICAL_AND", "LOGICAL_OR"))
    yield case("LOGICAL_NOT", b(3, 4), out=BOOL)
    yield case("SELECT", b(3, 3), f(3, 3), f(3, 3))
    yield case("SELECT", fed([True, False, True]), f(3, 3), w(3, 3))
    yield case("SELECT", b(), i(3, 3), i(3, 3), out=INT32)
    yield case("SELECT_V2", fed([True, False, True]), f(3, 3), np.float32(-np.inf))
    yield case("SELECT_V2", b(2, 1, 4), b(3, 1), b(4), out=BOOL)


def conversions():
    yield case("CAST", f(3, 4), out=INT32)
    yield case("CAST", f(3, 4), out=INT64)
    yield case("CAST", fed(HALVES), out=BOOL)
    yield case("CAST", b(3, 4))
    yield case("CAST", b(3, 4), out=Result(np.uint8))
    yield case("CAST", i(3, 4))
    yield case("CAST", f(3, 4), out=Result(np.float16))
    yield case("CAST", f(5, 4, low=-99, high=400), out=Result(np.uint8))
    yield case("CAST", f(5, 4, low=-127, high=127), out=Result(np.int8))
    yield case("CAST", i(5, 4, low=-999, high=999), out=Result(np.uint8))
    yield case("CAST", draw.quantized(3, 4, zero=5))
    yield case("CAST", draw.quantized(3, 4, zero=5), out=INT32)
    yield case("CAST", draw.quantized(3, 4, dtype=np.uint8, zero=5), out=Result(np.int8, 0.3, -7))
    yield case("CAST", draw.quantized(3, 4, dtype=np.int16), out=Result(np.int8))
    yield case("DEQUANTIZE", fed(w(3, 4).astype(np.float16)))
    yield case("FAKE_QUANT", f(6, 6), min=-1.3, max=2.1, numBits=4)
    yield case("FAKE_QUANT", f(6, 6), min=0.4, max=2.1, numBits=8)


def convolutions():
    for padding, (stride, dilation) in itertools.product((SAME, VALID), ((1, 1), (2, 1), (1, 2), (3, 2))):
        options = {"padding": padding, "dilationHFactor": dilation, **strides(stride, 2)}
        yield case("CONV_2D", f(2, 8, 7, 3), w(4, 3, 2, 3), w(4), fusedActivationFunction=RELU6, **options)
        yield case("DEPTHWISE_CONV_2D", f(1, 8, 7, 3), w(1, 3, 2, 6), w(6), depthMultiplier=2, **options)
    yield case("CONV_2D", f(1, 5, 5, 6), w(4, 3, 3, 3), w(4), dilationWFactor=2, **strides(1, 1))
    yield case("DEPTHWISE_CONV_2D", f(1, 5, 5, 1), w(1, 3, 3, 4), w(4), depthMultiplier=1, **strides(1, 1))
    yield case("DEPTHWISE_CONV_2D", f(1, 5, 5, 2), w(1, 3, 3, 2), w(2), fusedActivationFunction=RELU, **strides(1, 1))
    for padding in (SAME, VALID):
        options = {"padding": padding, **strides(2, 1, 1)}
        yield case("CONV_3D", f(1, 5, 5, 4, 2), w(2, 3, 2, 2, 3), w(3), dilationDFactor=2, **options)
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
            window = {"filterHeight": 3, "filterWidth": 2, "padding": padding}
            yield case(name, f(2, 6, 7, 3), fusedActivationFunction=RELU_N1_TO_1 * padding, **window, **strides(2, 3))
    yield case("AVERAGE_POOL_2D", f(1, 3, 2, 3), filterHeight=7, filterWidth=8, **strides(1, 1))


def transposed_convolutions():
    geometries = [(SAME, 3, 2, 8), (SAME, 3, 2, 7), (SAME, 4, 2, 8), (SAME, 1, 2, 8), (SAME, 2, 1, 4), (SAME, 2, 3, 11)]
    for padding, kernel, stride, size in [*geometries, (VALID, 3, 2, 9), (VALID, 3, 2, 10), (VALID, 1, 3, 12)]:
        inputs = ints(1, size, size, 3), w(3, kernel, kernel, 2), f(1, 4, 4, 2), w(3)
        yield case("TRANSPOSE_CONV", *inputs, padding=padding, **strides(stride, stride))
    yield case(
        "TRANSPOSE_CONV", ints(2, 6, 4, 1), w(1, 3, 2, 2), f(2, 3, 4, 2), fusedActivationFunction=RELU, **strides(2, 1)
    )
    yield case("CONV_3D_TRANSPOSE", ints(1, 3, 6, 2, 3), w(2, 3, 2, 3, 2), f(1, 3, 3, 2, 2), w(3), **strides(2, 1, 1))
    dilated = {"padding": VALID, "dilationWFactor": 2, **strides(2, 1, 1)}
    yield case("CONV_3D_TRANSPOSE", ints(1, 4, 7, 4, 3), w(2, 3, 2, 3, 2), f(1, 3, 3, 2, 2), **dilated)
    for padding, kernel, height, width in [(1, 2, 10, 3), (1, 3, 10, 3), (1, 3, 9, 3), (1, 4, 10, 3), (2, 3, 11, 5)]:
        inputs, out = (f(1, 5, 3, 2), w(3, kernel, kernel, 2), w(3)), Result(shape=(1, height, width, 3))
        yield case("Convolution2DTransposeBias", *inputs, custom=struct.pack("<3i", padding, 1, 2), out=out)


def matrices():
    yield case("FULLY_CONNECTED", f(2, 6), w(4, 6), w(4), fusedActivationFunction=RELU)
    yield case("FULLY_CONNECTED", f(2, 3, 2, 3), w(4, 6), None)
    yield case("FULLY_CONNECTED", f(2, 3, 6), w(4, 6), w(4), keepNumDims=True)
    yield case("FULLY_CONNECTED", f(6), f(4, 6), f(4))
    for x, y in itertools.product((False, True), repeat=2):
        yield case(
            "BATCH_MATMUL", f(2, 1, *(3, 4)[:: -1 if x else 1]), f(3, *(4, 5)[:: -1 if y else 1]), adjX=x, adjY=y
        )
    yield case("BATCH_MATMUL", f(2, 3, 4), w(4, 5))
    yield case("MATRIX_DIAG", f(2, 3))
    yield from (case("MATRIX_SET_DIAG", f(2, *shape), f(2, 3)) for shape in ((3, 4), (4, 3)))


def reductions():
    for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        yield case(name, f(2, 3, 4, 2), ints(1, -2, 1), keepDims=True)
        yield case(name, f(2, 3), ints(0, 1))
        yield case(name, f(2, 2, 3, 2, 2), ints(0, 2, 4))
        yield case(name, i(2, 3, 4), one(-1), out=INT32)
    yield case("SUM", f(2, 3), ints())
    yield from (case(name, b(6, 2), one(1), out=BOOL) for name in ("REDUCE_ANY", "REDUCE_ALL"))
    for name in ("ARG_MAX", "ARG_MIN"):
        yield case(name, f(2, 5, 3), one(-2), out=INT32, outputType=2)
        yield case(name, i(9, low=0, high=3), np.int64([0]), out=INT64, outputType=4)
    yield case("TOPK_V2", f(2, 7), one(3), out=[Result(), INT32])
    yield case("TOPK_V2", i(2, 9, low=0, high=4), one(4), out=[INT32, INT32])
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        yield case("CUMSUM", f(2, 5, 3), one(-2), exclusive=exclusive, reverse=reverse)
    yield case("CUMSUM", i(2, 5), one(1), out=INT32)
    yield case("SOFTMAX", f(2, 3, 5), beta=0.6)
    yield case("LOG_SOFTMAX", f(2, 3, 5))
    yield from (case("L2_NORMALIZATION", f(*shape)) for shape in ((5,), (2, 5), (1, 2, 3, 5)))
    yield case("L2_NORMALIZATION", fed(np.float32([[0, 0], [3e-8, 4e-8]])))
    yield case("LOCAL_RESPONSE_NORMALIZATION", f(1, 2, 3, 7), radius=2, bias=1.5, alpha=0.3, beta=0.75)


def shaping():
    yield case("RESHAPE", f(2, 3, 4), ints(4, -1))
    yield case("RESHAPE", f(2, 3, 4), newShape=[-1, 2])
    yield case("RESHAPE", f(1, 1), ints())
    yield case("RESHAPE", f(1, 1), newShape=[0])
    yield case("SQUEEZE", f(1, 3, 1, 2))
    yield case("SQUEEZE", f(1, 3, 1, 2), squeezeDims=[-2])
    yield case("EXPAND_DIMS", f(3, 2), one(-1))
    yield case("TRANSPOSE", f(2, 3, 4), ints(2, 0, -2))
    yield case("TRANSPOSE", f(2, 3, 2, 2, 3), ints(4, 2, 0, 3, 1))
    yield case("TRANSPOSE", i(2, 3), ints(1, 0), out=INT32)
    yield case("REVERSE_V2", f(2, 3, 4), ints(1, -1))
    yield case("TILE", f(2, 3), ints(2, 3))
    yield case("BROADCAST_TO", f(3, 1), ints(2, 3, 4))
    yield case("CONCATENATION", f(2, 1, 3), w(2, 2, 3), f(2, 3, 3), axis=-2)
    yield case("CONCATENATION", b(2, 1), b(2, 3), axis=1, out=BOOL)
    yield case("PACK", f(2, 3), f(2, 3), valuesCount=2, axis=-1)
    yield case("PACK", i(), one(4), valuesCount=2, out=INT32)
    yield case("UNPACK", f(2, 3, 4), num=3, axis=-2, out=[Result()] * 3)
    yield case("SPLIT", one(-1), f(2, 6), numSplits=3, out=[Result()] * 3)
    yield case("SPLIT_V", f(7, 2), ints(2, -1, 1), one(0), numSplits=3, out=[Result()] * 3)
    yield case("SLICE", f(3, 4, 5), ints(1, 0, 2), ints(2, -1, 2))
    yield case("SLICE", f(3, 4, 5), fed(ints(1, 0, 2)), ints(2, 4, 2))
    x = f(3, 4, 5)
    yield case("STRIDED_SLICE", x, ints(0, -1, 1), ints(9, 0, 5), ints(2, -1, 3))
    yield case("STRIDED_SLICE", x, ints(1, 2, 1), ints(2, 0, 2), ints(1, -1, 1), beginMask=1, endMask=6)
    yield case("STRIDED_SLICE", x, ints(-1, 1), ints(0, 3), ints(1, 1), shrinkAxisMask=1)
    yield case("STRIDED_SLICE", x, ints(0, 0, 1), ints(0, 0, 3), ints(1, 1, 1), ellipsisMask=1, newAxisMask=2)
    yield case("STRIDED_SLICE", x, ints(1, 1, 2), ints(2, 2, 2), ints(1, 1, 1), offset=True)
    pads = ints([0, 1], [2, 0], [1, 3])
    yield case("PAD", x, pads)
    yield case("PAD", i(2, 2, 2), pads.astype(np.int64), out=INT32)
    yield from (case("PADV2", x, pads, value) for value in (np.float32(1.5), f()))
    yield from (case("MIRROR_PAD", x, pads, mode=mode) for mode in (0, 1))
    yield from (case("DILATE", f(3, 2), ints(2, 3), np.float32(value)) for value in (0, 1.5))
    edges = {"edgePaddingLow": [1, -1], "edgePaddingHigh": [0, 2], "interiorPadding": [0, 1]}
    yield case("STABLEHLO_PAD", f(2, 3), np.float32(2), **edges)
    for starts in (ints(1, 0, 9), fed(ints(1, 0, 9)), fed(ints(-1, 2, 2))):
        yield case("DYNAMIC_UPDATE_SLICE", x, f(1, 4, 2), starts)


def spatial():
    for size, (corners, centres) in itertools.product(((7, 9), (2, 3), (1, 5)), ((0, 0), (1, 0), (0, 1))):
        for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
            yield case(name, f(1, 4, 5, 2), ints(*size), alignCorners=corners, halfPixelCenters=centres)
    yield case("RESIZE_NEAREST_NEIGHBOR", f(1, 4, 5, 2), ints(7, 3), alignCorners=True, halfPixelCenters=True)
    yield case("DEPTH_TO_SPACE", f(1, 2, 3, 8), blockSize=2)
    yield case("SPACE_TO_DEPTH", f(1, 4, 6, 2), blockSize=2)
    yield case("SPACE_TO_BATCH_ND", f(2, 3, 4, 2), ints(2, 3), ints([1, 0], [1, 1]))
    yield case("SPACE_TO_BATCH_ND", f(2, 5, 2), ints(3), ints([1, 0]))
    yield case("BATCH_TO_SPACE_ND", f(12, 2, 2, 2), ints(2, 3), ints([1, 0], [1, 1]))
    yield case("BATCH_TO_SPACE_ND", f(6, 2, 2), ints(3), ints([0, 1]))


def indexing():
    yield case("GATHER", f(3, 4, 2), i(2, 3, low=0, high=4), axis=-2)
    yield case("GATHER", f(3, 4, 2), one(2), axis=1)
    yield case("GATHER", w(9, 2), i(4, low=0, high=9, dtype=np.int64))
    yield case("GATHER", w(9, 2), i(4, low=0, high=9, dtype=np.int16))
    yield from (case("GATHER", f(2, 3, 4), i(2, 5, low=0, high=4), axis=2, batchDims=dims) for dims in (1, -1))
    yield case("GATHER_ND", f(3, 4, 2), i(2, 3, 2, low=0, high=3))
    yield case("GATHER_ND", f(3, 4), ints([2, 1], [0, 3]))
    yield case("EMBEDDING_LOOKUP", i(5, low=0, high=7), w(7, 2, 3))
    yield from (case("ONE_HOT", i(2, 3, low=-1, high=5), one(4), w(), w(), axis=axis) for axis in (-1, 0))
    yield case("ONE_HOT", i(3, low=0, high=4), one(4), one(5), one(-1), axis=-1, out=INT32)
    for lengths in (ints(2, 4, 1), fed(ints(2, 4, 1))):
        yield case("REVERSE_SEQUENCE", f(4, 2, 3), lengths, seqDim=0, batchDim=2)
    yield case("SEGMENT_SUM", f(5, 2), ints(0, 0, 1, 2, 2))
    for name, ids in itertools.product(
        ("SUM", "PROD", "MAX", "MIN"), (ints(3, 0, -1, 3, 1), fed(ints(3, 0, -1, 3, 1)))
    ):
        yield case(f"UNSORTED_SEGMENT_{name}", f(5, 2), ids, one(4))
    yield case("UNSORTED_SEGMENT_SUM", i(2, 2, 3), fed(ints([1, 0], [1, 2])), one(3), out=INT32)
    for places in (ints([0, 1], [2, 0], [0, 1]), fed(ints([0, 1], [2, 0], [0, 1]))):
        yield case("SCATTER_ND", places, f(3, 4), ints(3, 2, 4))
        yield case("SPARSE_TO_DENSE", places, ints(3, 2), f(3), np.float32(7))
    yield case("SCATTER_ND", ints([2], [0]), fed([True, False]), ints(4), out=BOOL)
    yield case("SPARSE_TO_DENSE", i(3, low=0, high=6), ints(6), one(1), one(0), out=INT32)


def constants():
    yield case("SHAPE", f(2, 3, 4), outType=2, out=INT32)
    yield case("SHAPE", f(2, 3), outType=4, out=INT64)
    yield case("RANK", f(2, 3, 4), out=INT32)
    yield case("BROADCAST_ARGS", ints(2, 1, 4), ints(3, 1), out=INT32)
    yield from (case("FILL", ints(2, 3), value) for value in (w(), f()))
    yield case("FILL", np.int64([2, 3]), np.True_, out=BOOL)
    yield case("ZEROS_LIKE", f(2, 3))
    yield case("RANGE", one(9), one(-2), one(-3), out=INT32)
    yield case("RANGE", *np.float32([0.1, 1, 0.1]))
    yield case("WHERE", b(3, 4).array, out=INT64)
    yield case("UNIQUE", ints(5, 1, 5, 3, 1, 9), out=[INT32, INT32])
    yield case("DEQUANTIZE", Value(w(3, 4).astype(np.float16)))


FAMILIES = [
    *(elementwise, logic, conversions, convolutions, transposed_convolutions, matrices),
    *(reductions, shaping, spatial, indexing, constants),
]
PLAIN_CASES = [each for family in FAMILIES for each in family()]
