"""Quantized results saturate on every backend, however far beyond their range the real value is."""

import numpy as np
import pytest

import armconv
from armconv import layers
from armconv.ir.graph import Mark
from armconv.ir.lowering import arithmetic
from tests.onnx.models import integers, make_model, merge, node, run_converted, run_onnxruntime
from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, CPUREF, GPUACC
from tests.support.networks import build, int8, kinds_in, to_int8, weights

ENGINES = [CPUREF, CPUACC.with_fallback, GPUACC.with_fallback]
LARGEST = np.finfo(np.float32).max
MASKED = np.float32([-LARGEST, -1e9, -3, 0, 0.4, 2, 1e9, LARGEST, 1e12] * 5)


def quantized(zero_point):
    feeds = {"x": MASKED}
    constants = {"scale": 0.05, "zero": zero_point}
    return make_model([node("QuantizeLinear", "x scale zero")], feeds, constants), feeds


def from_coarse_steps(operator, operands="a b", **attributes):
    """The first operand has steps of 1e9, as a quantizer gives a mask, and the result has fine ones."""
    nodes = [
        node("DequantizeLinear", "qa coarse zero", "a"),
        node("DequantizeLinear", "qb fine zero", "b"),
        node(operator, operands, "real", **attributes),
        node("QuantizeLinear", "real fine zero"),
    ]
    feeds = {name: integers(19, 19, low=-3, high=4, seed=seed, dtype=np.int8) for seed, name in enumerate(["qa", "qb"])}
    return make_model(nodes, feeds, {"coarse": 2.0**30, "fine": 0.0625, "zero": np.int8(-1)}), feeds


@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_agrees_with_onnx_runtime(engine):
    cases = [quantized(zero_point) for zero_point in (np.int8(-20), np.int8(20), np.uint8(0), np.uint8(200))]
    cases += [from_coarse_steps(operator) for operator in ("Add", "Sub", "Mul", "Max", "MatMul", "PRelu")]
    cases += [from_coarse_steps(operator, "a") for operator in ("Identity", "Relu", "LeakyRelu", "Exp", "ReduceSum")]
    cases.append(from_coarse_steps("Concat", axis=1))
    model, feeds = merge(cases)
    assert_all_close(run_converted(engine.installed(), model, feeds), run_onnxruntime(model, feeds), steps=1)


def layers_saved(function, info, tmp_path):
    armconv.save(build(function, info), tmp_path / "saved.armnn")
    return sorted(kinds_in(armconv.load(tmp_path / "saved.armnn")).elements())


def test_a_proven_range_needs_no_clamp(tmp_path):
    def through_float(x):
        return to_int8(arithmetic.dequantize(x).apply(layers.FullyConnected(), weights(x, 4, 4)))

    assert layers_saved(through_float, int8((3, 4)), tmp_path) == ["Dequantize", "FullyConnected", "Quantize"]


def test_a_relu_becomes_the_clamp(tmp_path):
    def kept_float(x):
        rectified = arithmetic.relu(x)
        rectified.layer.marks |= Mark.UNQUANTIZED
        return to_int8(rectified)

    assert layers_saved(kept_float, (3, 4), tmp_path) == ["Activation", "Quantize"]


@pytest.mark.parametrize("engine", ENGINES[1:], ids=str)
def test_the_quantizers_own_file_saturates(engine, tmp_path):
    model = make_model([node("MatMul", "x w")], {"x": np.zeros((4, 32), np.float32)}, {"w": np.eye(32, dtype="f")})
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    calibration = np.linspace(-1, 3, 128, dtype=np.float32).reshape(4, 32)
    np.save(tmp_path / "calibration.npy", calibration)
    report = armconv.quantize(
        tmp_path / "model.onnx", tmp_path / "int8.armnn", calibration=tmp_path / "calibration.npy", min_snr=0
    )
    extremes = np.resize(np.float32([-1e9, 1e9, -LARGEST, LARGEST]), (4, 32))
    actual = engine.installed().run(report.output, {"x": extremes})
    assert_all_close(actual, {"y": extremes.clip(-1, 3)}, tolerance=0.02)
