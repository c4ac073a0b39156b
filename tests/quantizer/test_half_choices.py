"""What --fp16 keeps in float32 for the sake of the outputs."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from armconv import DataType, layers
from armconv.accuracy.limits import Precision
from armconv.accuracy.standards import output_standards
from armconv.compiler.float16.simulation import _rounded
from tests.quantizer.models import layers_of, make

WIDTH = 64


def chain(folder, length=8, harmful=None, offset=300):
    """Products with a Tanh after each. The harmful one's results share an offset, which a Sub takes away again."""
    generator = np.random.default_rng(0)
    constants = {"offset": float(offset), "bias": np.full(WIDTH, float(offset))} if harmful is not None else {}
    nodes = []
    for index in range(length):
        constants[f"w{index}"] = np.linalg.qr(generator.normal(size=(WIDTH, WIDTH)))[0]
        if index == harmful:
            nodes.append(f"p{index} = Gemm(t{index}, w{index}, bias) a = Abs(p{index}) q{index} = Sub(a, offset)")
        else:
            nodes.append(f"q{index} = MatMul(t{index}, w{index})")
        nodes.append(f"t{index + 1} = Tanh(q{index})")
    return make(folder, f"(float[4,{WIDTH}] t0) => (float[4,{WIDTH}] t{length}) {{ {' '.join(nodes)} }}", **constants)


def kept_products(report):
    products = layers_of(report, layers.FullyConnected)
    return [index for index, layer in enumerate(products) if layer.output.info.dtype is DataType.Float32]


@pytest.mark.parametrize("harmful", [0, 3, 7])
def test_only_the_layer_that_loses_stays_float32_wherever_it_is(tmp_path, quick_engine, harmful):
    model = chain(tmp_path, harmful=harmful)
    report = armconv.convert(model.path, fp16=True, verify=True)
    assert kept_products(report) == [harmful]
    assert model.snr(quick_engine, report) > 40


def test_min_snr_is_reached_on_the_gpu_and_recorded(tmp_path, gpuacc):
    model = chain(tmp_path)
    assert model.snr(gpuacc, armconv.convert(model.path, fp16=True)) < 54
    report = armconv.convert(model.path, fp16=True, min_snr=54, inputs=model.samples(4))
    assert 0 < len(kept_products(report)) < 8
    assert model.snr(gpuacc, report) > 54
    assert armconv.load(report.output).record.provenance.min_snr == 54


def test_a_ratio_that_float16_cannot_reach_leaves_no_file(tmp_path):
    model = chain(tmp_path, length=2)
    with pytest.raises(armconv.MismatchError, match="reaches 90 dB"):
        armconv.convert(model.path, fp16=True, min_snr=90)
    assert not model.path.with_suffix(".armnn").exists()


def test_a_low_ratio_keeps_less_and_verify_accepts_that(tmp_path):
    model = chain(tmp_path, harmful=3, offset=20)
    samples = model.samples(3)
    assert kept_products(armconv.convert(model.path, fp16=True, inputs=samples)) == [3]
    report = armconv.convert(model.path, fp16=True, inputs=samples, min_snr=17)
    assert kept_products(report) == []
    assert armconv.verify(model.path, report.output, inputs=samples).passed


def test_keep_float_names_a_layer(tmp_path):
    model = chain(tmp_path, length=3)
    assert kept_products(armconv.convert(model.path, fp16=True, keep_float=["q1"])) == [1]
    with pytest.raises(armconv.UsageError, match="--keep-float: the model has no layer or tensor named 'q9'"):
        armconv.convert(model.path, fp16=True, keep_float=["q9"])


@pytest.mark.parametrize("target", ["21.05", "23.08", "24.05"])
def test_a_gelu_that_stays_float32_is_as_exact_as_without_fp16(tmp_path, target):
    text = """(float[4,64] x) => (float[4,64] y, float[4,64] other) {
        h = MatMul(x, w) scaled = Div(h, root) e = Erf(scaled) one_more = Add(e, one) twice = Mul(h, one_more)
        y = Mul(twice, half) other = MatMul(x, w2)
    }"""
    model = make(tmp_path, text, w=(64, 64), w2=(64, 64), root=2**0.5, one=1.0, half=0.5)
    report = armconv.convert(model.path, fp16=True, keep_float=["h", "y"], target=target)
    assert len(kept_products(report)) == 1
    feeds = {"x": model.samples(1)["x"][0] * 3}
    (expected,) = onnxruntime.InferenceSession(model.path).run(["y"], feeds)
    np.testing.assert_allclose(armconv.run(report.output, feeds)["y"], expected, atol=3e-5)


def test_the_worst_of_the_samples_decides(tmp_path):
    # The products of large inputs lose the differences that the Softmax reads.
    text = "(float[1,32] x) => (float[1,32] y) { z = MatMul(x, w1) p = Softmax(z) y = MatMul(p, w2) }"
    model = make(tmp_path, text, w1=np.eye(32) + 1 / 32, w2=(32, 32))
    samples = model.samples(5)["x"]
    assert kept_products(armconv.convert(model.path, fp16=True, inputs=samples)) == []
    samples[3] += 200
    assert not armconv.verify(model.path, model.path.with_suffix(".armnn"), inputs=samples).passed
    report = armconv.convert(model.path, fp16=True, inputs=samples)
    assert kept_products(report) == [0]
    assert armconv.verify(model.path, report.output, inputs=samples).passed


def test_samples_show_an_overflow_that_noise_does_not(tmp_path, quick_engine):
    model = make(tmp_path, "(float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=(8, 8))
    loud = model.samples(1)["x"][0] * np.float32(1e6)
    assert model.snr(quick_engine, armconv.convert(model.path, fp16=True, inputs=loud), {"x": loud}) > 100


def test_samples_serve_a_model_that_does_not_run_on_noise(tmp_path):
    text = """(float[4] x) => (float[4,8] y) {
        far = Sub(x, offset) row = Cast<to=6>(far) h = Gather(table, row) y = MatMul(h, w)
    }"""
    model = make(tmp_path, text, offset=1000.0, table=(6, 8), w=(8, 8))
    report = armconv.convert(model.path, fp16=True, inputs=np.float32([1000, 1001, 1005, 1002]), verify=True)
    assert kept_products(report) == []


def test_an_embedding_is_held_to_its_cosine(tmp_path):
    model = chain(tmp_path, harmful=3, offset=5)
    samples = model.samples(3)
    assert kept_products(armconv.convert(model.path, fp16=True, inputs=samples)) == [3]
    report = armconv.convert(model.path, fp16=True, inputs=samples, task="embedding", verify=True)
    assert kept_products(report) == []
    assert armconv.load(report.output).record.provenance.task == "embedding"


SPELLED_OUT = """mean = ReduceMean<axes=[-1]>(h) c = Sub(h, mean) s = Mul(c, c) v = ReduceMean<axes=[-1]>(s)
    e = Add(v, tiny) r = Sqrt(e) u = Div(c, r) y = Mul(u, gain)"""


@pytest.mark.parametrize(
    ("tail", "is_vector"),
    [
        ("y = LayerNormalization(h, gain, gain)", True),
        (SPELLED_OUT, True),
        ("n = LayerNormalization(h, gain) y = Gather<axis=1>(n, first)", True),
        ("n = LayerNormalization(h, gain) y = ReduceMean<axes=[1]>(n)", True),
        ("n = LayerNormalization(h, gain) y = Gather<axis=2>(n, first)", False),
        ("n = LayerNormalization(h, gain) y = MatMul(n, w)", False),
        ("n = LayerNormalization(h, gain) y = Sigmoid(n)", False),
        ("y = Identity(h)", False),
    ],
)
def test_an_encoders_features_have_the_limit_of_an_embedding(tmp_path, tail, is_vector):
    text = f"(float[1,5,16] x) => (float[A,B,C] y) {{ h = MatMul(x, w) {tail} }}"
    model = make(tmp_path, text, w=(16, 16), gain=np.linspace(1, 2, 16), first=[0], tiny=1e-5)
    standard = output_standards(armconv.load(model.path), {"y": Precision.FLOAT16})["y"]
    assert bool(standard.limit.or_of_rms) is is_vector


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(-60000, 60000, width=32))
def test_the_simulation_rounds_no_more_finely_than_float16(value):
    value = np.float32([value])
    rounded = _rounded(value)
    assert rounded == rounded.astype(np.float16)
    assert abs(rounded - value) <= np.spacing(abs(value).astype(np.float16))
