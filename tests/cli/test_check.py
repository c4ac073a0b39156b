"""armconv check."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from armconv import Network, TensorInfo, layers
from armconv.cli import main
from armconv.layers import ActivationFunction, UnaryOperation
from armconv.serializer import serialize
from tests.serializer.rewriting import Tables


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)])


def problems(*arguments):
    result = check(*arguments, "--json")
    document = json.loads(result.stdout)
    found = [(layer["name"], each["type"], each["rule"]) for layer in document["layers"] for each in layer["problems"]]
    assert (result.exit_code, document["ok"], document["supported"]) == (int(bool(found)), not found, not found)
    return found


def network_of(kind, name="layer"):
    network = Network()
    inputs = [network.add_input(f"x{index}", TensorInfo([1, 3, 3, 2])) for index in range(len(kind.input_names))]
    network.add_output("y", network.add(kind, *inputs, name=name).output)
    return network


@pytest.fixture
def save(tmp_path):
    def write(data):
        (tmp_path / "model.armnn").write_bytes(serialize(data) if isinstance(data, Network) else data)
        return tmp_path / "model.armnn"

    return write


def test_a_supported_file(save):
    path = save(network_of(layers.Abs()))
    result = check(path, "--backend", "cpuacc")
    assert (result.exit_code, result.stdout.split(":")[0]) == (0, "Supported")
    assert "all 3 layers" in result.stdout
    assert "Abs 'layer': ok" in check(path, "--backend", "CpuAcc", "--layers").stdout


def test_a_softmax_axis_that_an_old_release_ignores_is_reported_once(save):
    path = save(serialize(network_of(layers.Softmax(axis=1)), "20.08"))
    assert [name for name, _, _ in problems(path, "--backend", "CpuRef", "--target", "20.08")] == ["layer"]


def test_names_the_layer_the_rule_and_the_values(save):
    path = save(network_of(layers.ElementwiseUnary(UnaryOperation.Ceil), name="up\x1b[2J"))
    result = check(path, "--backend", "CpuAcc")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:3] == [
        r"ElementwiseUnary 'up\x1b[2J'",
        "  unsupported [operation]: Its operation is Ceil.",
        "    operation Ceil; Float32[1, 3, 3, 2] -> Float32[1, 3, 3, 2]",
    ]
    assert problems(path, "--backend", "CpuRef") == []


def test_the_target_decides(save):
    path = save(network_of(layers.Activation(ActivationFunction.Gelu)))
    assert problems(path, "--backend", "CpuRef") == [("layer", "unsupported", "function")]
    assert problems(path, "--backend", "CpuRef", "--target", "23.11") == []
    assert json.loads(check(path, "--backend", "CpuRef", "--json").stdout)["oldest_release"] == "23.11"


@pytest.mark.parametrize(("backend", "target"), [("GpuAcc", "24.05"), ("CpuAcc", "20.08"), ("CpuRef", "24.11")])
def test_says_what_was_never_run(save, backend, target):
    assert "never run" in check(save(network_of(layers.Abs())), "--backend", backend, "--target", target).stdout


@pytest.mark.parametrize(
    ("kind", "rule"),
    [(layers.Activation(ActivationFunction.SoftReLu), "soft_relu"), (layers.Permute((0, 2, 1, 3)), "mappings")],
    ids=["of the loader", "of the backend"],
)
def test_reports_what_would_load_and_be_wrong(save, kind, rule):
    assert problems(save(network_of(kind)), "--backend", "CpuAcc") == [("layer", "fault", rule)]


def test_reports_a_concat_axis_that_contradicts_its_origins(save):
    tables = Tables(network_of(layers.Concat(3)))
    tables.layers["layer"]["descriptor"]["_axis"] = 1
    path = save(tables.to_bytes())
    assert ("layer", "fault", "concat_axis") in problems(path, "--backend", "CpuAcc")
    assert problems(path, "--backend", "CpuRef") == []


def test_reports_conventions_of_another_release(save):
    network = Network()
    x, weights = network.add_input("x", TensorInfo([1, 3, 3, 2])), network.add_constant(np.ones((1, 2, 2, 2)))
    filtered = network.add(layers.DepthwiseConvolution2d(), x, weights, name="filter").output
    shift = network.add_constant(np.ones((1, 1, 1, 2)), name="shift")
    network.add_output("y", network.add(layers.Addition(), filtered, shift).output)

    path = save(serialize(network, "20.08"))
    assert problems(path, "--backend", "CpuRef", "--target", "20.08") == []
    assert problems(path, "--backend", "CpuRef") == [("shift", "fault", "constant_in_old_layout")]
    found = problems(save(network), "--backend", "CpuRef", "--target", "20.08")
    assert found == [("filter", "fault", "new_depthwise_layout"), ("filter", "fault", "weights_as_inputs")]


def test_judges_a_source_model_as_convert_would_write_it(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        model (float[2, 4] x) => (float16[2, 4] y) {
            y = Cast <to = 10> (x)
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    assert problems(tmp_path / "model.onnx", "--backend", "GpuAcc") == []
    result = check(tmp_path / "model.onnx", "--backend", "CpuAcc")
    assert result.exit_code == 1
    assert "from Output 'y'" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_bad_usage_and_bad_files(save):
    path = save(bytes(serialize(network_of(layers.Abs())))[:100])
    assert check(path).exit_code == 2
    assert check(path, "--backend", "NpuAcc").exit_code == 2
    result = check(path, "--backend", "CpuRef")
    assert result.exit_code == 3
    assert str(path) in result.stderr
