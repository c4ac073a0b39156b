"""Small ONNX models for the tests of frames, fixed inputs and random operators."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
node = helper.make_node


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def write(path, nodes, inputs, constants=None, outputs=("y",)):
    """`inputs` maps each name to a shape, or to an element type and a shape."""
    typed = {name: each if isinstance(each, tuple) else (FLOAT, each) for name, each in inputs.items()}
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(name, *each) for name, each in typed.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def run_source(path, **feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(["y"], feeds)[0]


def _conv(source, result="y", name="w", pad=1, **attributes):
    return node("Conv", [source, name], [result], pads=[pad] * 4, **attributes)


def _focus():
    corners = {f"corner{index}": np.int64(divmod(index, 2)) for index in range(4)}
    slices = [node("Slice", ["x", name, "ends", "axes", "steps"], [f"at_{name}"]) for name in corners]
    nodes = [*slices, node("Concat", [f"at_{name}" for name in corners], ["all"], axis=1), _conv("all")]
    sizes = {"ends": np.int64([999, 999]), "axes": np.int64([2, 3]), "steps": np.int64([2, 2])}
    return nodes, {**corners, **sizes, "w": weights(4, 12, 3, 3)}


_W = {"w": weights(4, 3, 3, 3)}
_PADS = {"pads": np.int64([0, 0, 1, 2, 0, 0, 2, 1])}
_QUANTIZED = {"s": np.float32(0.02), "z": np.int8(-9), "ws": np.float32(0.01), "ys": np.float32(0.15)}
# How models start: their nodes and constants. The input is "x", in NCHW.
FRONTS = {
    "padded": ([_conv("x")], _W),
    "activated": ([_conv("x", "c"), node("Relu", ["c"], ["y"])], _W),
    "activated_depthwise": ([_conv("x", "c", group=3), node("Relu", ["c"], ["y"])], {"w": weights(3, 1, 3, 3)}),
    "fourth_channel": (
        [node("Pad", ["x", "pads"], ["p"]), _conv("p", pad=0)],
        {"pads": np.int64([0, 0, 0, 0, 0, 1, 0, 0]), "w": weights(4, 4, 3, 3)},
    ),
    "valid": ([_conv("x", pad=0)], _W),
    "pad": ([node("Pad", ["x", "pads"], ["p"]), _conv("p", pad=0)], _W | _PADS),
    "pad_with_ones": (
        [node("Pad", ["x", "pads", "one"], ["p"]), _conv("p", pad=0)],
        _W | _PADS | {"one": np.float32(1)},
    ),
    "reflect": ([node("Pad", ["x", "pads"], ["p"], mode="reflect"), _conv("p", pad=0)], _W | _PADS),
    "focus": _focus(),
    "space_to_depth": ([node("SpaceToDepth", ["x"], ["d"], blocksize=2), _conv("d")], {"w": weights(4, 12, 3, 3)}),
    "depthwise": ([_conv("x", group=3)], {"w": weights(6, 1, 3, 3)}),
    "valid_depthwise": ([_conv("x", pad=0, group=3)], {"w": weights(6, 1, 3, 3)}),
    "two_convolutions": (
        [_conv("x", "a"), _conv("x", "b", "v", pad=0), node("Add", ["a", "b"], ["y"])],
        _W | {"v": weights(4, 3, 1, 1)},
    ),
    "residual": ([_conv("x", "a"), node("Add", ["a", "x"], ["y"])], {"w": weights(3, 3, 3, 3)}),
    "own_normalization": (
        [node("Sub", ["x", "m"], ["c"]), node("Mul", ["c", "k"], ["n"]), _conv("n")],
        _W | {"m": weights(1, 3, 1, 1), "k": np.float32([2, -1, 0.5]).reshape(3, 1, 1)},
    ),
    "two_channels": (
        [node("Slice", ["x", "zero", "two", "one"], ["rg"]), _conv("rg")],
        {"zero": np.int64([0]), "one": np.int64([1]), "two": np.int64([2]), "w": weights(4, 2, 3, 3)},
    ),
    "pooling": ([node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2])], {}),
}
QUANTIZED_FRONT = (
    [
        node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        node("DequantizeLinear", ["q", "s", "z"], ["d"]),
        node("DequantizeLinear", ["wq", "ws"], ["w"]),
        _conv("d", "c"),
        node("QuantizeLinear", ["c", "ys", "z"], ["cq"]),
        node("DequantizeLinear", ["cq", "ys", "z"], ["y"]),
    ],
    _QUANTIZED | {"wq": (weights(4, 3, 3, 3) * 30).astype(np.int8)},
)


def write_front(path, front="padded", shape=(1, 3, 8, 10)):
    nodes, constants = FRONTS[front] if isinstance(front, str) else front
    return write(path, nodes, {"x": list(shape)}, constants)
