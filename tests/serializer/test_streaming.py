"""Without the check, weights go from the source to the file in pieces. The bytes are the same."""

import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv import DataType, Network, TensorInfo
from armconv.base import mapped_files
from armconv.serializer import encoder, serialize, streaming
from armconv.serializer.writer import serialize_streamed
from tests.onnx.models import floats, make_model, node
from tests.tflite.case import fed
from tests.tflite.models import Model, Result

TYPES = [DataType.Float32, DataType.Float16, DataType.Signed32, DataType.QAsymmS8, DataType.Boolean]
WIDTH, DEPTH = 256, 32


@given(st.lists(st.tuples(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.sampled_from(TYPES)), min_size=1))
def test_the_pieces_make_up_the_file(constants):
    network, generator = Network(), np.random.default_rng(0)
    for position, (shape, dtype) in enumerate(constants):
        value = generator.integers(0, 3, shape).astype(dtype.numpy).T
        constant = network.add(armconv.layers.Constant(value, TensorInfo(value.shape, dtype)))
        network.add_output(f"y{position}", constant.output)
    expected = serialize(network)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoder, "MIN_STREAMED_BYTES", 8)
        patch.setattr(streaming, "PIECE_BYTES", 24)
        file = serialize_streamed(network)
        assert b"".join(file) == expected
        assert len(file) == len(expected)


def weights():
    return [floats(WIDTH, WIDTH, seed=seed) / WIDTH**0.5 for seed in range(DEPTH)]


def dense_tflite(folder):
    model = Model()
    x = fed(floats(1, WIDTH))
    for matrix in weights():
        (x,) = model.add("FULLY_CONNECTED", x, matrix, matrix[0], out=[Result(shape=(1, WIDTH))])
    model.expose(x)
    return model.save(folder / "model.tflite")


def external_onnx(folder):
    nodes = [node("MatMul", f"t{n} w{n}", f"t{n + 1}") for n in range(DEPTH)]
    model = make_model(nodes, {"t0": floats(1, WIDTH)}, {f"w{n}": matrix for n, matrix in enumerate(weights())})
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


@pytest.fixture(autouse=True)
def map_every_file(monkeypatch):
    monkeypatch.setattr(mapped_files, "MIN_MAPPED_BYTES", 1)


@pytest.mark.parametrize("write", [dense_tflite, external_onnx])
def test_the_checked_file_is_written_without_a_copy_of_the_weights(write, tmp_path):
    source = write(tmp_path)
    renamed = {"rename": {armconv.load(source).inputs[0].name: "features"}}
    checked = armconv.convert(source, tmp_path / "checked.armnn", **renamed)
    tracemalloc.start()
    try:
        streamed = armconv.convert(source, tmp_path / "streamed.armnn", check=False, **renamed)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tmp_path / "streamed.armnn").read_bytes() == (tmp_path / "checked.armnn").read_bytes()
    assert (streamed.size_bytes, streamed.layer_count) == (checked.size_bytes, checked.layer_count)
    assert peak < checked.size_bytes / 3


def test_a_loaded_network_does_not_change_with_its_file(tmp_path):
    source = dense_tflite(tmp_path)
    network = armconv.load(source)
    source.write_bytes(bytes(source.stat().st_size))
    assert all(layer.kind.value.any() for layer in network if layer.is_constant)
