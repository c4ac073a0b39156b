"""The stand-in Mali answers as each GPU, and runs the kernels that the Compute Library picks for it."""

import pytest

import armconv
from armconv import layers
from armconv.armnn.device.connecting import connect
from armconv.armnn.device.gpus import GPUS
from armconv.armnn.device.options import DeviceOptions, choose_device
from tests.support.comparing import assert_all_close
from tests.support.networks import build, feeds_for, int8, weights, write_as_is


def image_and_dot_product_layers():
    """Layers for which a G610 reads an operand as an image, with rows that need padding, or uses dot products."""

    def function(left, right, picture, rows, columns):
        return [
            left.apply(layers.BatchMatMul(), right),
            picture.apply(layers.DepthwiseConvolution2d(), weights(picture, 1, 5, 5, 24)),
            picture.apply(layers.Convolution2d(), weights(picture, 8, 3, 3, 24)),
            rows.apply(layers.FullyConnected(), columns, output=int8((9, 12), scale=1)),
        ]

    return build(function, (1, 16, 16), (1, 16, 32), (1, 9, 9, 24), int8((9, 32)), int8((32, 12)))


@pytest.mark.parametrize(("gpu", "has_dot_products"), [("G610", True), ("G52", True), ("G31", False), ("T860", False)])
def test_each_gpu_agrees_with_cpu_ref(gpu, has_dot_products, gpuacc, cpuref, tmp_path):
    network = image_and_dot_product_layers()
    file = write_as_is(network, tmp_path / "a.armnn")
    feeds = feeds_for(network)
    with connect(
        choose_device(DeviceOptions(on=f"emulator:{gpu}", backends="GpuAcc")), time_gpu_kernels=True
    ) as connected:
        connected.load(file.read_bytes(), network)
        connected.runner.start_profiler()
        outputs = connected.runner.infer(feeds).outputs
        kernels = connected.runner.profile()
    assert_all_close(outputs, cpuref.run(file, feeds), steps=1)
    assert ("_dot8" in kernels) == has_dot_products


def test_a_named_gpu_is_described_and_used(gpuacc):
    report = armconv.device_info("emulator:g31")
    assert report.gpu == GPUS["G31"].name
    assert report.cmake_toolchain.endswith("toolchain-G31.cmake")
    assert choose_device(DeviceOptions(on="emulator:G31")).load.backends == ("GpuAcc", "CpuRef")
