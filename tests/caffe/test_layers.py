import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import armconv
from armconv.parsers.caffe import supported_operators
from tests.caffe import cases, models
from tests.caffe.cases import CASES
from tests.support.comparing import assert_close

# They have no tops of their own to compare; see test_files.py.
TESTED_IN_NETS = {"DetectionOutput", "DummyData", "Silence"}


def check(case, folder, engine):
    armconv.convert(case.write(folder), folder / "out.armnn", target=engine.release)
    actual = engine.run(folder / "out.armnn", case.feeds())
    for name, expected in zip(case.top_names(), case.expected(folder), strict=True):
        assert_close(actual[name], expected)


def test_every_layer_has_a_case():
    assert {case.kind for case in CASES} | TESTED_IN_NETS == set(supported_operators())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_layer(case, tmp_path, quick_engine):
    check(case, tmp_path, quick_engine)


def test_all_layers_on_cpuacc(tmp_path, cpuacc):
    named = {f"{number}_{case.kind}_": case for number, case in enumerate(CASES)}
    prototxt = "".join(case.prototxt(prefix) for prefix, case in named.items())
    path = models.write(tmp_path, prototxt, {f"{prefix}subject": case.blobs for prefix, case in named.items()})
    armconv.convert(path, tmp_path / "out.armnn", backend="CpuAcc")
    feeds = {name: value for prefix, case in named.items() for name, value in case.feeds(prefix).items()}
    actual = cpuacc.run(tmp_path / "out.armnn", feeds)
    for prefix, case in named.items():
        for name, expected in zip(case.top_names(prefix), case.expected(tmp_path), strict=True):
            assert_close(actual[name], expected, 1e-4, name=name)


@given(st.integers(4, 9), st.integers(1, 4), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_pooling_of_any_geometry(tmp_path_factory, cpuref, size, kernel, stride, pad, average):
    assume(pad < kernel and (pad or stride <= kernel or not average))
    case = cases.pooling(
        f"pool: {'AVE' if average else 'MAX'} kernel_size: {kernel} stride: {stride} pad: {pad}",
        bottoms=[(1, 2, size, size + 1)],
        definition=lambda x: cases.pool(x, kernel, stride, pad, cases.average if average else cases.largest),
    )
    check(case, tmp_path_factory.mktemp("pool"), cpuref)


@given(st.integers(1, 3), st.integers(1, 3), st.integers(0, 2), st.integers(1, 2), st.sampled_from([1, 2, 4]))
def test_convolution_of_any_geometry(tmp_path_factory, cpuref, kernel, stride, pad, dilation, group):
    fields = f"num_output: 8 kernel_size: {kernel} stride: {stride} pad: {pad} dilation: {dilation} group: {group}"
    check(cases.conv(fields, (8, 4 // group, kernel, kernel), (8,)), tmp_path_factory.mktemp("conv"), cpuref)


@pytest.mark.parametrize(("kernel", "stride", "height"), [(2, 2, 7), (2, 2, 9), (2, 3, 7), (3, 2, 7)])
def test_segnet_puts_each_maximum_back(kernel, stride, height, tmp_path, quick_engine):
    x = models.random((2, 3, 7, 5))
    pooling = cases.pooling(f"kernel_size: {kernel} stride: {stride}", bottoms=[x], tops=2)
    expected = cases.unpooled(*pooling.expected(tmp_path), height, 5)
    upsample = models.layer("Upsample", f"upsample_param {{ upsample_h: {height} upsample_w: 5 }}", pooling.top_names())
    report = armconv.convert(models.write(tmp_path, pooling.prototxt() + upsample))
    assert_close(quick_engine.run(report.output, pooling.feeds())["y"], expected)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (cases.conv("num_output: 3 kernel_size: 1"), "weights are missing"),
        (cases.conv("num_output: 3 kernel_size: 1", (3, 4, 1, 1)), "needs 2 blobs of weights, and has 1"),
        (cases.conv("num_output: 3 kernel_size: 1", (4, 3, 1, 1), (3,)), r"blob 0 .*\[4, 3, 1, 1\].*\[3, 4, 1, 1\]"),
        (cases.conv("num_output: 3 kernel_size: 1 group: 3"), "do not make 3 groups"),
        (cases.conv("num_output: 3 kernel_size: 1 kernel_h: 1"), "exclude kernel_size"),
        (cases.conv("num_output: 3 kernel_size: 1 hole: 2"), r"unknown field hole \(line 11\)"),
        (cases.pooling("pool: AVE kernel_size: 1 stride: 2"), "last window is empty"),
        (cases.pooling("pool: AVE kernel_size: 2 stride: 2", tops=2), "output of Pooling that Arm NN cannot give"),
        (models.Case("Eltwise", bottoms=[(1, 2), (2, 2)]), "one shape"),
        (models.Case("Eltwise", "eltwise_param { coeff: 1 }", bottoms=[(1, 2)] * 2), "1 of coeff for 2"),
        (models.Case("ReLU", bottoms=[(1, 2)] * 2), "cannot have 2 inputs"),
        (models.Case("Crop", "crop_param { offset: 5 }", bottoms=[models.IMAGE] * 2), "lies outside"),
        (models.Case("Upsample", "upsample_param { scale: 2 pad_out_h: true }"), "pad_out_h, but no mask"),
        (models.Case("Dropout", "dropout_param { sample_weights_test: true }"), "no random numbers"),
        (models.Case("CropCenter", "crop_center_param { crop_size: [0, 2, 0, 0] }"), "cannot cut"),
        (models.Case("Reorg", "reorg_param { stride: 2 }"), "does not divide 7 by 6"),
        (models.Case("Upsample"), "whole scale"),
        (models.Case("Tile", "tile_param { tiles: 2000000000 }"), "limit of 2 GiB"),
        (models.Case("Python", 'python_param { module: "m" }'), "runs Python code"),
    ],
)
def test_refusal_says_why(case, reason, tmp_path):
    with pytest.raises(armconv.ConversionError, match=reason):
        armconv.convert(case.write(tmp_path))
    assert not list(tmp_path.glob("*.armnn"))
