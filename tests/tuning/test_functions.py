"""GELUs, normalizations and attention as exporters spell them: what is recognised, and how exact its form is."""

import math

import numpy as np
import pytest

import armconv
from armconv import layers
from armconv.base.targets import Target
from armconv.compiler import passes
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from armconv.ir.lowering import arithmetic, logic, matrices, reduction
from armconv.layers import ComparisonOperation, MathOperation
from tests.support.comparing import assert_close
from tests.support.engines import CPUACC, GPUACC
from tests.support.networks import build, kinds_in, noise, weights

ROOT_2 = math.sqrt(2)
SLOPE = math.sqrt(2 / math.pi)
GELUS = {
    "PyTorch": lambda x: x * (arithmetic.erf(x / ROOT_2) + 1) * 0.5,
    "half first": lambda x: (x * 0.5) * (1 + arithmetic.erf(x * (1 / ROOT_2))),
    "half inside": lambda x: x * (0.5 * (arithmetic.erf(x / ROOT_2) + 1)),
    "erfc": lambda x: 0.5 * x * arithmetic.math_function(-x * (1 / ROOT_2), MathOperation.Erfc),
    "tanh": lambda x: 0.5 * x * (1 + arithmetic.tanh(SLOPE * (x + 0.044715 * arithmetic.power(x, 3)))),
    "tanh, factored": lambda x: 0.5 * x * (1 + arithmetic.tanh(x * SLOPE * (1 + 0.044715 * x * x))),
}


@pytest.mark.parametrize("name", GELUS)
def test_each_spelling_of_gelu_becomes_one_layer(name):
    network = build(GELUS[name], (4, 8))
    assert passes.optimize(network, Goal(Target()))["recognise_gelu"] == 1
    assert kinds_in(network).total() == 1


def run_on(engine, function, x, tmp_path, **options):
    file = tmp_path / "model.armnn"
    armconv.save(build(function, x.shape), file, optimize=True, backend=engine.backend, **options)
    return engine.installed().run(file, {"x0": x})["y0"]


@pytest.mark.parametrize("engine", [CPUACC, GPUACC], ids=str)
def test_gelu_is_within_2e_6_of_its_peak_on_any_range(engine, tmp_path):
    x = np.float32([np.linspace(-end, end, 512) for end in (0.01, 0.3, 1, 2, 3, 4, 6, 20, 1e4)])
    exact = x * np.vectorize(math.erfc)(-x.astype(float) / ROOT_2) / 2
    for actual, expected in zip(run_on(engine, GELUS["PyTorch"], x, tmp_path), exact, strict=True):
        assert_close(actual, expected, 2e-6)


@pytest.mark.parametrize("engine", [CPUACC, GPUACC], ids=str)
def test_layer_norm_keeps_its_epsilon_and_its_digits(engine, tmp_path):
    """The rows have a usual spread, a variance like epsilon, none at all, and a mean that dwarfs their spread."""
    steps = np.tile([-3, -1, 1, 3], 8)
    x = np.float32([noise(32), noise(32) * 3e-3, np.full(32, 2), steps + 4096])
    centred = x.astype(float) - x.astype(float).mean(1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)
    actual = run_on(engine, lambda x: reduction.layer_norm(x, [1], 1e-5, x.constant_like(1), None), x, tmp_path)
    assert_close(actual, expected)


def guarded_attention(x, values_of):
    tokens = x.apply(layers.Standardize((2,), 1e-5))
    queries, keys = (matrices.fully_connected(tokens, weights(x, 8, 8, seed=seed)) for seed in (1, 2))
    shares = reduction.softmax(matrices.matmul(queries, keys.move_axis(1, 2)))
    is_nan = logic.compare(shares, ComparisonOperation.NotEqual, shares)
    return matrices.matmul(logic.select(is_nan, x.constant_like(0), shares), values_of(tokens))


@pytest.mark.parametrize(
    ("values_of", "keeps_guard"), [(lambda tokens: tokens * 2, False), (lambda x: weights(x, 2, 4, 8), True)]
)
def test_a_nan_guard_goes_only_where_it_changes_nothing(values_of, keeps_guard, cpuref, tmp_path):
    network = build(lambda x: guarded_attention(x, values_of), (2, 4, 8))
    x = noise(2, 4, 8)
    x[0, 1, 2] = np.nan
    armconv.save(network, tmp_path / "model.armnn", optimize=True)
    actual = cpuref.run(tmp_path / "model.armnn", {"x0": x})["y0"]
    # The first sequence has weights of 0, which leave a NaN only if its values have one.
    assert np.array_equal(actual[0], np.full((4, 8), 0 if keeps_guard else np.nan), equal_nan=True)
    assert np.isfinite(actual[1]).all()
    prepare(network, Goal(Target(), validate_stages=True))
    assert ("Comparison" in kinds_in(network)) == keeps_guard


@pytest.mark.parametrize("engine", [CPUACC, GPUACC], ids=str)
def test_a_mask_of_minus_infinity_is_tested_by_its_condition(engine, tmp_path):
    def attention(x):
        is_open = logic.compare(x, ComparisonOperation.Greater, 0)
        mask = logic.select(is_open, x.constant_like(0), x.constant_like(-np.inf))
        shares = reduction.softmax(x.constant_like(noise(3, 8)) + mask)
        return logic.select(logic.compare(shares, ComparisonOperation.NotEqual, shares), x.constant_like(0), shares)

    x = np.float32([np.ones(8), np.arange(8) % 2, np.zeros(8)])
    powers = np.exp(noise(3, 8)) * x
    assert_close(run_on(engine, attention, x, tmp_path), powers / np.maximum(powers.sum(1, keepdims=True), 1e-30))
    assert kinds_in(armconv.load(tmp_path / "model.armnn"))["Comparison"] == 1


def test_a_floor_after_a_tuned_normalization_gets_its_workaround(cpuacc, tmp_path):
    """The tuned form hides that the values are far below those where CpuAcc's Floor saturates."""
    network = build(lambda x: arithmetic.floor(x.apply(layers.Standardize((1,), 1e-5))), (4, 8))
    armconv.save(network, tmp_path / "model.armnn", optimize=True)
    x = noise(4, 8)
    expected = np.floor((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5))
    np.testing.assert_array_equal(cpuacc.run(tmp_path / "model.armnn", {"x0": x})["y0"], expected)
