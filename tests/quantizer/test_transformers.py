"""Products between normalizations, whose tensors have outliers in some channels and in some tokens."""

import dataclasses

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv import DataType, layers
from armconv.compiler.quantizer import row_calibration
from armconv.ir.layers.convolution import Weighted
from tests.quantizer.models import Model, layers_of, make

WIDTH = 128


@dataclasses.dataclass(frozen=True)
class Tokens(Model):
    def samples(self, count=8, seed=0):
        samples = super().samples(count, seed)
        # The first token is far larger than the others, as an attention sink is, and the last is all zeros.
        samples["x"][:, 0] *= 100
        samples["x"][:, -1] = 0
        return samples


def block(folder, rows=8, classes=200):
    """Three channels are 100 times larger than the rest, and have weights that are smaller by as much."""
    generator = np.random.default_rng(0)
    gains = np.where(np.arange(WIDTH) < 3, 100.0, 1.0)
    text = f"""(float[{rows},128] x) => (float[{rows},128] y, float[{rows},{classes}] logits) {{
        first = Gemm<transB=1>(x, w0) normal = LayerNormalization(first, gamma) kept = Mul(normal, shrink)
        up = Gemm<transB=1>(normal, w1, b1) gate = Gemm<transB=1>(normal, w2) hidden = Mul(up, gate)
        down = Gemm<transB=1>(hidden, w3) sum = Add(down, kept) y = LayerNormalization(sum, ones)
        logits = Gemm<transB=1>(y, head)
    }}"""
    w1, w2 = generator.normal(0, 0.09, (2, WIDTH, WIDTH)) / gains
    square = (WIDTH, WIDTH)
    constants = {"gamma": gains, "shrink": 1 / gains, "ones": np.ones(WIDTH), "head": (classes, WIDTH)}
    model = make(folder, text, w0=square, w1=w1, b1=(WIDTH,), w2=w2, w3=square, **constants)
    return Tokens(model.path, model.shapes)


def products(report, quantized):
    return [layer for layer in layers_of(report, Weighted) if layer.output.info.dtype.is_quantized == quantized]


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_outliers_of_channels_and_tokens_do_no_harm(tmp_path, engine, scheme):
    model = block(tmp_path)
    report = model.quantize(scheme=scheme, min_snr=0)
    assert len(products(report, quantized=True)) == 5
    # Two of the products share their input.
    assert len(layers_of(report, layers.Quantize)) == 4
    assert model.snr(engine, report) > 25


def test_the_gpu_computes_the_scales_too(tmp_path, gpuacc):
    model = block(tmp_path)
    assert model.snr(gpuacc, model.quantize(backend="GpuAcc", min_snr=0)) > 25


def test_the_oldest_release_computes_them_too(tmp_path, old_cpuref):
    model = block(tmp_path)
    report = model.quantize(scheme="uint8", target="20.08", min_snr=0)
    assert len(products(report, quantized=True)) == 5
    assert model.snr(old_cpuref, report) > 25


def test_an_input_far_beyond_the_samples_is_not_clipped(tmp_path, quick_engine):
    model = block(tmp_path)
    feeds = {"x": model.samples(1, seed=1)["x"][0] * 1000}
    assert model.snr(quick_engine, model.quantize(min_snr=0), feeds) > 25


def test_a_small_head_computes_in_float_from_8_bits(tmp_path):
    model = block(tmp_path, classes=10)
    report = model.quantize(min_snr=0)
    (head,) = products(report, quantized=False)
    assert head.producers[1].input_infos[0].dtype is DataType.QAsymmS8
    assert report.size_bytes < 0.36 * report.source_bytes
    assert armconv.verify(model.path, report.output, inputs=model.samples(2, seed=1)).passed


def test_logits_that_rise_and_fall_together_keep_their_differences(tmp_path, engine):
    text = "(float[1,128] x) => (float[1,600] y) { normal = LayerNormalization(x, ones) y = Gemm<transB=1>(normal, w) }"
    generator = np.random.default_rng(1)
    weights = generator.normal(0, 0.09, (600, WIDTH)) + generator.normal(0, 3, WIDTH)
    model = make(tmp_path, text, ones=np.ones(WIDTH), w=weights)
    report = model.quantize(min_snr=0)
    assert len(products(report, quantized=True)) == 1
    feeds = {"x": model.samples(1, seed=1)["x"][0]}
    (expected,) = onnxruntime.InferenceSession(model.path).run(None, feeds)
    noise = engine.run(report.output, feeds)["y"] - expected
    assert noise.std() < 0.05 * expected.std()


@dataclasses.dataclass(frozen=True)
class Spikes(Model):
    def samples(self, count=64, seed=0):
        """In each row, another channel stands out."""
        samples = super().samples(count, seed)
        samples["x"][np.arange(count), 0, np.random.default_rng(seed).integers(WIDTH, size=count)] = 30
        return samples


def test_one_row_is_rotated_where_any_channel_may_stand_out(tmp_path, engine, monkeypatch):
    text = """(float[1,128] x) => (float[1,128] y) {
        normal = LayerNormalization(x, ones) product = Gemm<transB=1>(normal, w) y = LayerNormalization(product, ones)
    }"""
    plain = make(tmp_path, text, ones=np.ones(WIDTH), w=(WIDTH, WIDTH))
    model = Spikes(plain.path, plain.shapes)
    report = armconv.quantize(model.path, tmp_path / "a.armnn", calibration=model.samples(), min_snr=0)
    (rotation,) = products(report, quantized=False)
    assert rotation.input_infos[1].size == 16 * 16
    assert not [note for note in report.notes if "no quantized version" in note]
    monkeypatch.setattr(row_calibration, "_MOST_ROTATED_ROWS", 0)
    unrotated = armconv.quantize(model.path, tmp_path / "b.armnn", calibration=model.samples(), min_snr=0)
    assert model.snr(engine, report) > model.snr(engine, unrotated) + 1


def recurrent_step(folder):
    text = """(float[1,128] x) => (float[1,128] y) {
        normal = LayerNormalization(x, ones) product = Gemm<transB=1>(normal, w, b)
        y = LayerNormalization(product, ones)
    }"""
    return make(folder, text, ones=np.ones(WIDTH), w=(WIDTH, WIDTH), b=(WIDTH,))


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_with_state_a_row_is_mirrored_for_one_more_bit(tmp_path, engine, scheme):
    model = recurrent_step(tmp_path)
    options = {"calibration": model.samples(64), "scheme": scheme, "min_snr": 0}
    plain = model.snr(engine, model.quantize(**options))
    report = model.quantize(**options, state={"x": "y"})
    (product,) = products(report, quantized=True)
    assert product.output.info.size == 2 * WIDTH
    assert model.snr(engine, report) > plain + 2


def test_the_gpu_mirrors_a_row_too(tmp_path, gpuacc):
    model = recurrent_step(tmp_path)
    report = model.quantize(calibration=model.samples(64), state={"x": "y"}, backend="GpuAcc", min_snr=0)
    assert model.snr(gpuacc, report) > 33


@dataclasses.dataclass(frozen=True)
class Sink(Model):
    def samples(self, count=64, seed=0):
        """Only the very first row has anything in its first channel."""
        samples = super().samples(count, seed)
        samples["x"][:, :, 0] = 0
        samples["x"][0, 0, 0] = 30
        return samples


@pytest.mark.parametrize("rows", [1, 8])
def test_a_channel_that_is_huge_in_one_row_stays_exact_in_the_others(tmp_path, engine, rows):
    text = f"""(float[{rows},128] x) => (float[{rows},128] y, float[{rows},2] logits) {{
        normal = LayerNormalization(x, ones) gated = Mul(normal, x) product = Gemm<transB=1>(gated, w, b)
        y = LayerNormalization(product, ones) logits = Gemm<transB=1>(y, head)
    }}"""
    weights = np.random.default_rng(0).normal(0, 0.09, (WIDTH, WIDTH))
    weights[5:7, 0] = 300, -300
    plain = make(tmp_path, text, ones=np.ones(WIDTH), w=weights, b=(WIDTH,), head=(2, WIDTH))
    model = Sink(plain.path, plain.shapes)
    report = armconv.quantize(model.path, tmp_path / "a.armnn", calibration=model.samples(), min_snr=0)
    assert len(products(report, quantized=True)) == 1
    first, later = model.samples(2, seed=1)["x"]
    assert model.snr(engine, report, {"x": first}) > 25
    assert model.snr(engine, report, {"x": later}) > 25


def perceptron(folder):
    text = """(float[32,128] x) => (float[32,128] y) {
        normal = LayerNormalization(x, ones) up = Gemm<transB=1>(normal, w1, b1)
        scaled = Div(up, root) erf = Erf(scaled) gate = Add(erf, one) gated = Mul(up, gate) hidden = Mul(gated, half)
        down = Gemm<transB=1>(hidden, w2) sum = Add(down, x) y = LayerNormalization(sum, ones)
    }"""
    numbers = {"root": 2**0.5, "one": 1.0, "half": 0.5}
    return make(folder, text, ones=np.ones(WIDTH), w1=(256, WIDTH), b1=(256,), w2=(WIDTH, 256), **numbers)


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_the_results_of_a_gelu_take_all_8_bits(tmp_path, engine, scheme):
    model = perceptron(tmp_path)
    report = model.quantize(scheme=scheme, backend="CpuAcc", min_snr=0)
    encodings = [layer.output.info for layer in layers_of(report, layers.Quantize)]
    symmetric, one_sided = sorted(encodings, key=lambda info: info.shape[-1])
    assert one_sided.quantization.scale < 0.6 * symmetric.quantization.scale
    assert model.snr(engine, report) > 34


def test_the_gpu_scales_the_results_of_a_gelu_too(tmp_path, gpuacc):
    model = perceptron(tmp_path)
    assert model.snr(gpuacc, model.quantize(backend="GpuAcc", min_snr=0)) > 34


def test_normalized_rows_are_quantized_without_a_clamp_or_needless_passes(tmp_path):
    report = perceptron(tmp_path).quantize(backend="CpuAcc", min_snr=0)
    for quantize in layers_of(report, layers.Quantize):
        assert isinstance(quantize.producers[0].kind, layers.Division)
    # Only the normalizations subtract a mean, and the GELU has its short form.
    operations = [layer.kind.operation for layer in layers_of(report, layers.ElementwiseBinary)]
    assert operations.count(layers.BinaryOperation.Sub) == 2
    assert operations.count(layers.BinaryOperation.Div) == 2


def test_a_named_product_keeps_its_float_weights(tmp_path):
    report = block(tmp_path).quantize(keep_float=["up"], min_snr=0)
    assert len(products(report, quantized=True)) == 4
    assert sum(layer.producers[1].is_constant for layer in products(report, quantized=False)) == 1


def test_weights_alone_keep_their_small_columns(tmp_path, quick_engine):
    model = block(tmp_path)
    assert model.snr(quick_engine, model.quantize(scheme="int8-weights", calibration=None)) > 34


def test_min_snr_gives_up_8_bit_weights_only_if_it_must(tmp_path):
    model = block(tmp_path)
    modest, strict = (model.quantize(min_snr=ratio) for ratio in (33, 42))
    assert min(output.snr_db for output in strict.quality) >= 42
    assert modest.size_bytes < 0.36 * modest.source_bytes < strict.size_bytes


def test_gamma_and_beta_go_into_tied_weights_before_those_are_rounded(tmp_path):
    text = """(float[8,128] x) => (float[8,200] logits) {
        ids = ArgMax<axis=1, keepdims=0>(x) tokens = Gather(table, ids) sum = Add(tokens, x)
        normal = LayerNormalization(sum, gamma, beta) logits = Gemm<transB=1>(normal, table)
    }"""
    model = make(tmp_path, text, table=(200, WIDTH), gamma=(WIDTH,), beta=(WIDTH,))
    report = model.quantize(scheme="int8-weights", backend="CpuAcc")
    (head,) = products(report, quantized=False)
    assert head.kind.bias_enabled
    assert report.quality[0].snr_db > 35


def test_narrow_products_and_bindings_beside_a_block_get_their_ranges(tmp_path, quick_engine):
    text = """(float[8,16] x) => (float[8,128] y) {
        first = Gemm<transB=1>(x, w0) active = Relu(first) normal = LayerNormalization(active, ones)
        wide = Gemm<transB=1>(normal, w1) y = LayerNormalization(wide, ones)
    }"""
    model = make(tmp_path, text, w0=(WIDTH, 16), w1=(WIDTH, WIDTH), ones=np.ones(WIDTH))
    report = model.quantize(quantized_io=True, min_snr=0)
    assert len(products(report, quantized=True)) == 2
    assert model.snr(quick_engine, report) > 25


@pytest.mark.parametrize(("count", "copies"), [(1, 1), (1, 8), (2, 1)])
def test_very_few_rows_still_calibrate(tmp_path, quick_engine, count, copies):
    text = """(float[1,128] x) => (float[1,128] y) {
        normal = LayerNormalization(x, ones) wide = Gemm<transB=1>(normal, w) y = LayerNormalization(wide, ones)
    }"""
    model = make(tmp_path, text, w=(WIDTH, WIDTH), ones=np.ones(WIDTH))
    report = model.quantize(calibration=model.samples(count)["x"].repeat(copies, axis=0), min_snr=0)
    assert len(products(report, quantized=True)) == 1
    assert model.snr(quick_engine, report) > 20
