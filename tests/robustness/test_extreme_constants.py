"""Models whose constants or attributes are extreme: each converts, or is refused with the cause."""

import numpy as np
import pytest

import armconv
from armconv import DataType, TensorInfo, layers
from tests.onnx.models import floats, parse, run_converted, run_onnxruntime, single
from tests.support.comparing import assert_all_close
from tests.support.networks import build


@pytest.mark.parametrize(("operator", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_a_nan_in_one_direction_stays_out_of_the_other(operator, gates, cpuref, tmp_path):
    weights = floats(2, gates * 3, 5)
    weights[0, 0, 0] = np.nan
    recurrent = floats(2, gates * 3, 3)
    model, feeds = single(operator, floats(4, 2, 5), weights, recurrent, direction="bidirectional", hidden_size=3)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    armconv.convert(tmp_path / "model.onnx")
    (y,) = cpuref.run(tmp_path / "model.armnn", feeds).values()
    assert np.isfinite(y[:, 1]).all()


def test_a_remainder_whose_quotient_overflows_is_right(cpuref):
    model, feeds = single("Mod", floats(5, 2), np.float32([3e-41, 2]), fmod=1)
    np.testing.assert_array_equal(run_converted(cpuref, model, feeds)["y0"], run_onnxruntime(model, feeds)["y0"])


def test_the_largest_stride_is_as_any_beyond_the_picture():
    operands = floats(1, 4, 5, 6), floats(4, 4, 3, 2)
    model, feeds = single("Conv", *operands, strides=[2, 2**63 - 1])
    assert_all_close(armconv.run(parse(model), feeds), run_onnxruntime(*single("Conv", *operands, strides=[2, 100])))


def test_a_scatter_into_an_enormous_tensor_is_refused(tmp_path):
    def scatter(updates):
        shape, indices = (updates.builder.constant(np.int32(each)) for each in ([3, 4, 2**31 - 1], [[0, 0, 0]]))
        kind = layers.ScatterNd(input_enabled=False, shape=(3, 4, 2**31 - 1))
        return updates.builder.place(kind, shape, indices, updates)[0]

    with pytest.raises(armconv.ConversionError, match="larger than the limit"):
        armconv.save(build(scatter, TensorInfo((1,), DataType.Float32)), tmp_path / "model.armnn")


def test_a_factor_stays_out_of_weights_that_it_would_overflow(cpuref, tmp_path):
    model, feeds = single("Gemm", np.float32([[0.5, 0.25]]), np.float32([[2], [-3]]), alpha=3e38)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    armconv.convert(tmp_path / "model.onnx")
    (y,) = cpuref.run(tmp_path / "model.armnn", feeds).values()
    np.testing.assert_allclose(y, [[0.25 * 3e38]], rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "info", "reason"),
    [
        (layers.Rank(), TensorInfo((2, 2**32 - 1, 2**32 - 1)), "larger than the limit"),
        (layers.Pad(((0, 1),), np.inf), TensorInfo((3,), DataType.QAsymmS8), "pads with inf"),
        (layers.Pad(((0, 1),), 300), TensorInfo((3,), DataType.QAsymmU8), "pads with 300"),
        (layers.Softmax(), TensorInfo((2**20, 2**20)), "larger than the limit"),
    ],
)
def test_a_layer_that_only_a_damaged_file_has_is_refused(kind, info, reason, tmp_path):
    network = armconv.Network()
    network.add_output("y", network.add(kind, network.add_input("x", info)).output)
    with pytest.raises(armconv.ConversionError, match=reason):
        armconv.save(network, tmp_path / "model.armnn")


@pytest.mark.parametrize("neighbour", [0, np.nan])
def test_a_small_factor_stays_out_of_enormous_weights(cpuref, tmp_path, neighbour):
    weights = np.float32([[neighbour, 1e38], [0, -1e38]])
    model, feeds = single("Gemm", np.float32([[0.5, 0.5]]), weights, alpha=100.0)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    armconv.convert(tmp_path / "model.onnx", check=False)
    (y,) = cpuref.run(tmp_path / "model.armnn", feeds).values()
    np.testing.assert_array_equal(y, [[neighbour, 0]])
