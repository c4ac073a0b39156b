import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from onnx.reference import ReferenceEvaluator

from tests.onnx.models import check, check_model, floats, integers, merge, refusal, run_converted, single

WIDE = np.concatenate([floats(40, low=-6, high=6), np.float32([0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-4, -1e-4])])
UNIT = np.concatenate([floats(40, low=-0.99, high=0.99), np.float32([0, 1e-5])])
POSITIVE = floats(3, 4, low=0.01, high=30)
ANYWHERE = """Abs Asinh Atan Ceil Celu Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg
    Relu Round Selu Shrink Sigmoid Sign Sinh Softplus Softsign Tanh ThresholdedRelu"""
UNARY = [
    *((name, WIDE, {}) for name in ANYWHERE.split()),
    ("Atanh", UNIT, {}),
    *((name, np.append(UNIT, np.float32([-1, 1])), {}) for name in ("Acos", "Asin")),
    *((name, POSITIVE, {}) for name in ("Log", "Reciprocal", "Sqrt")),
    *((name, np.float32([-1e30, -1e4, 50, 1e9]), {}) for name in ("Atan", "Asinh", "Softplus")),
    ("Acosh", np.append(POSITIVE + 1, np.float32([1, 1e30])), {}),
    ("Celu", WIDE, {"alpha": 2.5}),
    ("Elu", WIDE, {"alpha": 0.3}),
    ("Gelu", WIDE, {"approximate": "tanh"}),
    ("HardSigmoid", WIDE, {"alpha": 0.4, "beta": 0.1}),
    ("LeakyRelu", WIDE, {"alpha": 1.7}),
    ("Selu", WIDE, {"alpha": 2.0, "gamma": 3.0}),
    ("Shrink", WIDE, {"bias": 0.7, "lambd": 1.5}),
    ("ThresholdedRelu", WIDE, {"alpha": 2.5}),
]


def test_functions_of_one_tensor(engine):
    check_model(engine, *merge(single(name, x, **attributes) for name, x, attributes in UNARY), tolerance=2e-6)


def test_circular_functions(engine):
    # Compute Library's own sine is only good to 4e-6, and the cosine is made of it.
    tolerance = 5e-6 if engine.backend == "CpuAcc" else 2e-6
    check_model(engine, *merge([single("Sin", WIDE), single("Cos", WIDE), single("Tan", UNIT)]), tolerance)


def test_functions_of_a_constant_fold(quick_engine):
    cases = (single(name, x, live=0, **attributes) for name, x, attributes in UNARY)
    check_model(quick_engine, *merge(cases), tolerance=2e-6)


@pytest.mark.parametrize("name", ["Expm1", "Log1p"])
def test_tiny_arguments_keep_their_precision(quick_engine, name):
    x = np.float32([1e-8, -1e-8, 1e-3, 0.124, 0.126, -0.9, 20, 0, np.inf])
    model, feeds = single(name, x, opset=29)
    expected = ReferenceEvaluator(model).run(None, feeds)[0]
    np.testing.assert_allclose(run_converted(quick_engine, model, feeds)["y0"], expected, rtol=2e-6)


@given(st.sampled_from(["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean"]), st.data())
def test_broadcasting(quick_engine, name, data):
    shapes = data.draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=3)).input_shapes
    operands = [floats(*shape, low=0.5, seed=seed) for seed, shape in enumerate(shapes)]
    check(quick_engine, name, *operands, live=data.draw(st.integers(1, 2)))


@pytest.mark.parametrize("name", ["Max", "Min", "Sum", "Mean"])
@pytest.mark.parametrize("count", [1, 3])
def test_any_number_of_operands(quick_engine, name, count):
    check(quick_engine, name, *(floats(3, 3, seed=seed) for seed in range(count)), live=2)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integers_truncate_and_wrap_round(engine, dtype):
    a = integers(4, 6, low=-127, high=128, dtype=dtype)
    b = (integers(6, low=2, high=100) * [1, -1, 1, -1, 1, -1]).astype(dtype)
    cases = [single(name, a, b, live=2) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Mod")]
    cases += [single("Mod", a, b, fmod=1), single("Abs", a), single("Sign", a), single("Clip", a, dtype(3), dtype(50))]
    check_model(engine, *merge(cases), input_ranges={"": (-128, 255)})


def test_remainder_of_floats(quick_engine):
    check(quick_engine, "Mod", floats(5, 4, low=-9, high=9), [1.3, -2.1, 0.7, -4.0], fmod=1)
    assert "must be finite" in refusal(single("Mod", floats(2), [np.inf], fmod=1)[0])


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, -2.0, 3, [2.0, 3.0, 4.0]])
def test_powers_of_negative_numbers(quick_engine, exponent):
    check(quick_engine, "Pow", floats(4, 3), exponent)


def test_an_infinite_exponent_gives_0_1_or_infinity(engine):
    bases = np.float32([0, 0.3, -0.99999, 1, -1, 1.00001, -2, 1e30])
    mixed = np.float32([np.inf, 2, -np.inf, 0.5, np.inf, 3, 1, -np.inf])
    check_model(engine, *merge([single("Pow", bases, y) for y in (np.float32(np.inf), np.float32(-np.inf), mixed)]))


def test_powers_of_integers(quick_engine):
    check_model(quick_engine, *single("Pow", integers(4, 3), 3), input_ranges={"": (-9, 9)})
    check(quick_engine, "Pow", integers(4, 3), [0, 2, 5], live=0)
    assert "whole power" in refusal(single("Pow", integers(4), 0.5)[0])


@pytest.mark.parametrize("bounds", [(), (0.0,), (None, 1.0), (-1.0, 0.5), (1.0, -1.0)])
@pytest.mark.parametrize("live", [1, 3])
def test_clip(quick_engine, bounds, live):
    check(quick_engine, "Clip", floats(3, 5), *bounds, live=live)


@pytest.mark.parametrize("attributes", [{}, {"min": 0.0}, {"min": -1.0, "max": 0.5}])
def test_clip_by_attributes(quick_engine, attributes):
    check(quick_engine, "Clip", floats(3, 5), opset=7, **attributes)


@pytest.mark.parametrize("shape", [(), (3,), (3, 1), (3, 1, 1), (1, 3, 3, 3)])
def test_prelu(quick_engine, shape):
    check(quick_engine, "PRelu", floats(3, 3, 3, 3), floats(*shape))


@pytest.mark.parametrize(("name", "opset"), [("Softsign", 7), ("Shrink", 9), ("ThresholdedRelu", 10), ("Celu", 12)])
def test_definitions_serve_older_opsets(quick_engine, name, opset):
    check(quick_engine, name, WIDE, opset=opset)
