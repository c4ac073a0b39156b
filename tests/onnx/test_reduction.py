import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes

from tests.onnx.models import booleans, check, check_model, floats, integers, merge, single

KINDS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
REDUCTIONS = [f"Reduce{kind}" for kind in KINDS]
CUBE = floats(3, 3, 3, low=0.1)


def test_every_reduction(engine):
    cases = [single(name, CUBE, axes, keepdims=len(axes) % 2) for name in REDUCTIONS for axes in ([1], [-1, 0])]
    cases += [single(name, CUBE, noop_with_empty_axes=noop) for name in REDUCTIONS for noop in (0, 1)]
    cases += [single(f"Reduce{name}", integers(3, 4), [1]) for name in ("L1", "Max", "Mean", "Min", "Sum")]
    cases.append(single("ReduceProd", integers(3, 4, dtype=np.int32), [1]))
    cases += [single(name, booleans(6, 2), [1]) for name in ("ReduceMax", "ReduceMin")]
    cases.append(single("ReduceLogSumExp", floats(3, 4) * 500, [1]))
    check_model(engine, *merge(cases))


@pytest.mark.parametrize("opset", [7, 11])
def test_axes_as_attributes(quick_engine, opset):
    cases = (single(name, CUBE, opset=opset, axes=axes) for name in REDUCTIONS for axes in (None, [2, 0]))
    check_model(quick_engine, *merge(cases))


@given(st.sampled_from(REDUCTIONS), array_shapes(max_dims=5, max_side=3), st.integers(0, 1), st.data())
def test_any_axes(quick_engine, name, shape, keepdims, data):
    axes = np.int64(data.draw(valid_tuple_axes(len(shape))))
    check(quick_engine, name, floats(*shape, low=0.8, high=1.2), axes, keepdims=keepdims)


def test_reducing_nothing(quick_engine):
    check(quick_engine, "ReduceSum", floats(2, 0, 3), [1], live=0)


def test_ties_in_arg_extremes_and_top_k(engine):
    x = integers(4, 4, 4, low=0, high=3, dtype=np.float32)
    cases = [
        single(name, x, axis=axis, keepdims=last, select_last_index=last)
        for name in ("ArgMax", "ArgMin")
        for axis in (0, 1, -1)
        for last in (0, 1)
    ]
    cases += [single("TopK", x, [k], outputs=2, axis=k - 2, largest=up) for k in (1, 3, 4) for up in (0, 1)]
    cases += [single("TopK", integers(3, 5), [2], outputs=2, live=live) for live in (0, 1)]
    check_model(engine, *merge(cases))


def test_top_k_by_attribute(quick_engine):
    check(quick_engine, "TopK", CUBE, outputs=2, opset=9, k=2, axis=1)


@pytest.mark.parametrize(("name", "opset"), [("CumSum", 14), ("CumProd", 26)])
def test_running_totals(quick_engine, name, opset):
    cases = [
        single(name, x, axis, opset=opset, exclusive=exclusive, reverse=reverse)
        for x, axis in ((CUBE, 1), (integers(2, 5), -1), (floats(1, 2), 0))
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ]
    model, feeds = merge(cases)
    check_model(quick_engine, model, feeds, input_ranges={name: (-9, 9) for name in feeds if feeds[name].dtype == int})


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_family(engine, opset):
    names, axes = ("Softmax", "LogSoftmax", "Hardmax"), (None, 0, 2, -1)
    check_model(engine, *merge(single(n, floats(3, 3, 3, 3), opset=opset, axis=axis) for n in names for axis in axes))
