import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from onnx import TensorProto, numpy_helper

from armconv import layers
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
    single,
)

END = 2**63 - 1
CUBE = floats(4, 4, 4)


@pytest.mark.parametrize("x", [CUBE, integers(4, 4, 4), booleans(4, 4, 4)], ids=["float", "int", "bool"])
def test_movement(engine, x):
    cases = [
        single("Reshape", x, [0, -1, 2]),
        *(single("Flatten", x, axis=axis) for axis in (0, 1, -1, 3)),
        single("Squeeze", x[:1, :, :1]),
        single("Squeeze", x[:1, :, :1], [-1]),
        single("Unsqueeze", x, [4, -5]),
        single("Transpose", x),
        single("Transpose", x, perm=[1, 2, 0]),
        single("Expand", x[:, :1], [2, 1, 3, 1]),
        single("Tile", x, [1, 2, 3]),
        single("Concat", x, x[:, :2], x[:, :0], x, live=2, axis=-2),
        single("Split", x, [1, 3], outputs=2, axis=1),
        single("Split", x.reshape(8, 8), outputs=3, axis=-1, num_outputs=3),
        single("Slice", x, [1, -1], [END, -END], [0, -1], [2, -1]),
        single("Slice", x, [-9], [-9], [1], [-1]),
        single("Slice", x, [2], [END], [1], [-1]),
        *(single("Trilu", x[:, :3], k, upper=upper) for k in (None, -1, 2, 9) for upper in (0, 1)),
        *(single("Pad", x, [0, 2, 1, 1, 0, 3], mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
        single("Pad", x, [2, -1, 0, 1], x.dtype.type(1), [-1, 0]),
    ]
    check_model(engine, *merge(cases))


def test_attributes_of_older_opsets(quick_engine):
    cases = [
        single("Squeeze", CUBE[:1, :1], opset=9, axes=[1]),
        single("Unsqueeze", CUBE, opset=9, axes=[0, 2]),
        single("Split", CUBE, opset=9, outputs=2, axis=2),
        single("Split", CUBE, opset=9, outputs=2, split=[3, 1]),
        single("Slice", CUBE, opset=9, starts=[1, -3], ends=[99, -1], axes=[2, 0]),
        single("Pad", CUBE, opset=9, pads=[0, 1, 2, 1, 0, 0], value=1.5),
    ]
    check_model(quick_engine, *merge(cases))


@given(array_shapes(max_dims=5, max_side=4), st.data())
def test_any_slice(quick_engine, shape, data):
    axes = data.draw(st.permutations(range(len(shape))))[:2]
    bounds = st.lists(st.integers(-6, 6), min_size=len(axes), max_size=len(axes))
    steps = [data.draw(st.sampled_from([1, 2, -1, -3])) for _ in axes]
    x = floats(*shape)
    # Flattened and joined to the input, since an output cannot be empty.
    nodes = [
        node("Slice", "x starts ends axes steps", "part"),
        *(node("Flatten", name, f"flat_{name}", axis=0) for name in ("x", "part")),
        node("Concat", "flat_x flat_part", axis=1),
    ]
    constants = {"starts": data.draw(bounds), "ends": data.draw(bounds), "axes": axes, "steps": steps}
    check_model(quick_engine, make_model(nodes, {"x": x}, constants), {"x": x})


@given(array_shapes(max_dims=5, min_side=3, max_side=4), st.sampled_from(["constant", "reflect", "edge"]), st.data())
def test_any_pad(quick_engine, shape, mode, data):
    lowest = -1 if mode == "constant" else 0
    pads = data.draw(st.lists(st.integers(lowest, 2), min_size=2 * len(shape), max_size=2 * len(shape)))
    check(quick_engine, "Pad", floats(*shape), pads, 0.5, mode=mode)


@given(array_shapes(max_dims=7, max_side=3), st.data())
def test_any_transpose(quick_engine, shape, data):
    assume(len(shape) > 1)
    x = floats(*shape).ravel()
    nodes = [
        node("Reshape", "x shape", "a"),
        node("Transpose", "a", "b", perm=data.draw(st.permutations(range(len(shape))))),
        node("Flatten", "b"),
    ]
    check_model(quick_engine, make_model(nodes, {"x": x}, {"shape": shape}), {"x": x})


def test_constants(quick_engine):
    cases = [
        *(single("Shape", CUBE[:2, :3], start=start, end=end) for start, end in ((0, None), (-2, None), (-9, -1))),
        single("Size", CUBE),
        single("ConstantOfShape", [2, 3], live=0),
        single("ConstantOfShape", [3], live=0, value=numpy_helper.from_array(np.int64([7]))),
        *(single("Range", *numbers, live=0) for numbers in ((3, 10, 3), (10, 3, -2), (0.5, 2.0, 0.4))),
        single("EyeLike", floats(3, 4), k=1),
        single("EyeLike", floats(3, 4), k=-1, dtype=TensorProto.INT32),
        single("Constant", value_floats=[1.0, 2.0]),
        single("Constant", value_int=4),
        single("Constant", value=numpy_helper.from_array(CUBE)),
        single("CenterCropPad", CUBE, [2, 7], axes=[0, -1]),
    ]
    check_model(quick_engine, *merge(cases))


def test_shape_arithmetic_folds_away(quick_engine):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape last", "width"),
        node("Div", "width two", "half"),
        node("Unsqueeze", "half front", "halves"),
        node("Concat", "rest halves", "target", axis=0),
        node("Reshape", "x target"),
    ]
    model = make_model(nodes, {"x": CUBE}, {"last": -1, "two": 2, "front": [0], "rest": [-1]})
    check_model(quick_engine, model, {"x": CUBE})
    assert [type(layer.kind) for layer in parse(model).topological_order()] == [
        layers.Input,
        layers.Reshape,
        layers.Output,
    ]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (single("Reshape", CUBE, [8, 8], live=2), "needs a constant"),
        (single("Reshape", CUBE, [7, -1]), "Reshape"),
        (single("Pad", CUBE, [0] * 6, mode="mirror"), "'mirror' is not supported"),
        (single("Split", CUBE, [1, 3], outputs=3), "3 outputs for 2 pieces"),
        (single("Range", 0, 2**40, 1, live=0), "the limit is"),
        (single("ConstantOfShape", [2**20, 2**20], live=0), "2 GiB"),
    ],
)
def test_refusals(case, reason):
    assert reason in refusal(case[0])
