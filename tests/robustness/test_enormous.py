"""Small files that ask for a great deal."""

import numpy as np
import pytest

import armconv
from armconv import Network, TensorInfo, layers
from armconv.serializer import encoder
from tests.caffe import models as caffe
from tests.cli.small_models import classifier, write_as_it_is
from tests.onnx.models import floats, node
from tests.robustness.models import doubling_constants, onnx_file
from tests.robustness.process import failure_of, start
from tests.tensorflow.models import Graph
from tests.tflite.case import fed, ints
from tests.tflite.models import Model, Value

GIB = 1 << 28  # Floats.


def tflite_input(folder):
    model = Model()
    model.expose(*model.add("RELU", fed(floats(1), fields={"shape": [2**31 - 1] * 4})))
    return model.save(folder / "model.tflite")


def tflite_weights(folder):
    model = Model()
    model.expose(*model.add("ADD", fed(floats(1)), Value(floats(1), fields={"shape": [20_000, 20_000]})))
    return model.save(folder / "model.tflite")


def tflite_padding(folder):
    model = Model()
    model.expose(*model.add("PAD", fed(floats(1)), ints(0, 2**31 - 2).reshape(1, 2)))
    return model.save(folder / "model.tflite")


def tensorflow_fill(folder):
    graph = Graph()
    filled = graph.add("Fill", "filled", graph.constant("shape", [10**6, 10**6]), graph.constant("one", 1.0))
    graph.add("Add", "y", graph.placeholder("x", [1]), filled)
    return graph.write(folder)


def caffe_input(folder):
    return caffe.write(folder, caffe.input_layer("x", [10**5] * 4) + caffe.layer("ReLU"))


def armnn_input(folder):
    network = Network()
    network.add_output("y", network.add(layers.Floor(), network.add_input("x", TensorInfo([4, GIB - 1]))).output)
    return write_as_it_is(network, folder / "model.armnn")


def outer_product_of_constants(folder):
    nodes = [node("Range", "zero count one", "row"), node("Unsqueeze", "row axis", "column")]
    nodes += [node("Mul", "row column", "table"), node("Add", "x table")]
    return onnx_file(folder, nodes, {"zero": 0.0, "count": 22_000.0, "one": 1.0, "axis": [1]})


def many_large_constants(folder):
    nodes = [node("Expand", "c shape", "large"), *(node("Add", f"large k{n}", f"large{n}") for n in range(8))]
    constants = {"c": [1.0], "shape": [GIB]} | {f"k{n}": [n + 2.0] for n in range(8)}
    return onnx_file(folder, [*nodes, node("Max", ["x", *(f"large{n}" for n in range(8))])], constants)


def too_much_memory_to_check(folder):
    return onnx_file(folder, [node("Tanh", "x")], shape=[GIB])


def too_much_work_to_check(folder):
    return onnx_file(folder, [node("MatMul", "x x")], shape=[8000, 8000])


def too_many_taps_to_check(folder):
    nodes = [node("Expand", "c shape", "weights"), node("ConvTranspose", "x weights")]
    return onnx_file(folder, nodes, {"c": [1.0], "shape": [1, 1, 1000, 1000]}, shape=[1, 1, 1, 1])


def too_many_parts(folder):
    graph = Graph()
    graph.add("Unpack", "y", graph.placeholder("x", [50_000, 1]), num=50_000)
    return graph.write(folder)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (tflite_input, "limit of 2 GiB"),
        (tflite_weights, "but only 1 values"),
        (tflite_padding, "limit of 2 GiB"),
        (tensorflow_fill, "limit of 2 GiB"),
        (caffe_input, "limit of 2 GiB"),
        (armnn_input, "limit of 2 GiB"),
        (doubling_constants, "2 GiB"),
        (outer_product_of_constants, "--no-check"),
        (many_large_constants, "--no-check"),
        (too_much_memory_to_check, "--no-check"),
        (too_much_work_to_check, "multiply-accumulates"),
        (too_many_taps_to_check, "computed values"),
        (too_many_parts, "parts at most"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_it_is_refused_within_4_gb(write, reason, tmp_path):
    source, output = write(tmp_path), tmp_path / "out.armnn"
    assert source.stat().st_size < 4000
    output.write_text("earlier")
    assert reason in failure_of(start("convert", source, "-o", output, "--json"))
    assert output.read_text() == "earlier"


def test_a_result_over_2_gib(tmp_path):
    network = Network()
    for position in range(2):
        network.add_output(f"y{position}", network.add_constant(np.broadcast_to(np.float32(position), [GIB])))
    with pytest.raises(armconv.ConversionError, match="larger than 2 GiB"):
        armconv.save(network, tmp_path / "out.armnn")
    assert not list(tmp_path.iterdir())


def test_a_result_with_too_many_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "MAX_TABLES", 40)
    with pytest.raises(armconv.ConversionError, match="at most 40 tables"):
        armconv.save(classifier(), tmp_path / "out.armnn")
    assert not list(tmp_path.iterdir())


def test_a_source_over_4_gib(tmp_path):
    source = tflite_input(tmp_path)
    with source.open("r+b") as sparse:
        sparse.truncate(5 << 30)
    assert "limit of 4 GiB" in failure_of(start("convert", source, "--json"))
