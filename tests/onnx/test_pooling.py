import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.onnx.models import check, check_model, floats, integers, make_model, merge, node, refusal, single

X = floats(2, 3, 7, 8)
WINDOWS = {
    "plain": (X, {"kernel_shape": [3, 2], "strides": [2, 3]}),
    "all equal": (floats(3, 3, 3, 3), {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    "uneven pads": (X, {"kernel_shape": [3, 4], "pads": [2, 0, 1, 3], "strides": [1, 2]}),
    "overhang": (X, {"kernel_shape": [3, 3], "pads": [1, 1, 0, 1], "strides": [2, 2], "ceil_mode": 1}),
    "dropped window": (
        floats(1, 2, 2, 5),
        {"kernel_shape": [2, 2], "pads": [1] * 4, "strides": [3, 3], "ceil_mode": 1},
    ),
    "one window": (X, {"kernel_shape": [5, 8], "strides": [5, 8]}),
    "dilated": (X, {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 0, 1], "strides": [1, 2]}),
    "same upper": (X, {"kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_UPPER"}),
    "same lower": (X, {"kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_LOWER"}),
    "1d": (floats(2, 3, 9), {"kernel_shape": [3], "strides": [2], "pads": [1, 0], "ceil_mode": 1}),
    "3d": (floats(2, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "strides": [2, 1, 3], "pads": [1, 0, 1, 0, 2, 0]}),
}
POOLS = {
    "max": ("MaxPool", {}),
    "average": ("AveragePool", {}),
    "average with padding": ("AveragePool", {"count_include_pad": 1}),
    "l2": ("LpPool", {}),
}
CASES = {
    f"{pool}, {window}": single(operator, x, **attributes, **extra)
    for pool, (operator, extra) in POOLS.items()
    for window, (x, attributes) in WINDOWS.items()
}
CASES |= {
    f"{operator} of rank {len(shape)}": single(operator, floats(*shape))
    for operator in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    for shape in [(2, 3, 5), (2, 3, 4, 5), (2, 3, 4, 5, 2)]
}
CASES |= {
    "l3": single("LpPool", X, kernel_shape=[2, 2], p=3),
    "global l1": single("GlobalLpPool", X, p=1),
    "int8": single("MaxPool", integers(1, 2, 5, 4, low=-128, high=0, dtype=np.int8), kernel_shape=[2, 2], pads=[1] * 4),
    "indices": single("MaxPool", X.round(), outputs=2, **WINDOWS["dilated"][1]),
    "column-major indices": single("MaxPool", X, outputs=2, storage_order=1, **WINDOWS["overhang"][1]),
    "unpool": single(
        "MaxUnpool", floats(1, 2, 2, 1), np.reshape([1, 6, 11, 12], (1, 2, 2, 1)), kernel_shape=[2, 2], strides=[2, 2]
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_pooling(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_pooling_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("opset", [7, 11, 22])
def test_opsets(cpuref, operator, opset):
    check(cpuref, operator, X, opset=opset, **WINDOWS["uneven pads"][1])


@st.composite
def axes(draw):
    taps, dilation = draw(st.integers(1, 4)), draw(st.sampled_from([1, 1, 2]))
    before, after = draw(st.integers(0, taps - 1)), draw(st.integers(0, taps - 1))
    length = draw(st.integers(dilation, 8))
    assume(length + before + after > (taps - 1) * dilation)
    return length, taps, draw(st.integers(1, 3)), dilation, before, after


@settings(max_examples=40)
@given(st.lists(axes(), min_size=1, max_size=3), st.sampled_from(list(POOLS.values())), st.integers(0, 1))
def test_any_window(cpuref, geometry, pool, ceil_mode):
    lengths, kernel, strides, dilations, before, after = zip(*geometry, strict=True)
    assume(not (ceil_mode and pool[1] and max(dilations) > 1))
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": before + after}
    check(cpuref, pool[0], floats(2, 3, *lengths), ceil_mode=ceil_mode, **attributes, **pool[1])


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (single("MaxPool", X, kernel_shape=[9, 2]), "does not fit"),
        (single("MaxPool", X, kernel_shape=[2]), "does not fit"),
        (single("MaxPool", X, kernel_shape=[2, 2], pads=[2**40, 0, 0, 0]), "2 GiB"),
        (
            single(
                "AveragePool",
                X,
                kernel_shape=[2, 2],
                dilations=[2, 2],
                strides=[3, 3],
                ceil_mode=1,
                count_include_pad=1,
            ),
            "ONNX Runtime does not",
        ),
    ],
)
def test_refusals(case, reason):
    assert reason in refusal(case[0])


def test_unpooling_at_computed_places(engine):
    def unpooled(kernel, strides, *shape):
        window = {"kernel_shape": kernel, "strides": strides}
        nodes = [
            node("MaxPool", "x", "p i", **window),
            node("MaxUnpool", ["p", "i", *["shape"] * len(shape)], **window),
        ]
        feeds = {"x": floats(2, 3, 7, 8)}
        return make_model(nodes, feeds, {"shape": shape[0]} if shape else {}), feeds

    # Windows that are apart, that leave a row out, and that overlap.
    cases = [unpooled([1, 2], [3, 2]), unpooled([2, 2], [2, 2], [2, 3, 7, 8]), unpooled([3, 2], [2, 1])]
    check_model(engine, *merge(cases))
