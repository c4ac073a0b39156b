"""Makes edges.onnx, a small network that tells whether a 16x16 picture's edges are mostly horizontal or vertical.

Its weights are Sobel filters, not trained ones. Run it from anywhere: python examples/make_model.py
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def make_model() -> onnx.ModelProto:
    sobel = np.outer([1, 0, -1], [1, 2, 1]) / 4
    weights = {
        # Each direction twice, with opposite signs, so that Relu keeps edges of both polarities.
        "filters": np.stack([sobel, -sobel, sobel.T, -sobel.T])[:, None],
        "scale": np.full(4, 2),
        "shift": np.full(4, -0.1),
        "mean": np.zeros(4),
        "variance": np.full(4, 0.25),
        "votes": np.kron(np.eye(2), [2, 2]),
    }
    nodes = [
        helper.make_node("Conv", ["picture", "filters"], ["gradients"]),
        helper.make_node("BatchNormalization", ["gradients", "scale", "shift", "mean", "variance"], ["contrast"]),
        helper.make_node("Relu", ["contrast"], ["edges"]),
        helper.make_node("MaxPool", ["edges"], ["strongest"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("GlobalAveragePool", ["strongest"], ["energy"]),
        helper.make_node("Flatten", ["energy"], ["features"]),
        helper.make_node("Gemm", ["features", "votes"], ["logits"], transB=1),
        helper.make_node("Softmax", ["logits"], ["direction"]),
    ]
    graph = helper.make_graph(
        nodes,
        "edges",
        [helper.make_tensor_value_info("picture", onnx.TensorProto.FLOAT, ["batch", 1, 16, 16])],
        [helper.make_tensor_value_info("direction", onnx.TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    onnx.save(make_model(), Path(__file__).with_name("edges.onnx"))
