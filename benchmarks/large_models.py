"""Makes the large models that speed.py converts."""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as tflite
from onnx import helper, numpy_helper

from armconv.parsers.caffe.schema import NET

WIDTH, DEPTH = 2048, 25


def _dense_weights(depth: int = DEPTH, width: int = WIDTH) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.standard_normal((width, width), np.float32) / np.float32(width**0.5) for _ in range(depth)]


def _save_onnx(path: Path, nodes: list[onnx.NodeProto], weights: dict[str, np.ndarray], shape: list[int]) -> None:
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("t0", nodes[-1].output[0])
    )
    stored = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "benchmark", [first], [last], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def _filled(table: Any, **fields: object) -> Any:
    """A table of TFLite's schema with these fields set. In older releases of LiteRT, constructors take no arguments."""
    vars(table).update(fields)
    return table


def dense_tflite(path: Path, width: int = WIDTH, depth: int = DEPTH) -> None:
    """Write a chain of fully connected layers, by default 420 MB in all, as TFLite."""
    tensors = []
    buffers = [tflite.BufferT()]

    def tensor(shape: tuple[int, ...], buffer: int = 0) -> int:
        tensors.append(_filled(tflite.TensorT(), name=f"t{len(tensors)}", shape=list(shape), buffer=buffer))
        return len(tensors) - 1

    def constant(values: np.ndarray) -> int:
        buffers.append(_filled(tflite.BufferT(), data=values.ravel().view(np.uint8)))
        return tensor(values.shape, len(buffers) - 1)

    x = tensor((1, width))
    operators = []
    for weights in _dense_weights(depth, width):
        inputs = [x, constant(weights), constant(weights[0])]
        x = tensor((1, width))
        operators.append(_filled(tflite.OperatorT(), inputs=inputs, outputs=[x]))
    number = tflite.BuiltinOperator.FULLY_CONNECTED
    code = _filled(tflite.OperatorCodeT(), builtinCode=number, deprecatedBuiltinCode=number)
    for operator in operators:
        operator.builtinOptionsType = tflite.BuiltinOptions.FullyConnectedOptions
        operator.builtinOptions = tflite.FullyConnectedOptionsT()
    graph = _filled(tflite.SubGraphT(), tensors=tensors, inputs=[0], outputs=[x], operators=operators)
    model = _filled(tflite.ModelT(), version=3, operatorCodes=[code], subgraphs=[graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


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
    layers = [
        f'layer {{ name: "t{i + 1}" type: "InnerProduct" bottom: "t{i}" top: "t{i + 1}" {parameters} }}\n'
        for i in range(DEPTH)
    ]
    path.with_suffix(".prototxt").write_text(f'input: "t0" input_shape {{ dim: 1 dim: {WIDTH} }}\n' + "".join(layers))
    net = NET.root(text=True)
    for i, weights in enumerate(_dense_weights()):
        record = net.layer.add(name=f"t{i + 1}")
        for values in (weights, weights[0]):
            blob = record.blobs.add(data=values.ravel().tolist())
            blob.shape.dim.extend(values.shape)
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
