"""A refusal lists all that is in the way, and the flags of each way out that it offers convert the model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv.base.targets import RELEASES
from tests.advice.chains import FORMATS, NCHW, NHWC, SHAPES, write_chain
from tests.advice.models import written
from tests.advice.pasting import bindings, follow, nodes_of, refused, ways_in
from tests.caffe.models import random
from tests.cli.small_models import invoke, invoke_json
from tests.onnx.models import make_model, node
from tests.tensorflow.models import Graph
from tests.tflite import models as tflite

every_format = pytest.mark.parametrize("source_format", FORMATS)


def spelled(shape):
    return ",".join(map(str, shape))


@every_format
def test_a_blocker_behind_another_is_listed(source_format, tmp_path):
    error, (report,) = follow(write_chain(source_format, tmp_path, "conv unknown relu refused relu refused"))
    assert nodes_of(error) == ["t2", "t4", "t6"]
    assert bindings(report) == [["x"], ["t1"]]


def test_what_only_a_guessed_shape_breaks_is_no_blocker(tmp_path):
    body = "a = Relu(x) b = acme.Magic(a) shape = Constant<value_ints = [7, 11]>() y = Reshape(b, shape)"
    error, _ = follow(written(tmp_path, f"(float[4] x) => (float[7, 11] y) {{ {body} }}"))
    assert nodes_of(error) == ["b"]
    assert "1 later operator could be checked only in part" in error["way_out"]


def onnx_function_model(folder):
    function = '<domain: "acme", opset_import: ["acme": 1]> Both (a) => (c) { b = acme.First(a) c = acme.Second(b) }'
    return written(folder, f"(float[4] x) => (float[4] y) {{ r = Relu(x) y = acme.Both(r) }} {function}")


def tflite_loop_model(folder):
    model = tflite.Model()
    condition, body = model.subgraph(), model.subgraph()
    count, state = (tflite.Value(value, fed=True) for value in (np.int32(0), random((4,))))
    condition.expose(*condition.add("LESS", count, np.int32(2), out=tflite.Result(bool)))
    condition.tensor(state)
    body.expose(*body.add("ADD", count, np.int32(1), out=tflite.Result(np.int32)))
    body.expose(*body.add("Second", *body.add("First", state)))
    results = [tflite.Result(np.int32), tflite.Result()]
    graphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    model.expose(model.add("WHILE", np.int32(0), *model.add("RELU", state), out=results, **graphs)[1])
    return model.save(folder / "m.tflite")


def tensorflow_function_model(folder):
    graph = Graph()
    graph.add("PartitionedCall", "y", graph.add("Relu", "r", graph.placeholder("x", (4,))), f={"function": "both"})
    graph.add_text("""library { function {
        signature { name: "both" input_arg { name: "a" } output_arg { name: "c" } }
        node_def { name: "b" op: "First" input: "a" }
        node_def { name: "d" op: "Second" input: "b:output:0" }
        ret { key: "c" value: "d:output:0" } } }""")
    return graph.write(folder)


@pytest.mark.parametrize("write", [onnx_function_model, tflite_loop_model, tensorflow_function_model])
def test_every_blocker_inside_a_loop_or_function_is_listed(write, tmp_path):
    error, _ = follow(write(tmp_path))
    first, second = (blocker["reason"] for blocker in error["blockers"])
    assert ("First" in first, "Second" in second, error["message"]) == (True, True, "1 operator cannot be converted:")


def test_a_blocker_behind_an_unknown_size_is_listed(tmp_path):
    source = written(tmp_path, '(float[1, n] x) => (float[1, n] y) { a = Relu(x) y = Gelu<approximate = "so">(a) }')
    assert nodes_of(refused(source)) == ["x", "y"]


@pytest.mark.parametrize("steps", ["conv sin conv unknown", "conv unknown conv sin relu"])
def test_what_the_target_refuses_is_listed_with_what_the_parser_does(steps, tmp_path):
    error, _ = follow(write_chain("tflite", tmp_path, steps), "--target", "20.08")
    assert sorted(nodes_of(error)) == ["t2", "t4"]


@every_format
@pytest.mark.parametrize(
    ("steps", "parts"),
    [
        ("conv conv unknown conv", [("x", "t2")]),
        ("unknown conv relu", [("t1", "t3")]),
        ("relu unknown conv", [("t2", "t3")]),
        ("conv unknown conv conv", [("x", "t1"), ("t2", "t4")]),
        ("conv unknown conv conv unknown conv", [("x", "t1"), ("t2", "t4")]),
    ],
)
def test_the_part_with_the_work_is_offered(source_format, steps, parts, tmp_path):
    _, reports = follow(write_chain(source_format, tmp_path, steps))
    assert list(map(bindings, reports)) == [[[start], [end]] for start, end in parts]


@given(
    st.sampled_from(FORMATS[:3]),
    st.lists(st.sampled_from(["conv", "relu", "sin", "unknown", "refused"]), max_size=6),
    st.sampled_from(["20.08", "23.08"]),
)
def test_every_way_out_of_any_chain_converts(tmp_path_factory, source_format, steps, target):
    steps = ["conv", *steps, "unknown"]
    source = write_chain(source_format, tmp_path_factory.mktemp("chain"), " ".join(steps))
    error, _ = follow(source, "--target", target)
    blocking = {f"t{number}" for number, step in enumerate(steps, 1) if step in ("unknown", "refused")}
    sines = {f"t{number}" for number, step in enumerate(steps, 1) if step == "sin" and target == "20.08"}
    assert blocking <= set(nodes_of(error)) <= blocking | sines


def test_a_vocoder_behind_a_length_that_depends_on_the_data(tmp_path):
    nodes = [
        node("MatMul", "text embedding", "encoded"),
        node("Upsampler", "encoded", "frames", domain="acme"),
        node("Tanh", "frames", "latent"),
        node("Conv", "latent first", "hidden", pads=[1, 1]),
        node("Conv", "hidden last", "audio"),
    ]
    constants = {"embedding": random((5, 2)), "first": random((16, 12, 3)), "last": random((1, 16, 1))}
    error, (encoder, vocoder) = follow(written(tmp_path, make_model(nodes, {"text": random((1, 5))}, constants)))
    assert bindings(encoder) == [["text"], ["encoded"]]
    assert bindings(vocoder) == [["latent"], ["audio"]]
    assert vocoder["inputs"][0]["shape"][:2] == [1, 12]
    assert "'latent' is a guess" in error["way_out"]


def test_a_cut_is_the_latest_with_few_outputs(tmp_path):
    classes = [f"class{number}" for number in range(20)]
    nodes = [
        node("MatMul", "x w", "boxes"),
        node("MatMul", "x w", "logits"),
        node("Sigmoid", "logits", "scores"),
        node("Split", "scores", classes, axis=1, num_outputs=20),
        *(node("Magic", ["boxes", name], f"kept_{name}", domain="acme") for name in classes),
        node("Concat", [f"kept_{name}" for name in classes], axis=0),
    ]
    _, (report,) = follow(written(tmp_path, make_model(nodes, {"x": random((1, 4))}, {"w": random((4, 20))})))
    assert bindings(report)[1] == ["boxes", "scores"]


def test_a_cut_keeps_what_the_rest_reads_from_the_trunk(tmp_path):
    nodes = [node("Tanh", "x", "skip"), *(node("MatMul", "skip w", name) for name in "ab")]
    nodes.append(node("Magic", "a b skip", domain="acme"))
    _, (report,) = follow(written(tmp_path, make_model(nodes, {"x": random((1, 4))}, {"w": random((4, 4))})))
    assert bindings(report)[1] == ["skip", "a", "b"]


@pytest.mark.parametrize(
    "middle",
    [
        "b = SequenceConstruct(a, a)",
        "shape = Constant<value_ints = [1, 1, 1, 1, 2, 2]>() b = Reshape(a, shape)",
        "b = NonZero(a)",
    ],
    ids=["sequence", "six axes", "padded"],
)
def test_a_cut_avoids_what_cannot_be_bound(middle, tmp_path):
    _, (report,) = follow(
        written(tmp_path, f"(float[4] x) => (float[4] y) {{ a = Relu(x) {middle} y = acme.Magic(b) }}")
    )
    assert bindings(report)[1] == ["a"]


def test_an_output_that_cannot_be_bound_has_a_way_out(tmp_path):
    source = written(tmp_path, "(float[4] x) => (seq(float[4]) y) { a = Relu(x) y = SequenceConstruct(a, a) }")
    error, (report,) = follow(source)
    assert (nodes_of(error), bindings(report)[1]) == (["y"], ["a"])


def test_names_are_quoted_for_the_shell(tmp_path):
    nodes = [node("Relu", "x", ["a $b; c"]), node("Magic", ["a $b; c"], domain="acme")]
    _, (report,) = follow(written(tmp_path, make_model(nodes, {"x": random((4,))})))
    assert bindings(report)[1] == ["a $b; c"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--output-name", "t4"],
        ["--input-shape", "1,3,4,4"],
        ["--input-name", "t1"],
        ["--rename", "t5=scores"],
        ["--embed-preprocessing"],
        ["--fp16", "--backend", "GpuAcc"],
    ],
    ids=" ".join,
)
def test_a_cut_goes_with_the_flags_that_were_given(flags, tmp_path):
    follow(write_chain("onnx", tmp_path, "conv relu unknown conv conv"), *flags)


def test_a_cut_may_drop_the_input_that_a_dim_is_for(tmp_path):
    body = "a = Relu(x) y = acme.Magic(a, other)"
    follow(written(tmp_path, f"(float[4] x, float[1, n] other) => (float[4] y) {{ {body} }}"), "--dim", "n=3")


def onnx_text_model(folder):
    body = "ids = acme.Tokenize(text) y = MatMul(ids, w)"
    return written(folder, f"(string[1] text) => (float[1, 1] y) <float[2, 1] w = {{1, 2}}> {{ {body} }}")


def tflite_text_model(folder):
    model = tflite.Model()
    text = model.tensor(tflite.Result("STRING", shape=(1,), name="text"))
    model.table.inputs.append(text)
    (ids,) = model.add("Tokenize", text, out=tflite.Result(shape=(1, 4), name="ids"))
    model.expose(*model.add("RELU", ids, out=tflite.Result(shape=(1, 4), name="y")))
    return model.save(folder / "m.tflite")


def tensorflow_text_model(folder):
    graph = Graph()
    graph.add("Tokenize", "ids", graph.placeholder("text", (1,), "DT_STRING"))
    graph.add("MatMul", "y", "ids", graph.constant("w", random((4, 2))))
    return graph.write(folder)


@pytest.mark.parametrize("write", [onnx_text_model, tflite_text_model, tensorflow_text_model])
def test_a_string_input_is_named_and_cut_off(write, tmp_path):
    error, (report,) = follow(write(tmp_path))
    assert [(each["operator"].split(".")[-1], each["node"]) for each in error["blockers"]] == [
        ("Input", "text"),
        ("Tokenize", "ids"),
    ]
    assert bindings(report) == [["ids"], ["y"]]


@every_format
@pytest.mark.parametrize("name", ["", "x="])
def test_a_shape_in_the_other_layout_is_corrected_and_nothing_is_cut(source_format, name, tmp_path):
    right, wrong = ((1, 3, 10, 12), (1, 10, 12, 3))[:: 1 if SHAPES[source_format] == NCHW else -1]
    source = write_chain(source_format, tmp_path, "relu conv relu")
    _, (report,) = follow(source, "--input-shape", name + spelled(wrong))
    assert (tuple(report["inputs"][0]["shape"]), bindings(report)[1]) == (right, ["t3"])


def test_a_shape_in_the_other_layout_gets_a_note_if_it_converts(tmp_path):
    source = write_chain("tensorflow", tmp_path, "relu")
    ((_, flags),) = ways_in(invoke("convert", source, "--input-shape", spelled(NCHW)).stdout)
    report = invoke_json("convert", source, *flags)
    assert (tuple(report["inputs"][0]["shape"]), report["notes"]) == (NHWC, [])


def test_a_shape_that_is_wrong_in_any_layout_gets_the_models_own(tmp_path):
    _, (report,) = follow(write_chain("onnx", tmp_path, "conv"), "--input-shape", "1,5,5,5")
    assert tuple(report["inputs"][0]["shape"]) == NCHW


def test_a_shape_is_corrected_together_with_a_cut(tmp_path):
    _, (report,) = follow(write_chain("onnx", tmp_path, "relu conv unknown"), "--input-shape", spelled(NHWC))
    assert bindings(report) == [["x"], ["t2"]]


def test_both_ways_to_give_an_unknown_size(tmp_path):
    _, reports = follow(written(tmp_path, "(float[b, 3, n] x) => (float[b, 3, n] y) { y = Relu(x) }"))
    assert [report["inputs"][0]["shape"] for report in reports] == [[1, 3, 8]] * 2


@pytest.fixture
def two_inputs(tmp_path):
    return written(tmp_path, "(float[1, n] a, float[1, n] b) => (float[1, n] y) { r = Relu(a) y = Add(r, b) }")


def test_a_shape_without_a_name(two_inputs):
    error, _ = follow(two_inputs, "--input-shape", "1,4", status=2)
    assert "since the inputs are 'a', 'b'." in error["message"]
    fixed = ["--input-value", "a=1,2", "--input-value", "b=3,4"]
    assert "has no input to apply to" in refused(two_inputs, *fixed, "--input-shape", "1,2", status=2)["message"]


def test_a_fixed_value_that_needs_a_shape(tmp_path):
    source = written(tmp_path, "(float[1] a, float[1, n, m] b) => (float[1, n, m] y) { y = Add(a, b) }")
    follow(source, "--input-value", "b=2", status=2)


def assert_is_the_oldest(report, source, *flags):
    earlier = RELEASES[RELEASES.index(report["target"]) - 1]
    assert invoke("convert", source, *flags, "--target", earlier).exit_code != 0


@pytest.mark.parametrize("source_format", FORMATS[:3])
def test_the_release_that_is_named_is_the_oldest_that_converts(source_format, tmp_path):
    source = write_chain(source_format, tmp_path, "conv sin")
    error, (whole, part) = follow(source, "--target", "20.08")
    assert [release for release in RELEASES if release in error["text"]] == ["20.08", "21.08"]
    assert_is_the_oldest(whole, source)
    assert (part["target"], bindings(part)[1]) == ("20.08", ["t1"])


def test_the_release_suits_all_of_the_model(tmp_path):
    source = written(tmp_path, "(float[4] x) => (float[4] y, bool[4] z) { y = Sin(x) z = IsNaN(x) }")
    error, (whole, *_) = follow(source, "--target", "20.08")
    assert [release for release in RELEASES if release in error["text"]] == ["20.08", whole["target"]]
    assert_is_the_oldest(whole, source)


@pytest.mark.parametrize(("steps", "release"), [("conv", "21.05"), ("conv sin", "21.08")])
def test_the_release_for_fp16(steps, release, tmp_path):
    _, (report,) = follow(write_chain("onnx", tmp_path, steps), "--fp16", "--target", "20.08", status=2)
    assert report["target"] == release


def test_a_file_gets_a_release_but_no_cut(tmp_path):
    converted = armconv.convert(write_chain("onnx", tmp_path, "conv sin")).output
    _, (report,) = follow(converted, "-o", tmp_path / "old.armnn", "--target", "20.08")
    assert report["target"] == "21.08"


@pytest.mark.parametrize("command", ["inspect", "quantize"])
def test_other_commands_give_ways_out_too(command, tmp_path):
    flags = ["-o", tmp_path / "q.armnn", "--fixed-ranges"] if command == "quantize" else []
    _, reports = follow(write_chain("onnx", tmp_path, "conv sin"), *flags, "--target", "20.08", command=command)
    assert [report["target"] for report in reports] == ["21.08", "20.08"]


@pytest.fixture
def detector(tmp_path):
    nodes = [
        node("MatMul", "x for_boxes", "boxes"),
        node("MatMul", "for_scores x", "scores"),
        node("NonMaxSuppression", "boxes scores most overlap", "kept"),
    ]
    constants = {"for_boxes": random((6, 4)), "for_scores": random((1, 6)), "most": [5], "overlap": np.float32([0.5])}
    return written(tmp_path, make_model(nodes, {"x": random((1, 6, 6))}, constants))


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--backend GpuAcc",
        "--target 20.08",
        "--backend CpuAcc --target 20.08",
        "--max-detections 3 --backend CpuAcc",
    ],
)
def test_a_detector_is_offered_whole_and_cut(detector, flags):
    _, (whole, *_, part) = follow(detector, *flags.split())
    assert bindings(whole)[1] == ["kept", "num_detections"]
    assert whole["backend"] is None
    assert bindings(part)[1] == ["boxes", "scores"]


def test_rows_are_not_offered_where_they_cannot_help(tmp_path):
    body = "a = Relu(x) b = Neg(x) y = NonZero(a) z = NonZero(b)"
    error, (report,) = follow(written(tmp_path, f"(float[4] x) => (int64[1, n] y, int64[1, m] z) {{ {body} }}"))
    assert "only one count" in error["way_out"]
    assert bindings(report)[1] == ["a", "b"]


def test_nothing_is_offered_if_nothing_converts(tmp_path):
    assert ways_in(refused(write_chain("onnx", tmp_path, "unknown"))["text"]) == []


@pytest.mark.parametrize(
    ("inputs", "body", "flag"),
    [
        (
            "bool steer",
            "y = If(steer) <then_branch = t () => (float[] a) { a = Neg(x) },"
            " else_branch = e () => (float[] b) { b = ReduceSum(x) }>",
            "--input-value steer=1",
        ),
        ("int64[2] steer", "y = Reshape(x, steer)", "--input-value steer=1,-1"),
    ],
)
def test_fixing_an_input_is_offered_first(inputs, body, flag, tmp_path):
    error, reports = follow(written(tmp_path, f"(float[3,4] in, {inputs}) => (float[] y) {{ x = Relu(in) {body} }}"))
    assert error["way_out"].splitlines()[0].endswith(flag)
    assert bindings(reports[0]) == [["in"], ["y"]]


def test_no_cut_of_many_tensors_is_offered(tmp_path):
    names = [f"t{index}" for index in range(7)]
    body = " ".join(f"{name} = MatMul(x, x)" for name in names)
    error = refused(written(tmp_path, f"(float[4,4] x) => (float[] y) {{ {body} y = acme.Magic({', '.join(names)}) }}"))
    assert "--output-name" not in error["text"]
