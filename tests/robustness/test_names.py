"""A name in a model stays text, in whatever any command prints or writes."""

import json
import re
import zipfile
from xml.etree import ElementTree

import pytest

from tests.caffe import models as caffe
from tests.cli.small_models import invoke
from tests.onnx.models import floats, make_model, node
from tests.tensorflow.models import Graph
from tests.tflite.case import fed
from tests.tflite.models import Model

NAME = "../\x1b]0;title\x07\x1b[31m\x9b\u202e\r\nForged [/red] <script>&"
COMMANDS = [
    "convert model.onnx -v --verify",
    "verify model.onnx model.armnn --layers --report out.html --junit out.xml --save-case case",
    "run model.onnx --save out.npz",
    "inspect model.onnx --layers --dot out.dot",
    "check model.onnx --backend CpuAcc --layers",
    "quantize model.onnx -o out.armnn --fixed-ranges",
    "profile model.onnx --trace out.json",
    "batch model.onnx -o batch --jobs 1 --report out.html --junit out.xml",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield tmp_path / "work"
    assert [path.name for path in tmp_path.iterdir()] == ["work"]


def write_model(folder, operator="Sigmoid", **attributes):
    x, inner, y = (f"{NAME}{role}" for role in ("x", "inner", "y"))
    nodes = [node("Tanh", [x], [inner], name=NAME), node(operator, [inner], [y], name=f"{NAME}2", **attributes)]
    model = make_model(nodes, {x: floats(1, 4), f"{NAME}unread": floats(1)})
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def assert_harmless(text):
    assert all(line.isprintable() for line in text.split("\n"))
    assert not re.search(r"^\W*Forged", text, re.MULTILINE)


def assert_harmless_files(folder):
    for path in folder.rglob("*"):
        assert re.fullmatch(r"[\w.-]+", path.name)
        if path.suffix == ".html":
            assert not re.search("<script>|\x1b", path.read_text())
        elif path.suffix == ".xml":
            assert not list(ElementTree.parse(path).iter("script"))
        elif path.suffix == ".npz":
            assert not any(".." in name.split("/") for name in zipfile.ZipFile(path).namelist())


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_reports(command, folder):
    write_model(folder)
    invoke("convert", "model.onnx")
    result = invoke(*command.split())
    assert result.exit_code == 0, result.output
    assert_harmless(result.output)
    assert_harmless_files(folder)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_refusals(command, folder):
    write_model(folder)
    invoke("convert", "model.onnx")
    write_model(folder, NAME, domain=NAME)
    result = invoke(*command.split(), "--json")
    assert result.exit_code
    assert json.loads(result.stdout)["ok"] is False
    for text in (result.stdout, result.stderr, invoke(*command.split()).output):
        assert_harmless(text)
    assert_harmless_files(folder)


def test_refusals_of_the_other_formats(folder):
    model, graph = Model(), Graph()
    model.expose(*model.add(NAME, fed(floats(2), name=NAME)))
    graph.add(NAME, NAME, graph.placeholder("x", [2]))
    graph.add("Add", "y", NAME, graph.add("Relu", "z", "x", **{NAME: 1}))
    net = caffe.merged(caffe.input_layer("x", [2]) + caffe.layer("ReLU"), {})
    net.layer[1].name = net.layer[1].type = NAME
    (folder / "net.caffemodel").write_bytes(net.SerializeToString())
    for source in (model.save(folder / "model.tflite"), graph.write(folder), folder / "net.caffemodel"):
        result = invoke("convert", source)
        assert result.exit_code == 3
        assert "Forged" in result.stderr
        assert_harmless(result.output)
