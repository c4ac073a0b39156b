"""Functions and long sums keep their digits on the real backends, and take few layers where that is enough.

The expected values are NumPy's, in float64.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armconv
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from armconv.frontend.interface.ranges import state_ranges
from tests.onnx.models import floats, make_model, merge, node, parse, run_converted, run_onnxruntime, single
from tests.special_values.definitions import gelu, sigmoid, softplus
from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF
from tests.support.networks import kinds_in

COUNT = 4096
TRAINED = floats(32, 32)


@pytest.fixture(params=[CPUREF, CPUACC, GPUACC], ids=str)
def backend(request):
    return request.param.installed()


def any_floats(seed, low=1e-37, high=3.4e38):
    """Of both signs, with exponents that are spread evenly."""
    generator = np.random.default_rng(seed)
    sizes = np.exp(generator.uniform(np.log(low), np.log(high), COUNT))
    return np.float32(sizes * generator.choice([-1, 1], COUNT))


def case(nodes, constants=None, **feeds):
    return make_model(nodes, feeds, constants), feeds


def assert_results(engine, cases, tolerance=0.0):
    """Each case is a pair of a model and its feeds, and the expected result. The tolerance is relative."""
    model, feeds = merge([each for each, _ in cases])
    outputs = run_converted(engine, model, feeds)
    for output, (_, expected) in zip(model.graph.output, cases, strict=True):
        actual = outputs[output.name]
        np.testing.assert_allclose(actual, np.asarray(expected, actual.dtype), tolerance, err_msg=output.name)


def kinds_written(model, ranges=None):
    network = parse(model)
    state_ranges(network, ranges or {})
    prepare(network, Goal(Target(), validate_stages=True))
    return kinds_in(network)


@np.errstate(all="ignore")
def remainders():
    a = any_floats(0)
    b = any_floats(1)
    near_multiples = np.float32(np.arange(COUNT) * np.float32(0.1))
    cases = [(single("Mod", a, b, live=2, fmod=1), np.fmod(a, b))]
    cases += [(single("Mod", a, divisor, fmod=1), np.fmod(a, np.float32(divisor))) for divisor in (60.0, 0.25, 4.0)]
    return [*cases, (single("Mod", near_multiples, 0.1, fmod=1), np.fmod(near_multiples, np.float32(0.1)))]


def whole_powers():
    exponents = np.arange(-10, 11, dtype=np.float32)
    bases = np.float32([[2], [-2], [10], [3], [0.5]])
    return [
        (single("Pow", bases, exponents, live=2), bases.astype(float) ** exponents),
        (single("Pow", bases, exponents), bases.astype(float) ** exponents),
        (case([node("Pow", "two y0")], {"two": 2.0}, y0=exponents * 12), 2.0 ** (exponents * 12.0)),
        (single("Pow", np.float32([0, 9, 100]), np.float32([0.5, 1.5, 0.5]), live=2), [0, 27, 10]),
    ]


@pytest.mark.parametrize("engine", [CPUREF, CPUACC], ids=str)
def test_remainders_roundings_and_whole_powers_are_exact(engine):
    x = any_floats(0)
    roundings = [(single("Floor", x), np.floor(x)), (single("Round", x), np.rint(x))]
    assert_results(engine.installed(), remainders() + roundings + whole_powers())


def test_the_oldest_release_has_exact_remainders_and_powers_of_a_constant(old_cpuref):
    assert_results(old_cpuref, [*remainders(), whole_powers()[2]])


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.floats(2.0**-100, 2.0**100, width=32), st.integers(0, 99))
def test_the_remainder_by_any_constant_is_exact(cpuref, divisor, seed):
    a = any_floats(seed)
    assert_results(cpuref, [(single("Mod", a, divisor, fmod=1), np.fmod(a, np.float32(divisor)))])


def test_angles_of_any_size(backend):
    right_angles = np.float32(np.arange(COUNT) * np.pi / 2)
    angles = np.concatenate([any_floats(2), any_floats(3, 0.1, 1e6), right_angles])
    functions = {"Sin": np.sin, "Cos": np.cos, "Tan": np.tan}
    assert_results(backend, [(single(name, angles), f(angles.astype(float))) for name, f in functions.items()], 2e-5)


def test_steps_after_functions_fall_where_the_source_has_them(backend):
    def floor_of(operator, x, divisor=1.0):
        nodes = [node(operator, "x", "f"), node("Div", "f divisor", "q"), node("Floor", "q")]
        return case(nodes, {"divisor": np.float32(divisor)}, x=x)

    def logarithms(base, exponents):
        x = np.float32(base**exponents)
        divisor = np.float32(np.log(base))
        return floor_of("Log", x, divisor), np.floor(np.float32(np.log(x.astype(float))) / divisor)

    cases = [
        logarithms(2.0, np.arange(-140, 128)),
        logarithms(10.0, np.arange(-10, 11)),
        logarithms(3.0, np.arange(16)),
    ]
    cases.append((floor_of("Cos", np.float32([0, np.pi, 2 * np.pi, 1e-3])), [1, -1, 1, 0]))
    assert_results(backend, cases)


def test_small_results_keep_their_digits(backend):
    x = np.linspace(-12, 12, COUNT, dtype=np.float32)
    exact = x.astype(float)
    near_one = np.float32(1 + x / 1000)
    size = np.abs(any_floats(4, 1e-20, 1e15))
    size[0] = 0
    log_sigmoid = [node("Neg", "x", "negated"), node("Softplus", "negated", "positive"), node("Neg", "positive")]
    cases = [
        (single("Gelu", x * 0.75), gelu((x * 0.75).astype(float))),
        (single("Softplus", x * 6), softplus((x * 6).astype(float))),
        (case(log_sigmoid, x=x), np.log(sigmoid(exact))),
        (single("Log", near_one), np.log(near_one.astype(float))),
        (single("Pow", near_one, 1000.5), near_one.astype(float) ** 1000.5),
        *((single("Pow", size, y), size.astype(float) ** np.float32(y)) for y in (1 / 15, 1.7)),
    ]
    assert_results(backend, cases, 2e-5)


def test_a_softplus_after_trained_weights_can_be_normalized(backend):
    x = floats(4, 32) / 8
    nodes = [node("Gemm", "x w bias", "z"), node("Softplus", "z", "s"), node("ReduceSum", "s", "t"), node("Div", "s t")]
    weights = softplus(x.astype(float) @ TRAINED - 30)
    model = case(nodes, {"w": TRAINED, "bias": np.full(32, -30, np.float32)}, x=x)
    assert_results(backend, [(model, weights / weights.sum())], 2e-5)


def test_the_long_forms_survive_a_reduction_to_float16_at_load(gpuacc):
    x = np.float32(np.arange(32) * 1.25)
    cases = [single("Sin", x), single("Log", x), single("Pow", x, 0.45), single("Mod", x, 7.0, fmod=1)]
    model, feeds = merge(cases)
    outputs = run_converted(replace(gpuacc, options="fp16"), model, feeds)
    assert_all_close(outputs, run_onnxruntime(model, feeds), 2e-2)


@pytest.mark.parametrize("engine", [CPUREF, CPUACC, OLD_CPUREF], ids=str)
def test_long_sums_of_like_terms(engine):
    value = np.float32(0.93)
    prime = 100003
    logits = np.full((1, 2**17), -0.1, np.float32)
    logits[0, 0] = 0
    weights = np.exp(logits.astype(float))
    cases = [
        (single("ReduceSum", np.full((2, prime), value), [1]), np.full((2, 1), prime * float(value))),
        (single("ReduceMean", np.full(prime, value)), [value]),
        (single("ReduceMean", np.full((2**17, 2), value), [0]), [[value, value]]),
        (single("GlobalAveragePool", np.full((1, 1, 400, 400), value)), [[[[value]]]]),
        (single("AveragePool", np.full((1, 1, 400, 400), value), kernel_shape=[400, 400]), [[[[value]]]]),
        (single("Softmax", logits), weights / weights.sum()),
        (single("LpNormalization", np.full((1, 2**17), value)), np.full((1, 2**17), 2**-8.5)),
    ]
    assert_results(engine.installed(), cases, 2e-5)


def test_long_products_of_like_terms(cpuref):
    x = np.full((1, 2**17), np.float32(0.93))
    ones = np.ones((2**17, 1), np.float32)
    cases = [(single("MatMul", x, ones, live=live), x.astype(float) @ ones) for live in (1, 2)]
    assert_results(cpuref, cases, 1e-4)


@pytest.mark.parametrize(
    ("operator", "count"), [("Sin", 1), ("Elu", 1), ("HardSwish", 1), ("Softplus", 7), ("Gelu", 8)]
)
def test_a_function_between_trained_layers_stays_cheap(operator, count):
    nodes = [node("MatMul", "x w", "z"), node(operator, "z", "f"), node("MatMul", "f w")]
    model, _ = case(nodes, {"w": TRAINED}, x=floats(4, 32))
    assert kinds_written(model).total() == count + 2


def test_the_logarithm_of_a_spectrum_with_an_epsilon_is_one_layer():
    nodes = [node("Mul", "x x", "power"), node("MatMul", "power mel", "bands"), node("Add", "bands epsilon", "level")]
    model, _ = case([*nodes, node("Log", "level")], {"mel": np.abs(TRAINED), "epsilon": 1e-6}, x=floats(4, 32))
    assert kinds_written(model).total() == 3


def test_a_stated_range_keeps_a_sine_one_layer():
    model, _ = single("Sin", floats(8))
    assert kinds_written(model, {"x0": (-100, 100)}).total() == 1


def test_a_check_of_nothing_but_the_tail_of_gelu_passes(tmp_path):
    nodes = [node("Gemm", "x w bias", "z"), node("Gelu", "z", "f"), node("MatMul", "f w2")]
    constants = {"w": floats(32, 4) / 100, "bias": np.full(4, -4, np.float32), "w2": floats(4, 8)}
    model, _ = case(nodes, constants, x=floats(1, 32))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    armconv.convert(tmp_path / "model.onnx")
    assert (tmp_path / "model.armnn").exists()
