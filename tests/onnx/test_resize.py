import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armconv import layers
from tests.onnx.models import check, check_model, floats, integers, merge, parse, refusal, single

X = floats(2, 3, 5, 6)
TRANSFORMATIONS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def resize(x, transformation="half_pixel", roi=None, scales=None, sizes=None, **attributes):
    return single("Resize", x, roi, scales, sizes, coordinate_transformation_mode=transformation, **attributes)


CASES = {
    f"{mode}, {transformation}, {size}": resize(X, transformation, sizes=[2, 3, *size], mode=mode)
    for mode in ("nearest", "linear", "cubic")
    for transformation in ("pytorch_half_pixel", "align_corners", "asymmetric")
    for size in [(10, 12), (1, 11)]
}
CASES |= {
    f"{rounding}, {transformation}": resize(X, transformation, sizes=[2, 3, 9, 4], nearest_mode=rounding)
    for rounding in ROUNDINGS
    for transformation in ("half_pixel", "align_corners", "asymmetric")
}
CASES |= {
    "all equal": resize(floats(3, 3, 3, 3), scales=[1.0, 1, 2, 2], mode="linear"),
    "channels last": resize(X, scales=[1.0, 2, 3, 1], mode="linear"),
    "scales that leave a rest": resize(X, scales=[1.0, 1, 1.7, 0.6], mode="linear"),
    "every axis": resize(X, sizes=[3, 2, 7, 4]),
    "1d": resize(floats(2, 3, 5), scales=[1.0, 1, 2], mode="linear"),
    "3d": resize(floats(1, 2, 3, 4, 5), sizes=[1, 2, 5, 3, 10], mode="linear"),
    "axes": resize(X, sizes=[4, 9], axes=[-1, 2], mode="linear"),
    "not larger": resize(X, sizes=[9, 9], axes=[2, 3], keep_aspect_ratio_policy="not_larger", mode="linear"),
    "not smaller": resize(X, sizes=[4, 4], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    "antialias": resize(floats(1, 2, 11, 9), sizes=[1, 2, 3, 6], mode="linear", antialias=1),
    "cubic antialias": resize(floats(1, 2, 11, 9), sizes=[1, 2, 4, 12], mode="cubic", antialias=1, exclude_outside=1),
    "cubic slope": resize(X, sizes=[2, 3, 8, 4], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    "crop": resize(
        X,
        "tf_crop_and_resize",
        [0, 0, 0.3, -0.2, 1, 1, 1.3, 0.7],
        None,
        [2, 3, 4, 7],
        mode="linear",
        extrapolation_value=9.0,
    ),
    "int32": resize(integers(1, 2, 3, 4, dtype=np.int32), scales=[1.0, 1, 2, 1.5]),
    "uint8": resize(integers(1, 2, 3, 4, low=0, high=256, dtype=np.uint8), scales=[1.0, 1, 2, 2]),
}


@pytest.mark.parametrize("name", CASES)
def test_resize(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_resize_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_forms(cpuref, mode):
    check(cpuref, "Upsample", X, scales=[1, 1, 2.0, 1.5], mode=mode, opset=7)
    check(cpuref, "Upsample", X, [1, 1, 3.0, 1.7], mode=mode, opset=9)
    check(cpuref, "Resize", X, [1, 1, 0.7, 2.5], mode=mode, opset=10)
    check(cpuref, "Resize", X, floats(0), floats(0), [2, 3, 4, 9], mode=mode, opset=11)


def test_long_antialiased_axis_needs_no_matrix(cpuref):
    model, feeds = resize(floats(1, 1, 1, 8192), sizes=[1, 1, 1, 2048], mode="linear", antialias=1)
    check_model(cpuref, model, feeds)
    assert not any(isinstance(layer.kind, layers.FullyConnected) for layer in parse(model))


def test_tensorflows_nearest(cpuref):
    check_model(cpuref, *resize(X, "tf_half_pixel_for_nn", floats(0), [1, 1, 1.6, 0.5], nearest_mode="floor", opset=11))


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 12), min_size=4, max_size=4),
    st.sampled_from(TRANSFORMATIONS),
    st.sampled_from([{"mode": "linear"}, {"mode": "cubic"}, *({"nearest_mode": each} for each in ROUNDINGS)]),
)
def test_any_sizes(cpuref, sizes, transformation, attributes):
    check_model(cpuref, *resize(floats(1, 2, *sizes[:2]), transformation, sizes=[1, 2, *sizes[2:]], **attributes))


@pytest.mark.parametrize(
    "case",
    [
        resize(floats(1, 1, 129, 65), "align_corners", sizes=[1, 1, 513, 700], mode="linear"),
        resize(floats(1, 1, 300, 417), sizes=[1, 1, 641, 200], mode="linear"),
        resize(X, "asymmetric", scales=[1.0, 1, 2, 3], nearest_mode="floor"),
        resize(X, scales=[1.0, 1, 2, 2]),
        CASES["channels last"],
        CASES["1d"],
    ],
)
def test_usual_forms_are_one_resize_layer(case):
    kinds = [type(layer.kind) for layer in parse(case[0])]
    assert kinds.count(layers.Resize) == 1
    assert layers.Gather not in kinds


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (resize(X, sizes=[2, 3, 4, 4], mode="area"), "mode 'area'"),
        (resize(X, "centre", sizes=[2, 3, 4, 4]), "coordinate_transformation_mode 'centre'"),
        (resize(X, sizes=[2, 3, 4, 4], nearest_mode="even"), "nearest_mode 'even'"),
        (resize(X), "either scales or sizes"),
        (resize(X, scales=[1.0, 1, np.nan, 1]), "positive scale"),
        (resize(X, scales=[1.0, 1, 1e5, 1e5]), "2 GiB"),
        (resize(X, scales=[1.0, 1, 2, 2], live=2), "needs a constant"),
    ],
)
def test_refusals(case, reason):
    assert reason in refusal(case[0])
