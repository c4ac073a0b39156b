"""The value-range analysis is sound: whatever ONNX Runtime computes lies in the range of its tensor."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from armconv import DataType, Quantization, TensorInfo
from armconv.ir.lowering.intervals import ValueRange, of_type
from armconv.ir.lowering.value_ranges import ordinary_range, value_range
from tests.onnx.models import floats, make_model, node, parse, run_onnxruntime

SHAPE = (4, 4)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e20, -1e20, 1e-30, 0.0, -0.0, 1, -1, 0.5, -2.5, 100, -100])
CONSTANTS = {
    "zero": np.zeros(SHAPE, np.float32),
    "halves": np.full(SHAPE, 0.5, np.float32),
    "whole": np.round(floats(*SHAPE, low=-3, high=3)),
    "weights": floats(*SHAPE),
    "causal": np.triu(np.full(SHAPE, -np.inf, np.float32), 1),
    "closed": np.triu(np.full(SHAPE, -np.inf, np.float32)),
}
PARAMETERS = {"low": -1.0, "high": 6.0, "axis": 1, "axes": [1], "ones": np.ones(4, np.float32), "pads": [0, 1, 0, -1]}
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log
    Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh Transpose"""
BINARY = "Add Div MatMul Max Min Mul Pow PRelu Sub"
# Each operator with its inputs, where a and b stand for any earlier tensors.
STEPS = [
    *((name, "a") for name in UNARY.split()),
    *((name, "a b") for name in BINARY.split()),
    *((name, "a axes") for name in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")),
    ("Clip", "a low high"),
    ("CumSum", "a axis"),
    ("Gather", "a ids"),
    ("LayerNormalization", "a ones"),
    ("Pad", "a pads high"),
    ("Where", "condition a b"),
]
GELU_OF_INFINITY = [node("Cast", "bytes", "t0", to=1), node("Sinh", "t0", "t1"), node("Gelu", "t1", "t2")]


@st.composite
def networks(draw):
    """Nodes whose results, t0, t1 and so on, all have one shape."""
    # Inputs can be anything, so these give the later layers ranges that prove something.
    nodes = [node("Gather", "weights ids", "t0"), node("Cast", "bytes", "t1", to=1)]
    names = ["t0", "t1"]
    for _ in range(draw(st.integers(3, 10))):
        operator, inputs = draw(st.sampled_from(STEPS))
        a = draw(st.sampled_from([*names[::-1], "x"]))
        b = draw(st.sampled_from([*names[::-1], "x", *CONSTANTS]))
        name = f"t{len(names)}"
        operands = [{"a": a, "b": b}.get(each, each) for each in inputs.split()]
        nodes += [node(operator, operands, f"{name}_raw"), node("Expand", f"{name}_raw shape", name)]
        names.append(name)
    return nodes, names


def feeds_with(x, generator):
    return {
        "x": x,
        "ids": generator.permutation(4),
        "bytes": generator.choice(np.int8([-128, -3, -1, 0, 1, 2, 127]), SHAPE),
        "condition": generator.random(SHAPE) < 0.5,
    }


def assert_within(values, limits, name):
    numbers = values[~np.isnan(values)].astype(float)
    assert limits.may_be_nan or numbers.size == values.size, name
    assert limits.may_be_infinite or np.isfinite(numbers).all(), name
    assert not limits.is_whole or (np.floor(numbers) == numbers).all(), name
    # The bounds are of exact results, which an engine rounds.
    nearest = np.clip(numbers, limits.low, limits.high)
    np.testing.assert_allclose(numbers, nearest, rtol=1e-5, atol=1e-6, err_msg=name)


@settings(max_examples=200)
@example((GELU_OF_INFINITY, ["t0", "t1", "t2"]), 0)
@given(networks(), st.integers(0, 1000))
def test_every_tensor_lies_in_its_range(network, seed):
    nodes, names = network
    generator = np.random.default_rng(seed)
    samples = [feeds_with(x, generator) for x in (floats(*SHAPE, seed=seed), *generator.choice(SPECIAL, (2, *SHAPE)))]
    model = make_model(nodes, samples[0], CONSTANTS | PARAMETERS | {"shape": SHAPE}, names)
    ranges = {output.name: value_range(output.inputs[0].source) for output in parse(model).outputs}
    for feeds in samples:
        for name, values in run_onnxruntime(model, feeds).items():
            assert_within(values, ranges[name], name)


@pytest.mark.parametrize(
    ("operator", "for_any_input", "for_finite_inputs"),
    [
        ("Sigmoid", ValueRange(0, 1), ValueRange(0, 1, may_be_nan=False)),
        ("Sin", ValueRange(-1, 1), ValueRange(-1, 1, may_be_nan=False)),
        ("Exp", ValueRange(0, np.inf), ValueRange(0, np.inf, may_be_nan=False)),
        ("Sign", ValueRange(-1, 1, is_whole=True), ValueRange(-1, 1, may_be_nan=False, is_whole=True)),
    ],
)
def test_ranges_are_tight(operator, for_any_input, for_finite_inputs):
    result = parse(make_model([node(operator, "x")], {"x": floats(4)})).outputs[0].inputs[0].source
    assert value_range(result) == for_any_input
    assert ordinary_range(result) == for_finite_inputs


def test_the_largest_scale_bounds_a_tensor_with_one_for_each_channel():
    info = TensorInfo((3, 2), DataType.QSymmS8, Quantization((0.5, 2.0, 0.25), 0, 0))
    assert of_type(info) == ValueRange(-256, 254, may_be_nan=False)
