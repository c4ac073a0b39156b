"""The flags that notes and usage errors suggest do what they promise, and no place that suggests one is untested."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import armconv
from tests.advice.chains import write_chain
from tests.advice.models import written
from tests.advice.pasting import bindings, follow, refused
from tests.caffe.models import random
from tests.cli.small_models import invoke, invoke_json
from tests.support.records import remove_record
from tests.tensorflow.models import Graph
from tests.tflite import models as tflite
from tests.tflite.graph_cases import accumulator

ROOT = Path(__file__).resolve().parents[2]
SUGGESTS = re.compile(
    r"(?i)\b(pass|try|use|add|leave out|lower|its|with|without)( fewer| those with)? --[a-z]"
    r"|--[a-z-]+ (chooses|makes)|armconv \w+ --|\bpass:? $"
)
# The files whose advice the tests of this folder follow.
FOLLOWED = {
    "armconv/api/quantization.py",
    "armconv/api/requests/quantize.py",
    "armconv/compiler/admission.py",
    "armconv/compiler/composites/ordering.py",
    "armconv/compiler/legalize/final_check.py",
    "armconv/compiler/legalize/integers.py",
    "armconv/compiler/integers/overflow.py",
    "armconv/compiler/integers/wide_sums.py",
    "armconv/cli/check.py",
    "armconv/api/checking.py",
    "armconv/frontend/interface/frames.py",
    "armconv/frontend/interface/matching.py",
    "armconv/base/options/groups.py",
    "armconv/api/sources/advice/cuts.py",
    "armconv/api/sources/advice/fixed_inputs.py",
    "armconv/api/sources/advice/whole.py",
    "armconv/api/sources/implied_options.py",
    "armconv/frontend/samples/pictures.py",
    "armconv/accuracy/verification/readback.py",
    "parsers/formats.py",
    "parsers/padded_lengths.py",
    "parsers/padded_outputs.py",
    "parsers/shapes.py",
    "parsers/source.py",
    "parsers/tensorflow/arrays.py",
    "parsers/tensorflow/model.py",
    "parsers/tflite/model.py",
    "parsers/tflite/state.py",
    # By the tests in tests/sources, which need the frameworks.
    "armconv/frontend/exporting/tensorflow.py",
    "armconv/frontend/exporting/transformers.py",
}
# Advice on devices, processes, samples and accuracy, and help texts: none of it is a way to convert a refused model.
OTHER_SUBJECTS = ("api/devices", "api/running", "api/verification", "api/batching/", "cli/", "armnn/device/")
OTHER_SUBJECTS += (
    "api/device_calibration",
    "api/load_tuning",
    "api/report/record",
    "api/requests/convert",
    "api/requests/tune",
    "api/requests/verify",
    "api/starters",
    "accuracy/tasks/",
    "compiler/quantizer/",
    "compiler/float16/",
    "compiler/precision/",
)
OTHER_SUBJECTS += ("accuracy/verification/references", "accuracy/verification/verdict", "frontend/exporting/processors")


def suggests_flags(path):
    source = path.read_text(encoding="utf-8")
    nodes = list(ast.walk(ast.parse(source))) if "--" in source else []
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return any(isinstance(text, str) and SUGGESTS.search(text) for text in texts)


def test_every_file_that_suggests_flags_is_followed():
    paths = [path for package in ("armconv", "parsers", "serializer") for path in (ROOT / package).rglob("*.py")]
    found = {path.relative_to(ROOT).as_posix() for path in paths if suggests_flags(path)}
    assert {name for name in found - FOLLOWED if not name.removeprefix("armconv/").startswith(OTHER_SUBJECTS)} == set()


def flag_in(text, flag):
    """The flag, after checking that the text suggests it."""
    assert flag in str(text)
    return flag


def test_an_input_without_a_shape(tmp_path):
    graph = Graph()
    graph.add("Relu", "y", graph.add("Placeholder", "x", dtype=np.float32))
    source = graph.write(tmp_path)
    (typed,) = re.findall(r"pass (--input-shape \S+),\.\.\.", refused(source)["text"])
    assert invoke_json("convert", source, *typed.replace("N", "3").split())["inputs"][0]["shape"] == [3, 3]


def test_a_file_of_values_without_a_shape(tmp_path):
    source = written(tmp_path, "(float[1] a, float[1, n] b) => (float[1, n] y) { y = Add(a, b) }")
    (tmp_path / "b.txt").write_text("1 2 3")
    _, (report,) = follow(source, "--input-value", f"b={tmp_path}/b.txt", status=2, size=3)
    assert report["outputs"][0]["shape"] == [1, 3]


def test_a_model_too_large_to_check(tmp_path):
    follow(written(tmp_path, "(float[1, 400000000] x) => (float[1, 400000000] y) { y = Relu(x) }"))


def test_a_format_that_does_not_show(tmp_path):
    source = tmp_path / "net"
    source.write_text(" " * 100_000 + write_chain("caffe", tmp_path, "relu").read_text())
    invoke_json("convert", source, flag_in(refused(source)["message"], "--format"), "caffe")


def test_a_list_as_an_output(tmp_path):
    graph = Graph()
    items = graph.add("Relu", "items", graph.placeholder("x", (2, 3)))
    graph.add("TensorListFromTensor", "list", items, graph.constant("shape", [3]), element_dtype=np.float32)
    _, (report,) = follow(graph.write(tmp_path))
    assert bindings(report)[1] == ["items"]


def test_a_placeholder_with_a_default(tmp_path):
    graph = Graph()
    graph.add("PlaceholderWithDefault", "gain", graph.constant("one", [1.0]), dtype=np.float32, shape=(1,))
    graph.add("Mul", "y", graph.placeholder("x", (3,)), "gain")
    source = graph.write(tmp_path)
    flag = flag_in(invoke_json("convert", source)["notes"], "--input-name")
    assert sorted(bindings(invoke_json("convert", source, flag, "gain"))[0]) == ["gain", "x"]


@pytest.mark.parametrize("initial", [False, True])
def test_state(initial, tmp_path):
    source = accumulator(initial=initial).save(tmp_path / "m.tflite")
    flag = flag_in(invoke("convert", source).output, "--expose-state")
    assert "total" in bindings(invoke_json("convert", source, flag))[0]


def test_another_signature(tmp_path):
    model = tflite.Model()
    for key, graph in (("first", model), ("second", model.subgraph())):
        x = graph.tensor(tflite.Value(random((3,)), fed=True, name=f"{key}_x"))
        (y,) = graph.add("RELU", x, out=tflite.Result(name=f"{key}_y"))
        graph.expose(y)
        model.sign(key, graph, {"x": x}, {"y": y})
    source = model.save(tmp_path / "m.tflite")
    ((flag, key),) = re.findall(r"(--signature) chooses another: '(\w+)'", invoke("convert", source).stdout)
    report = invoke_json("convert", source, flag, key)
    assert bindings(report) == [["second_x"], ["second_y"]]
    invoke_json("verify", source, report["output"])
    remove_record(report["output"])
    flag_in(invoke("verify", source, report["output"]).stderr, flag)
    invoke_json("verify", source, report["output"], flag, key)


@pytest.mark.parametrize(
    "graph",
    [
        "(float16[1, 4] x) => (float16[1, 4] y) { y = Sigmoid(x) }",
        "(float[6] x) => (float[n] y) { zero = Constant<value_float = 0.0>() m = Greater(x, zero) y = Compress(x, m) }",
        "(float[3, 1, 2] x, float[1, 1, 2] h) => (float[3, 1, 1, 2] y) "
        f"<float[1, 8, 2] w = {{{', '.join(['0.5'] * 16)}}}> {{ y = LSTM<hidden_size = 2>(x, w, w) }}",
    ],
    ids=["float16", "mask", "LSTM"],
)
def test_fp16_where_a_note_names_it(graph, tmp_path):
    arguments = ["convert", written(tmp_path, graph), "--max-detections", "4", "--no-optimize"]
    followed = invoke_json(*arguments, flag_in(invoke_json(*arguments)["notes"], "--fp16"))
    assert not [note for note in followed["notes"] if "use --fp16" in note]


@pytest.mark.parametrize(
    "graph",
    [
        "(int64[4] x) => (int64[4] y) { y = Mul(x, x) }",
        "(int32[40000] x) => (int32[1] y) { y = ReduceSum(x) }",
    ],
    ids=["int64 product", "long int32 sum"],
)
def test_integers_that_may_overflow(graph, tmp_path):
    source = written(tmp_path, graph)
    invoke_json("convert", source, flag_in(refused(source)["text"], "--input-range"), "x=0,255")


def test_an_integer_exponent_that_may_be_negative(tmp_path):
    graph = Graph()
    graph.add("Pow", "y", graph.constant("base", 3), graph.placeholder("x", (4,), np.int32), T=np.int32)
    source = graph.write(tmp_path)
    invoke_json("convert", source, flag_in(refused(source)["text"], "--input-range"), "x=0,9")


def test_preprocessing(tmp_path):
    source = write_chain("onnx", tmp_path, "conv")
    flag = flag_in(refused(source, "--mean", "127", status=2)["message"], "--embed-preprocessing")
    scaled = refused(source, flag, "--mean", "0.5", "--std", "0.25", status=2)["message"].partition(": ")[2]
    output = invoke_json("convert", source, flag, *scaled.split())["output"]
    follow(output, "-o", tmp_path / "again.armnn", flag, status=2)


def test_a_picture_of_unclear_layout(tmp_path):
    source = written(tmp_path, "(float[1, 3, 3, 3] x) => (float[1, 3, 3, 3] y) { y = Relu(x) }")
    flag = flag_in(refused(source, "--embed-preprocessing", status=2)["message"], "above 3 with --input-shape")
    invoke_json("convert", source, "--embed-preprocessing", flag.split()[-1], "1,3,4,4")


def test_a_fixed_value_that_the_file_does_not_record(tmp_path):
    source = written(tmp_path, "(float[2000] a, float[2000] b) => (float[2000] y) { y = Add(a, b) }")
    np.save(tmp_path / "b.npy", random((2000,)))
    output = invoke_json("convert", source, "--input-value", f"b={tmp_path}/b.npy")["output"]
    (typed,) = re.findall("pass (.*) again", refused(source, output, status=2, command="verify")["message"])
    invoke_json("verify", source, output, *typed.replace("FILE", f"{tmp_path}/b.npy").split())


def test_quantizing_without_ranges(tmp_path):
    arguments = [write_chain("onnx", tmp_path, "conv"), "-o", tmp_path / "q.armnn"]
    message = refused(*arguments, status=2, command="quantize")["message"]
    np.save(tmp_path / "x.npy", random((1, 3, 8, 6)))
    (tmp_path / "ranges.json").write_text('{"x": [-1, 1], "t1": [-3, 3]}')
    invoke_json("quantize", *arguments, flag_in(message, "--calibration"), tmp_path / "x.npy")
    invoke_json("quantize", *arguments, flag_in(message, "--ranges"), tmp_path / "ranges.json")
    invoke_json("quantize", *arguments, flag_in(message, "--fixed-ranges"))


def test_the_command_that_check_prints(tmp_path):
    source = written(tmp_path, "(float[4] x) => (float[4] y) { t = Tanh(x) y = Gelu(t) }")
    flags = [armconv.convert(source, target="23.11").output, "--backend", "CpuAcc", "--target", "23.08"]
    (typed,) = re.findall("armconv (convert .*) rewrites", invoke("check", *flags).stdout)
    invoke_json(*typed.split(), flags[0], "-o", tmp_path / "mended.armnn")
    invoke_json("check", tmp_path / "mended.armnn", *flags[1:])
