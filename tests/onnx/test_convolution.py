import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.onnx.models import check, check_model, floats, merge, refusal, single


def conv(x, weights, bias=True, **attributes):
    return single("Conv", floats(*x), floats(*weights), floats(weights[0]) if bias else None, **attributes)


def deconv(x, weights, **attributes):
    bias = floats(weights[1] * attributes.get("group", 1))
    return single("ConvTranspose", floats(*x), floats(*weights), bias, **attributes)


CASES = {
    "plain": conv((2, 3, 7, 5), (4, 3, 3, 2), pads=[1, 0, 2, 1], strides=[2, 1]),
    "all equal": conv((3, 3, 3, 3), (3, 3, 3, 3), pads=[1, 1, 1, 1]),
    "no bias": conv((1, 3, 7, 5), (4, 3, 1, 1), bias=False),
    "dilated": conv((1, 2, 9, 8), (3, 2, 3, 2), dilations=[2, 3], pads=[2, 1, 0, 3]),
    "pads beyond the kernel": conv((1, 2, 4, 5), (3, 2, 1, 2), pads=[2, 3, 1, 4]),
    "groups": conv((2, 6, 5, 4), (9, 2, 2, 3), group=3),
    "depthwise": conv((2, 3, 6, 5), (6, 1, 3, 2), group=3, dilations=[2, 1], pads=[1, 1, 0, 1]),
    "same upper": conv((1, 2, 6, 7), (3, 2, 3, 4), auto_pad="SAME_UPPER", strides=[2, 2]),
    "same lower": conv((1, 2, 6, 7), (3, 2, 3, 4), auto_pad="SAME_LOWER", strides=[2, 2]),
    "valid": conv((1, 2, 6, 7), (3, 2, 3, 4), auto_pad="VALID"),
    "1d": conv((2, 4, 9), (6, 2, 3), group=2, strides=[2], dilations=[2], pads=[2, 1]),
    "3d": conv((2, 2, 4, 5, 6), (3, 2, 2, 3, 1), strides=[1, 2, 3], pads=[1, 0, 0, 0, 2, 1]),
    "3d all equal": conv((2, 2, 2, 2, 2), (2, 2, 2, 2, 2), pads=[1] * 6),
    "3d depthwise": conv((1, 2, 4, 5, 3), (2, 1, 2, 3, 1), group=2),
    "transposed": deconv((2, 3, 4, 5), (3, 2, 3, 2), strides=[2, 3], pads=[1, 0, 2, 1]),
    "transposed all equal": deconv((3, 3, 3, 3), (3, 3, 3, 3), strides=[3, 3]),
    "transposed, stride beyond the kernel": deconv((1, 2, 3, 4), (2, 3, 1, 2), strides=[2, 3]),
    "transposed, pads beyond the kernel": deconv((1, 2, 6, 7), (2, 3, 2, 2), strides=[2, 2], pads=[3, 2, 2, 4]),
    "transposed groups": deconv((1, 4, 3, 5), (4, 3, 2, 3), group=2, strides=[2, 1], dilations=[1, 2]),
    "transposed, wide depthwise": deconv((1, 70, 3, 2), (70, 1, 4, 4), group=70, strides=[2, 2], pads=[1] * 4),
    "output padding": deconv((1, 2, 3, 4), (2, 3, 3, 3), strides=[3, 2], output_padding=[2, 1], pads=[1, 1, 1, 0]),
    "output shape": deconv((1, 2, 3, 4), (2, 3, 3, 3), strides=[3, 2], output_shape=[10, 6]),
    "transposed same upper": deconv((1, 2, 3, 4), (2, 3, 3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    "transposed same lower": deconv((1, 2, 3, 4), (2, 3, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    "transposed 1d": deconv((2, 3, 5), (3, 2, 4), strides=[2], pads=[1, 2]),
    "transposed 3d": deconv((1, 2, 2, 3, 4), (2, 3, 2, 2, 3), strides=[2, 1, 2], output_padding=[1, 0, 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_convolution(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_convolutions_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("opset", [7, 11, 22])
def test_computed_weights_and_bias(cpuref, operator, opset):
    inputs = floats(1, 4, 5, 6), floats(4, 2, 3, 2), floats(4)
    check(cpuref, operator, *inputs, live=3, group=2, strides=[2, 1], opset=opset)


@st.composite
def geometries(draw):
    count = draw(st.integers(1, 3))

    def sizes(low, high, length=count):
        return draw(st.lists(st.integers(low, high), min_size=length, max_size=length))

    (group, inputs, outputs), batch = sizes(1, 3, 3), draw(st.integers(1, 2))
    attributes = {"group": group, "strides": sizes(1, 3), "dilations": sizes(1, 2), "pads": sizes(0, 3, 2 * count)}
    spans = (np.array(kernel := sizes(1, 3)) - 1) * attributes["dilations"] + 1
    return floats(batch, group * inputs, *sizes(1, 6)), inputs, outputs, kernel, spans, attributes


@given(geometries())
def test_any_convolution(cpuref, geometry):
    x, inputs, outputs, kernel, spans, attributes = geometry
    assume((np.reshape(attributes["pads"], (2, -1)).sum(0) + x.shape[2:] >= spans).all())
    check(cpuref, "Conv", x, floats(outputs * attributes["group"], inputs, *kernel), **attributes)


@given(geometries(), st.integers(0, 2), st.booleans())
def test_any_transposed_convolution(cpuref, geometry, extra, computed):
    x, _, outputs, kernel, spans, attributes = geometry
    extras = np.mod(extra, attributes["strides"])
    whole = (np.array(x.shape[2:]) - 1) * attributes["strides"] + spans + extras
    assume((whole > np.reshape(attributes["pads"], (2, -1)).sum(0)).all())
    inputs = x, floats(x.shape[1], outputs, *kernel), floats(outputs * attributes["group"])
    check(cpuref, "ConvTranspose", *inputs, live=1 + computed, output_padding=extras.tolist(), **attributes)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (conv((1, 4, 5, 5), (2, 2, 3, 3)), "in 1 groups do not fit"),
        (conv((1, 2, 5, 5), (2, 2, 3, 3), auto_pad="SAME"), "auto_pad 'SAME'"),
        (conv((1, 2, 5, 5), (2, 2, 3, 3), kernel_shape=[2, 2]), "kernel_shape"),
        (conv((1, 2, 5, 5), (2, 2, 3, 3), pads=[1, 1]), "do not fit 2 spatial axes"),
        (conv((1, 2, 5, 5), (2, 2, 3, 3), strides=[0, 1]), "must be positive"),
        (conv((1, 1, 2, 2, 2, 2), (1, 1, 1, 1, 1, 1)), "1 to 3 spatial axes"),
        (deconv((1, 2, 5, 5), (2, 2, 3, 3), dilations=[2**20, 2**20]), "2 GiB"),
    ],
)
def test_refusals(case, reason):
    assert reason in refusal(case[0])
