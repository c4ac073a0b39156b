"""The expansions of the graph-only kinds: their results on the real backends, and which form is chosen."""

from dataclasses import replace

import numpy as np
import pytest

import armconv
from armconv.base.targets import Target
from armconv.compiler.composites import functions
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from armconv.ir.lowering import arithmetic
from armconv.layers import MathOperation
from tests.onnx.models import (
    booleans,
    check_model,
    floats,
    integers,
    make_model,
    merge,
    node,
    parse,
    run_converted,
    run_onnxruntime,
    single,
)
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF
from tests.support.networks import kinds_in
from tests.tflite import models as tflite
from tests.tflite.models import assert_like_litert

X = floats(4, 4)
CONDITION = booleans(4, 4)
IDS = np.int64([3, 0, 1, 1])
SPOILT = np.float32([[np.nan, 1, np.inf, 2], [3, -np.inf, np.nan, 4], [np.nan] * 4, [5, 6, 7, 8]])
# Rows of a constant table, which are finite whatever is fed.
LOOK_UP = node("Gather", "table ids", "rows")


@pytest.fixture(params=[CPUREF, CPUACC, GPUACC], ids=str)
def backend(request):
    return request.param.installed().with_fallback


def case(nodes, feeds, constants=None):
    return make_model(nodes, feeds, constants), feeds


def behind_look_up(*nodes, table=X, feeds=(), **constants):
    return case([LOOK_UP, *nodes], {"ids": IDS, **dict(feeds)}, {"table": table, **constants})


def kinds_written(model):
    network = parse(model)
    prepare(network, Goal(Target(), validate_stages=True))
    return kinds_in(network)


def test_where_ignores_the_side_that_it_does_not_select(backend):
    conditions = [np.isfinite(SPOILT), CONDITION, CONDITION[0], CONDITION[:, :1]]
    cases = [single("Where", condition, SPOILT, X, live=3) for condition in conditions]
    cases.append(single("Where", CONDITION, X, SPOILT, live=3))
    cases.append(single("Where", np.isfinite(SPOILT), SPOILT, 0.0, live=2))
    cases.append(single("Where", CONDITION, integers(4, 4), integers(4), live=3))
    behind_matmul = [node("Sqrt", "x", "root"), node("MatMul", "root w", "product"), node("Where", "c product x")]
    feeds = {"x": np.abs(X) * np.float32([[1], [-1], [1], [-1]]), "c": np.array([[True], [False], [True], [False]])}
    cases.append(case(behind_matmul, feeds, {"w": X}))
    check_model(backend, *merge(cases))


def test_where_is_arithmetic_only_if_neither_side_can_be_nan(backend):
    where = node("Where", "c rows fill")
    infinite = np.where(np.isnan(SPOILT), X, SPOILT)
    provable = behind_look_up(where, table=infinite, feeds={"c": CONDITION}, fill=-np.inf)
    nan_in_table = behind_look_up(where, table=SPOILT, feeds={"c": CONDITION}, fill=-np.inf)
    fed_side = behind_look_up(where, feeds={"c": CONDITION, "fill": SPOILT})
    cases = [provable, nan_in_table, fed_side]
    assert [kinds_written(model)["Gather"] for model, _ in cases] == [1, 2, 2]
    check_model(backend, *merge(cases))


@pytest.mark.parametrize("engine", [CPUREF, OLD_CPUREF], ids=str)
def test_where_after_layer_normalization(engine):
    nodes = [node("LayerNormalization", "x scale", "n"), node("Greater", "m zero", "c"), node("Where", "c n zero")]
    x = X.copy()
    x[1, 2] = np.nan
    feeds = {"x": x, "m": np.float32([[1], [0], [1], [-1]])}
    check_model(engine.installed(), *case(nodes, feeds, {"scale": floats(4), "zero": 0.0}))


def test_cumsum_passes_an_infinity_only_onwards(backend):
    x = np.float32([[1, 2, np.inf, 3, 4], [1, -np.inf, 2, np.inf, 3], [1, 2, 3, np.nan, 4]])
    options = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (0, 1) for reverse in (0, 1)]
    cases = [single("CumSum", x, 1, **each) for each in options]
    cases += [behind_look_up(node("CumSum", "rows axis", **each), axis=0) for each in options]
    cases.append(single("CumSum", x, 0))
    cases.append(single("CumSum", integers(3, 5), 1))
    check_model(backend, *merge(cases))


@pytest.mark.parametrize(("table", "products"), [(X, 1), (np.where(CONDITION, X, np.inf), 0), (floats(4, 257), 0)])
def test_cumsum_is_a_matrix_product_only_for_few_and_finite_terms(table, products):
    model, _ = behind_look_up(node("CumSum", "rows axis"), table=table, axis=1)
    assert kinds_written(model)["FullyConnected"] == products


def test_normalizations_keep_nan_in_its_row_and_their_digits_beside_a_large_mean(backend):
    x = np.float32([X[0], [1024, 1025, 1022, 1021], [3] * 4, [1, np.nan, 2, 3]])
    cases = [single(operator, x, floats(4), opset=23) for operator in ("LayerNormalization", "RMSNormalization")]
    check_model(backend, *merge(cases))


def test_functions_over_their_domains(backend):
    wide = np.linspace(-12, 12, 96, dtype=np.float32)
    unit = np.linspace(-0.999, 0.999, 96, dtype=np.float32)
    names = ["Asinh", "Atan", "Cos", "Cosh", "Erf", "Gelu", "Round", "Sign", "Sinh", "Softplus", "Softsign"]
    cases = [single(name, wide) for name in names]
    cases += [single(name, unit) for name in ("Acos", "Asin", "Atanh", "Tan")]
    cases.append(single("Acosh", wide + 13))
    cases.append(single("Gelu", wide, approximate="tanh"))
    cases.append(single("Mod", wide, np.resize(np.float32([0.7, -2.5, 5]), 96), live=2, fmod=1))
    cases.append(behind_look_up(node("Cos", "rows")))
    check_model(backend, *merge(cases))


def test_cos_shifts_only_an_angle_that_is_known_to_be_small():
    small, _ = behind_look_up(node("Cos", "rows"))
    larger, _ = behind_look_up(node("Cos", "rows"), table=X * 100)
    large, _ = behind_look_up(node("Cos", "rows"), table=X * 1000)
    assert kinds_written(small)["ElementwiseUnary"] == 1
    assert kinds_written(larger)["ElementwiseUnary"] == 2
    assert kinds_written(large)["ElementwiseUnary"] == 0


def test_gelu_and_erf_survive_a_reduction_to_float16_at_load(gpuacc):
    x = np.float32([-300, -20, -6, -5.5, -4, -3, -1, 0, 0.25, 1, 3, 4, 5.5, 6, 20, 300])
    model, feeds = merge([single("Gelu", x), single("Erf", x)])
    outputs = run_converted(replace(gpuacc, options="fp16"), model, feeds)
    for name, expected in run_onnxruntime(model, feeds).items():
        np.testing.assert_allclose(outputs[name], expected, rtol=2e-3, atol=2e-3)


def test_an_inverse_root_is_one_layer_only_if_its_operand_cannot_be_zero(backend):
    root = node("Pow", "rows exponent")
    cases = [behind_look_up(root, table=table, exponent=-0.5) for table in (np.abs(X), np.maximum(X, 0))]
    positive, with_zeros = (kinds_written(model).total() for model, _ in cases)
    assert with_zeros == positive + 1
    check_model(backend, *merge(cases))


def test_a_cast_to_integers_truncates_negative_fractions(backend):
    check_model(backend, *single("Cast", np.float32([-2.75, -2, -0.5, -0.0, 0.5, 2.75, -1e6 - 0.5, 7]), to=6))


def test_a_wholly_masked_row_of_tflite_attention_is_uniform(backend, tmp_path):
    is_open = np.tril(np.ones((4, 4), bool), -1)
    model = tflite.Model()
    (mask,) = model.add("SELECT_V2", tflite.Value(is_open, fed=True), np.float32(0), np.float32(-np.inf))
    (scores,) = model.add("ADD", tflite.Value(X, fed=True), mask)
    model.expose(*model.add("SOFTMAX", scores, beta=1.0))
    assert_like_litert(model, tmp_path, backend)


def test_tflite_floored_remainder(backend, tmp_path):
    model = tflite.Model()
    model.expose(*model.add("FLOOR_MOD", tflite.Value(X * 9, fed=True), np.float32([0.7, -0.7, 3, -2.5])))
    assert_like_litert(model, tmp_path, backend)


def test_the_check_of_convert_catches_a_wrong_expansion(monkeypatch):
    monkeypatch.setitem(functions._EXPANSIONS, MathOperation.Erf, arithmetic.tanh)
    with pytest.raises(armconv.MismatchError, match="Erf"):
        run_converted(CPUREF, *single("Erf", X))
