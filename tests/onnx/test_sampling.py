import numpy as np
import pytest

from tests.onnx.models import check, check_model, floats, make_model, merge, node, refusal, single

X = floats(2, 3, 5, 6)
GRID = floats(2, 4, 7, 2)
REGIONS = np.float32([[0.3, 1.2, 9.1, 7.7], [-3.3, -2.1, 4.4, 13.1], [4.2, 4.1, 4.6, 4.9]])


def roi_align(**attributes):
    return single("RoiAlign", X, REGIONS, [1, 0, 1], output_height=2, output_width=3, spatial_scale=0.5, **attributes)


CASES = {
    f"{mode}, {padding}, {corners}": single(
        "GridSample", X, GRID, live=2, mode=mode, padding_mode=padding, align_corners=corners
    )
    for mode in ("nearest", "linear", "cubic")
    for padding in ("zeros", "border", "reflection")
    for corners in (0, 1)
}
CASES |= {
    "mirrored ties": single("GridSample", X, np.rint(GRID * 3), live=2, mode="nearest", padding_mode="reflection"),
    "constant grid": single("GridSample", floats(2, 2, 2, 2), floats(2, 2, 2, 2, seed=1)),
    "volume": single("GridSample", floats(1, 2, 3, 4, 5), floats(1, 2, 3, 2, 3, low=-1.2, high=1.2), live=2),
    "regions": roi_align(),
    "regions with fixed samples": roi_align(sampling_ratio=2, coordinate_transformation_mode="output_half_pixel"),
    "maxima of regions": roi_align(mode="max", sampling_ratio=2),
}


@pytest.mark.parametrize("name", CASES)
def test_sampling(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_sampling_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(case for name, case in CASES.items() if name.count(",") < 2 or "zeros, 0" in name))


def test_older_opsets(cpuref):
    check(cpuref, "GridSample", X, GRID, mode="bicubic", opset=16)
    check_model(cpuref, *roi_align(opset=10))


def test_spatial_transformer(cpuref):
    nodes = [node("AffineGrid", "theta size", "grid"), node("GridSample", "x grid")]
    feeds = {"x": X, "theta": floats(2, 2, 3, low=-1, high=1)}
    check_model(cpuref, make_model(nodes, feeds, {"size": [2, 3, 4, 7]}), feeds)


def test_deformable_convolution(engine):
    feeds = {"x": floats(2, 4, 5, 6), "offsets": floats(2, 24, 3, 4), "mask": floats(2, 12, 3, 4)}
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2]}
    nodes = [node("DeformConv", "x w offsets b mask", **attributes)]
    check_model(engine, make_model(nodes, feeds, {"w": floats(6, 2, 3, 2), "b": floats(6)}), feeds)


def test_refusals():
    assert "padding_mode 'wrap'" in refusal(single("GridSample", X, GRID, padding_mode="wrap")[0])
    assert "needs a sampling_ratio" in refusal(roi_align(live=2, mode="max")[0])


def test_computed_regions(engine):
    # Some are tiny, and some far larger than the image.
    regions = np.concatenate(
        [np.sort(floats(6, 4, low=-3, high=12)), [[2, 2, 2.3, 2.1], [-40, -55, 70, 61], [-9, 1, 3, 30]]]
    )
    inputs = floats(2, 3, 6, 7), np.float32(regions), np.arange(9) % 2
    details = {"output_height": 2, "output_width": 3, "spatial_scale": 0.8, "live": 3}
    cases = [
        single("RoiAlign", *inputs, **details, mode=mode, sampling_ratio=ratio, coordinate_transformation_mode=corners)
        for mode, ratio in [("avg", 2), ("avg", 0), ("max", 3)]
        for corners in ("half_pixel", "output_half_pixel")
    ]
    check_model(engine, *merge(cases), tolerance=1e-4)
