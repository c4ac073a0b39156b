"""Outputs that are sparse, tiny or nearly flat, for which a plain tolerance would accept a meaningless result."""

import numpy as np
import pytest
from PIL import Image

import armconv
from armconv import DataType, Quantization, TensorInfo
from armconv.accuracy.limits import END_TO_END, Precision
from tests.support.networks import build, noise, to_int8, write_as_is
from tests.support.public_models import public_file


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    """The model, its file and a grey picture, on which a few of 1,001 classes get a few steps each."""
    folder = tmp_path_factory.mktemp("mobilenet")
    source = public_file("mobilenet_v1_uint8")
    armconv.convert(source, folder / "model.armnn", check=False)
    Image.new("RGB", (32, 32), (128, 128, 128)).save(folder / "grey.png")
    return source, folder / "model.armnn", folder / "grey.png"


def test_a_device_that_returns_only_zeros_fails(mobilenet):
    source, file, grey = mobilenet
    report = armconv.verify(source, file, inputs=grey, actual=np.zeros((1, 1001), np.uint8))
    assert [result.passed for result in report.results + report.device_results] == [True, False]


def test_the_real_arm_nn_passes_and_its_scores_in_the_wrong_classes_fail(mobilenet, cpuacc):
    source, file, grey = mobilenet
    (image,) = armconv.load(file).inputs
    (scores,) = cpuacc.run(file, {image.name: np.full(image.bound_info.shape, 128, np.uint8)}).values()
    assert armconv.verify(source, file, inputs=grey, actual=scores).passed
    assert not armconv.verify(source, file, inputs=grey, actual=np.roll(scores, 1)).passed


def test_a_sparse_output_of_amplified_rounding_is_inconclusive_unless_it_is_blank():
    def rounding_error_of_adding(large):
        specks = np.float32(np.arange(4000) % 200 == 0) * 2500
        return build(lambda x: to_int8(((x + large) - large - x) * x.builder.constant(specks), offset=0), [4000])

    source, file = rounding_error_of_adding(3000), rounding_error_of_adding(5000)
    feeds = {"x0": noise(4000)}
    as_noisy = -armconv.run(source, feeds)["y0"]
    report = armconv.verify(source, file, inputs=feeds, actual=as_noisy)
    assert report.exit_status == 4
    assert "when it rounds otherwise" in report.device_results[0].remark
    assert armconv.verify(source, source, inputs=feeds, actual=np.zeros_like(as_noisy)).exit_status == 1


@pytest.mark.parametrize("precision", [Precision.QUANTIZED, Precision.APPROXIMATE])
@pytest.mark.parametrize("size", [10, 1000, 100_000])
def test_zeros_do_not_dilute_an_error(precision, size):
    info = TensorInfo([size], DataType.QAsymmU8, Quantization(1.0))
    expected = np.zeros(size, np.float32)
    expected[:3] = 20, 9, 4
    limit = END_TO_END[precision]
    assert limit.share_between(expected, expected + 1, info) <= 1
    assert limit.share_between(expected, np.zeros_like(expected), info) > 1
    assert limit.share_between(expected, expected[::-1], info) > 1
    assert limit.share_between(np.zeros_like(expected), expected, info) > 1


@pytest.mark.parametrize(
    ("function", "size", "constant"),
    [(lambda x: x * 1e-7, 16, 0), (lambda x: x * 1e-7, 1, 0), (lambda x: x * 0.5 + 1000, 16, 1000)],
    ids=["tiny", "one tiny value", "nearly flat"],
)
def test_a_constant_within_the_limit_fails_unless_the_limit_is_the_users(tmp_path, function, size, constant):
    file = write_as_is(build(function, [size]), tmp_path / "model.armnn")
    blank = {"inputs": noise(size).clip(-1, 1), "actual": np.full(size, constant, np.float32)}
    report = armconv.verify(file, file, **blank)
    assert report.device_results[0].share_of_limit <= 1
    assert not report.passed
    assert f"holds only {constant}" in report.device_results[0].remark
    assert "within the limit of a constant" in report.warnings[0]
    assert armconv.verify(file, file, atol=1, **blank).passed


def test_a_device_need_not_reproduce_rounding_noise(tmp_path):
    source = write_as_is(build(lambda x: (x + 3) - 3 - x, [16]), tmp_path / "source.armnn")
    file = write_as_is(build(lambda x: x - x, [16]), tmp_path / "file.armnn")
    report = armconv.verify(source, file, inputs=noise(16), actual=np.zeros(16, np.float32))
    assert report.device_results[0].metrics.max_abs_error > 0
    assert report.passed
