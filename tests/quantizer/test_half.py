import numpy as np
import pytest

import armconv
from armconv import DataType, layers
from tests.quantizer.models import attention, between_convolutions, layers_of, make, mobile_net, weighted_types
from tests.support.engines import Engine


def halved(model, **options):
    return armconv.convert(model.path, fp16=True, **options)


def named_in(report, reason):
    (note,) = [note for note in report.notes if reason in note]
    return note


def test_all_layers_are_halved_between_two_casts(tmp_path, quick_engine):
    model = mobile_net(tmp_path)
    report = halved(model)
    assert weighted_types(report) == ["Float16"] * 4
    assert len(layers_of(report, layers.Cast)) == 2
    assert [binding.type for binding in report.inputs + report.outputs] == ["Float32"] * 2
    assert not any("float32" in note for note in report.notes)
    assert model.snr(quick_engine, report) > 55


def test_cpuacc_runs_it_with_cpuref_for_the_casts(tmp_path, cpuacc):
    model = mobile_net(tmp_path)
    assert model.snr(Engine(cpuacc.build, "CpuAcc,CpuRef"), halved(model)) > 50


def test_the_file_is_half_the_size(tmp_path):
    report = halved(make(tmp_path, "(float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }", w=(256, 256)))
    assert report.size_bytes < 0.52 * 4 * 256 * 256


@pytest.mark.parametrize("size", [1e-4, 1, 1e3])
@pytest.mark.parametrize("masked", [-1e9, -3e38])
def test_a_mask_and_a_variance_stay_float32(tmp_path, quick_engine, masked, size):
    model = attention(tmp_path, masked)
    report = halved(model)
    assert "'biased', 'shares'" in named_in(report, "mask")
    assert "'normal'" in named_in(report, "variance")
    assert set(weighted_types(report)) == {"Float16"}
    feeds = {"x": model.samples(1)["x"][0] * np.float32(size), "mask": np.array([[1, 1, 1, 0, 0, 0]], "f")}
    assert model.snr(quick_engine, report, feeds) > 45


@pytest.mark.parametrize(("gain", "reason"), [(1e6, "overflow"), (1e-8, "underflow")])
def test_layers_around_a_tensor_out_of_range_stay_float32(tmp_path, quick_engine, gain, reason):
    text = """(float[2,8] x) => (float[2,8] y) {
        a = MatMul(x, w1) t = Tanh(a) out = MatMul(t, w2) r = Relu(out)
        back = MatMul(r, w3) u = Tanh(back) y = MatMul(u, w4)
    }"""
    weights = np.random.default_rng(3).normal(0, 0.3, (8, 8))
    model = make(tmp_path, text, w1=(8, 8), w2=weights * gain, w3=weights / gain, w4=(8, 8))
    report = halved(model)
    assert weighted_types(report) == ["Float16", "Float32", "Float32", "Float16"]
    assert "'out'" in named_in(report, f"activations {reason}")
    assert len(layers_of(report, layers.Cast)) == 4
    assert model.snr(quick_engine, report) > 50


def test_pixels_up_to_255_do_not_overflow(tmp_path, quick_engine):
    model = between_convolutions(tmp_path, "r = Relu(a) s = Add(r, a) p = Mul(s, r) b = Mul(p, k)", k=0.001)
    assert model.snr(quick_engine, halved(model), {"x": np.abs(model.samples(1)["x"][0]) * 255}) > 50


def test_a_model_that_is_not_made_for_such_pixels_is_halved(tmp_path):
    assert weighted_types(halved(between_convolutions(tmp_path, "r = Relu(a) b = Mul(a, r)"))) == ["Float16"] * 2


def test_a_long_sum_stays_float32(tmp_path):
    text = "(float[1,2,64,64] x) => (float[1,2,1,1] y) { c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r) }"
    report = halved(make(tmp_path, text, w=(2, 2, 1, 1)))
    (mean,) = layers_of(report, (layers.Reduce, layers.Pooling2d))
    assert mean.output.info.dtype is DataType.Float32


def test_large_indices_stay_exact(tmp_path, quick_engine):
    text = """(int32[4] ids) => (float[4,2] y) {
        real = Cast<to=1>(ids) next = Add(real, one) row = Cast<to=6>(next) y = Gather(table, row)
    }"""
    model = make(tmp_path, text, one=1.0, table=(5000, 2))
    assert model.snr(quick_engine, halved(model), {"ids": np.array([2048, 3002, 4097, 4998], np.int32)}) > 60


def test_a_release_without_cast_is_refused(tmp_path):
    with pytest.raises(armconv.UsageError, match=r"Cast layer.*21\.05"):
        halved(mobile_net(tmp_path), target="21.02")


def test_cpuacc_takes_float16_once_the_processor_is_stated(tmp_path):
    model = mobile_net(tmp_path)
    with pytest.raises(armconv.ConversionError, match=r"--cpu armv8\.2"):
        halved(model, backend="CpuAcc")
    report = halved(model, backend="CpuAcc", cpu="armv8.2")
    assert weighted_types(report) == ["Float16"] * 4
    assert armconv.check(report.output, "CpuAcc", cpu="armv8.2").supported
    assert not armconv.check(report.output, "CpuAcc", cpu="armv8.0").supported
    with pytest.raises(armconv.UsageError, match="one of armv8"):
        halved(model, cpu="x86")


def test_a_sum_that_the_gpu_gets_too_wrong_stays_float32(tmp_path, gpuacc):
    # The means are near 20, where the Softmax turns a relative error of 0.2% into one of 4%.
    text = """(float[1,4,24,24] x) => (float[1,8] y) {
        c = Conv(x, w, b) mean = AveragePool<kernel_shape=[24,24]>(c) flat = Flatten(mean) y = Softmax(flat)
    }"""
    model = make(tmp_path, text, w=(8, 4, 1, 1), b=np.linspace(19, 20, 8))
    report = halved(model, backend="CpuRef")
    assert "'mean'" in named_in(report, "adds up in float16")
    assert model.snr(gpuacc, report) > 40


@pytest.mark.parametrize(("closed_rows", "casts"), [(0, 2), (1, 4)])
def test_a_constant_mask_needs_no_casts_unless_it_closes_a_row(tmp_path, gpuacc, closed_rows, casts):
    text = """(float[6,8] x) => (float[6,8] y) {
        scores = MatMul(x, w1) masked = Add(scores, mask) shares = Softmax(masked) y = MatMul(shares, w2)
    }"""
    model = make(tmp_path, text, w1=(8, 6), w2=(6, 8), mask=np.where(np.tri(6, k=-closed_rows), 0, -3e38))
    report = halved(model)
    assert len(layers_of(report, layers.Cast)) == casts
    assert model.snr(gpuacc, report) > 50


AREAS = "(float[8,2] x) => (float[8,1] y) { w, h = Split<axis=1>(x) area = Mul(w, h) y = Sqrt(area) }"


@pytest.mark.parametrize("ranges", [None, {"x": (0, 1920)}])
def test_the_areas_of_boxes_in_a_large_frame_do_not_overflow(tmp_path, quick_engine, ranges):
    model = make(tmp_path, AREAS)
    sides = np.linspace(900, 1920, 16, dtype=np.float32).reshape(8, 2)
    assert model.snr(quick_engine, halved(model, input_ranges=ranges), {"x": sides}) > 100


@pytest.mark.parametrize(("ranges", "casts"), [(None, 0), ({"x": (0, 1920)}, 0), ({"x": (0, 100)}, 2)])
def test_arithmetic_on_an_input_is_halved_only_if_its_range_fits(tmp_path, ranges, casts):
    model = make(tmp_path, "(float[8] x) => (float[8] y) { y = Mul(x, x) }")
    assert len(layers_of(halved(model, input_ranges=ranges), layers.Cast)) == casts


def test_a_difference_of_inputs_keeps_its_digits(tmp_path, quick_engine):
    text = "(float[4,8] x) => (float[4,8] y) { centred = Sub(x, offset) y = MatMul(centred, w) }"
    model = make(tmp_path, text, offset=np.linspace(500, 501, 8), w=(8, 8))
    report = halved(model, input_ranges={"x": (499, 502)})
    assert weighted_types(report) == ["Float16"]
    assert model.snr(quick_engine, report, {"x": model.samples(1)["x"][0] + np.float32(500.5)}) > 50


def test_the_summary_states_an_assumed_range_and_a_stated_one_is_tried(tmp_path, quick_engine):
    model = make(tmp_path, "(float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=(8, 8))
    assert "'x' from -1 to 1" in named_in(halved(model), "assume")
    report = halved(model, input_ranges={"x": (0, 1e6)})
    assert not any("assume" in note for note in report.notes)
    assert model.snr(quick_engine, report, {"x": np.full((4, 8), 1e6, np.float32)}) > 100


def test_predicted_boxes_may_be_larger_than_on_noise(tmp_path, quick_engine):
    text = """(float[4,8] x) => (float[4,8] y) {
        z = Gemm(x, w, bias) share = Sigmoid(z) side = Mul(share, frame) y = Mul(side, side)
    }"""
    model = make(tmp_path, text, w=(8, 8), bias=np.full(8, -8.0), frame=1920.0)
    report = halved(model)
    assert weighted_types(report) == ["Float16"]
    assert model.snr(quick_engine, report, {"x": model.samples(1)["x"][0] * 30}) > 40


def test_a_small_probability_keeps_its_logarithm(tmp_path, quick_engine):
    text = "(float[4,8] x) => (float[4,8] y) { z = Gemm(x, w, bias) p = Softmax(z) y = Log(p) }"
    model = make(tmp_path, text, w=(8, 8), bias=np.linspace(-15, 15, 8))
    assert model.snr(quick_engine, halved(model)) > 50
