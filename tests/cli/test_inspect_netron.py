import importlib.util
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from armconv import DataType, Network, Quantization, TensorInfo, layers
from tests.cli.small_models import classifier, invoke_json, write_as_it_is, write_onnx
from tests.support.engines import need


@pytest.fixture
def netron():
    package = importlib.util.find_spec("netron")
    need(package and shutil.which("node"), "needs node, and the netron package")

    def open_file(path):
        command = ["node", Path(__file__).with_name("netron_reader.mjs"), Path(package.origin).parent, path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-500:]
        return json.loads(result.stdout)[0]

    return open_file


@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_netron_shows_bindings_layers_and_weights(tmp_path, netron, release):
    assert netron(write_as_it_is(classifier(), tmp_path / "a.armnn", release)) == {
        "inputs": [["image", "float32[1,8,8,3]"]],
        "outputs": [["scores", "float32[1,10]"]],
        "nodes": [
            ["Convolution2d", "conv", ["float32[4,2,2,3]", "float32[4]"]],
            ["Activation", "relu", []],
            ["FullyConnected", "dense", ["float32[64,10]"]],
        ],
    }


def test_netron_shows_quantized_types(tmp_path, netron):
    network = Network()
    x = network.add_input("x", TensorInfo([2, 3], DataType.QAsymmS8, Quantization(0.5, -1)))
    network.add_output("y", network.add(layers.Dequantize(), x).output)
    assert netron(write_as_it_is(network, tmp_path / "a.armnn"))["inputs"] == [["x", "qint8[2,3]"]]


def test_netron_opens_a_converted_model(tmp_path, netron):
    written = invoke_json("convert", write_onnx(tmp_path / "a.onnx"))["output"]
    assert netron(written)["outputs"] == [["y", "float32[1,3]"]]
