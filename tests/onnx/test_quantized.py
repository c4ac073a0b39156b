import functools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import armconv
from armconv import layers
from armconv.graph import DataType, Quantization
from armconv.ir.layers.convolution import Weighted
from tests.onnx.models import (
    check_model,
    floats,
    integers,
    make_model,
    merge,
    node,
    parse,
    refusal,
    run_converted,
    run_onnxruntime,
    single,
)
from tests.support.comparing import assert_all_close

microsoft = functools.partial(single, domain="com.microsoft")
X = floats(2, 3, 4, 5)


def stored(*shape, dtype=np.uint8, seed=0):
    """With 7 bits, since ONNX Runtime's products of uint8 and int8 can saturate with 8."""
    low = -64 if dtype is np.int8 else 60
    return integers(*shape, low=low, high=low + 128, dtype=dtype, seed=seed)


def encoding(scale, zero, dtype=np.uint8):
    """The zero point is given for uint8, and shifted for int8."""
    return np.float32(scale), (np.asarray(zero) - 128 * (dtype is np.int8)).astype(dtype)


def operand(*shape, dtype=np.uint8, scale=0.03, zero=120):
    return stored(*shape, dtype=dtype), *encoding(scale, zero, dtype)


def per_channel(*shape, axis=0):
    return stored(*shape, dtype=np.int8), floats(shape[axis], low=0.005, high=0.02), np.zeros(shape[axis], np.int8)


def round_trip(scale, zero, x=X, constant=False, **attributes):
    nodes = [node("QuantizeLinear", "v s z", "q", **attributes), node("DequantizeLinear", "q s z", "d", **attributes)]
    nodes.append(node("Add", "d x"))
    feeds, constants = {"x": x}, {"s": scale, "z": zero}
    (constants if constant else feeds)["v"] = x
    return make_model(nodes, feeds, constants), feeds


def converted(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    report = armconv.convert(tmp_path / "model.onnx")
    return armconv.load(report.output), report


SCALES = floats(3, low=0.005, high=0.05)
BIAS = integers(4, low=-999, high=999, dtype=np.int32)
EXACT = {
    "uint8": round_trip(*encoding(0.011, 100)),
    "int8": round_trip(*encoding(0.011, 100, np.int8)),
    "int16": round_trip(np.float32(0.00051), np.int16(0)),
    "int16 with a zero point": round_trip(np.float32(0.00051), np.int16(31000)),
    "uint16": round_trip(np.float32(0.00051), np.uint16(1000)),
    "int4": round_trip(np.float32(0.21), np.array(2, ml_dtypes.int4)),
    "per axis": round_trip(SCALES, np.uint8([3, 128, 250])),
    "per axis, all equal": round_trip(SCALES, np.int8([0, 0, 0]), floats(3, 3, 3, 3), axis=-2),
    "constant per axis": round_trip(SCALES, np.uint8([3, 128, 250]), constant=True),
    "constant halves": round_trip(*encoding(0.5, 128), np.float32([0.25, 0.75, -0.25, -1.25]), constant=True),
    "4-bit blocks": round_trip(
        floats(4, 3, low=0.1, high=0.3), integers(4, 3, low=5, dtype=ml_dtypes.uint4), floats(4, 5), True, block_size=2
    ),
    "no zero point": single("QuantizeLinear", X, 0.013),
    "output type": single("QuantizeLinear", X, 0.013, output_dtype=onnx.TensorProto.INT8),
    "computed scale": single("QuantizeLinear", X, *encoding(0.011, 100), live=3),
    "computed scale back": single("DequantizeLinear", *operand(2, 3), live=3),
    "int32": single("DequantizeLinear", BIAS, 0.25),
    "dynamic": single("DynamicQuantizeLinear", X, outputs=3),
    "integer product": single("MatMulInteger", stored(2, 3, 4), stored(4, 5, dtype=np.int8), np.uint8(7), np.int8(-3)),
    "integer product of inputs": single("MatMulInteger", stored(3, 4), stored(4, 5), live=2),
    "integer convolution": single("ConvInteger", stored(1, 2, 5, 6), stored(3, 2, 3, 3), np.uint8(9), pads=[1] * 4),
    "scaled product": microsoft(
        "MatMulIntegerToFloat", stored(3, 4), stored(4, 3), 0.1, SCALES, np.uint8(99), np.uint8([1, 2, 3]), floats(3)
    ),
    "4-bit product": microsoft(
        "MatMulNBits", floats(2, 40), stored(3, 3, 8), floats(3, 3), stored(3, 2), K=40, N=3, block_size=16, bits=4
    ),
    "symmetric 4-bit product": microsoft(
        "MatMulNBits", floats(2, 16), stored(3, 1, 8), SCALES, K=16, N=3, block_size=16
    ),
}


def qlinear_cases(dtype):
    image, out = operand(2, 4, 5, 6, dtype=dtype), encoding(0.06, 131, dtype)
    rows, other = operand(3, 5, dtype=dtype), operand(5, dtype=dtype, scale=0.02, zero=140)
    unit = encoding(1 / 256, 0, dtype)
    return {
        "conv": single("QLinearConv", *image, *operand(4, 4, 3, 2, dtype=dtype, scale=0.01), *out, BIAS, pads=[1] * 4),
        "conv per channel": single("QLinearConv", *image, *per_channel(4, 4, 4, 4), *out, BIAS, strides=[1, 2]),
        "depthwise": single("QLinearConv", *image, *per_channel(4, 1, 3, 3), *out, BIAS, group=4, pads=[1] * 4),
        "groups": single("QLinearConv", *image, *per_channel(4, 2, 1, 3), *out, BIAS, group=2),
        "1d": single("QLinearConv", *operand(1, 3, 7, dtype=dtype), *per_channel(4, 3, 2), *out),
        "channels last": microsoft("QLinearConv", *image, *per_channel(4, 6, 2, 2), *out, channels_last=1),
        "matmul": single("QLinearMatMul", *image, *operand(6, 3, dtype=dtype), *out),
        "matmul per column": single("QLinearMatMul", *rows, *per_channel(5, 5, axis=1), *out),
        "gemm": microsoft("QGemm", *rows, *per_channel(4, 5), BIAS, *out, transB=1, alpha=0.5),
        "add": microsoft("QLinearAdd", *rows, *other, *out),
        "mul": microsoft("QLinearMul", *rows, *other, *out),
        "sigmoid": microsoft("QLinearSigmoid", *rows, *unit),
        "leaky relu": microsoft("QLinearLeakyRelu", *rows, *out, alpha=0.2),
        "pool": microsoft("QLinearAveragePool", *image, *out, kernel_shape=[2, 3], pads=[1, 0, 0, 1]),
        "global pool": microsoft("QLinearGlobalAveragePool", *image, *out, channels_last=1),
    }


QLINEAR = {f"{name}, {t.__name__}": case for t in (np.uint8, np.int8) for name, case in qlinear_cases(t).items()}


@pytest.mark.parametrize("name", EXACT)
def test_exact(quick_engine, name):
    check_model(quick_engine, *EXACT[name])


def test_exact_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(EXACT.values()))


@pytest.mark.parametrize("name", QLINEAR)
def test_qlinear(quick_engine, name):
    check_model(quick_engine, *QLINEAR[name], steps=1)


def test_qlinear_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(QLINEAR.values()), steps=1)


@pytest.mark.parametrize("name", QLINEAR)
def test_qlinear_stays_quantized(tmp_path, name):
    network, _ = converted(QLINEAR[name][0], tmp_path)
    assert not [layer for layer in network for slot in layer.outputs if slot.info.dtype.is_float]


@pytest.mark.parametrize("version", [11, 13])
def test_qlinear_softmax(cpuref, version):
    model, feeds = microsoft("QLinearSoftmax", *operand(2, 3, 4), *encoding(1 / 256, 0), axis=1)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", version))
    check_model(cpuref, model, feeds, steps=1)


def test_qlinear_concat_and_where(cpuref):
    feeds = {"a": stored(2, 3), "b": stored(2, 3, seed=1), "c": floats(2, 3) > 0}
    pairs = {"a": encoding(0.03, 120), "b": encoding(0.02, 99), "y": encoding(0.025, 130)}
    constants = {f"{name}{part}": value for name, pair in pairs.items() for part, value in zip("sz", pair, strict=True)}
    nodes = [
        node("QLinearConcat", "ys yz a as az b bs bz", "joined", domain="com.microsoft", axis=-1),
        node("QLinearWhere", "c a as az b bs bz ys yz", "chosen", domain="com.microsoft"),
    ]
    check_model(cpuref, make_model(nodes, feeds, constants, ["joined", "chosen"]), feeds, steps=1)


def test_input_takes_the_quantization_of_its_readers():
    nodes = [node("Transpose", "x", "t"), node("DequantizeLinear", "t s z")]
    model = make_model(nodes, {"x": stored(2, 3)}, {"s": 0.5, "z": np.uint8(7)})
    assert parse(model).inputs[0].bound_info.quantization == Quantization(0.5, 7)


def test_one_tensor_under_two_scales(cpuref):
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("DequantizeLinear", "q s z", "a"),
        node("DequantizeLinear", "q t", "b"),
    ]
    check_model(cpuref, make_model(nodes, {"x": X}, {"s": 0.013, "t": 0.5, "z": np.uint8(99)}, ["a", "b"]), {"x": X})


def float_model():
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("Conv", "r1 w2", "c2", group=4, pads=[1] * 4),
        node("Add", "c2 r1", "sum"),
        node("MaxPool", "sum", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "p", "flat"),
        node("MatMul", "flat w3"),
    ]
    constants = {"w1": floats(4, 3, 3, 3), "b1": floats(4), "w2": floats(4, 1, 3, 3) / 4, "w3": floats(16, 5)}
    model = make_model(nodes, {"x": X}, constants)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 5]))
    return model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": X}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator], ids=str)
@pytest.mark.parametrize("activations", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8], ids=str)
def test_statically_quantized_model_becomes_int8_per_channel(cpuref, tmp_path, form, activations):
    options = {"quant_format": form, "activation_type": activations, "per_channel": True, "reduce_range": True}
    quantization.quantize_static(float_model(), tmp_path / "int8.onnx", Calibration(), **options)
    model = onnx.load(tmp_path / "int8.onnx")
    network, _ = converted(model, tmp_path)
    weights = [layer.input_infos[1] for layer in network if isinstance(layer.kind, Weighted)]
    assert [(info.dtype, info.is_per_axis) for info in weights] == [(DataType.QSymmS8, True)] * 3
    assert sum(isinstance(layer.kind, layers.Dequantize) for layer in network) == 1
    # Two steps of the 255 that span the output, which is at most twice its peak.
    check_model(cpuref, model, {"x": X}, tolerance=4 / 255)


def test_quantized_transposed_convolution_with_output_padding_stays_quantized(cpuref, tmp_path):
    names = ["x", "xs", "xz", "w", "ws", "wz", "ys", "yz"]
    values = [*operand(1, 2, 3, 4, dtype=np.int8), *per_channel(2, 3, 2, 2, axis=1), *encoding(0.02, 128, np.int8)]
    constants = dict(zip(names, values, strict=True))
    feeds = {"x": constants.pop("x")}
    nodes = [
        node("DequantizeLinear", "x xs xz", "real"),
        node("DequantizeLinear", "w ws wz", "weights", axis=1),
        node("ConvTranspose", "real weights", "c", strides=[2, 2], output_padding=[1, 1], dilations=[2, 1]),
        node("QuantizeLinear", "c ys yz"),
    ]
    model = make_model(nodes, feeds, constants)
    check_model(cpuref, model, feeds, steps=1)
    assert not any(isinstance(layer.kind, layers.Dequantize) for layer in converted(model, tmp_path)[0])


def dynamic_model(tmp_path):
    quantization.quantize_dynamic(float_model(), tmp_path / "dynamic.onnx", weight_type=quantization.QuantType.QUInt8)
    return onnx.load(tmp_path / "dynamic.onnx")


def test_dynamic_quantization_becomes_float_with_a_note(cpuref, tmp_path):
    model = dynamic_model(tmp_path)
    network, report = converted(model, tmp_path)
    assert any("no dynamic quantization" in note for note in report.notes)
    assert not any(isinstance(layer.kind, layers.Reduce | layers.Cast) for layer in network)
    # ONNX Runtime rounds the input of each of three layers to 8 bits.
    check_model(cpuref, model, {"x": X}, tolerance=0.02)


@pytest.mark.parametrize("exposed", range(6))
def test_dynamic_quantization_stays_exact_where_it_is_seen(cpuref, exposed):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("MatMulInteger", "q w z", "product"),
        node("Cast", "product", "real", to=onnx.TensorProto.FLOAT),
        node("Mul", "s ws", "both"),
        node("Mul", "real both"),
    ]
    name, constants = ["q", "s", "z", "product", "real", "both"][exposed], {"w": stored(5, 3), "ws": 0.1}
    read = make_model([*nodes, node("Identity", [name], "seen")], {"x": X}, constants, ["y", "seen"])
    check_model(cpuref, read, {"x": X})
    expected = run_onnxruntime(make_model(nodes, {"x": X}, constants, [name]), {"x": X})
    cut = run_converted(cpuref, make_model(nodes, {"x": X}, constants), {"x": X}, output_names=[name])
    assert_all_close(cut, expected)


def test_fused_dynamic_operators(cpuref):
    """The inputs span 255 whole steps, so that ONNX Runtime's rounding changes nothing."""
    x = np.float32([[[0, 255, 3, 17]]]) / 255
    weights, scales, zeros = per_channel(4, 3, axis=1)
    check_model(cpuref, *microsoft("DynamicQuantizeMatMul", x, weights, scales, zeros, floats(3)))
    (w, scales, zeros), r = per_channel(2, 4, 8, axis=2), stored(2, 2, 8, dtype=np.int8)
    parameters = np.stack([scales, scales / 2]), np.stack([zeros, zeros]), floats(2, low=0.01), np.int8([0, 0])
    inputs = x, w, r, floats(2, 16), None, None, None, None, *parameters
    check_model(cpuref, *microsoft("DynamicQuantizeLSTM", *inputs, hidden_size=2, direction="bidirectional"))


def test_refusals():
    assert "float8e4m3fn" in refusal(single("QuantizeLinear", X, 0.1, np.zeros((), ml_dtypes.float8_e4m3fn))[0])
    assert "do not fit" in refusal(single("DequantizeLinear", stored(2, 4), SCALES)[0])


def test_reordered_weights_keep_their_packed_zero_points(quick_engine):
    """ONNX Runtime's CPU kernel ignores those, so it is given the same zero points as floats."""
    zeros = integers(6, 2, low=0, high=16, dtype=np.uint8)
    weights = floats(3, 32), integers(6, 2, 8, low=0, high=256, dtype=np.uint8), floats(6, 2)
    details = {"domain": "com.microsoft", "K": 32, "N": 6, "block_size": 16}
    owners = np.int32([0, 1] * 16)
    packed = single("MatMulNBits", *weights, zeros[:, :1] + 16 * zeros[:, 1:], owners, **details)
    expected = run_onnxruntime(*single("MatMulNBits", *weights, np.float32(zeros), owners, **details))
    assert_all_close(run_converted(quick_engine, *packed), expected)
