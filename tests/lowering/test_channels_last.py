"""The convolutions and pools in the layout of TFLite and TensorFlow, against ONNX Runtime's in its own."""

import numpy as np
import pytest

import armconv
from armconv.graph import TensorInfo
from armconv.ir.lowering import Builder, convolution, pooling
from armconv.layers import PoolingAlgorithm
from tests.onnx.models import floats, run_onnxruntime, single
from tests.support.comparing import assert_close


def compare(engine, tmp_path, lower, operator, x, *parameters, **attributes):
    expected = run_onnxruntime(*single(operator, x, *parameters, **attributes))["y0"]
    builder, moved = Builder(), np.moveaxis(x, 1, -1)
    builder.network.add_output("y", lower(builder.input("x", TensorInfo(moved.shape), 0)).slot, 0)
    armconv.save(builder.network, tmp_path / "model.armnn")
    assert_close(engine.run(tmp_path / "model.armnn", {"x": moved})["y"], np.moveaxis(expected, 1, -1))


def geometry(count, dilation):
    """The arguments for a lowering, and the same as ONNX's attributes."""
    shared = {"strides": [2, 1, 3][:count], "dilations": [dilation, 1, dilation][:count]}
    pads = [(1, 0), (0, 1), (1, 1)][:count]
    return shared | {"pads": pads}, shared | {"pads": np.transpose(pads).ravel().tolist()}


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(cpuref, tmp_path, count, groups, transposed):
    x, bias = floats(2, 4, *[6, 4, 5][:count]), floats(8)
    weights = floats(*((4, 8 // groups) if transposed else (8, 4 // groups)), *[3, 2, 2][:count])
    arguments, attributes = geometry(count, 2)

    def lower(x):
        kernel = x.constant_like(weights)
        kernel = convolution.iohw_to_oihw(kernel, groups) if transposed else kernel
        function = convolution.convolve_transposed if transposed else convolution.convolve
        return function(x, kernel.move_axis(1, -1), x.constant_like(bias), **arguments)

    compare(
        cpuref, tmp_path, lower, "ConvTranspose" if transposed else "Conv", x, weights, bias, group=groups, **attributes
    )


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("algorithm", [PoolingAlgorithm.Max, PoolingAlgorithm.Average])
def test_pooling(cpuref, tmp_path, count, dilation, algorithm):
    x, size = floats(2, 3, *[7, 4, 5][:count]), [3, 2, 2][:count]
    arguments, attributes = geometry(count, dilation)

    def lower(x):
        return pooling.pool(x, algorithm, size, round_up=True, **arguments)

    compare(cpuref, tmp_path, lower, f"{algorithm.name}Pool", x, kernel_shape=size, ceil_mode=1, **attributes)
