"""--input-value and --rename."""

import numpy as np
import pytest
from onnx import TensorProto

import armconv
from armconv.base.errors import UsageError
from tests.cli.small_models import invoke, invoke_json
from tests.interface.models import node, run_source, weights, write
from tests.tensorflow.models import Graph
from tests.tflite.case import Draw, fed, ints
from tests.tflite.models import Model

X = weights(2, 6)


@pytest.fixture
def reshaping(tmp_path):
    nodes = [node("Reshape", ["x", "shape"], ["r"]), node("Mul", ["r", "gain"], ["y"]), node("Relu", ["x"], ["z"])]
    inputs = {"shape": (TensorProto.INT64, ["rank"]), "x": [2, 6], "gain": []}
    return write(tmp_path / "model.onnx", nodes, inputs, outputs=["y", "z"])


def test_a_shape_and_a_scale_fold(reshaping, quick_engine):
    report = invoke_json("convert", reshaping, "--input-value", "shape=3,-1", "--input-value", "gain=0.5", "--verify")
    assert [(each["name"], each["binding_id"]) for each in report["inputs"]] == [("x", 0)]
    expected = run_source(reshaping, x=X, shape=np.int64([3, -1]), gain=np.array(0.5, np.float32))
    np.testing.assert_array_equal(quick_engine.run(report["output"], {"x": X})["y"], expected)
    assert invoke_json("verify", reshaping, report["output"])["passed"]
    assert not invoke_json("verify", reshaping, report["output"], "--input-value", "gain=2", status=1)["passed"]


def test_an_operator_that_needs_a_constant(tmp_path):
    nodes = [node("NonZero", ["mask"], ["where"]), node("Gather", ["x", "where"], ["y"], axis=1)]
    source = write(tmp_path / "model.onnx", nodes, {"x": [2, 6], "mask": (TensorProto.BOOL, [6])})
    mask = np.array([1, 0, 0, 1, 1, 0], bool)
    report = armconv.convert(source, input_values={"mask": mask}, verify=True)
    np.testing.assert_array_equal(armconv.run(report.output, {"x": X})["y"], run_source(source, x=X, mask=mask))


def test_verify_asks_for_a_large_value(tmp_path):
    source = write(tmp_path / "model.onnx", [node("Add", ["x", "t"], ["y"])], {"x": [2000], "t": ["n"]})
    np.save(tmp_path / "t.npy", weights(2000))
    values = {"t": tmp_path / "t.npy"}
    file = armconv.convert(source, input_values=values).output
    with pytest.raises(UsageError, match="pass --input-value t=FILE again"):
        armconv.verify(source, file)
    assert armconv.verify(source, file, input_values=values).passed


def test_tflite(tmp_path):
    model = Model()
    model.expose(*model.add("TRANSPOSE", Draw().floats(2, 6), fed(ints(1, 0), name="order")))
    source = model.save(tmp_path / "model.tflite")
    report = armconv.convert(source, input_values={"order": [1, 0]})
    np.testing.assert_array_equal(*armconv.run(report.output, {report.inputs[0].name: X}).values(), X.T)
    assert armconv.verify(source, report.output).passed


def test_caffe(tmp_path):
    source = tmp_path / "net.prototxt"
    source.write_text(
        'layer { name: "in" type: "Input" top: "x" top: "k" input_param { shape { dim: 2 dim: 6 } } }\n'
        'layer { name: "y" type: "Eltwise" bottom: "x" bottom: "k" top: "y" eltwise_param { operation: PROD } }'
    )
    file = armconv.convert(source, input_values={"k": 3}).output
    np.testing.assert_array_equal(armconv.run(file, {"x": X})["y"], 3 * X)
    assert armconv.verify(source, file).passed


@pytest.mark.parametrize("training", [False, True])
def test_tensorflow_takes_the_branch_of_a_fixed_predicate(tmp_path, training):
    graph = Graph()
    graph.add("Switch", "switch", graph.placeholder("x", X.shape), graph.placeholder("training", (), bool))
    graph.add("Merge", "y", graph.add("Neg", "no", "switch"), graph.add("Abs", "yes", "switch:1"))
    report = invoke_json("convert", graph.write(tmp_path), "--input-value", f"training:0={training}")
    np.testing.assert_array_equal(armconv.run(report["output"], {"x": X})["y"], abs(X) if training else -X)


def test_names_swap(reshaping, quick_engine):
    rename = {"y": "z", "z": "y", "x": "gain", "gain": "x"}
    file = armconv.convert(reshaping, input_values={"shape": [12]}, rename=rename, verify=True).output
    outputs = quick_engine.run(file, {"gain": X, "x": [2]})
    np.testing.assert_array_equal(outputs["z"], 2 * X.ravel())
    np.testing.assert_array_equal(outputs["y"], X.clip(0))
    assert armconv.verify(reshaping, file).passed
    assert armconv.verify(reshaping, file, rename=rename).passed


def test_a_binding_may_take_an_inner_tensors_name(reshaping):
    file = armconv.convert(reshaping, input_values={"shape": [12]}, rename={"x": "r"}).output
    assert armconv.verify(reshaping, file).passed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rename", "y=z"], "2 inputs or outputs the name 'z'"),
        (["--rename", "r=z"], "no input or output named 'r'"),
        (["--rename", "y="], "OLD=NEW"),
        (["--input-value", "gian=2"], "no input named 'gian'"),
        (["--input-value", "x=1,2,3"], "has the shape [2, 6], but its value has [3]"),
        (["--input-value", "gain=1e60"], "does not fit float32"),
        (["--input-value", "gain=nowhere.npy"], "cannot read nowhere.npy"),
        (["--input-value", "gain=two"], "takes numbers, or"),
    ],
)
def test_bad_usage(reshaping, flags, message):
    result = invoke("convert", reshaping, "--input-value", "shape=12", *flags)
    assert result.exit_code == 2
    assert message in result.output
