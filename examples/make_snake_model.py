"""Makes snake.onnx in the current folder: a convolution, followed by the operator that snake_plugin.py defines."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def make_model() -> onnx.ModelProto:
    weights = {
        # A moving average and a difference of neighbours.
        "filters": np.float32([[[0.5, 0.5]], [[-1, 1]]]),
        "alpha": np.float32([0.5, 3]),
    }
    nodes = [
        helper.make_node("Conv", ["sound", "filters"], ["bands"]),
        helper.make_node("Snake", ["bands", "alpha"], ["shaped"], domain="com.example", epsilon=0.01),
    ]
    graph = helper.make_graph(
        nodes,
        "snake",
        [helper.make_tensor_value_info("sound", onnx.TensorProto.FLOAT, [1, 1, 65])],
        [helper.make_tensor_value_info("shaped", onnx.TensorProto.FLOAT, [1, 2, 64])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.example", 1)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets)


if __name__ == "__main__":
    onnx.save(make_model(), "snake.onnx")
