import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import armconv
from armconv import DataType, layers
from armconv.base.options.groups import QuantizerOptions
from armconv.base.progress import silent
from armconv.base.targets import Target
from armconv.compiler.compiling import compile_network
from armconv.compiler.goal import Goal
from armconv.compiler.quantizer.quantization import Quantizer
from armconv.frontend.samples import SampleOptions, load_samples
from tests.quantizer.models import attention, between_convolutions, layers_of, make, mobile_net, weighted_types

CONVERSIONS = (layers.Quantize, layers.Dequantize)
CONVOLUTIONS = (layers.Convolution2d, layers.DepthwiseConvolution2d)
MIDDLES = {
    "clip": ("b = Clip(a, low, high)", {"low": 0.1, "high": 0.6}),
    "swish": ("s = Sigmoid(a) b = Mul(a, s)", {}),
    "tanh": ("b = Tanh(a)", {}),
    "hard swish": ("b = HardSwish(a)", {}),
    "hard sigmoid": ("b = HardSigmoid(a)", {}),
    "leaky": ("b = LeakyRelu<alpha=0.2>(a)", {}),
    "prelu": ("b = PRelu(a, slope)", {"slope": (4, 1, 1)}),
    "softmax": ("b = Softmax<axis=1>(a)", {}),
    "elu": ("b = Elu(a)", {}),
    "constant operand": ("r = Relu(a) b = Mul(r, k)", {"k": (1, 4, 8, 8)}),
    "concat": ("r = Relu(a) t = Tanh(a) b = Concat<axis=2>(r, t, k)", {"k": (1, 4, 2, 8)}),
    "average": ("b = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)", {}),
    "gate": ("m = GlobalAveragePool(a) b = Mul(a, m)", {}),
    "resize": ('b = Resize<mode="linear">(a, "", scales)', {"scales": [1.0, 1, 2, 2]}),
    "pad": ("b = Pad(a, pads, fill)", {"pads": [0, 0, 1, 1, 0, 0, 1, 1], "fill": 3.0}),
    "gather": ("b = Gather<axis=1>(a, order)", {"order": [3, 0, 2, 1]}),
    "transposed": ("r = Relu(a) b = ConvTranspose<strides=[2,2]>(r, w)", {"w": (4, 4, 2, 2)}),
    "product": ("b = MatMul(a, a)", {}),
}


@pytest.mark.parametrize(("scheme", "dtype"), [("int8", "QAsymmS8"), ("uint8", "QAsymmU8")])
def test_eight_bits_run_between_two_conversions(tmp_path, engine, scheme, dtype):
    model = mobile_net(tmp_path)
    report = model.quantize(scheme=scheme)
    assert weighted_types(report) == [dtype] * 4
    assert len(layers_of(report, CONVERSIONS)) == 2
    assert [binding.type for binding in report.inputs + report.outputs] == ["Float32"] * 2
    assert model.snr(engine, report) > 30


def test_int16_is_finer_and_only_for_cpuref(tmp_path, quick_engine):
    model = mobile_net(tmp_path)
    report = model.quantize(scheme="int16", calibration=model.samples(1, seed=1))
    assert weighted_types(report) == ["QSymmS16"] * 4
    assert model.snr(quick_engine, report) > 70
    with pytest.raises(armconv.UsageError, match="only CpuRef"):
        model.quantize(scheme="int16", backend="CpuAcc")


def test_the_oldest_release_runs_it(tmp_path, old_cpuref):
    model = mobile_net(tmp_path, spread=10)
    report = model.quantize(scheme="uint8", target="20.08")
    assert weighted_types(report) == ["QAsymmU8"] * 4
    assert model.snr(old_cpuref, report) > 28


@pytest.mark.parametrize("middle", MIDDLES)
def test_layers_between_convolutions(tmp_path, quick_engine, middle):
    nodes, constants = MIDDLES[middle]
    model = between_convolutions(tmp_path, nodes, **constants)
    report = model.quantize()
    assert set(weighted_types(report)) == {"QAsymmS8"}
    assert len(layers_of(report, layers.Dequantize)) == (2 if middle == "elu" else 1)
    assert any("no quantized version on CpuAcc or GpuAcc: 'b'" in note for note in report.notes) == (middle == "elu")
    assert model.snr(quick_engine, report) > 28


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_cpuacc_runs_all_those_layers(tmp_path, cpuacc, scheme):
    nodes, constants = [], {"w1": (4, 3, 1, 1), "b1": (4,), "w2": (5, 4, 1, 1)}
    for number, (text, own) in enumerate(MIDDLES.values()):
        renamed = re.sub(
            rf"\b({'|'.join([*'abmrst', *own])})\b(?!=)", rf"\1_{number}", f"{text} y{number} = Conv(b, w2)"
        )
        nodes.append(f"a_{number} = Conv(x, w1, b1) {renamed}")
        constants.update({f"{name}_{number}": value for name, value in own.items()})
    outputs = ", ".join(f"float[?,?,?,?] y{number}" for number in range(len(MIDDLES)))
    model = make(tmp_path, f"(float[1,3,8,8] x) => ({outputs}) {{ {' '.join(nodes)} }}", **constants)
    assert model.snr(cpuacc, model.quantize(scheme=scheme, backend="CpuAcc")) > 26


def test_a_gelu_that_is_rounded_at_once_passes_the_check(tmp_path, quick_engine):
    nodes = "z = Mul(a, gain) u = Div(z, root) e = Erf(u) p = Add(e, one) h = Mul(z, p) b = Mul(h, half)"
    model = between_convolutions(tmp_path, nodes, gain=2.0, root=2**0.5, one=1.0, half=0.5)
    assert model.snr(quick_engine, model.quantize(min_snr=0)) > 28


def test_weights_are_per_channel_and_biases_at_the_product_of_the_scales(tmp_path):
    convolutions = layers_of(mobile_net(tmp_path).quantize(), CONVOLUTIONS)
    assert len(convolutions) >= 3
    for layer in convolutions:
        x, weights, bias = layer.input_infos
        assert (weights.dtype, bias.dtype) == (DataType.QSymmS8, DataType.Signed32)
        assert len(weights.quantization.scales) == bias.size
        product = x.quantization.scale * np.array(weights.quantization.scales)
        np.testing.assert_allclose(bias.quantization.scales, product, rtol=1e-6)


def test_a_channel_without_weights_keeps_its_bias(tmp_path, engine):
    weights = np.array([1e-12, 0, 1])[:, None, None, None] * np.ones((3, 2, 1, 1))
    model = make(tmp_path, "(float[1,2,4,4] x) => (float[1,3,4,4] y) { y = Conv(x, w, b) }", w=weights, b=[2.0, -1, 0])
    report = model.quantize()
    assert weighted_types(report) == ["QAsymmS8"]
    assert model.snr(engine, report) > 35


def test_uneven_channels_are_equalized(tmp_path, quick_engine):
    model = mobile_net(tmp_path, spread=100)
    # Stating a tensor's range keeps its channels as they are.
    uneven = model.snr(quick_engine, model.quantize(ranges={"r1": [0, 3]}, min_snr=0))
    assert model.snr(quick_engine, model.quantize(min_snr=0)) > uneven + 6


@pytest.mark.parametrize("between", ["Relu", "Identity"])
def test_depthwise_channels_that_the_next_layer_undoes_lose_nothing(tmp_path, quick_engine, between):
    text = f"""(float[1,8,8,8] x) => (float[1,8,8,8] y) {{
        a = Conv<group=8, pads=[1,1,1,1]>(x, w1) b = {between}(a) y = Conv(b, w2)
    }}"""
    generator = np.random.default_rng(0)
    gains = np.geomspace(1e-3, 1, 8)
    w1 = generator.normal(0, 0.3, (8, 1, 3, 3)) * gains[:, None, None, None]
    w2 = generator.normal(0, 0.3, (8, 8, 1, 1)) / gains[:, None, None]
    model = make(tmp_path, text, w1=w1, w2=w2)
    report = model.quantize(min_snr=0)
    assert weighted_types(report) == ["QAsymmS8"] * 2
    assert model.snr(quick_engine, report) > 33


def test_each_layer_of_a_float_file_is_checked_by_itself(tmp_path):
    # A run of quantized layers that is compared as one amplifies a step of rounding beyond the limit.
    nodes = " ".join(f"c{n} = Conv(r{n}, w{n}) r{n + 1} = Relu(c{n})" for n in range(6))
    weights = {f"w{n}": (8, 8, 1, 1) for n in range(7)}
    model = make(tmp_path, f"(float[1,8,4,4] r0) => (float[1,8,4,4] y) {{ {nodes} y = Conv(r6, w6) }}", **weights)
    loaded = armconv.load(armconv.convert(model.path).output)
    samples = load_samples(loaded, SampleOptions(inputs=model.samples()))
    goal = Goal(Target(), validate_stages=True)
    network = Quantizer(loaded, goal, QuantizerOptions(), samples, silent).build()
    assert compile_network(network, goal).check.tensors >= 7


def test_rounding_errors_of_weights_cancel_on_inputs_that_move_together(tmp_path, quick_engine):
    # Each small weight is under half a step, so the nearest values would drop a fifth of the sum.
    weights = np.array([1.0] + [0.003] * 71).reshape(1, 8, 3, 3)
    model = make(tmp_path, "(float[1,8,5,5] x) => (float[1,1,3,3] y) { y = Conv(x, w) }", w=weights)
    flat = np.linspace(-1, 1, 40, dtype="f").reshape(-1, 1, 1, 1, 1) * np.ones((1, 8, 5, 5), "f")
    assert model.snr(quick_engine, model.quantize(calibration=flat), {"x": flat[3]}) > 30


def test_the_bias_takes_back_what_rounding_the_weights_adds(tmp_path, quick_engine):
    # Each small weight is under half a step, and the inputs are all positive.
    weights = np.array([[1.0] + [0.003] * 1099, [-1.0] + [0.003] * 1099])
    text = "(float[4,1100] x) => (float[4,2] y) { y = Gemm<transB=1>(x, w, b) }"
    model = make(tmp_path, text, w=weights, b=[0.1, 0.2])
    report = model.quantize(calibration=np.abs(model.samples(32)["x"]))
    assert model.snr(quick_engine, report, {"x": np.abs(model.samples(1, seed=1)["x"][0])}) > 30


def test_quantized_io_leaves_nothing_float(tmp_path, engine):
    model = make(tmp_path, "(float[4,6] x) => (float[4,3] y) { h = MatMul(x, w) y = Softmax(h) }", w=(6, 3))
    report = model.quantize(quantized_io=True)
    # A Softmax with so fine an input scale runs unsigned, between two exact changes of sign.
    assert [layer.output.info.dtype for layer in layers_of(report, CONVERSIONS)] == [
        DataType.QAsymmU8,
        DataType.QAsymmS8,
    ]
    assert all(info.is_scaled for layer in armconv.load(report.output) for info in layer.output_infos)
    assert (report.inputs[0].type, report.outputs[0].scale, report.outputs[0].offset) == ("QAsymmS8", 1 / 256, -128)
    assert model.snr(engine, report) > 35


def test_a_last_softmax_is_float_where_the_output_is(tmp_path):
    model = make(tmp_path, "(float[4,6] x) => (float[4,3] y) { h = MatMul(x, w) y = Softmax(h) }", w=(6, 3))
    assert [layer.output.info.dtype for layer in layers_of(model.quantize(), layers.Softmax)] == [DataType.Float32]


def test_a_model_without_weights_is_quantized_too(tmp_path, quick_engine):
    model = make(tmp_path, "(float[2,9] a, float[2,9] b) => (float[2,9] y) { y = Add(a, b) }")
    report = model.quantize()
    assert [layer.output.info.dtype for layer in layers_of(report, layers.ElementwiseBinary)] == [DataType.QAsymmS8]
    assert model.snr(quick_engine, report) > 30


def test_an_lstm_with_unread_outputs_stays_float(tmp_path, quick_engine):
    text = """(float[5,1,4] x) => (float[5,2] y) {
        sequence = LSTM<hidden_size=3>(x, w, r) rows = Flatten(sequence) y = MatMul(rows, last)
    }"""
    model = make(tmp_path, text, w=(1, 12, 4), r=(1, 12, 3), last=(3, 2))
    report = model.quantize()
    assert any("no quantized version" in note for note in report.notes)
    assert model.snr(quick_engine, report) > 28


def test_an_embedding_table_is_quantized(tmp_path, quick_engine):
    model = make(tmp_path, "(int32[1,5] ids) => (float[1,5,64] y) { y = Gather(table, ids) }", table=(400, 64))
    ids = np.arange(10, dtype=np.int32).reshape(2, 1, 5)
    report = model.quantize(calibration=ids)
    assert report.size_bytes < 0.3 * report.source_bytes
    assert model.snr(quick_engine, report, {"ids": ids[0] + 150}) > 35


@pytest.mark.parametrize("masked", [-1e4, -3e38])
def test_a_mask_works_though_the_samples_never_use_it(tmp_path, quick_engine, masked):
    model = attention(tmp_path, masked)
    # Rows that are alike give outputs as large as a mask does.
    rows = np.concatenate([model.samples()["x"], np.repeat(model.samples()["x"][:, :1], 6, axis=1)])
    report = model.quantize(calibration={"x": rows, "mask": np.ones((1, 6), "f")})
    feeds = {"x": model.samples(1, seed=1)["x"][0], "mask": np.array([[1, 1, 1, 0, 0, 0]], "f")}
    assert model.snr(quick_engine, report, feeds) > 22
    assert any("mask" in note and "'biased'" in note for note in report.notes)


@pytest.mark.parametrize("name", ["c2", "r2"])
def test_keep_float_finds_a_layer_that_was_folded_into_another(tmp_path, name):
    text = """(float[1,3,8,8] x) => (float[1,4,8,8] y) {
        c1 = Conv(x, w1) r1 = Tanh(c1) c2 = Conv(r1, w2) r2 = Mul(c2, k) r3 = Relu(r2) y = Conv(r3, w3)
    }"""
    model = make(tmp_path, text, w1=(4, 3, 1, 1), w2=(4, 4, 1, 1), k=(4, 1, 1), w3=(4, 4, 1, 1))
    report = model.quantize(keep_float=[name])
    assert weighted_types(report) == ["QAsymmS8", "Float32", "QAsymmS8"]
    assert len(layers_of(report, CONVERSIONS)) == 4


@pytest.mark.parametrize("middle", ["swish", "clip", "pad", "concat"])
def test_keep_float_holds_for_a_layer_without_weights(tmp_path, quick_engine, middle):
    kind = {"swish": layers.ElementwiseBinary, "clip": layers.Activation, "pad": layers.Pad, "concat": layers.Concat}
    model = between_convolutions(tmp_path, MIDDLES[middle][0], **MIDDLES[middle][1])
    report = model.quantize(keep_float="b", input_ranges={"x": (-9, 9)})
    assert [layer.output.info.dtype for layer in layers_of(report, kind[middle])] == [DataType.Float32]
    assert model.snr(quick_engine, report) > 28


def test_min_snr_keeps_the_worst_layers_float(tmp_path, quick_engine):
    # `lifted` is all but constant, so rounding it loses the signal.
    text = """(float[8,8] x) => (float[8,8] y) {
        h = MatMul(x, w1) t = Tanh(h) lifted = Gemm(t, w2, up) d = Gemm(lifted, eye, down) u = Tanh(d) y = MatMul(u, w3)
    }"""
    constants = {"up": np.full(8, 100.0), "down": np.full(8, -100.0), "eye": np.eye(8)}
    model = make(tmp_path, text, w1=(8, 8), w2=(8, 8), w3=(8, 8), **constants)
    plain = model.quantize(min_snr=0)
    assert model.snr(quick_engine, plain) < 20
    assert plain.worst_layers[0].layers == ["lifted"]
    report = model.quantize(min_snr=30)
    assert weighted_types(report) == ["QAsymmS8", "Float32", "Float32", "QAsymmS8"]
    assert report.quality[0].snr_db >= 30
    assert model.snr(quick_engine, report) > 28


def test_a_cheap_layer_that_loses_much_stays_float_by_default(tmp_path, quick_engine):
    text = """(float[64,128] x) => (float[64,128] y) {
        h = MatMul(x, w1) t = Tanh(h) n = MatMul(t, narrow) s = Tanh(n) lifted = Gemm(s, w2, up)
        d = Gemm(lifted, eye, down) u = Tanh(d) wide = MatMul(u, w3) v = Tanh(wide) y = MatMul(v, w4)
    }"""
    constants = {"up": np.full(8, 100.0), "down": np.full(8, -100.0), "eye": np.eye(8), "w2": (8, 8)}
    narrow = np.random.default_rng(1).normal(0, 0.1, (128, 8))
    model = make(tmp_path, text, w1=(128, 128), narrow=narrow, w3=(8, 128), w4=(128, 128), **constants)
    report = model.quantize(backend="CpuAcc")
    types = weighted_types(report)
    assert (types[0], types[2], types[3], types[5]) == ("QAsymmS8", "Float32", "Float32", "QAsymmS8")
    assert any("lose much" in note and "'lifted'" in note for note in report.notes)
    assert next(loss.layers for loss in report.worst_layers if loss.kept_float) == ["lifted"]
    assert not report.worst_layers[0].kept_float
    assert model.snr(quick_engine, report) > 28


def test_a_ratio_out_of_reach_leaves_no_file(tmp_path):
    with pytest.raises(armconv.MismatchError, match="reaches 90 dB"):
        mobile_net(tmp_path).quantize(min_snr=90)
    assert not list(tmp_path.glob("*.armnn"))


def test_the_reported_ratio_is_the_real_one(tmp_path, cpuref):
    model = between_convolutions(tmp_path, "b = Relu(a)")
    report = model.quantize(calibration=model.samples(1, seed=1))
    assert report.quality[0].snr_db == pytest.approx(model.snr(cpuref, report), abs=0.2)


def test_static_ranges_need_no_samples(tmp_path, quick_engine):
    model = between_convolutions(tmp_path, "b = Relu(a)")
    report = model.quantize(calibration=None, ranges={"x": [-1, 1], "b": [0, 2], "y": (-2, 2)}, quantized_io=True)
    assert report.outputs[0].scale == pytest.approx(4 / 255)
    assert model.snr(quick_engine, report) > 28
    with pytest.raises(armconv.UsageError, match="no range is known for 'y'"):
        model.quantize(calibration=None, ranges={"x": [-1, 1], "a": [-2, 2]})


def test_a_stated_range_wins_over_the_samples(tmp_path):
    report = mobile_net(tmp_path).quantize(ranges={"x": [0, 255]}, quantized_io=True)
    assert (report.inputs[0].scale, report.inputs[0].offset) == (1, -128)


def test_a_stated_range_wins_over_the_one_that_arm_nn_fixes(tmp_path, engine):
    model = make(tmp_path, "(float[4,6] x) => (float[4,3] y) { h = MatMul(x, w) y = Softmax(h) }", w=(6, 3))
    report = model.quantize(ranges={"y": [0, 2]}, quantized_io=True)
    assert report.outputs[0].scale == pytest.approx(2 / 255)
    assert model.snr(engine, report) > 30


def test_fixed_ranges_come_with_a_warning(tmp_path, quick_engine):
    model = mobile_net(tmp_path)
    report = model.quantize(calibration=None, fixed_ranges=True, quantized_io=True)
    assert report.inputs[0].scale == pytest.approx(30 / 255)
    assert "-15 to 15" in report.warnings[0]
    assert model.snr(quick_engine, report) > 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": None}, "pass --calibration"),
        ({"fixed_ranges": True}, "not both"),
        ({"calibration": None, "fixed_ranges": True, "min_snr": 20}, "without --calibration"),
        ({"min_snr": float("nan")}, "finite"),
        ({"scheme": "int8-weights", "quantized_input": True}, "leaves every activation float"),
        ({"scheme": "int8-weights", "target": "22.11"}, "needs --target 23.08"),
        ({"scheme": "int4"}, "one of int8"),
        ({"keep_float": ["poll"]}, "did you mean 'pool'"),
        ({"ranges": {"x": [1, -1]}}, "the lower first"),
        ({"ranges": {"x": [0, float("inf")]}}, "finite"),
        ({"ranges": {"x": "01"}}, "two finite numbers"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(armconv.UsageError, match=message):
        mobile_net(tmp_path).quantize(**options)
    assert not list(tmp_path.glob("*.armnn"))


def test_samples_of_nan_are_refused(tmp_path):
    with pytest.raises(armconv.ConversionError, match="infinite or NaN"):
        mobile_net(tmp_path).quantize(calibration=np.full((1, 3, 12, 12), np.nan, "f"))


def test_calibration_needs_every_input(tmp_path):
    model = attention(tmp_path)
    with pytest.raises(armconv.UsageError, match="none for 'mask'"):
        model.quantize(calibration={"x": model.samples()["x"]})


def test_a_quantized_model_is_refused(tmp_path):
    model = mobile_net(tmp_path)
    with pytest.raises(armconv.ConversionError, match="quantized already"):
        armconv.quantize(model.quantize().output, tmp_path / "again.armnn", calibration=model.samples())


def test_the_float_layers_of_a_partly_quantized_model_are_quantized(tmp_path, quick_engine):
    text = """(float[1,3,8,8] x) => (float[1,4,6,8] y) {
        q = QuantizeLinear(x, scale, zero) real = DequantizeLinear(q, scale, zero) w1 = DequantizeLinear(w, scale, zero)
        c = Conv(real, w1) cq = QuantizeLinear(c, coarse, zero) a = DequantizeLinear(cq, coarse, zero)
        t = Tanh(a) y = Conv(t, w2)
    }"""
    w = np.random.default_rng(0).integers(-100, 100, (4, 3, 1, 1), np.int8)
    model = make(tmp_path, text, w=w, scale=0.008, coarse=0.016, zero=np.int8(0), w2=(4, 4, 3, 1))
    report = model.quantize()
    assert weighted_types(report) == ["QAsymmS8"] * 2
    assert layers_of(report, layers.Convolution2d)[0].output.info.quantization.scale == pytest.approx(0.016)
    assert model.snr(quick_engine, report) > 30
    assert armconv.verify(model.path, report.output, inputs=model.samples(2)).passed


@pytest.mark.parametrize(
    ("option", "types"), [("quantized_input", ["QAsymmS8", "Float32"]), ("quantized_output", ["Float32", "QAsymmS8"])]
)
def test_one_end_can_be_quantized(tmp_path, quick_engine, option, types):
    model = mobile_net(tmp_path)
    report = model.quantize(**{option: True})
    assert [binding.type for binding in report.inputs + report.outputs] == types
    assert len(layers_of(report, CONVERSIONS)) == 1
    assert model.snr(quick_engine, report) > 30


def test_the_same_samples_give_the_same_bytes(tmp_path):
    model = mobile_net(tmp_path)
    first, second = (Path(model.quantize().output).read_bytes() for _ in range(2))
    assert first == second


def test_memory_does_not_grow_with_the_samples(tmp_path):
    model = make(tmp_path, "(float[1,3,64,64] x) => (float[1,4,64,64] y) { y = Conv(x, w) }", w=(4, 3, 1, 1))
    peaks = []
    for count in (8, 8, 64):
        np.save(tmp_path / "samples.npy", model.samples(count)["x"])
        tracemalloc.start()
        model.quantize(calibration=tmp_path / "samples.npy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
