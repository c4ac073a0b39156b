"""StableHLO's windows, gathers and scatters in all their forms, against LiteRT."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, CPUREF, RUNTIME
from tests.tflite.case import Draw, fed, ints
from tests.tflite.graph_cases import ROWS, like, reducing_windows, scattering
from tests.tflite.models import Model, Value, assert_like_litert, convert, kinds_in, refusal, run_litert

IDENTITIES = {"STABLEHLO_ADD": 0, "STABLEHLO_MULTIPLY": 1, "STABLEHLO_MAXIMUM": -np.inf, "STABLEHLO_MINIMUM": np.inf}
SHAPES = st.lists(st.integers(1, 4), min_size=1, max_size=4)
draw = Draw(7)


def numbers(data, count, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))


def some_axes(data, rank, count=None):
    shuffled = data.draw(st.permutations(range(rank)))
    return shuffled[: data.draw(st.integers(0, rank)) if count is None else count]


def start_indices(data, batch_shape, count):
    """Starts for `count` axes, some of them outside, and the axis that their vectors lie along."""
    vector_axis = data.draw(st.integers(0, len(batch_shape)))
    values = Draw().integers(*batch_shape[:vector_axis], count, *batch_shape[vector_axis:], low=-1, high=4).array
    return Value(values, fed=data.draw(st.booleans())), vector_axis


@settings(max_examples=60)
@given(st.sampled_from(list(IDENTITIES)), st.lists(st.integers(5, 7), min_size=1, max_size=4), st.data())
def test_any_windows(tmp_path_factory, operator, shape, data):
    rank = len(shape)
    options = {"windowStrides": numbers(data, rank, 1, 3), "padding": numbers(data, 2 * rank, 0, 1)}
    if data.draw(st.booleans()):
        options |= {name: numbers(data, rank, 1, 2) for name in ("baseDilations", "windowDilations")}
        options["padding"] = [pad for before in numbers(data, rank, -1, 3) for pad in (before, 1)]
    initial = data.draw(st.sampled_from([IDENTITIES[operator], 0.75, fed(np.float32(1.25))]))
    x = Draw().floats(*shape, low=0.5, high=1.5)
    model = reducing_windows(operator, x, initial, numbers(data, rank, 1, 3), **options)
    assert_like_litert(model, tmp_path_factory.mktemp("windows"), RUNTIME)


@pytest.mark.parametrize("engine", [CPUREF, CPUACC], ids=str)
def test_windows_of_every_type(engine, tmp_path):
    model = Model()
    padded = {"padding": [0, 0, 1, 1], "windowStrides": [1, 2]}
    for operator in IDENTITIES:
        reducing_windows(operator, draw.integers(2, 9, low=-3, high=4), 1, [2, 3], model, **padded)
        for pads in ([0, 0, 5, 0], [0, 0, 0, 5], [1, 0, 2, 2]):
            reducing_windows(operator, draw.floats(2, 6), IDENTITIES[operator], [2, 6], model, padding=pads)
    for operator, initial in (("LOGICAL_OR", False), ("LOGICAL_AND", True)):
        reducing_windows(operator, draw.booleans(2, 9), initial, [1, 2], model, **padded)
    reducing_windows("ADD", draw.quantized(2, 9, zero=5), 3, [2, 3], model, **padded)
    reducing_windows("MINIMUM", draw.quantized(2, 9, zero=5), -20, [2, 3], model, **padded)
    reducing_windows("ADD", draw.floats(30), 0, [12], model, windowDilations=[2])
    assert_like_litert(model, tmp_path, engine.installed())


@pytest.mark.parametrize(("x", "lowest"), [(draw.floats(1, 6, 6, 3), -np.inf), (draw.quantized(1, 6, 6, 3), -128)])
def test_max_pooling_is_one_layer(x, lowest, tmp_path, cpuref):
    options = {"windowStrides": [1, 2, 2, 1], "padding": [0, 0, 1, 1, 1, 1, 0, 0]}
    model = reducing_windows("STABLEHLO_MAXIMUM", x, lowest, [1, 3, 3, 1], **options)
    assert kinds_in(assert_like_litert(model, tmp_path, cpuref)) == ["Input", "Pooling2d", "Output"]


@settings(max_examples=60)
@given(SHAPES, st.lists(st.integers(1, 3), max_size=2), st.data())
def test_any_gather(tmp_path_factory, shape, batch_shape, data):
    sizes = [data.draw(st.integers(1, length)) for length in shape]
    collapsed = sorted(axis for axis in some_axes(data, len(shape)) if sizes[axis] == 1)
    start_axes = some_axes(data, len(shape)) or [0]
    starts, vector_axis = start_indices(data, batch_shape, len(start_axes))
    rank = len(batch_shape) + len(shape) - len(collapsed)
    options = {
        "offsetDims": sorted(some_axes(data, rank, len(shape) - len(collapsed))),
        "collapsedSliceDims": collapsed,
        "startIndexMap": start_axes,
        "indexVectorDim": vector_axis,
        "sliceSizes": sizes,
    }
    assume(0 < rank <= 5)
    model, x = Model(), Draw().floats(*shape)
    model.expose(*model.add("STABLEHLO_GATHER", x, starts, out=like(x, [1] * rank), **options))
    assert_like_litert(model, tmp_path_factory.mktemp("gather"), RUNTIME)


@settings(max_examples=60)
@given(st.sampled_from([None, *IDENTITIES]), SHAPES, st.lists(st.integers(1, 3), min_size=1, max_size=2), st.data())
def test_any_scatter(tmp_path_factory, operator, shape, batch_shape, data):
    inserted = sorted(some_axes(data, len(shape)))
    window = [data.draw(st.integers(1, length)) for axis, length in enumerate(shape) if axis not in inserted]
    start_axes = some_axes(data, len(shape)) or [0]
    starts, vector_axis = start_indices(data, batch_shape, len(start_axes))
    window_axes = sorted(some_axes(data, len(batch_shape) + len(window), len(window)))
    update_shape = list(batch_shape)
    for axis, size in zip(window_axes, window, strict=True):
        update_shape.insert(axis, size)
    assume(len(update_shape) <= 5)
    options = {
        "updateWindowDims": window_axes,
        "insertedWindowDims": inserted,
        "scatterDimsToOperandDims": start_axes,
        "indexVectorDim": vector_axis,
    }
    model = scattering(operator, Draw().floats(*shape), starts, Draw(1).floats(*update_shape), **options)
    assert_like_litert(model, tmp_path_factory.mktemp("scatter"), RUNTIME)


@pytest.mark.parametrize("engine", [CPUREF, CPUACC], ids=str)
def test_scatters_of_every_type(engine, tmp_path):
    model = Model()
    for values in (draw.integers, draw.quantized, draw.booleans):
        for operator in (None, "STABLEHLO_ADD", "STABLEHLO_MAXIMUM"):
            scattering(operator, values(4, 3), fed(ints([1], [4], [1], [-1], [3])), values(5, 2), model, **ROWS)
    assert_like_litert(model, tmp_path, engine.installed())


def test_indices_without_an_axis_for_their_vectors(tmp_path, cpuref):
    """LiteRT crashes on them, so it gets the same indices with that axis."""
    x, updates = draw.floats(4, 3), draw.floats(3, 3)
    explicit, implicit = (
        scattering("STABLEHLO_ADD", x, ints(1, 3, 1).reshape(shape), updates, **ROWS) for shape in ([3, 1], [3])
    )
    expected = run_litert(explicit.save(tmp_path / "explicit.tflite"), explicit.feeds)
    assert_all_close(cpuref.run(convert(implicit, tmp_path).output, implicit.feeds), expected)


def test_a_body_that_is_no_plain_reduction_is_refused(tmp_path):
    assert "its body must be one sum" in refusal(reducing_windows("SUB", draw.floats(4), 0, [2]), tmp_path)
    assert "only supported for Booleans" in refusal(
        reducing_windows("STABLEHLO_AND", draw.integers(4), 0, [2]), tmp_path
    )
