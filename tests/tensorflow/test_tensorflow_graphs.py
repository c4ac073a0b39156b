"""Whole graphs: their files, names, inputs, outputs and control flow."""

import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv.base.errors import ArmconvError
from tests.support.comparing import assert_all_close
from tests.support.engines import RUNTIME
from tests.tensorflow.models import Graph, random

X = random((2, 4))


@pytest.fixture
def graph():
    graph = Graph()
    graph.placeholder("x", X.shape)
    return graph


def run(path, feeds=None, **options):
    return RUNTIME.run(armconv.convert(path, **options).output, feeds or {"x": X})


def halves(graph):
    graph.add("Split", "split", graph.constant("axis", 1), "x:0", num_split=2)
    graph.add("Sub", "difference", "split:1", "split")
    return graph


@pytest.mark.parametrize("text", [False, True])
def test_binary_and_text(tmp_path, graph, text):
    assert_all_close(run(halves(graph).write(tmp_path, text)), {"difference": X[:, 2:] - X[:, :2]})


def test_nodes_in_any_order(tmp_path, graph):
    halves(graph).message.node.reverse()
    assert_all_close(run(graph.write(tmp_path)), {"difference": X[:, 2:] - X[:, :2]})


def test_cuts_take_tensor_names(tmp_path, graph):
    path = halves(graph).write(tmp_path)
    assert_all_close(run(path, output_names=["split:1", "split:0"]), {"split:1": X[:, 2:], "split": X[:, :2]})
    feeds = {"x": X, "split:1": X[:, :2] + 1}
    assert_all_close(run(path, feeds, input_names=["split:1"]), {"difference": np.ones((2, 2))})


def test_outputs_are_the_nodes_that_nothing_reads(tmp_path, graph):
    graph.constant("left_over", 1)
    graph.add("Assert", "check", graph.add("IsFinite", "finite", "x"))
    graph.add("Relu", "b", "x", "^check")
    graph.add("Unpack", "a", "x", "^" + graph.add("NoOp", "group", "^x"), num=2)
    assert [bound.name for bound in armconv.convert(graph.write(tmp_path)).outputs] == ["b", "a", "a:1"]


def test_shapes_are_pinned_and_folded(tmp_path):
    graph = Graph()
    shape = graph.add("Shape", "shape", graph.placeholder("x", (-1, -1)))
    graph.add("Reshape", "y", "x", graph.add("ReverseV2", "reversed", shape, graph.constant("axes", [0])))
    with pytest.raises(armconv.ConversionError, match="--input-shape x=1,N"):
        run(graph.write(tmp_path))
    assert_all_close(run(graph.write(tmp_path), input_shapes={"x:0": X.shape}), {"y": X.reshape(4, 2)})


def test_old_placeholder_without_dimensions_is_no_scalar(tmp_path):
    graph = Graph(producer=21)
    graph.add("Neg", "y", graph.placeholder("x", ()))
    with pytest.raises(armconv.ConversionError, match="gives no shape"):
        run(graph.write(tmp_path))


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("FLOAT", "", [0, 0, 0, 0]),
        ("FLOAT", "float_val: 1.5", [1.5] * 4),
        ("FLOAT", "float_val: [1, 2]", [1, 2, 2, 2]),
        ("DOUBLE", "double_val: [1, 2, 3, 4]", [1, 2, 3, 4]),
        ("HALF", "half_val: [15360, 49152]", [1, -2, -2, -2]),
        ("BFLOAT16", "half_val: [16256, 49152]", [1, -2, -2, -2]),
        ("UINT8", "int_val: [200, 1]", [200, 1, 1, 1]),
        ("INT64", "int64_val: -3", [-3] * 4),
        ("BOOL", "bool_val: [true, false]", [1, 0, 0, 0]),
    ],
)
def test_constants_that_list_their_values(tmp_path, graph, dtype, values, expected):
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ dim {{ size: 4 }} }} {values} }}"
    graph.add_text(f'node {{ name: "c" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}')
    graph.add("Add", "y", "x", graph.add("Cast", "real", "c", DstT=np.float32))
    assert_all_close(run(graph.write(tmp_path)), {"y": X + expected})


def test_types_that_arm_nn_lacks_are_noted(tmp_path):
    graph = Graph()
    graph.add("ArgMax", "y", graph.placeholder("x", X.shape, np.float64), graph.constant("axis", 1), T=np.float64)
    assert armconv.convert(graph.write(tmp_path)).notes[:2] == [
        "'x' is double in the source and float32 here.",
        "'y' is int64 in the source and int32 here.",
    ]


def conditional(graph, training):
    """As tf.cond writes it: the training side has an operator with no lowering, and a constant under control."""
    graph.add("PlaceholderWithDefault", "phase", graph.constant("default", training), dtype=np.bool_, shape=())
    graph.add("Switch", "gate", "x", graph.add("Identity", "predicate", "phase"))
    graph.add("Identity", "pivot", graph.add("Switch", "pivots", "phase", "phase") + ":1")
    noise = graph.add("RandomShuffle", "noise", graph.add("Const", "size", "^pivot", value=np.int32(X.shape)))
    graph.add("Merge", "y", graph.add("Neg", "inference", "gate"), noise)
    return graph


def test_branch_that_is_never_taken_is_dropped(tmp_path, graph):
    assert_all_close(run(conditional(graph, False).write(tmp_path)), {"y": -X})


def test_branch_that_is_taken_is_kept(tmp_path, graph):
    with pytest.raises(armconv.ConversionError, match="RandomShuffle 'noise'"):
        run(conditional(graph, True).write(tmp_path))


def test_branch_on_an_input_is_refused(tmp_path, graph):
    with pytest.raises(armconv.ConversionError, match="Switch 'gate': Arm NN has no branches"):
        run(conditional(graph, False).write(tmp_path), input_names=["phase"])


def test_loop_without_a_condition_is_refused_as_one(tmp_path, graph):
    graph.add("Merge", "merge", graph.add("Enter", "enter", "x"), "next")
    graph.add("NextIteration", "next", "merge")
    graph.add("Exit", "y", "merge")
    with pytest.raises(armconv.ConversionError, match="its loop is malformed"):
        run(graph.write(tmp_path))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('node {\n name: "a"\n op: Relu }', "syntax error on line 3"),
        ('node {\n name: "a" op: "Relu" inptu: "x" }', r"inptu \(line 2\)"),
        ('node { name: "a" op: "Relu" input: "a" } node { name: "b" op: "Relu" input: "a" }', "cycle"),
        ('node { name: "a" op: "Relu" input: "b" }', "'b' is not defined"),
        ('node { name: "a" op: "Relu" } node { name: "a" op: "Relu" }', "same name"),
        ('item { id: 1 name: "cat" }', "has no nodes"),
    ],
)
def test_bad_text(tmp_path, text, reason):
    (tmp_path / "graph.pbtxt").write_text(text)
    with pytest.raises(armconv.ConversionError, match=reason):
        armconv.convert(tmp_path / "graph.pbtxt")


@given(st.data())
def test_damaged_bytes_give_a_file_or_a_refusal(tmp_path_factory, data):
    graph = Graph()
    graph.placeholder("x", X.shape)
    path = halves(graph).write(tmp_path_factory.mktemp("damaged"))
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    try:
        armconv.convert(path)
    except ArmconvError:
        assert not path.with_suffix(".armnn").exists()
    else:
        assert armconv.load(path.with_suffix(".armnn")).outputs


def test_a_saved_models_graph_under_another_name_is_recognised(tmp_path):
    meta_graph = b"\x0a\x7e" + bytes(0x7E)
    (tmp_path / "model.pb").write_bytes(b"\x08\x01\x12\x80\x01" + meta_graph)
    with pytest.raises(armconv.ConversionError, match=r"SavedModel.*saved_model\.pb"):
        armconv.convert(tmp_path / "model.pb")


@pytest.mark.parametrize("content", ["archive/data.pkl", pickle.dumps({}, 2)])
def test_pytorchs_pickles_are_recognised(tmp_path, content):
    path = tmp_path / "model.pb"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(content, "{}")
    with pytest.raises(armconv.ConversionError, match=r"torch\.export\.save"):
        armconv.convert(path)
