"""A quick, seeded form of fuzz.py, and the kinds of damage that chance seldom makes."""

import collections
import functools
import random

import numpy as np
import pytest
from onnx import TensorProto, helper

import armconv
from armconv import Network, TensorInfo, layers
from tests.caffe import models as caffe
from tests.onnx.models import floats, make_model, node
from tests.robustness.judging import judge
from tests.robustness.mutating import mutate, split_trailer, with_trailer
from tests.robustness.seeds import SUFFIXES, recorded_files, seeds
from tests.serializer.rewriting import Tables
from tests.support.networks import build, int8
from tests.tensorflow.models import Graph
from tests.tflite.case import fed
from tests.tflite.models import Model

seeds = functools.cache(seeds)


def outcomes(reader, inputs, folder):
    judged = [judge(reader, data, folder) for data in inputs]
    assert [details for _, details in judged if details] == []
    return collections.Counter(outcome for outcome, _ in judged)


def refusal(folder, reader, data):
    """The message, after checking that an earlier output is as it was."""
    source, output = folder / f"model{SUFFIXES[reader]}", folder / "out.armnn"
    source.write_bytes(data)
    output.write_text("earlier")
    with pytest.raises(armconv.ConversionError) as caught:
        armconv.convert(source, output)
    assert (output.read_text(), len(list(folder.iterdir()))) == ("earlier", 2)
    return str(caught.value)


@pytest.mark.parametrize("reader", SUFFIXES)
def test_a_mutation_gives_a_file_or_a_refusal(reader, tmp_path):
    chance = random.Random(0)
    counts = outcomes(reader, (mutate(reader, *chance.sample(seeds(reader), 2), chance) for _ in range(100)), tmp_path)
    assert min(counts["converted"], counts["refused"]) >= 10


def test_a_mutated_record_gives_a_file_or_a_refusal(tmp_path):
    chance, files = random.Random(0), list(recorded_files())
    assert outcomes("armnn", files, tmp_path) == {"converted": len(files)}
    counts = outcomes("armnn", (mutate("armnn", *chance.sample(files, 2), chance) for _ in range(60)), tmp_path)
    assert min(counts["converted"], counts["refused"]) >= 10


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("frames", {"mean": [1, 2]}),
        ("frames", {"std": [0]}),
        ("frames", {"picture_shape": [1, 2, 4, 4]}),
        ("values", "values.npy"),
    ],
)
def test_a_record_that_does_not_fit_its_network(part, change, tmp_path):
    flatbuffer, record = split_trailer(next(recorded_files()))
    record[part]["x"] = record[part]["x"] | change if part == "frames" else change
    data = with_trailer(flatbuffer, record)
    assert "record at the end of the file is damaged" in refusal(tmp_path, "armnn", data)


@pytest.mark.parametrize("reader", SUFFIXES)
def test_truncation(reader, tmp_path):
    data = max(seeds(reader)[:40], key=len)
    counts = outcomes(reader, (data[:length] for length in range(0, len(data), len(data) // 40)), tmp_path)
    assert counts["refused"] >= 38


@pytest.mark.parametrize("function", [layers.ScatterNdFunction.Add, layers.ScatterNdFunction.Sub])
def test_updates_of_one_place_whose_sum_is_beyond_8_bits(function, tmp_path, quick_engine):
    network = build(
        lambda x, indices, updates: x.apply(layers.ScatterNd(function), indices, updates),
        int8([2], 1.0, 0),
        TensorInfo([2, 1], armconv.DataType.Signed32),
        int8([2], 1.0, 0),
    )
    armconv.save(network, tmp_path / "out.armnn")
    update = 100 if function is layers.ScatterNdFunction.Add else -100
    feeds = {"x0": np.int8([-120, 7]), "x1": np.int32([[0], [0]]), "x2": np.int8([update, update])}
    assert quick_engine.run(tmp_path / "out.armnn", feeds)["y0"].tolist() == [80, 7]


def tflite_relus():
    model = Model()
    model.expose(*model.add("RELU", *model.add("RELU", fed(floats(2, 3)))))
    return model


def armnn_relus():
    network, relu = Network(), layers.Activation(layers.ActivationFunction.ReLu)
    first = network.add(relu, network.add_input("x", TensorInfo([2])), name="first").output
    network.add_output("y", network.add(relu, first, name="second").output)
    return Tables(network)


@pytest.mark.parametrize("index", [99, 2**31 - 1, -2])
@pytest.mark.parametrize("place", ["operator input", "operator output", "input", "output", "code", "buffer"])
def test_a_tflite_index_out_of_range(place, index, tmp_path):
    model = tflite_relus()
    graph, operator = model.table, model.table.operators[0]
    holder, key = {
        "operator input": (operator.inputs, 0),
        "operator output": (operator.outputs, 0),
        "input": (graph.inputs, 0),
        "output": (graph.outputs, 0),
        "code": (vars(operator), "opcodeIndex"),
        "buffer": (vars(graph.tensors[0]), "buffer"),
    }[place]
    holder[key] = index if key == 0 else index % 2**32
    graph.inputs = [] if place == "buffer" else graph.inputs
    assert refusal(tmp_path, "tflite", model.pack())


@pytest.mark.parametrize("connection", [(99, 0), (0, 99), (2**32 - 1, 2**32 - 1)])
def test_an_armnn_index_out_of_range(connection, tmp_path):
    tables = armnn_relus()
    tables.base("first")["inputs"][0]["connection"] = connection
    assert "cannot read" in refusal(tmp_path, "armnn", tables.to_bytes())


@pytest.mark.parametrize("offset", [2**31 - 1, 2**32 - 1, 10**6])
@pytest.mark.parametrize("reader", ["tflite", "armnn"])
def test_an_offset_outside_the_file(reader, offset, tmp_path):
    assert "damaged" in refusal(tmp_path, reader, offset.to_bytes(4, "little") + seeds(reader)[0][4:])


def cycle_in(reader):
    """A Caffe layer reads only what is written before it, so Caffe has none."""
    if reader == "tflite":
        model = tflite_relus()
        model.table.operators[0].inputs = model.table.operators[1].outputs
        return model.pack()
    if reader == "onnx":
        return make_model([node("Add", "x y", "a"), node("Relu", "a")], {"x": floats(2)}).SerializeToString()
    if reader == "tensorflow":
        graph = Graph()
        graph.add("Relu", "y", graph.add("Relu", "b", graph.add("Add", "a", graph.placeholder("x", [2]), "b")))
        return graph.message.SerializeToString()
    tables = armnn_relus()
    tables.base("first")["inputs"][0]["connection"] = (tables.base("second")["index"], 0)
    return tables.to_bytes()


@pytest.mark.parametrize("reader", ["tflite", "onnx", "tensorflow", "armnn"])
def test_a_cycle(reader, tmp_path):
    assert "a cycle" in refusal(tmp_path, reader, cycle_in(reader))


def test_a_function_that_calls_itself(tmp_path):
    call = node("Again", "x", domain="local")
    again = helper.make_function("local", "Again", ["x"], ["y"], [call], [helper.make_opsetid("local", 1)])
    model = make_model([call], {"x": floats(2)}, functions=[again])
    assert "nest more than" in refusal(tmp_path, "onnx", model.SerializeToString())


def test_a_subgraph_that_runs_itself(tmp_path):
    model = Model()
    inner, branches = model.subgraph(), {"thenSubgraphIndex": 1, "elseSubgraphIndex": 1}
    for graph in (model, inner):
        graph.expose(*graph.add("IF", np.array([True]), fed(floats(2)), **branches))
    assert "nest more than" in refusal(tmp_path, "tflite", model.pack())


def nested_onnx_graphs(depth):
    """By hand, as protobuf will not write it: each graph has a node whose attribute is a graph."""
    data = b""
    for tag in b"\x32\x2a\x0a" * depth + b"\x3a":
        data = (
            bytes([tag]) + TensorProto(data_type=len(data) or 1).SerializeToString()[1:] * bool(data) + (data or b"\0")
        )
    return b"\x08\x0a" + data


@pytest.mark.parametrize(
    ("reader", "data"),
    [
        ("onnx", nested_onnx_graphs(2000)),
        ("onnx", b"ir_version: 10 graph {" + b"node { attribute { g {" * 5000),
        ("onnx", b'{"irVersion": 10, "graph": ' + b'{"node": [{"attribute": [{"g": ' * 5000),
        ("caffe", caffe.input_layer("x", [2]).encode() + b"layer {" + b"unknown {" * 5000 + b"}" * 5001),
        ("tensorflow", b"node {" + b"unknown {" * 5000 + b"}" * 5001),
        ("tensorflow", b"\x0b" * 5000 + b"\0"),
    ],
    ids=["onnx", "onnx text", "onnx json", "caffe", "tensorflow text", "tensorflow groups"],
)
def test_deep_nesting(reader, data, tmp_path):
    assert len(refusal(tmp_path, reader, data)) < 1000


def test_a_chain_longer_than_python_s_stack(tmp_path):
    nodes = [node("Tanh", f"t{step}", f"t{step + 1}") for step in range(1200)]
    (tmp_path / "chain.onnx").write_bytes(make_model(nodes, {"t0": floats(2)}).SerializeToString())
    assert armconv.convert(tmp_path / "chain.onnx").layer_count == 1202
