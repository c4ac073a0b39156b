"""Models that one last bit decides: masks, black regions and large offsets, in front of discontinuities and poles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.onnx.models import floats, make_model, merge, node, run_converted, run_onnxruntime
from tests.support.comparing import assert_all_close, assert_close
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF, RUNTIME

ENGINES = [CPUREF, CPUACC.with_fallback, GPUACC.with_fallback, OLD_CPUREF]
WHOLE = np.arange(1, 201, dtype=np.float32)
UNIX_TIMES = (1.7e9 + 128 * np.arange(-20, 20)).astype(np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def mask(channels, size=24):
    """Ones, with a hole of zeros."""
    values = ones(1, channels, size, size)
    values[..., 5:17, 6:19] = 0
    return values


def picture(channels):
    return floats(1, channels, 24, 24, low=0, high=255) * mask(channels)


def chain(x, *steps):
    """Each step is an operator, its constant operands and perhaps a dict of attributes. It reads the step before."""
    nodes = []
    constants = {}
    for position, (operator, *operands) in enumerate(steps):
        attributes = operands.pop() if operands and isinstance(operands[-1], dict) else {}
        names = [f"c{position}.{index}" for index in range(len(operands))]
        constants |= dict(zip(names, operands, strict=True))
        nodes.append(node(operator, [f"t{position}", *names], f"t{position + 1}", **attributes))
    return make_model(nodes, {"t0": x}, constants), {"t0": x}


def box(channels, height, width):
    return "Conv", ones(channels, channels, height, width), {"pads": [height // 2, width // 2] * 2}


def eroded(size):
    return chain(mask(1), box(1, size, size), ("Div", float(size * size)), ("Floor",))


def sigmoid_of_time():
    nodes = [
        node("Sub", "t epoch", "since"),
        node("Div", "since period", "scaled"),
        node("Neg", "scaled", "negated"),
        node("Exp", "negated", "power"),
        node("Add", "power one", "total"),
        node("Div", "one total"),
    ]
    feeds = {"t": UNIX_TIMES}
    return make_model(nodes, feeds, {"epoch": 1.7e9, "period": 600.0, "one": 1.0}), feeds


def mean_over_epsilon():
    """Every window sums to exactly 0, and is divided by a weight that is only an epsilon."""
    nodes = [node("Conv", "x box", "sum"), node("Div", "sum count", "mean"), node("Div", "mean weight")]
    feeds = {"x": np.tile(np.float32([9, 1, -7, -6, -9, 5, 7]), (1, 1, 4, 3)), "weight": ones(1, 1, 2, 15) * 1e-6}
    return make_model(nodes, feeds, {"box": ones(1, 1, 3, 7), "count": 21.0}), feeds


CASES = [
    eroded(7),
    chain(mask(1), box(1, 1, 7), box(1, 7, 1), ("Div", 49.0), ("Floor",)),
    chain(mask(16), box(16, 3, 3), ("Equal", 0.0)),
    chain(mask(8), box(8, 5, 5), ("Floor",)),
    chain(mask(16), box(16, 1, 3), ("Floor",)),
    chain(mask(16), box(16, 7, 1), ("Floor",)),
    chain(mask(16), ("ConvTranspose", ones(16, 16, 3, 3), {"strides": [2, 2], "pads": [1] * 4}), ("Floor",)),
    chain(picture(3), ("Pow", 2.0), box(3, 3, 3), ("Sqrt",)),
    chain(picture(16), ("Pow", 2.0), box(16, 3, 3), ("Add", 1e-5), ("Sqrt",)),
    chain(picture(16), ("Conv", floats(16, 16, 3, 3)), ("Abs",), ("Greater", 0.0)),
    chain(np.round(picture(16)) + 1e5, ("Conv", np.tile(np.float32([-1, 0, 1]), (16, 16, 3, 1)))),
    chain(ones(1, 8, 41, 1), ("ReduceMean", [2, 3]), ("Floor",)),
    chain(ones(47, 1) * WHOLE, ("ReduceMean", [0]), ("Floor",)),
    chain(ones(1, 1) * WHOLE[:49] ** 0, ("ReduceSum", [1]), ("Floor",)),
    chain(ones(1, 4, 41, 1), ("GlobalAveragePool",), ("Floor",)),
    chain(mask(4) * 7, ("AveragePool", {"kernel_shape": [7, 7], "pads": [3] * 4}), ("Floor",)),
    chain(mask(4) * 7, ("AveragePool", {"kernel_shape": [7, 7], "dilations": [2, 2]}), ("Floor",)),
    chain(ones(1, 4, 8, 8, 8) * 7, ("AveragePool", {"kernel_shape": [3, 7, 7]}), ("Floor",)),
    chain(
        mask(4) * 7,
        (
            "AveragePool",
            {"kernel_shape": [7, 7], "strides": [3, 3], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1},
        ),
        ("Floor",),
    ),
    chain(ones(1, 4, 41, 47) * 255, ("InstanceNormalization", ones(4), ones(4))),
    chain(WHOLE * 10, ("Mul", 0.1), ("Mul", 0.7), ("Mul", 10.0), ("Floor",)),
    chain(np.float32([0, 5, 10] * 8), ("Mul", -0.1), ("Add", 1.0), ("Sqrt",)),
    chain(WHOLE + 0.3, ("Add", 0.1 + WHOLE), ("Add", 0.6 - WHOLE), ("Floor",)),
    chain(UNIX_TIMES.reshape(-1, 1), ("MatMul", ones(1, 1)), ("Sub", 1.7e9), ("Div", 600.0)),
    chain(UNIX_TIMES, ("Mul", 0.3), ("Mul", 0.7), ("Sub", 3.57e8)),
    sigmoid_of_time(),
    mean_over_epsilon(),
]


@pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "plain"])
@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_agrees_with_onnx_runtime(engine, optimize):
    model, feeds = merge(CASES)
    actual = run_converted(engine.installed(), model, feeds, optimize=optimize)
    assert_all_close(actual, run_onnxruntime(model, feeds))


@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_batch_normalization_subtracts_a_large_mean_first(engine):
    times = UNIX_TIMES.reshape(1, 1, 5, 8)
    model, feeds = chain(times, ("BatchNormalization", ones(1), ones(1), ones(1) * 1.7e9, ones(1) * 600**2))
    expected = (times.astype(float) - np.float32(1.7e9)) / 600 + 1
    assert_all_close(run_converted(engine.installed(), model, feeds), {"t1": expected})


@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_normalizations_keep_the_digits_beside_a_large_offset(engine):
    pressures = floats(1, 4, 9, 11, low=-20, high=20) + 101325
    shift = np.zeros(4, np.float32)
    normalizations = [
        (("InstanceNormalization", ones(4), shift), (4, -1)),
        (("GroupNormalization", ones(4), shift, {"num_groups": 2}), (2, -1)),
        (("LayerNormalization", ones(11)), (-1, 11)),
        (("MeanVarianceNormalization",), (4, -1)),
    ]
    model, feeds = merge([chain(pressures, step) for step, _ in normalizations])
    actual = run_converted(engine.installed(), model, feeds)
    for output, (_, shape) in zip(model.graph.output, normalizations, strict=True):
        rows = pressures.astype(float).reshape(shape)
        expected = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)
        assert_close(actual[output.name], expected.reshape(pressures.shape), name=output.name)


@given(st.integers(1, 5).map(lambda radius: 2 * radius + 1))
def test_a_mask_erodes_by_any_box(size):
    model, feeds = eroded(size)
    assert_all_close(run_converted(RUNTIME, model, feeds), run_onnxruntime(model, feeds), tolerance=0)
