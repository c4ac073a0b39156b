import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armconv import Network, TensorInfo, layers
from armconv.ir.runtime import Execution
from armconv.ir.runtime.cost import live_bytes
from tests.cli.small_models import classifier, invoke, invoke_json, write_as_it_is, write_onnx


@pytest.fixture
def model(tmp_path):
    return write_as_it_is(classifier(), tmp_path / "a.armnn")


def counted(cost):
    return cost["multiply_accumulates"], cost["weight_bytes"], cost["live_bytes"]


@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_costs_are_those_counted_by_hand(tmp_path, release):
    report = invoke_json("profile", write_as_it_is(classifier(), tmp_path / "a.armnn", release))
    assert {layer["name"]: counted(layer) for layer in report["layers"]} == {
        "image": (0, 0, 768),
        "conv": (64 * 12, 4 * 52, 768 + 256),
        "relu": (0, 0, 256 + 256),
        "dense": (640, 4 * 640, 256 + 40),
        "scores": (0, 0, 40),
    }
    assert counted(report["total"]) == (768 + 640, 4 * 692, 1024)
    times = [layer["time_ms"] for layer in report["layers"]]
    assert times == sorted(times, reverse=True)


def test_shared_weights_count_once_in_the_total(tmp_path):
    network = Network()
    x, weights = network.add_input("x", TensorInfo([1, 4])), network.add_constant(np.eye(4))
    for _ in range(2):
        x = network.add(layers.FullyConnected(), x, weights).output
    network.add_output("y", x)
    report = invoke_json("profile", write_as_it_is(network, tmp_path / "a.armnn"))
    assert sum(layer["weight_bytes"] for layer in report["layers"]) == 128
    assert report["total"]["weight_bytes"] == 64


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=8))
def test_live_memory_is_what_an_execution_holds(operands):
    network = Network()
    tensors = [network.add_input("x", TensorInfo([1]))]
    for pair in operands:
        tensors.append(network.add(layers.Concat(0, 2), *(tensors[i % len(tensors)] for i in pair)).output)
    network.add_output("y", tensors[-1])
    execution = Execution(network, {"x": [0.0]})
    held = {layer: sum(value.nbytes for value in execution.values.values()) for layer in execution}
    assert live_bytes(network) == held


def guids(value):
    if isinstance(value, dict):
        yield from [value["guid"]] if "guid" in value else []
        value = list(value.values())
    for entry in value if isinstance(value, list) else ():
        yield from guids(entry)


def test_the_structure_is_complete_and_every_guid_is_unique(model):
    report = invoke_json("profile", model, "--samples", 2)
    network = report["network"]
    everything = list(guids([network, report["inferences"]]))
    assert len(set(everything)) == len(everything) == 1 + 8 + 7 + 8 + 2 * 3 * (1 + 8)
    names = {layer["guid"]: layer["name"] for layer in network["layers"]}
    links = {(names[c["source_layer_guid"]], names[c["destination_layer_guid"]]) for c in network["connections"]}
    assert links >= set(itertools.pairwise(["image", "conv", "relu", "dense", "scores"]))
    assert [workload["layer_guid"] for workload in network["workloads"]] == list(names)
    assert all(names[layer["guid"]] == layer["name"] for layer in report["layers"])
    times = []
    for inference in report["inferences"]:
        assert inference["network_guid"] == network["guid"]
        assert [run["workload_guid"] for run in inference["executions"]] == [w["guid"] for w in network["workloads"]]
        inner = (run[side] for run in inference["executions"] for side in ("start", "end"))
        times += [event["time_ns"] for event in (inference["start"], *inner, inference["end"])]
    assert times == sorted(times)


def test_the_trace_holds_the_same_executions(model, tmp_path):
    report = invoke_json("profile", model, "--trace", tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    slices = {event["args"]["guid"]: event for event in trace["traceEvents"] if event["ph"] == "X"}
    spans = [span for inference in report["inferences"] for span in (inference, *inference["executions"])]
    assert len(slices) == len(spans) == 3 * 9
    for span in spans:
        event = slices[span["guid"]]
        assert round(event["ts"] * 1000) == span["start"]["time_ns"]
        assert round((event["ts"] + event["dur"]) * 1000) == span["end"]["time_ns"]
    assert trace["metadata"]["network"] == report["network"]


def test_the_table_says_whose_times_they_are(model):
    shown = invoke("profile", model).stdout
    assert "reference runtime" in shown
    assert "1,408 multiply-accumulates" in shown


def test_a_source_is_profiled_after_optimization_on_given_inputs(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 4), np.float32))
    source = write_onnx(tmp_path / "a.onnx", shape=("batch", 4))
    report = invoke_json("profile", source, "--dim", "batch=2", "--input", tmp_path / "x.npy")
    assert (report["total"]["multiply_accumulates"], len(report["inferences"])) == (24, 1)
    written = invoke_json("inspect", source, "--dim", "batch=2")["layers"]
    assert [layer["name"] for layer in report["network"]["layers"]] == [layer["name"] for layer in written]


def test_the_trace_never_overwrites_the_model(model):
    assert "overwrite" in invoke_json("profile", model, "--trace", model, status=2)["error"]["message"]
