import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper, save

import armconv
from armconv.armnn.device.runner import ArmnnError
from armconv.cli.armnn_converter import main
from benchmarks.public_models import chosen_models
from benchmarks.tflite_converter import convert_with_arm_nn
from tests.caffe import models as caffe
from tests.support.comparing import assert_all_close
from tests.support.public_models import public_file
from tests.tensorflow.models import Graph

# Up to this size, a model goes through the whole command. Of a larger one, only the parser's bindings are compared.
QUICK_BYTES = 100_000


def bindings(network):
    return [{layer.name: layer.binding_id for layer in side} for side in (network.inputs, network.outputs)]


def invoke(model, flags):
    """MODEL and OUT in the flags stand for the files."""
    output = model.with_name("out.armnn")
    words = [word.replace("MODEL", str(model)).replace("OUT", str(output)) for word in flags.split()]
    return CliRunner().invoke(main, words), output


def converted(model, flags):
    result, output = invoke(model, flags)
    assert result.exit_code == 0, result.output
    return armconv.load(output)


@pytest.fixture
def frozen(tmp_path):
    graph = Graph()
    graph.placeholder("a", (-1, -1))
    graph.placeholder("b", (-1, -1))
    graph.add("Sub", "x", "b", "a")
    graph.add("Neg", "y", "x")
    graph.add("Abs", "y.1", "y")
    return graph.write(tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        "-f tensorflow-binary -m MODEL -i a b -s 2,3 1,3 -o y x -p OUT",
        "-f tensorflow-binary -m MODEL -i a -s 2,3 -i b -s 1,3 -o y.x -p OUT",
        "-p OUT -o y -o x -i a.b -s 2,3.1,3 -m MODEL -f bin_tensorflow",
        "-ftensorflow-binary -mMODEL -ia b -s2,3 1,3 -oy x -pOUT",
        "--model-format=tensorflow-binary --model-path MODEL --input-name=a b --input-tensor-shape 2,3 1,3 "
        "--output-name y x --output-path=OUT",
        "--model-f tensorflow-binary --model-p MODEL --input-n a b --input-t 2,3 1,3 --output-n y x --output-p OUT",
    ],
)
def test_spellings_give_tensorflow_ids_in_parse_order(frozen, flags, cpuref):
    assert bindings(converted(frozen, flags)) == [{"b": 0, "a": 1}, {"x": 0, "y": 1}]
    a, b = caffe.random((2, 3)), caffe.random((1, 3))
    assert_all_close(cpuref.run(frozen.with_name("out.armnn"), {"a": a, "b": b}), {"x": b - a, "y": a - b})


def test_name_with_a_dot_stays_whole(frozen):
    network = converted(frozen, "-f tensorflow-binary -m MODEL -i a b -s 1,3 1,3 -o y.1 -p OUT")
    assert bindings(network)[1] == {"y.1": 0}


def test_caffe_inputs_have_their_layers_names(tmp_path):
    net = caffe.input_layer("data", (1, 3), "feed") + caffe.layer("TanH", "", ["data"], ["z"], "first")
    net += caffe.layer("ReLU", "", ["z"], ["a"], "second")
    model = tmp_path / "net.caffemodel"
    model.write_bytes(caffe.merged(net, {}).SerializeToString())
    caffe.write(tmp_path, "not what the old tool read")
    network = converted(model, "-f caffe-binary -m MODEL -i feed -s 4,3 -o z a -p OUT")
    assert bindings(network) == [{"feed": 0}, {"z": 0, "a": 1}]
    assert network.inputs[0].bound_info.shape == (4, 3)
    result, _ = invoke(model, "-f caffe-binary -m MODEL -i other -s 4,3 -o a -p OUT")
    assert (result.exit_code, "its shape is ignored" in result.stderr) == (0, True)


def test_onnx_ids_count_listed_initializers_and_placeholders_are_ignored(tmp_path):
    weights, source, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in ("w", "in.1", "y")
    )
    stored = numpy_helper.from_array(caffe.random((3,)), "w")
    graph = helper.make_graph(
        [helper.make_node("Add", ["in.1", "w"], ["y"])], "g", [weights, source], [result], [stored]
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "model.onnx")
    network = converted(tmp_path / "model.onnx", "-f onnx-binary -m MODEL -i dummy.1 -s none -o dummy -p OUT")
    assert bindings(network) == [{"in.1": 1}, {"y": 0}]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("", "Missing option"),
        ("-f tensorflow-binary -m MODEL -i a -o y", "--output-path"),
        ("-f tensorflow -m MODEL -i a -o y -p OUT", "binary or text"),
        ("-f torch-binary -m MODEL -i a -o y -p OUT", "must name one of"),
        ("-f tensorflow-binary -m MODEL -i a b -s 1,3 -o y -p OUT", "one shape for each"),
        ("-f tensorflow-binary -m MODEL -i a b -s 1,3 1,n -o y -p OUT", "takes a shape"),
        ("-f tensorflow-binary -m MODEL -i a b -s 1,3 1,3 -o z -p OUT", "no tensor named 'z'"),
        ("-f tensorflow-binary -m MODEL -i a b -s 1,3 1,4 -o y -p OUT", "Sub 'x'"),
        ("-f tensorflow-binary -m MODEL.gone -i a -o y -p OUT", "cannot read"),
        ("-f tflite-binary -m MODEL -i a -o y -p OUT", "graph.pb"),
    ],
)
def test_every_failure_has_status_1(frozen, flags, reason):
    result, output = invoke(frozen, flags)
    assert (result.exit_code, output.exists()) == (1, False)
    assert reason in result.stderr


def test_help(frozen):
    result, _ = invoke(frozen, "--help")
    assert (result.exit_code, "--input-tensor-shape" in result.output) == (0, True)


@pytest.mark.parametrize("name", [model.name for model in chosen_models(["tflite"])])
def test_tflite_names_and_ids_are_those_of_arm_nn(tmp_path, cpuref, name):
    source = public_file(name)
    try:
        convert_with_arm_nn(source, tmp_path / "theirs.armnn")
    except ArmnnError:
        pytest.skip("Arm NN's own converter does not take this model")
    if source.stat().st_size <= QUICK_BYTES:
        (tmp_path / source.name).symlink_to(source)
        ours = converted(tmp_path / source.name, "-f tflite-binary -m MODEL -i x -o y -p OUT")
    else:
        ours = armconv.load(source, legacy_bindings=True)
    assert bindings(ours) == bindings(armconv.load(tmp_path / "theirs.armnn"))
