import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from armconv import DataType, Network, Quantization, TensorInfo, layers
from armconv.armnn.device.runner import ArmnnError
from tests.cli.small_models import classifier, invoke, invoke_json, write_as_it_is, write_onnx
from tests.support.engines import need

HOSTILE = 'a"]; n0 -> n0 [\\N <b>&amp;\x1b[2J'


def test_a_file_shows_its_bindings_layers_and_histogram(tmp_path):
    path = write_as_it_is(classifier(), tmp_path / "a.armnn")
    report = invoke_json("inspect", path)
    image = {"name": "image", "binding_id": 0, "shape": [1, 8, 8, 3], "type": "Float32", "scale": None, "offset": None}
    assert report["inputs"] == [image | {"range": None, "fed_by": None}]
    assert (report["layer_count"], report["size_bytes"]) == (8, path.stat().st_size)
    assert report["weight_bytes"] == 4 * (48 + 4 + 640)
    assert next(iter(report["operators"].items())) == ("Constant", 3)
    conv = report["layers"][3]
    assert (conv["name"], conv["parameters"]["strides"], conv["parameters"]["layout"]) == ("conv", [2, 2], "NHWC")
    assert [(read["role"], read["layer"]) for read in conv["inputs"]] == [("input", 0), ("weights", 1), ("bias", 2)]
    assert "strides=[2,2]" in invoke("inspect", path, "--layers").stdout
    assert "strides" not in invoke("inspect", path).stdout


def test_embedded_weights_are_no_layers(tmp_path):
    path = write_as_it_is(classifier(), tmp_path / "a.armnn", "20.08")
    report = invoke_json("inspect", path)
    assert [layer["name"] for layer in report["layers"]] == ["image", "conv", "relu", "dense", "scores"]
    assert report["weight_bytes"] == 4 * (48 + 4 + 640)
    assert "weights=Float32[4, 2, 2, 3]" in invoke("inspect", path, "--layers").stdout


def one_layer(kind, *weights):
    network = Network()
    x = network.add_input("image", TensorInfo([1, 8, 8, 3]))
    constants = [network.add_constant(np.ones(shape)) for shape in weights]
    network.add_output("y", network.add(kind, x, *constants).output)
    return network


def test_an_overridden_slot_is_no_layer(tmp_path):
    network = one_layer(layers.Reinterpret(TensorInfo([1, 8, 8, 12], DataType.QAsymmU8, Quantization(0.5, 3))))
    report = invoke_json("inspect", write_as_it_is(network, tmp_path / "a.armnn"))
    assert report["operators"] == {"Input": 1, "Output": 1}
    assert report["layers"][1]["inputs"][0]["layer"] == 0
    assert report["layers"][1]["inputs"][0]["tensor"]["scale"] == 0.5
    assert report["oldest_release"] == "23.08"


RELEASE_CASES = [
    (classifier(), "20.08", "20.08"),
    (classifier(), "23.08", "22.08"),
    (one_layer(layers.Floor()), "23.08", "20.08"),
    (one_layer(layers.FullyConnected(), (192, 2)), "23.08", "22.08"),
    (one_layer(layers.DepthwiseConvolution2d(), (1, 2, 2, 3)), "20.08", "20.08"),
    (one_layer(layers.DepthwiseConvolution2d(), (1, 2, 2, 3)), "21.11", "21.08"),
    (one_layer(layers.Tile((1, 1, 2, 1))), "20.08", "23.08"),
]


@pytest.mark.parametrize(("network", "written_for", "oldest"), RELEASE_CASES)
def test_the_oldest_release_heeds_layers_and_conventions(tmp_path, network, written_for, oldest):
    path = write_as_it_is(network, tmp_path / "a.armnn", written_for)
    assert invoke_json("inspect", path)["oldest_release"] == oldest


@pytest.mark.parametrize(("network", "written_for", "oldest"), RELEASE_CASES)
def test_the_real_20_08_agrees(tmp_path, old_cpuref, network, written_for, oldest):
    path = write_as_it_is(network, tmp_path / "a.armnn", written_for)
    try:
        loads = bool(old_cpuref.run(path, {"image": np.ones((1, 8, 8, 3))}))
    except ArmnnError:
        loads = False
    assert loads == (oldest == "20.08")


@pytest.mark.parametrize("target", ["20.08", "23.08"])
def test_a_source_is_shown_as_convert_writes_it(tmp_path, target):
    source = write_onnx(tmp_path / "a.onnx")
    shown = invoke_json("inspect", source, "--target", target)
    assert list(tmp_path.iterdir()) == [source]
    assert shown["source_operators"] == {"MatMul": 1, "Relu": 1}
    invoke_json("convert", source, "--target", target)
    written = invoke_json("inspect", tmp_path / "a.armnn")
    for key in ("inputs", "outputs", "layers", "size_bytes", "weight_bytes", "oldest_release"):
        assert shown[key] == written[key]


def test_a_blocked_source_still_shows_inputs_outputs_and_blockers(tmp_path):
    source = write_onnx(tmp_path / "a.onnx", last="NonZero", shape=("batch", 4))
    report = invoke_json("inspect", source, "--dot", tmp_path / "a.dot", status=3)
    assert [(bound["name"], bound["shape"]) for bound in report["inputs"]] == [("x", ["batch", 4])]
    assert [bound["name"] for bound in report["outputs"]] == ["y"]
    assert [blocker["operator"] for blocker in report["error"]["blockers"]] == ["NonZero"]
    assert 'label="NonZero\\nend", fillcolor="#f9d6d5"' in (tmp_path / "a.dot").read_text()
    result = invoke("inspect", source)
    assert "[batch, 4]" in result.stdout
    assert "--output-name product" in result.stderr


def test_a_file_that_newer_releases_misread_says_so(tmp_path):
    network = one_layer(layers.DepthwiseConvolution2d(), (1, 2, 2, 3))
    network.add_output("table", network.add_constant([1.0, 2.0]))
    (note,) = invoke_json("inspect", write_as_it_is(network, tmp_path / "a.armnn", "20.08"))["notes"]
    assert "From Arm NN 22.05 on" in note


def test_a_damaged_file_is_refused(tmp_path):
    path = write_as_it_is(classifier(), tmp_path / "a.armnn")
    path.write_bytes(path.read_bytes()[:200])
    assert "a.armnn" in invoke_json("inspect", path, status=3)["error"]["message"]


def test_the_drawing_never_overwrites_the_model(tmp_path):
    path = write_as_it_is(classifier(), tmp_path / "a.armnn")
    assert "overwrite" in invoke_json("inspect", path, "--dot", path, status=2)["error"]["message"]


def test_graphviz_draws_shapes_on_edges_and_names_as_text(tmp_path):
    need(shutil.which("dot"), "needs Graphviz")
    path = write_as_it_is(classifier(HOSTILE), tmp_path / "a.armnn")
    assert "\x1b" not in invoke("inspect", path, "--layers", "--dot", tmp_path / "a.dot").stdout
    drawn = subprocess.run(["dot", "-Tsvg", tmp_path / "a.dot"], capture_output=True, check=True)
    assert not drawn.stderr
    texts = {"node": [], "edge": [], "graph": []}
    for group in ElementTree.fromstring(drawn.stdout).iterfind(".//{*}g[@class]"):
        texts[group.get("class")].append([text.text.strip() for text in group.iterfind("{*}text")])
    assert (len(texts["node"]), len(texts["edge"])) == (8, 7)
    assert ["Convolution2d", HOSTILE.replace("\x1b", "\N{REPLACEMENT CHARACTER}")] in texts["node"]
    assert texts["edge"].count(["[1, 4, 4, 4] Float32"]) == 2
