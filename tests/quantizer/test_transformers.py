"""Products between normalizations, whose tensors have outliers in some channels and in some tokens."""

import dataclasses

import numpy as np
import pytest

import armconv
from armconv import DataType, layers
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


def block(folder, rows=8):
    """Three channels are 100 times larger than the rest, and have weights that are smaller by as much."""
    generator = np.random.default_rng(0)
    gains = np.where(np.arange(WIDTH) < 3, 100.0, 1.0)
    text = f"""(float[{rows},128] x) => (float[{rows},128] y, float[{rows},200] logits) {{
        first = Gemm<transB=1>(x, w0) normal = LayerNormalization(first, gamma) kept = Mul(normal, shrink)
        up = Gemm<transB=1>(normal, w1, b1) gate = Gemm<transB=1>(normal, w2) hidden = Mul(up, gate)
        down = Gemm<transB=1>(hidden, w3) sum = Add(down, kept) y = LayerNormalization(sum, ones)
        logits = Gemm<transB=1>(y, head)
    }}"""
    w1, w2 = generator.normal(0, 0.09, (2, WIDTH, WIDTH)) / gains
    square = (WIDTH, WIDTH)
    constants = {"gamma": gains, "shrink": 1 / gains, "ones": np.ones(WIDTH), "head": (200, WIDTH)}
    model = make(folder, text, w0=square, w1=w1, b1=(WIDTH,), w2=w2, w3=square, **constants)
    return Tokens(model.path, model.shapes)


def products(report, quantized):
    return [layer for layer in layers_of(report, Weighted) if layer.output.info.dtype.is_quantized == quantized]


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_outliers_of_channels_and_tokens_do_no_harm(tmp_path, engine, scheme):
    model = block(tmp_path)
    report = model.quantize(scheme=scheme, min_snr=0)
    assert len(products(report, quantized=True)) == 4
    # Two of the products share their input.
    assert len(layers_of(report, layers.Quantize)) == 3
    assert model.snr(engine, report) > 25


def test_the_gpu_computes_the_scales_too(tmp_path, gpuacc):
    model = block(tmp_path)
    assert model.snr(gpuacc, model.quantize(backend="GpuAcc", min_snr=0)) > 25


def test_the_oldest_release_computes_them_too(tmp_path, old_cpuref):
    model = block(tmp_path)
    report = model.quantize(scheme="uint8", target="20.08", min_snr=0)
    assert len(products(report, quantized=True)) == 4
    assert model.snr(old_cpuref, report) > 25


def test_an_input_far_beyond_the_samples_is_not_clipped(tmp_path, quick_engine):
    model = block(tmp_path)
    feeds = {"x": model.samples(1, seed=1)["x"][0] * 1000}
    assert model.snr(quick_engine, model.quantize(min_snr=0), feeds) > 25


def test_the_head_computes_in_float_from_8_bits(tmp_path):
    model = block(tmp_path)
    report = model.quantize(min_snr=0)
    (head,) = products(report, quantized=False)
    assert head.producers[1].input_infos[0].dtype is DataType.QAsymmS8
    assert report.size_bytes < 0.36 * report.source_bytes
    assert armconv.verify(model.path, report.output, inputs=model.samples(2, seed=1)).passed


def test_a_named_product_keeps_its_float_weights(tmp_path):
    report = block(tmp_path).quantize(keep_float=["up"], min_snr=0)
    assert len(products(report, quantized=True)) == 3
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
