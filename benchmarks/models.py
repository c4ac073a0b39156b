"""Makes the large models that speed.py converts. It borrows the tests' builders."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from armconv.parsers.caffe.schema import NET
from tests.caffe import models as caffe
from tests.tflite import models as tflite

WIDTH, DEPTH = 2048, 25


def _dense_weights(depth: int = DEPTH) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5) for _ in range(depth)]


def _save_onnx(path: Path, nodes: list[onnx.NodeProto], weights: dict[str, np.ndarray], shape: list[int]) -> None:
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("t0", nodes[-1].output[0])
    )
    stored = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "benchmark", [first], [last], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def dense_tflite(path: Path) -> None:
    """Write a chain of fully connected layers, 420 MB in all, as TFLite."""
    model = tflite.Model()
    x = model.tensor(tflite.Value(np.zeros((1, WIDTH), np.float32), fed=True))
    for weights in _dense_weights():
        (x,) = model.add("FULLY_CONNECTED", x, weights, weights[0], out=[tflite.Result(shape=(1, WIDTH))])
    model.expose(x)
    model.save(path)


def dense_onnx(path: Path, depth: int = DEPTH) -> None:
    """Write the same chain, or one of another depth, as ONNX."""
    nodes = [helper.make_node("Gemm", [f"t{i}", f"w{i}", f"b{i}"], [f"t{i + 1}"], transB=1) for i in range(depth)]
    weights = {}
    for i, matrix in enumerate(_dense_weights(depth)):
        weights |= {f"w{i}": matrix, f"b{i}": matrix[0]}
    _save_onnx(path, nodes, weights, [1, WIDTH])


def dense_external_onnx(path: Path) -> None:
    """Write the same chain as ONNX, with its weights in a file beside it."""
    dense_onnx(path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path.name}.data")


def dense_caffe(path: Path) -> None:
    """Write the same chain as a caffemodel, with its prototxt beside it."""
    parameters = f"inner_product_param {{ num_output: {WIDTH} }}"
    layers = [caffe.layer("InnerProduct", parameters, [f"t{i}"], [f"t{i + 1}"]) for i in range(DEPTH)]
    path.with_suffix(".prototxt").write_text(caffe.input_layer("t0", [1, WIDTH]) + "".join(layers))
    net = NET.root(text=True)
    for i, weights in enumerate(_dense_weights()):
        record = net.layer.add(name=f"t{i + 1}")
        for values in (weights, weights[0]):
            caffe.fill_blob(record.blobs.add(), values)
    path.write_bytes(net.SerializeToString())


def residual_onnx(path: Path, node_count: int) -> None:
    """Write a chain of small blocks of Conv, BatchNormalization, Relu and Add."""
    generator = np.random.default_rng(0)
    nodes = []
    weights = {}
    for i in range(node_count // 4):
        statistics = [f"{role}{i}" for role in ("gamma", "beta", "mean", "variance")]
        weights[f"w{i}"] = generator.normal(0, 0.01, (8, 8, 3, 3)).astype(np.float32)
        weights |= {name: generator.uniform(0.5, 1, 8).astype(np.float32) for name in statistics}
        nodes += [
            helper.make_node("Conv", [f"t{i}", f"w{i}"], [f"c{i}"], pads=[1] * 4),
            helper.make_node("BatchNormalization", [f"c{i}", *statistics], [f"n{i}"]),
            helper.make_node("Relu", [f"n{i}"], [f"r{i}"]),
            helper.make_node("Add", [f"r{i}", f"t{i}"], [f"t{i + 1}"]),
        ]
    _save_onnx(path, nodes, weights, [1, 8, 8, 8])
