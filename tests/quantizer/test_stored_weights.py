"""Weights that are stored in 8 bits and multiplied as float."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from armconv import DataType, Network, Quantization, TensorInfo, layers
from armconv.armnn.device.runner import ArmnnError
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.packing import pack_weights
from armconv.ir.lowering import arithmetic, convolution, matrices
from armconv.serializer import serialize
from tests.quantizer.models import layers_of, make, mobile_net
from tests.support.comparing import assert_all_close
from tests.support.engines import Engine
from tests.support.networks import build, feeds_for

IDS = np.array([[0, 5, 499, 17]], np.int32)


def every_form(folder):
    """A convolution with a dead channel, a product, and a table that is tied to a product. All have uneven rows."""
    generator = np.random.default_rng(0)
    w1 = generator.normal(0, 0.1, (32, 16, 3, 3)) * np.geomspace(1, 0.01, 32)[:, None, None, None]
    w1[-1] *= 1e-8
    table = generator.normal(0, 1, (500, 64)) * np.geomspace(1, 0.01, 500)[:, None]
    text = """(float[1,16,4,4] x, int32[1,4] ids) => (float[1,64] y, float[1,4,64] rows, float[1,4,500] logits) {
        c = Conv<pads=[1,1,1,1]>(x, w1, b1) r = Relu(c) flat = Flatten(r) y = Gemm<transB=1>(flat, w2, b2)
        rows = Gather(table, ids) tied = Transpose(table) logits = MatMul(rows, tied)
    }"""
    model = make(folder, text, w1=w1, b1=np.full(32, 0.5), w2=(64, 512), b2=(64,), table=table)
    return model, {"x": model.samples(1)["x"][0], "ids": IDS}


def test_the_file_is_small_and_every_backend_computes_it_in_float(tmp_path, engine):
    model, feeds = every_form(tmp_path)
    report = model.quantize(scheme="int8-weights", calibration=None)
    # The tied table is stored twice.
    assert report.size_bytes < 0.27 * report.source_bytes + 500 * (64 + 8) + 8000
    assert not layers_of(report, layers.Quantize)
    assert model.snr(engine, report, feeds) > 38


def test_the_gpu_computes_it_even_in_float16(tmp_path, gpuacc):
    model, feeds = every_form(tmp_path)
    report = model.quantize(scheme="int8-weights", calibration=None, backend="GpuAcc")
    assert model.snr(Engine(gpuacc.build, "GpuAcc,CpuRef", "fp16"), report, feeds) > 36


def test_samples_only_serve_the_report_and_verify_allows_for_the_rounding(tmp_path):
    model = mobile_net(tmp_path)
    without = model.path.with_name("without.armnn")
    armconv.quantize(model.path, without, scheme="int8-weights")
    report = model.quantize(scheme="int8-weights", calibration=model.samples(20))
    assert model.path.with_suffix(".armnn").read_bytes() == without.read_bytes()
    assert (report.method, report.held_out_count) == (None, 0)
    assert 35 < report.quality[0].snr_db < 60
    assert armconv.verify(model.path, without).passed


def test_converting_the_file_again_keeps_its_size(tmp_path):
    report = every_form(tmp_path)[0].quantize(scheme="int8-weights", calibration=None)
    assert armconv.convert(report.output, tmp_path / "again.armnn").size_bytes < 1.02 * report.size_bytes


def test_a_model_with_too_few_weights_is_refused(tmp_path):
    model = make(tmp_path, "(float[4,6] x) => (float[4,3] y) { y = MatMul(x, w) }", w=(6, 3))
    with pytest.raises(armconv.ConversionError, match="no weights worth storing"):
        model.quantize(scheme="int8-weights")


def dynamically_quantized(folder, dtype, scales):
    text = """(float[4,128] x) => (float[4,256] y) {
        normal = LayerNormalization(x, gamma)
        q, scale, zero = DynamicQuantizeLinear(normal)
        sums = MatMulInteger(q, w, zero, w_zero) real = Cast<to=1>(sums) both = Mul(scale, w_scale) y = Mul(real, both)
    }"""
    generator = np.random.default_rng(0)
    # With more bits, ONNX Runtime's sums saturate on some processors.
    zero = dtype(0 if dtype is np.int8 else 200)
    w = (generator.integers(-60, 56, (128, 256)) + int(zero)).astype(dtype)
    return make(folder, text, gamma=generator.uniform(0.5, 2, 128), w=w, w_zero=zero, w_scale=scales)


@pytest.mark.parametrize(("dtype", "scales"), [(np.int8, np.geomspace(1e-3, 1e-2, 256)), (np.uint8, 0.01)])
def test_a_dynamically_quantized_source_keeps_its_size(tmp_path, cpuref, dtype, scales):
    model = dynamically_quantized(tmp_path, dtype, scales)
    report = armconv.convert(model.path)
    assert report.size_bytes < 1.2 * 128 * 256
    assert model.snr(cpuref, report) > 35


def test_a_release_that_was_not_tried_gets_float_weights(tmp_path):
    model = dynamically_quantized(tmp_path, np.int8, 0.01)
    assert armconv.convert(model.path, target="22.11").size_bytes > 4 * 128 * 256


def test_the_oldest_release_looks_up_a_packed_table(tmp_path, old_cpuref):
    text = """(int32[1,4] ids) => (float[1,4,64] y) {
        table = DequantizeLinear<axis=0>(stored, scales) y = Gather(table, ids)
    }"""
    stored = np.random.default_rng(0).integers(-127, 128, (500, 64), np.int8)
    model = make(tmp_path, text, stored=stored, scales=np.geomspace(0.01, 1, 500))
    report = armconv.convert(model.path, target="20.08")
    assert report.size_bytes < 1.2 * stored.size
    assert model.snr(old_cpuref, report, {"ids": IDS}) > 100


def product_with(weights, steps):
    network = Network()
    x = network.add_input("x", TensorInfo([weights.shape[1]] * 2))
    constant = network.add(
        layers.Constant(weights, TensorInfo(weights.shape), steps=np.broadcast_to(steps, weights.shape))
    )
    product = network.add(layers.FullyConnected(transpose_weights=True), x, constant.output)
    network.add_output("y", product.output)
    return network


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(-255, 0), st.integers(1, 255), st.sampled_from([1, 1e3]), st.booleans())
def test_packing_loses_nothing(seed, lowest, steps, spread, is_off_the_grid):
    generator = np.random.default_rng(seed)
    counts = generator.integers(lowest, lowest + steps + 1, (32, 32))
    counts[3] = 0
    scales = (0.01 * spread ** generator.random((32, 1))).astype("f")
    weights = (counts * scales).astype("f")
    if is_off_the_grid:
        weights[-1] = generator.normal(size=32)
    network = product_with(weights, scales)
    pack_weights(network, Goal(Target()))
    network.validate()
    assert any(layer.output.info.dtype is DataType.QAsymmS8 for layer in network if layer.outputs) != is_off_the_grid
    found = armconv.run(network, {"x": np.eye(32, dtype="f")})["y"]
    np.testing.assert_allclose(found.T, weights, rtol=1e-5)


def test_a_constant_that_others_read_is_not_dequantized_on_loading(cpuref, tmp_path):
    network = Network()
    stored = network.add_constant(np.arange(8).reshape(4, 2), TensorInfo([4, 2], DataType.QAsymmS8))
    network.add_output("real", network.add(layers.Dequantize(), stored).output)
    indices = network.add_input("indices", TensorInfo([1], DataType.Signed32))
    network.add_output("row", network.add(layers.Gather(0), stored, indices).output)
    (tmp_path / "shared.armnn").write_bytes(serialize(network))
    assert not armconv.check(tmp_path / "shared.armnn", "CpuRef").supported
    with contextlib.suppress(ArmnnError):
        found = cpuref.run(tmp_path / "shared.armnn", {"indices": [3]})["row"]
        assert found.tolist() != [[6, 7]]


def stored(x, *shape):
    """Quantized weights with a scale for each output channel."""
    info = TensorInfo(shape, DataType.QSymmS8, Quantization(np.linspace(0.002, 0.004, shape[0]), axis=0))
    counts = np.random.default_rng(len(x.builder.network)).integers(-127, 128, shape)
    return arithmetic.dequantize(x.builder.constant(counts, info))


def heads(x):
    return matrices.fully_connected(x, stored(x, 64, 64)).reshape([1, 8, 4, 16]).transpose([0, 2, 1, 3])


def gru(x):
    state = x.builder.constant(np.zeros((1, 32)))
    return x.apply(layers.Gru(True), state, stored(x, 96, 32).folded(), x.builder.constant(np.zeros(96)))


REWRITTEN = {
    "fold_affine_into_weights": ((4, 64), lambda x: matrices.fully_connected(x, stored(x, 32, 64)) * np.r_[-16.5:15]),
    "join_sibling_products": ((8, 64), lambda x: [heads(x), heads(x)]),
    "unroll_side_by_side": ((3, 1, 96), lambda x: [gru(x), gru(-x)]),
    "convolve_few_channels": (
        (1, 32, 32, 3),
        lambda x: convolution.convolve(x, stored(x, 8, 5, 5, 3), pads=[(2, 2)] * 2),
    ),
    "convolve_by_phases": (
        (1, 8, 8, 16),
        lambda x: x.apply(layers.TransposeConvolution2d(False, (2, 2)), stored(x, 8, 4, 4, 16)),
    ),
}


@pytest.mark.parametrize("rule", REWRITTEN)
def test_weights_keep_their_steps_through_a_rewrite(rule, tmp_path, cpuref):
    shape, function = REWRITTEN[rule]
    network = build(function, shape)
    report = armconv.convert(network, tmp_path / "packed.armnn", backend="CpuAcc")
    assert rule in report.rewrites
    large = [x.output.info for x in armconv.load(report.output) if x.is_constant and x.output.info.size >= 1024]
    assert {info.dtype for info in large} == {DataType.QAsymmS8}
    # This release gets float weights.
    armconv.save(network, tmp_path / "float.armnn", target="22.11")
    feeds = feeds_for(network)
    assert_all_close(cpuref.run(report.output, feeds), cpuref.run(tmp_path / "float.armnn", feeds))


def test_a_quantize_after_stored_weights_is_guarded_though_packing_widens_their_range(tmp_path, cpuacc):
    text = """(float[4,64] x) => (float[4,32] y) {
        bounded = Tanh(x) weights = DequantizeLinear<axis=0>(stored, scales)
        sum = Gemm<transB=1>(bounded, weights, bias)
        steps = QuantizeLinear(sum, step, zero) y = DequantizeLinear(steps, step, zero)
    }"""
    stored = np.random.default_rng(0).integers(-127, 128, (32, 64), np.int8)
    # The bias of the finest channel is 5,000 once it is divided by that channel's factor.
    constants = {"scales": np.geomspace(1e-12, 1e-7, 32), "bias": np.full(32, 0.05), "step": 1e-6, "zero": np.int8(0)}
    model = make(tmp_path, text, stored=stored, **constants)
    assert model.snr(cpuacc, armconv.convert(model.path)) > 60
