import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from armconv import layers
from tests.cli.small_models import invoke, invoke_json
from tests.onnx.models import floats, node
from tests.verification.sources import (
    change_attribute,
    change_weight,
    converted,
    plant,
    save_onnx,
    swap_outputs,
    two_heads,
)


@pytest.fixture
def pair(tmp_path):
    source = two_heads(tmp_path)
    return source, converted(source)


def test_a_good_file_passes_and_says_against_what(pair):
    result = invoke("verify", *pair, "--layers", "--samples", 2, "--seed", 5, "--input-range", "0,255")
    assert result.exit_code == 0
    assert all(words in result.stdout for words in ("ONNX Runtime", "2 random samples (seed 5)", "LeakyRelu"))


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (lambda network: change_weight(network, "conv1", 0.01), "conv1"),
        (lambda network: change_weight(network, "conv2"), "conv2"),
        (lambda network: change_attribute(network, "act1", layers.Activation, a=0.1), "act1"),
        (lambda network: change_attribute(network, "conv1", layers.Convolution2d, pads=((0, 2), (1, 1))), "conv1"),
        (swap_outputs, "right"),
    ],
)
def test_a_planted_fault_is_named(pair, fault, name):
    report = invoke_json("verify", pair[0], plant(pair[1], fault), status=1)
    assert report["first_divergence"]["name"] == name
    assert f"first layer that diverges is {name!r}" in report["summary"]


def test_swapped_outputs_are_called_so(pair):
    assert (
        "holds the values of the source's output 'left'"
        in invoke("verify", pair[0], plant(pair[1], swap_outputs)).stdout
    )


def test_stated_limits_replace_the_default_ones(pair):
    assert invoke("verify", *pair, "--atol", 0, "--rtol", 1e-12).exit_code == 1
    assert invoke("verify", pair[0], plant(pair[1], change_weight, "conv2"), "--atol", 1e4).exit_code == 0


def test_the_file_of_another_model_is_a_mismatch(pair, tmp_path):
    other = save_onnx(tmp_path, [node("Relu", "x")], {"x": floats(1, 3, 8, 8)})
    assert "does not fit" in invoke_json("verify", other, pair[1], status=1)["error"]["message"]
    assert "file last" in invoke_json("verify", pair[1], other, status=2)["error"]["message"]


def test_a_missing_framework_names_its_package(pair, monkeypatch):
    monkeypatch.delitem(sys.modules, "armconv.accuracy.verification.frameworks.onnx_runtime", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in invoke_json("verify", *pair, status=2)["error"]["message"]


def test_reports_keep_names_as_text(tmp_path):
    name = '<script>"&\x01'
    source = save_onnx(tmp_path, [node("LeakyRelu", "x", [name])], {"x": floats(1, 9)})
    file = plant(converted(source), change_attribute, name, layers.Activation, a=0.5)
    assert invoke("verify", source, file, "--report", tmp_path / "r.html", "--junit", tmp_path / "r.xml").exit_code == 1
    page = (tmp_path / "r.html").read_text()
    assert all(part in page for part in ("<svg", "Mismatch", "&lt;script&gt;"))
    assert "<script" not in page
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert (suite.get("failures"), suite[0].get("name")) == ("2", 'output <script>"&\\x01')


def test_a_case_goes_to_a_device_and_back(pair, tmp_path, cpuref):
    case = tmp_path / "case"
    assert invoke("verify", *pair, "--save-case", case).exit_code == 0
    index = json.loads((case / "case.json").read_text())
    feeds = {x["name"]: np.loadtxt(case / x["file"]).reshape(x["shape"]) for x in index["inputs"]}
    returned = cpuref.run(pair[1], feeds)
    for position, output in enumerate(index["outputs"]):
        values = returned[output["name"]].ravel()
        np.testing.assert_allclose(np.loadtxt(case / output["file"]), values, atol=1e-3)
        (case / f"output_{position}.txt").write_text(f"{output['name']}, Float32 : {' '.join(map(str, values))} ")
    assert invoke("verify", *pair, "--input", case, "--actual", case).exit_code == 0
    (case / "output_1.txt").write_text("1 2 3 4 5")
    report = invoke_json("verify", *pair, "--input", case, "--actual", case, status=1)
    assert [result["passed"] for result in report["results"] + report["device_results"]] == [True, True, True, False]
