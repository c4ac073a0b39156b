"""TopK of many values, and the scatters that are built on it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv.ir.lowering.indexing import scattering, sorting
from tests.onnx.models import (
    booleans,
    check,
    check_model,
    floats,
    integers,
    make_model,
    merge,
    node,
    parse,
    refusal,
    run_converted,
    run_onnxruntime,
    single,
)
from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, CPUREF, GPUACC, RUNTIME
from tests.support.networks import kinds_in

REDUCTIONS = ("none", "add", "mul", "max", "min")
LIMITS = np.finfo(np.float32)
EDGES = np.float32([-np.inf, LIMITS.min, -1, -LIMITS.tiny, 0, 1, np.nextafter(np.float32(1), 2), LIMITS.max, np.inf])


def top_k(x, count, **attributes):
    return single("TopK", x, [count], outputs=2, **attributes)


@pytest.fixture
def many_stages(monkeypatch):
    """Small tensors take the way of long ones."""
    monkeypatch.setattr(sorting, "_STAGE_COST", 0)


@pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC], ids=str)
def test_top_k_with_ties_and_infinities(engine, many_stages):
    x = EDGES[integers(2, 61, low=0, high=EDGES.size)]
    x[1, 5:] = -np.inf
    check_model(engine.installed(), *merge([top_k(x, 12), top_k(x[1], 1), top_k(-x, 12, largest=0)]), tolerance=0)


@pytest.mark.parametrize("count", [3, 12])
def test_top_k_without_cast_layers(old_cpuref, count, many_stages):
    check_model(old_cpuref, *top_k(np.round(floats(2, 97), 1), count), tolerance=0)


@given(st.integers(7, 300), st.integers(0, 2), st.booleans(), st.sampled_from(["f4", "i4", "u1"]), st.data())
def test_any_top_k(cpuref, length, axis, largest, dtype, data):
    count = data.draw(st.integers(1, length))
    x = np.moveaxis(integers(2, 3, length, low=0, high=40, dtype=dtype), -1, axis)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "_STAGE_COST", data.draw(st.sampled_from([0, 2**17])))
        patch.setattr(sorting, "_PAIRS_AT_ONCE", data.draw(st.sampled_from([0, 2**24])))
        check_model(cpuref, *top_k(x, count, axis=axis, largest=int(largest)), tolerance=0)


@pytest.mark.parametrize(("length", "count"), [(27_000, 300), (40_000, 700), (9000, 3000)])
def test_top_k_of_long_axes(length, count):
    x = np.round(floats(1, length), 2)
    model, feeds = top_k(x, count)
    assert max(info.nbytes for layer in parse(model) for info in layer.output_infos) <= 64 << 20
    check_model(RUNTIME, model, feeds, tolerance=0)


def test_the_layers_of_top_k_do_not_grow_with_k():
    first, *others = (kinds_in(parse(top_k(floats(1, 8400), k)[0])).total() for k in (100, 1000, 2000, 4000))
    assert max(others) <= first


def test_top_k_of_nan_stays_inside_the_tensor(cpuref, many_stages):
    x = np.where(booleans(3, 61), np.nan, -np.inf).astype(np.float32)
    found = run_converted(cpuref, *top_k(x, 12))["y1"]
    assert 0 <= found.min() <= found.max() < 61


def test_top_k_of_too_many_pairs_is_refused():
    assert "pairs of values" in refusal(top_k(floats(200_000), 200_000)[0])


def scatters(x):
    """At computed, negative and repeated indices, with every reduction."""
    rows = integers(11, 1, low=-5, high=3)
    updates = integers(11, 3, low=-2, high=3, dtype=x.dtype)
    return [single("ScatterND", x, rows, updates, live=3, reduction=each) for each in REDUCTIONS]


@pytest.mark.parametrize("by_sorting", [False, True], ids=["comparing", "sorting"])
def test_scatters_without_cast_layers(old_cpuref, monkeypatch, by_sorting):
    monkeypatch.setattr(scattering, "_MAX_PAIRS", 0 if by_sorting else 1000)
    for case in scatters(floats(9, 3)):
        check_model(old_cpuref, *case)


@pytest.mark.parametrize("target", ["20.08", "22.05"])
def test_integers_are_scattered_for_a_release_that_cannot_join_them(target, tmp_path, cpuref):
    model, feeds = scatters(integers(9, 3))[0]
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    report = armconv.convert(tmp_path / "model.onnx", target=target)
    assert_all_close(cpuref.run(report.output, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC], ids=str)
def test_scatters_by_sorting_keep_nan_and_infinity_in_their_places(engine, monkeypatch):
    monkeypatch.setattr(scattering, "_MAX_PAIRS", 0)
    x = floats(9, 3)
    x[3] = -np.inf
    cases = scatters(x)
    for (_, feeds), reduction in zip(cases, REDUCTIONS, strict=True):
        feeds["x2"] = feeds["x2"].copy()
        feeds["x2"][-1] = [np.inf, -np.inf, 1 if reduction in ("max", "min") else np.nan]
    # Each new kernel of GpuAcc takes long to compile.
    check_model(engine.installed(), *merge(cases[1:2] if engine is GPUACC else cases))


@given(st.sampled_from(REDUCTIONS), st.integers(-3, 2), st.integers(1, 30), st.sampled_from(["f4", "i4"]), st.data())
def test_any_scatter_of_elements(cpuref, reduction, axis, count, dtype, data):
    x = integers(3, 4, 2, dtype=dtype)
    shape = [data.draw(st.sampled_from([size, size, size - 1])) for size in x.shape]
    shape[axis] = count
    at = integers(*shape, low=-x.shape[axis], high=x.shape[axis])
    updates = integers(*shape, low=-1, high=3, dtype=dtype)
    live = data.draw(st.sampled_from([1, 3]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scattering, "_MAX_PAIRS", data.draw(st.sampled_from([0, 2**21])))
        check(cpuref, "ScatterElements", x, at, updates, live=live, axis=axis, reduction=reduction)


def test_the_messages_of_a_large_graph_add_up():
    feeds = {"x": floats(2700, 16), "at": integers(5000, 1, low=0, high=2700), "messages": floats(5000, 16)}
    nodes = [node("Expand", "at shape", "wide"), node("ScatterElements", "x wide messages", reduction="add")]
    check_model(RUNTIME, make_model(nodes, feeds, {"shape": [5000, 16]}), feeds)


@pytest.mark.parametrize("live", [1, 3], ids=["constant", "computed"])
def test_scatters_of_booleans(quick_engine, live):
    at = integers(7, 1, low=0, high=5)
    for reduction in ("none", "add", "mul"):
        check(quick_engine, "ScatterND", booleans(5, 2), at, booleans(7, 2), live=live, reduction=reduction)
