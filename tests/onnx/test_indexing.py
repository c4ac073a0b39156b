import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tests.onnx.models import booleans, check, check_model, floats, integers, merge, refusal, single
from tests.support.engines import CPUACC, CPUREF, GPUACC

CUBE = floats(4, 4, 4)


def indices(*shape):
    return integers(*shape, low=-4, high=4)


@pytest.mark.parametrize("live", [1, 2], ids=["constant", "computed"])
def test_gathers_with_negative_indices(engine, live):
    cases = [single("Gather", CUBE, at, live=live, axis=axis) for at in (-1, indices(2, 3)) for axis in (0, 1, -1)]
    cases += [single("GatherElements", CUBE, indices(3, 2, 4), live=live, axis=axis) for axis in (0, 1, -1)]
    cases += [single("GatherND", CUBE, indices(4, 3, n), live=live, batch_dims=b) for n, b in ((2, 0), (3, 0), (1, 1))]
    cases += [single("Gather", x, indices(5), live=live) for x in (integers(4, 2), booleans(4, 2))]
    cases += [single("ReverseSequence", CUBE, [4, 1, 2, 3], live=live, batch_axis=b, time_axis=1 - b) for b in (0, 1)]
    check_model(engine, *merge(cases))


@given(array_shapes(max_dims=4, max_side=4), array_shapes(min_dims=0, max_dims=2, max_side=3), st.data())
def test_any_gather(quick_engine, shape, index_shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    at = integers(*index_shape, low=-shape[axis], high=shape[axis])
    check(quick_engine, "Gather", floats(*shape), at, axis=axis, live=data.draw(st.integers(1, 2)))


def test_scatters(engine):
    once = np.argsort(CUBE, 1)[:3, :2] - 4
    cases = [
        single("ScatterElements", CUBE, once, floats(3, 2, 4), axis=1),
        single("ScatterND", CUBE, [[1, -1], [0, 2]], floats(2, 4)),
        single("ScatterND", integers(4, 3), [[[2], [0]]], integers(1, 2, 3)),
    ]
    for reduction in ("add", "mul", "max", "min"):
        cases.append(single("ScatterElements", CUBE, indices(2, 2, 6), floats(2, 2, 6), axis=-1, reduction=reduction))
        cases.append(single("ScatterND", CUBE, [[1], [3], [-3]], floats(3, 4, 4), reduction=reduction))
    check_model(engine, *merge(cases))


@pytest.mark.parametrize("numbers", [floats, functools.partial(integers, dtype=np.int32)], ids=["float", "int32"])
@pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC], ids=str)
def test_scatters_at_computed_and_repeated_indices(engine, numbers):
    x = numbers(4, 3)
    rows = [[1], [3], [-3], [0], [1]]
    columns = [[2, -1], [0, 1], [1, 1], [-3, 2]]
    reductions = ("none", "add", "mul", "max", "min")
    cases = [single("ScatterND", x, rows, numbers(5, 3), live=3, reduction=each) for each in reductions]
    cases.append(single("ScatterElements", x, columns, numbers(4, 2), live=3, axis=1, reduction="add"))
    # Enough updates for the vector code of ArgMax, which must find the last of each row.
    cases.append(single("ScatterND", x, indices(150, 1), numbers(150, 3), live=3))
    check_model(engine.installed().with_fallback, *merge(cases))


@pytest.mark.parametrize("engine", [CPUREF, CPUACC], ids=str)
def test_a_scatter_at_computed_indices_keeps_nan_and_infinity_in_their_places(engine):
    x = np.float32([[1, -np.inf], [2, 3], [np.inf, -np.inf], [4, 5]])
    rows = [[3], [1], [3]]
    updates = np.float32([[np.inf, 1], [np.nan, -np.inf], [2, 3]])
    cases = [single("ScatterND", x, rows, updates, live=3, reduction=each) for each in ("none", "add", "mul")]
    updates = np.float32([[np.inf, 1], [7, -np.inf], [2, 3]])
    cases += [single("ScatterND", x, rows, updates, live=3, reduction=each) for each in ("max", "min")]
    check_model(engine.installed().with_fallback, *merge(cases))


def test_the_retired_scatter(quick_engine):
    check(quick_engine, "Scatter", floats(3, 3), [[1, 0, 2]], floats(1, 3), opset=10)


@pytest.mark.parametrize(("mode", "starts"), [("linear", None), ("linear", [0, 3]), ("circular", [4, 7])])
def test_cache_updates_at_computed_positions(quick_engine, mode, starts):
    check(quick_engine, "TensorScatter", floats(2, 3, 5, 4), floats(2, 3, 2, 4), starts, live=3, opset=24, mode=mode)


def test_one_hot_and_compress(engine):
    cases = [single("OneHot", np.int64([[0, 3, -1], [4, -4, -5]]), 4, [-1.0, 2.0], axis=axis) for axis in (0, 1, -1)]
    cases += [single("OneHot", indices(5), [4], [0, 1])]
    cases += [single("Compress", CUBE, [True, False, True], axis=axis) for axis in (None, 0, -1)]
    check_model(engine, *merge(cases))


def test_a_constant_index_out_of_range():
    assert "outside an axis of size 4" in refusal(single("Gather", CUBE, [4])[0])
