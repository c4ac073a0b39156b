import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from onnx import TensorProto, helper

from tests.onnx.models import booleans, check, check_model, floats, integers, make_model, merge, node, refusal, single

LOWEST = np.finfo(np.float32).min
SPECIAL = np.float32([0, 1, -np.inf, np.inf, np.nan, LOWEST])


def test_comparisons_and_boolean_operators(engine):
    cases = [
        single(name, integers(3, 3, 3, low=0, high=3, dtype=dtype), np.array([[0], [1], [2]], dtype), live=2)
        for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
        for dtype in (np.float32, np.int64, np.uint8)
    ]
    cases += [single(name, booleans(3, 4), booleans(4), live=2) for name in ("And", "Or", "Xor", "Equal")]
    cases += [single("And", booleans(3, 4), booleans(4)), single("Not", booleans(5)), single("IsNaN", SPECIAL)]
    cases += [single("IsInf", SPECIAL, detect_negative=n, detect_positive=p) for n in (0, 1) for p in (0, 1)]
    check_model(engine, *merge(cases))


@given(mutually_broadcastable_shapes(num_shapes=3, max_dims=5, max_side=3), st.data())
def test_where_broadcasts(quick_engine, shapes, data):
    condition, a, b = shapes.input_shapes
    dtype = data.draw(st.sampled_from([np.float32, np.int64, np.uint8]))
    sides = integers(*a, dtype=dtype), integers(*b, dtype=dtype, seed=1)
    check(quick_engine, "Where", booleans(*condition), *sides, live=data.draw(st.integers(1, 3)))


def test_masks_keep_infinities_and_the_lowest_float(engine):
    cases = [single("Where", booleans(4, 5), floats(4, 5), np.float32(fill), live=2) for fill in (-np.inf, LOWEST)]
    check_model(engine, *merge(cases))


def test_where_guards_against_nan(engine):
    nodes = [node("IsNaN", "x", "bad"), node("Where", "bad zero x")]
    check_model(engine, make_model(nodes, {"x": SPECIAL}, {"zero": 0.0}), {"x": SPECIAL})


@pytest.mark.parametrize("live", [0, 1])
def test_casts(engine, live):
    types = [np.float32, np.float64, np.int64, np.int32, np.int16, np.int8, np.uint8, np.bool_]
    cases = []
    for source, target in itertools.permutations(map(np.dtype, types), 2):
        numbers = [0, 0.6, 1.5, 2.5, 99.9] if source.kind == "f" else [0, 1, -1, 200, -300, 70000]
        to = helper.np_dtype_to_tensor_dtype(target)
        cases.append(single("Cast", np.array(numbers).astype(source), live=live, to=to))
    cases += [single("Cast", [-0.9, -2.5], live=live, to=to) for to in (TensorProto.INT32, TensorProto.INT8)]
    cases.append(single("CastLike", [-1.5, 2.5], np.int32([0]), live=live))
    check_model(engine, *merge(cases))


@pytest.mark.parametrize(("to", "name"), [(TensorProto.STRING, "string"), (TensorProto.FLOAT8E5M2, "float8e5m2")])
def test_casts_to_types_that_arm_nn_lacks(to, name):
    assert f"no {name} tensors" in refusal(single("Cast", floats(2), to=to)[0])


def test_dropout(quick_engine):
    check(quick_engine, "Dropout", floats(2, 3), opset=7, ratio=0.3)
    check(quick_engine, "Dropout", floats(2, 3), 0.3, False, outputs=2)
    assert "training mode" in refusal(single("Dropout", floats(2, 3), 0.3, True)[0])
