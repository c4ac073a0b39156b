"""What is the same for every source format: shapes, cuts, blockers and targets."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

import armconv
from armconv.cli import main
from tests.support.comparing import assert_all_close
from tests.support.networks import kinds_in


def model(folder, graph, opset=20):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "acme" : 1]> g {graph}'),
        folder / "m.onnx",
    )
    return str(folder / "m.onnx")


def convert(*arguments):
    result = CliRunner().invoke(main, ["convert", *arguments, "--json"])
    return result.exit_code, json.loads(result.stdout)


def shapes(bindings):
    return {bound["name"]: bound["shape"] for bound in bindings}


@pytest.fixture
def dynamic(tmp_path):
    return model(tmp_path, "(float[batch, 3, width] x) => (float[batch, 3, width] y) { r = Relu(x) y = Tanh(r) }")


@pytest.mark.parametrize("spelling", ["x=2,3,5", "2,3,5", "2x3x5", "2X3X5", "[2, 3, 5]", "x = (2, 3, 5)", "2 3 5"])
def test_a_shape_as_people_type_it(dynamic, spelling):
    assert shapes(convert(dynamic, "--input-shape", spelling)[1]["outputs"]) == {"y": [2, 3, 5]}


def test_an_unknown_batch_becomes_1_and_other_sizes_are_asked_for(dynamic):
    status, refusal = convert(dynamic)
    assert status == 3
    assert "--input-shape x=1,3,N or --dim width=N" in refusal["error"]["blockers"][0]["reason"]
    _, report = convert(dynamic, "--dim", "width=7")
    assert shapes(report["inputs"]) == {"x": [1, 3, 7]}
    assert "batch size of 'x' was set to 1" in report["notes"][0]


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        (["--input-shape", "2,3"], "unlike [2, 3]"),
        (["--input-shape", "2,-1,5"], "a shape, as in"),
        (["--input-shape", "z=2,3,5"], "did you mean 'x'"),
        (["--dim", "widht=5"], "'width'"),
        (["--dim", "width=5", "--output-name", "R"], "no tensor named 'R'"),
        (["--target", "23.07"], "23.08"),
    ],
)
def test_bad_usage_says_what_would_do(dynamic, flags, hint):
    status, refusal = convert(dynamic, *flags)
    assert status == 2
    assert hint in refusal["error"]["message"]


def test_all_blockers_are_listed_with_a_cut_that_works(tmp_path):
    nodes = "a = Relu(x) [find] b = Unique(a) [magic] c = acme.Magic(b) y = Abs(c) z = Tanh(x)"
    source = model(tmp_path, f"(float[4] x) => (float[4] y, float[4] z) {{ {nodes} }}")
    status, refusal = convert(source)
    assert status == 3
    assert [(one["operator"], one["node"]) for one in refusal["error"]["blockers"]] == [
        ("Unique", "find"),
        ("acme.Magic", "magic"),
    ]
    assert not (tmp_path / "m.armnn").exists()
    _, report = convert(source, *refusal["error"]["way_out"].partition("pass: ")[2].split())
    assert shapes(report["outputs"]) == {"z": [4], "a": [4]}
    _, report = convert(source, "--input-name", "c", "--input-shape", "c=9", "--output-name", "y")
    assert shapes(report["inputs"]) == {"c": [9]}


def test_scalars_int64_and_unread_inputs_are_noted(tmp_path):
    _, report = convert(model(tmp_path, "(float[2] unused, int64 n) => (int64 twice) { twice = Add(n, n) }"))
    assert [(bound["name"], bound["binding_id"], bound["shape"], bound["type"]) for bound in report["inputs"]] == [
        ("n", 0, [1], "Signed32")
    ]
    for words in ("'n' is a scalar", "'n' is int64", "input 'unused'"):
        assert any(words in note for note in report["notes"])


@pytest.mark.parametrize(("target", "native"), [("23.08", False), ("23.11", True)])
def test_gelu_is_one_layer_where_the_release_has_it(tmp_path, target, native):
    source = model(tmp_path, "(float[4] x) => (float[4] y) { t = Tanh(x) y = Gelu(t) }")
    report = armconv.convert(source, target=target)
    assert (kinds_in(armconv.load(report.output)) == {"Activation": 2}) == native


@pytest.mark.parametrize("target", ["23.08", "24.05"])
def test_scatter_at_computed_indices_is_spelled_out_as_they_may_repeat(tmp_path, target):
    source = model(tmp_path, "(float[4] x, int64[2, 1] i, float[2] u) => (float[4] y) { y = ScatterND(x, i, u) }")
    written = armconv.load(armconv.convert(source, target=target).output)
    assert "ScatterNd" not in kinds_in(written)
    feeds = {"x": np.float32([1, 2, 3, 4]), "i": np.int32([[3], [0]]), "u": np.float32([7, 8])}
    assert armconv.run(written, feeds)["y"].tolist() == [8, 2, 3, 7]


@pytest.mark.parametrize("tail", ["Relu(c)", "PRelu(c, slope)"])
def test_a_file_with_the_old_depthwise_layout_is_right_on_new_releases(tmp_path, tail, cpuref, old_cpuref):
    weights = "<float[2, 1, 1, 2] w = {1, -2, 3, 4}, float[2, 1, 1] slope = {0.1, 0.2}>"
    source = model(
        tmp_path, f"(float[1, 2, 3, 4] x) => (float[1, 2, 3, 3] y) {weights} {{ c = Conv<group = 2>(x, w) y = {tail} }}"
    )
    report = armconv.convert(source, target="20.08", verify=True)
    feeds = {"x": np.linspace(-1, 1, 24).reshape(1, 2, 3, 4)}
    expected = old_cpuref.run(report.output, feeds)
    assert_all_close(armconv.run(armconv.load(source), feeds), expected)
    assert_all_close(cpuref.run(report.output, feeds), expected)


def test_a_float16_model_needs_no_cast_with_fp16(tmp_path, cpuacc):
    source = model(tmp_path, "(float16[1, 4] x) => (float16[1, 4] y) { y = Sigmoid(x) }")
    report, x = armconv.convert(source, fp16=True, backend="CpuAcc"), np.float16([[-2, 0, 1, 3]])
    assert_all_close(cpuacc.run(report.output, {"x": x}), {"y": 1 / (1 + np.exp(-x))}, 1e-3)
