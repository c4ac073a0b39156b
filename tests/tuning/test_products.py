"""The forms of products that save memory, against ONNX Runtime, and what they take on the real Arm NN."""

import numpy as np
import pytest

import armconv
from armconv import layers
from armconv.armnn.costs import pricing
from armconv.compiler.tuning import products
from tests.cli.small_models import invoke
from tests.quantizer.models import layers_of, make
from tests.support.engines import CPUACC, CPUREF, GPUACC

ENGINES = pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC], ids=str)
IDS = np.array([[0, 5, 299, -17]], np.int32)


def convert(model, **options):
    return armconv.convert(model.path, model.path.with_suffix(".armnn"), check=False, **options)


def backend_for(engine):
    """CpuRef runs a file that was tuned for the other two."""
    return None if engine is CPUREF else engine.backend


def constant_bytes(report):
    return sum(layer.output.info.nbytes for layer in layers_of(report, layers.Constant))


def every_product(folder):
    """Convolutions with uneven windows on a batch, and products with a bias, with shared weights and with a table's."""
    text = """(float[2,64,5,6] x, int32[1,4] ids) => (float[2,128] y, float[1,4,300] logits) {
        a = Conv<pads=[1,0,1,2]>(x, w1, b1) r = Relu(a)
        b = Conv<strides=[2,1], dilations=[1,2], pads=[0,1,1,0]>(r, w2)
        c = Conv(b, w3, b3) mean = GlobalAveragePool(c) flat = Flatten(mean)
        d = Gemm<transB=1>(flat, w4, b4) t = Tanh(d) y = Gemm<transB=1>(t, w4, b4)
        rows = Gather(table, ids) tied = Transpose(table) logits = MatMul(rows, tied)
    }"""
    shapes = {"w1": (64, 64, 3, 3), "w2": (96, 64, 2, 3), "w3": (128, 96, 1, 1), "w4": (128, 128), "table": (300, 64)}
    model = make(folder, text, **shapes, b1=(64,), b3=(128,), b4=(128,))
    return model, {"x": model.samples(1)["x"][0], "ids": IDS}


def stack(folder, rows, width=512, depth=8):
    nodes = " ".join(f"p{i} = Gemm<transB=1>(x{i}, w{i}, b{i}) x{i + 1} = Tanh(p{i})" for i in range(depth))
    constants = {f"w{i}": (width, width) for i in range(depth)} | {f"b{i}": (width,) for i in range(depth)}
    return make(folder, f"(float[{rows},{width}] x0) => (float[{rows},{width}] x{depth}) {{ {nodes} }}", **constants)


@ENGINES
def test_the_smallest_forms_are_right_and_keep_weights_shared(tmp_path, engine):
    model, feeds = every_product(tmp_path)
    plain_bytes = constant_bytes(convert(model, optimize=False))
    report = convert(model, backend=backend_for(engine), optimize_for="memory")
    assert not layers_of(report, layers.Convolution2d | layers.FullyConnected)
    assert constant_bytes(report) < 1.02 * plain_bytes
    assert model.snr(engine.installed(), report, feeds) > 100


@ENGINES
def test_weights_stay_in_8_bits_even_in_pieces(tmp_path, engine, monkeypatch):
    monkeypatch.setattr(products, "LARGEST_EXPANDED_BYTES", 100_000)
    model, feeds = every_product(tmp_path)
    options = {"scheme": "int8-weights", "calibration": None, "backend": backend_for(engine)}
    report = model.quantize(**options, optimize_for="memory")
    assert not [layer for layer in layers_of(report, layers.Dequantize) if layer.producers[0].is_constant]
    assert layers_of(report, layers.Concat)
    assert model.snr(engine.installed(), report, feeds) > 36


@pytest.mark.parametrize(("engine", "scheme"), [(CPUACC, "int8"), (CPUACC, "uint8"), (GPUACC, "uint8")], ids=str)
def test_quantized_forms_give_the_same_results(tmp_path, engine, scheme):
    text = """(float[1,96,4,4] x) => (float[1,128] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1) r = Relu(a) flat = Flatten(r) y = Gemm<transB=1>(flat, w2, b2)
    }"""
    model = make(tmp_path, text, w1=(96, 96, 3, 3), b1=(96,), w2=(128, 1536), b2=(128,))
    options = {"scheme": scheme, "backend": backend_for(engine), "min_snr": 1}
    usual = model.snr(CPUREF.installed(), model.quantize(**options))
    report = model.quantize(**options, optimize_for="memory")
    assert [model.snr(each.installed(), report) for each in (engine, CPUREF)] == pytest.approx([usual] * 2, abs=1)
    if engine is CPUACC:
        assert {layer.input_infos[1].shape[1:3] for layer in layers_of(report, layers.Convolution2d)} == {(1, 1)}


@ENGINES
@pytest.mark.parametrize("side", [1, 3])
def test_a_large_quantized_convolution_is_split_by_outputs(tmp_path, engine, side, monkeypatch):
    text = f"(float[1,256,{side},{side}] x) => (float[1,150,{side},{side}] y) {{ c = Conv(x, w, b) y = Relu(c) }}"
    model = make(tmp_path, text, w=(150, 256, 1, 1), b=(150,))
    whole = model.snr(CPUREF.installed(), model.quantize(min_snr=1))
    monkeypatch.setattr(products, "_LARGEST_PIECE_BYTES", 30_000)
    monkeypatch.setattr(products, "_LARGEST_PREPARED_BYTES", 15_000)
    report = model.quantize(min_snr=1)
    assert sorted(layer.output.info.shape[3] for layer in layers_of(report, layers.Convolution2d)) == [22, 64, 64]
    assert model.snr(engine.installed(), report) == pytest.approx(whole, abs=0.5)


def test_many_rows_go_second_and_short_ones_carry_the_bias(tmp_path, cpuref, cpuacc, gpuacc):
    text = """(float[16,256] x, float[40,256] z) => (float[16,256] y, float[40,1024] wide) {
        up = Gemm<transB=1>(x, w1, b1) t = Tanh(up) y = Gemm<transB=1>(t, w2, b2) wide = Gemm<transB=1>(z, w3, b1)
    }"""
    model = make(tmp_path, text, w1=(1024, 256), b1=(1024,), w2=(256, 1024), b2=(256,), w3=(1024, 256))
    report = convert(model, backend="CpuAcc", optimize_for="memory")
    first_operands = sorted(layer.input_infos[0].shape for layer in layers_of(report, layers.BatchMatMul))
    assert first_operands == [(40, 257), (256, 1024), (1024, 257)]
    assert min(model.snr(engine, report) for engine in (cpuref, cpuacc, gpuacc)) > 100
    again = armconv.convert(report.output, tmp_path / "again.armnn", backend="CpuRef", check=False)
    assert [layer.kind.bias_enabled for layer in layers_of(again, layers.FullyConnected)] == [True] * 3


@pytest.mark.parametrize(("rows", "kind"), [(1, layers.FullyConnected), (512, layers.BatchMatMul)])
def test_by_default_only_cheap_savings_are_taken(tmp_path, monkeypatch, rows, kind):
    monkeypatch.setattr(pricing, "_MODEST_BYTES", 1_000_000)
    report = convert(stack(tmp_path, rows, depth=2), backend="CpuAcc")
    assert len(layers_of(report, kind)) == 2
    assert not any(layer.kind.transpose_weights for layer in layers_of(report, layers.FullyConnected))


def test_a_small_model_keeps_its_quickest_forms(tmp_path):
    assert not layers_of(convert(stack(tmp_path, 512, 128, 2), backend="CpuAcc"), layers.BatchMatMul)


def test_a_tied_table_is_transposed_for_both_its_readers(tmp_path, monkeypatch, cpuref, cpuacc, gpuacc):
    monkeypatch.setattr(pricing, "_MODEST_BYTES", 1_000_000)
    text = """(int32[1,2] ids) => (float[1,2,20000] y) {
        rows = Gather(table, ids) tied = Transpose(table) y = MatMul(rows, tied)
    }"""
    model = make(tmp_path, text, table=(20000, 32))
    report = convert(model, backend="CpuAcc")
    (product,) = layers_of(report, layers.FullyConnected)
    assert not product.kind.transpose_weights
    assert constant_bytes(report) < 1.01 * 20000 * 32 * 4
    assert min(model.snr(engine, report, {"ids": IDS[:, 2:]}) for engine in (cpuref, cpuacc, gpuacc)) > 100
    assert (
        armconv.quantize(report.output, tmp_path / "8.armnn", scheme="int8-weights").size_bytes < 0.6 * 20000 * 32 * 4
    )


def test_a_file_in_the_smallest_forms_can_be_converted_and_quantized_again(tmp_path):
    model = stack(tmp_path, 2, 128, 2)
    small = armconv.convert(model.path, tmp_path / "small.armnn", optimize_for="memory").output
    assert "--optimize-for memory" in invoke("inspect", small).output
    old = armconv.convert(small, tmp_path / "old.armnn", target="20.08")
    assert [layer.kind.bias_enabled for layer in layers_of(old, layers.FullyConnected)] == [True, True]
    packed = armconv.quantize(small, tmp_path / "packed.armnn", scheme="int8-weights")
    assert packed.size_bytes < 0.35 * old.size_bytes
    assert len(layers_of(packed, layers.ArgMinMax)) == 2
    assert not layers_of(armconv.convert(packed.output, tmp_path / "quick.armnn"), layers.ArgMinMax)


@pytest.mark.parametrize(("engine", "optimize_for"), [(CPUACC, "speed"), (GPUACC, "memory")], ids=str)
def test_the_estimate_is_near_the_emulators_peak(tmp_path, engine, optimize_for):
    backend = engine.installed().backend
    report = convert(stack(tmp_path, 1, 1024), backend=backend, optimize_for=optimize_for)
    measured = armconv.profile(report.output, on="emulator", samples=1).device.memory_bytes
    assert report.memory_bytes == {backend: pytest.approx(measured, rel=0.15)}
    assert (measured < 2.5 * report.size_bytes) == (optimize_for == "memory")


def wide_depthwise(folder):
    """On CpuAcc, each layer holds a buffer that is larger than its input."""
    nodes = " ".join(f"x{i + 1} = Conv<group=256, pads=[3,3,3,3]>(x{i}, w{i})" for i in range(12))
    weights = {f"w{i}": (256, 1, 7, 7) for i in range(12)}
    return make(folder, f"(float[1,256,8,96] x0) => (float[1,256,8,96] x12) {{ {nodes} }}", **weights)


def low_picture(folder):
    """With four rows, Winograd's method has smaller tiles, and so smaller copies of the weights."""
    nodes = " ".join(f"x{i + 1} = Conv<pads=[1,1,1,1]>(x{i}, w{i})" for i in range(6))
    weights = {f"w{i}": (192, 192, 3, 3) for i in range(6)}
    return make(folder, f"(float[1,192,4,16] x0) => (float[1,192,4,16] x6) {{ {nodes} }}", **weights)


def large_result(folder):
    """CpuAcc asks for scratch space of the result's size, and GpuAcc does not."""
    text = "(float[1,8,256,256] x) => (float[1,96,1,1] y) { wide = Conv(x, w) y = GlobalMaxPool(wide) }"
    return make(folder, text, w=(96, 8, 1, 1))


def upsampling(folder):
    """On GpuAcc, each transposed convolution whose windows do not overlap holds a copy of its result."""
    nodes = " ".join(f"x{i + 1} = ConvTranspose<strides=[2,2]>(x{i}, w{i})" for i in range(3))
    text = f"(float[1,32,48,48] x0) => (float[1,32,1,1] y) {{ {nodes} y = GlobalMaxPool(x3) }}"
    return make(folder, text, **{f"w{i}": (32, 32, 2, 2) for i in range(3)})


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (wide_depthwise, CPUACC),
        (low_picture, CPUACC),
        (large_result, CPUACC),
        (large_result, GPUACC),
        (upsampling, GPUACC),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_the_estimate_has_the_buffers_of_convolutions(tmp_path, model, engine):
    backend = engine.installed().backend
    report = convert(model(tmp_path), backend=backend)
    measured = armconv.profile(report.output, on="emulator", samples=1).device.memory_bytes
    assert report.memory_bytes == {backend: pytest.approx(measured, rel=0.15)}


def test_the_estimate_allows_for_an_old_release_that_frees_its_copies(tmp_path, old_cpuacc):
    report = convert(stack(tmp_path, 1, 1024), backend="CpuAcc", target="20.08")
    measured = armconv.profile(report.output, on="emulator:20.08", samples=1).device.memory_bytes
    assert report.memory_bytes == {"CpuAcc": pytest.approx(measured, rel=0.15)}
