"""Cases with quantized tensors. LiteRT's fixed-point arithmetic may differ from float arithmetic by a step."""

import itertools

import numpy as np

from tests.tflite.case import BOOL, INT32, Draw, case, fed, ints
from tests.tflite.models import RELU, RELU6, VALID, Result, Value
from tests.tflite.plain_cases import COMPARISONS, strides

draw = Draw(2)
one = np.int32


def weighted(x, shape, axis, per_axis, bias_type=np.int32):
    weights = draw.quantized_weights(*shape, axis=axis if per_axis else None)
    if x.array.dtype == np.uint8:
        weights = Value(draw.stored(*shape, dtype=np.uint8), weights.scale, 121)
    return weights, draw.bias(x, weights, shape[axis], bias_type)


def layers_with_weights(dtype, per_axis, scale, zero, bias_type=np.int32):
    x, out = draw.quantized(1, 6, 5, 4, dtype=dtype, scale=scale, zero=zero), Result(dtype, 4 * scale, zero)
    options = {"out": out, **strides(2, 1)}
    yield case(
        "CONV_2D", x, *weighted(x, (3, 3, 2, 4), 0, per_axis, bias_type), fusedActivationFunction=RELU6, **options
    )
    yield case("DEPTHWISE_CONV_2D", x, *weighted(x, (1, 3, 3, 8), 3, per_axis, bias_type), **options)
    yield case("FULLY_CONNECTED", x, *weighted(x, (3, 20), 0, per_axis, bias_type), out=out)
    weights, bias = weighted(x, (3, 3, 3, 4), 0, per_axis, bias_type)
    yield case("TRANSPOSE_CONV", ints(1, 12, 5, 3), weights, x, bias, **options)


def computing(dtype, zero):
    """Operators whose output has a quantization of its own."""

    def q(*shape, scale=0.02, shift=3):
        return draw.quantized(*shape, dtype=dtype, scale=scale, zero=zero + shift)

    out = Result(dtype, 0.03, zero - 9)
    for name in ("ADD", "SUB", "MUL"):
        yield case(name, q(2, 3, 4), q(3, 1, scale=0.011, shift=-20), out=out, fusedActivationFunction=RELU)
    yield from (case(name, q(4, 8), out=out) for name in ("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH"))
    yield case("LEAKY_RELU", q(4, 8), alpha=0.3, out=out)
    yield case("PRELU", q(1, 2, 4, 3), Value(q(1, 1, 3).array, 0.005, zero), out=out)
    yield case("LOGISTIC", q(4, 8), out=Result(dtype, 1 / 256, zero - 128))
    yield case("SOFTMAX", q(4, 8), beta=1.0, out=Result(dtype, 1 / 256, zero - 128))
    yield case("TANH", q(4, 8), out=Result(dtype, 1 / 128, zero))
    yield case("MEAN", q(1, 3, 4, 2), ints(1, 2), out=out)
    yield case("QUANTIZE", q(4, 8), out=out)
    yield case("ARG_MAX", q(4, 8), one(1), out=INT32, outputType=2).within()


def moving(dtype, zero, out):
    """Operators that move or pick stored numbers."""

    def q(*shape):
        return draw.quantized(*shape, dtype=dtype, zero=zero)

    x, pads = q(1, 4, 4, 4), ints([0, 0], [1, 2], [0, 1], [0, 0])
    yield case("RESHAPE", x, ints(-1, 2), out=out)
    yield case("TRANSPOSE", x, ints(0, 3, 1, 2), out=out)
    yield case("STRIDED_SLICE", x, ints(0, 3), ints(1, 0), ints(1, -2), out=out)
    yield case("SLICE", x, ints(0, 1, 0, 2), ints(1, 2, 4, 1), out=out)
    yield case("SPLIT", one(3), x, numSplits=2, out=[out, out])
    yield case("PAD", x, pads, out=out)
    yield case("GATHER", x, draw.integers(3, low=0, high=4), axis=2, out=out)
    yield case("GATHER", Value(x.array[0], x.scale, x.zero), draw.integers(3, low=0, high=4), out=out)
    yield case("MAXIMUM", x, q(4), out=out)
    yield case("MINIMUM", x, q(4), out=out)
    yield case("DEPTH_TO_SPACE", x, blockSize=2, out=out)
    yield case("SPACE_TO_DEPTH", x, blockSize=2, out=out)
    yield case("RESIZE_NEAREST_NEIGHBOR", x, ints(8, 6), out=out)
    yield case("RESIZE_BILINEAR", x, ints(8, 8), halfPixelCenters=True, out=out).within(steps=1)
    window = {"filterHeight": 2, "filterWidth": 3, "out": out, **strides(2, 1)}
    yield case("MAX_POOL_2D", x, **window)
    yield case("AVERAGE_POOL_2D", x, padding=VALID, **window).within(steps=1)


def with_equal_scales(dtype, zero):
    x, out = draw.quantized(1, 4, 4, 4, dtype=dtype, zero=zero), Result(dtype, 0.02, zero)
    yield from moving(dtype, zero, out)
    yield case("CONCATENATION", x, Value(x.array[..., :2], 0.02, zero), axis=3, out=out)
    yield case("PACK", x, Value(-x.array, 0.02, zero), valuesCount=2, axis=1, out=out)
    yield case("REDUCE_MAX", x, ints(1, 2), out=out)
    yield case("PADV2", x, ints([0, 0], [1, 2], [0, 1], [0, 0]), Value(np.array([77], dtype), 0.02, zero), out=out)
    yield case("MIRROR_PAD", x, ints([0, 0], [1, 2], [0, 1], [0, 0]), out=out)
    yield case("SPACE_TO_BATCH_ND", x, ints(2, 3), ints([1, 1], [0, 2]), out=out)


def composed():
    """Operators for which Arm NN may have no quantized layer."""
    q, out = draw.quantized, Result(np.int8, 0.03, -9)
    positive = fed(np.int8([[-120, -50, 0], [20, 80, 127]]), 0.02, -128)
    yield from (case(name, q(4, 8, zero=3), out=out) for name in ("ABS", "ELU", "GELU", "EXP", "RELU_0_TO_1"))
    yield from (case(name, positive, out=out) for name in ("RSQRT", "LOG"))
    yield case("SQUARED_DIFFERENCE", q(4, 8), q(8, scale=0.01, zero=4), out=out)
    yield case("L2_NORMALIZATION", q(4, 8, zero=3), out=Result(np.int8, 1 / 128))
    yield case("SUM", q(1, 3, 4, 2, zero=3), ints(1, 2), out=out)
    yield case("LOG_SOFTMAX", q(4, 8), out=Result(np.int8, 1 / 16, 127))
    yield case("BATCH_MATMUL", q(2, 3, 4, zero=3), q(2, 4, 5, scale=0.01, zero=-4), out=out)
    yield case("BATCH_MATMUL", q(2, 3, 4, zero=3), draw.quantized_weights(4, 5), out=out)
    yield case(
        "CONCATENATION",
        *(q(2, 3, dtype=np.uint8, scale=s, zero=99) for s in (0.02, 0.01)),
        out=Result(np.uint8, 0.03, 90),
    )
    yield case("SELECT_V2", draw.booleans(4, 8), q(4, 8), q(8), out=Result(np.int8, 0.02))
    yield case("TILE", q(2, 3), ints(2, 2), out=Result(np.int8, 0.02))
    yield case("TOPK_V2", q(2, 9), one(2), out=[Result(np.int8, 0.02), INT32])
    yield case("FILL", ints(2, 3), Value(np.int8(7), 0.02, 3), out=Result(np.int8, 0.02, 3))
    yield case("SCATTER_ND", ints([2], [0]), q(2, 3, zero=9), ints(4, 3), out=Result(np.int8, 0.02, 9))
    yield from (case(name, q(4, 8, zero=3), q(8, scale=0.013, zero=-2), out=BOOL) for name in COMPARISONS)
    x, shifted = q(1, 5, 5, 6, zero=3), Value(draw.stored(4, 6), 0.005, 30)
    yield case("FULLY_CONNECTED", x, shifted, draw.bias(x, shifted, 4), out=out)
    yield case("CONV_2D", x, *weighted(x, (4, 3, 3, 3), 0, True), out=Result(np.int8, 0.08), **strides(1, 1))


def conversions():
    for dtype, zero in ((np.int8, -5), (np.uint8, 120), (np.int16, 0)):
        yield case("QUANTIZE", draw.floats(4, 8), out=Result(dtype, 0.02, zero))
        yield case("DEQUANTIZE", draw.quantized(4, 8, dtype=dtype, zero=zero))
        yield case("QUANTIZE", draw.quantized(4, 8, zero=3), out=Result(dtype, 0.03, zero))
    yield case("QUANTIZE", draw.quantized(4, 8, dtype=np.int16), out=Result(np.int32, 0.007))
    yield case("QUANTIZE", fed(draw.integers(4, 8, low=-999, high=999).array, 0.003), out=Result(np.int8, 0.03, 4))
    yield case("DEQUANTIZE", Value(draw.stored(3, 4), [0.1, 0.2, 0.3, 0.4], [1, -2, 0, 9], axis=1))
    yield case("EMBEDDING_LOOKUP", draw.integers(5, low=0, high=7), draw.quantized_weights(7, 4, axis=0))


def sixteen_bits():
    def q(*shape, scale=1e-4):
        return draw.quantized(*shape, dtype=np.int16, scale=scale)

    yield from layers_with_weights(np.int16, True, 1e-4, 0, np.int64)
    yield from (case(name, q(4, 8), q(8, scale=7e-5), out=Result(np.int16, 2e-4)) for name in ("ADD", "SUB", "MUL"))
    # LiteRT interpolates these in a table.
    yield from (case(name, q(4, 8), out=Result(np.int16, 2**-15)).within(steps=8) for name in ("TANH", "LOGISTIC"))
    yield from (case(name, q(8, 8, scale=17.3), out=Result(np.int16, 2**-15)) for name in ("TANH", "LOGISTIC"))
    yield case("RESHAPE", q(4, 8), ints(-1), out=Result(np.int16, 1e-4))


def unquantized():
    """Narrow integers without a scale."""
    for name, dtype in itertools.product(("MAXIMUM", "FLOOR_DIV"), (np.int8, np.int16)):
        yield case(name, fed(draw.stored(4, 8, dtype=dtype)), np.array([7], dtype), out=Result(dtype))
    for name in ("ADD", "MUL"):
        yield case(name, fed(draw.stored(4, 8, dtype=np.int16)), np.int16([-3, 2, 1, 20000] * 2), out=Result(np.int16))
    yield case("TRANSPOSE", fed(draw.stored(4, 8, dtype=np.uint8)), ints(1, 0), out=Result(np.uint8))
    yield case("PAD", fed(draw.stored(4, dtype=np.uint8)), ints([1, 2]), out=Result(np.uint8))


def hybrid():
    """LiteRT rounds the activations to 8 bits first, which inputs that are whole numbers up to 127 survive."""

    def x(*shape):
        values = draw.stored(*shape).astype(np.float32)
        values[..., 0], values[..., 1] = 127, -127
        return fed(values)

    w, bias = draw.quantized_weights, draw.weights(4)
    yield case("FULLY_CONNECTED", x(2, 8), w(4, 8), bias)
    yield case("FULLY_CONNECTED", x(2, 8), w(4, 8, axis=0), bias, fusedActivationFunction=RELU)
    yield case("CONV_2D", x(1, 4, 4, 3), w(4, 3, 3, 3), bias, **strides(1, 1))
    yield case("BATCH_MATMUL", x(2, 3, 8), w(8, 4))
    # Early converters labelled the same signed bytes UINT8.
    yield case("FULLY_CONNECTED", x(2, 8), Value(w(4, 8).array.view(np.uint8), 0.005), bias)
    yield case("CONV_2D", x(1, 4, 4, 3), Value(w(4, 3, 3, 3).array.view(np.uint8), 0.005), bias, **strides(1, 1))
    yield case("EMBEDDING_LOOKUP", draw.integers(5, low=0, high=7), Value(w(7, 4).array.view(np.uint8), 0.005))
    # These kernels quantize asymmetrically, so their rounding remains.
    yield case("CONV_2D", x(1, 4, 4, 3), w(4, 3, 3, 3, axis=0), bias, **strides(1, 1)).within(1e-2)
    yield case("DEPTHWISE_CONV_2D", x(1, 4, 4, 4), w(1, 3, 3, 4, axis=3), bias, **strides(1, 1)).within(1e-2)


def to_a_step(*groups):
    return [each.within(steps=max(each.steps, 1)) for group in groups for each in group]


# These must stay quantized from end to end.
EIGHT_BIT_CASES = [
    *to_a_step(layers_with_weights(np.int8, True, 0.02, -5), layers_with_weights(np.int8, False, 0.02, -5)),
    *to_a_step(layers_with_weights(np.uint8, False, 0.02, 120), computing(np.int8, 0), computing(np.uint8, 128)),
    *with_equal_scales(np.int8, -5),
    *with_equal_scales(np.uint8, 120),
]
QUANTIZED_CASES = [
    *EIGHT_BIT_CASES,
    *moving(np.int8, -5, Result(np.int8, 0.05, 20)),
    *to_a_step(composed(), conversions(), sixteen_bits()),
    *unquantized(),
    *hybrid(),
]
