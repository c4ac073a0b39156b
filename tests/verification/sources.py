"""Small source models, and ways to plant a fault in the file that they convert to."""

import dataclasses

import numpy as np
import onnx

import armconv
from armconv import layers
from tests.onnx.models import floats, make_model, node
from tests.support.networks import write_as_is


def save_onnx(folder, nodes, feeds, constants=None, outputs=None):
    path = folder / "model.onnx"
    onnx.save(make_model(nodes, feeds, constants, outputs), path)
    return path


def two_heads(folder):
    """x -> conv1 -> act1 -> conv2 -> pool -> flat -> left and right, which have the same shape."""
    nodes = [
        node("Conv", "x w1", "conv1", pads=[1, 1, 1, 1]),
        node("LeakyRelu", "conv1", "act1", alpha=0.2),
        node("Conv", "act1 w2", "conv2"),
        node("MaxPool", "conv2", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "pool", "flat"),
        node("MatMul", "flat a", "left"),
        node("MatMul", "flat b", "right"),
    ]
    weights = {"w1": floats(4, 3, 3, 3), "w2": floats(2, 4, 3, 3), "a": floats(18, 5), "b": floats(18, 5, seed=1)}
    return save_onnx(folder, nodes, {"x": floats(1, 3, 8, 8)}, weights, ["left", "right"])


_DETECTOR = """
    features = Conv<strides = [4, 4]>(x, stem)  active = Relu(features)
    offsets = Conv(active, box_weights)  shares = Sigmoid(offsets)  flat = Reshape(shares, four_rows)
    sides = Mul(flat, reach)  boxes = Add(sides, anchors)
    logits = Conv(active, class_weights, bias)  chances = Sigmoid(logits)  scores = Reshape(chances, three_rows)
"""
_SUPPRESSION = """
    listed = Transpose<perm = [0, 2, 1]>(boxes)  kept = NonMaxSuppression(listed, scores, most, overlap, threshold)
    at = Gather<axis = 1>(kept, box_columns)  box = GatherND(listed, at)  score = GatherND(scores, kept)
    label = Gather<axis = 1>(kept, one)
"""
_DETECTOR_ENDS = {
    "candidates": ("float[1, 7, 64] y", "y = Concat<axis = 1>(boxes, scores)"),
    "apart": ("float[n, 4] box, float[n] score, int64[n, 1] label", _SUPPRESSION),
    "one table": (
        "float[n, 6] y",
        _SUPPRESSION + "column = Unsqueeze(score, one)  real = Cast<to = 1>(label)"
        "  y = Concat<axis = 1>(box, column, real)",
    ),
}


def detector(folder, layout, threshold=0.5, bias=-2.0):
    """A detector of three classes, with 64 candidates in pixels. `layout` is a key of _DETECTOR_ENDS."""
    outputs, end = _DETECTOR_ENDS[layout]
    header = f'<ir_version: 8, opset_import: ["": 17]> g (float[1, 3, 32, 32] x) => ({outputs})'
    model = onnx.parser.parse_model(f"{header} {{ {_DETECTOR} {end} }}")
    centres = np.indices((8, 8), np.float32).reshape(2, 64) * 80
    constants = {
        "stem": floats(16, 3, 4, 4) / 4,
        "box_weights": floats(4, 16, 1, 1) / 4,
        "class_weights": floats(3, 16, 1, 1, seed=1) / 2,
        "bias": np.full(3, bias, np.float32),
        "four_rows": np.array([1, 4, 64]),
        "three_rows": np.array([1, 3, 64]),
        "reach": np.float32([-120, -120, 120, 120]).reshape(4, 1),
        "anchors": np.vstack([centres, centres]),
        "most": np.array([20]),
        "overlap": np.float32([0.5]),
        "threshold": np.float32([threshold]),
        "box_columns": np.array([0, 2]),
        "one": np.array([1]),
    }
    read = {name for each in model.graph.node for name in each.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(constants[x], x) for x in constants if x in read)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def pictures(count, seed=0):
    """Inputs for `detector`."""
    return floats(count, 1, 3, 32, 32, seed=seed)


def converted(source, **options):
    return source.with_name(armconv.convert(source, **options).output.rpartition("/")[2])


def layer_of(network, tensor, kind):
    return next(x for x in network if isinstance(x.kind, kind) and x.holds.name_in_any_layout == tensor)


def change_weight(network, tensor, amount=0.5):
    weights = layer_of(network, tensor, layers.Convolution2d).producers[1]
    values = weights.kind.value.copy()
    values.flat[3] += amount if values.dtype == np.float32 else -np.sign(values.flat[3]) * 100
    weights.kind = layers.Constant(values, weights.kind.info)


def change_attribute(network, tensor, kind, **changes):
    layer = layer_of(network, tensor, kind)
    layer.kind = dataclasses.replace(layer.kind, **changes)


def swap_outputs(network):
    first, second = network.outputs
    first.name, second.name = second.name, first.name


def plant(file, fault, *arguments, **details):
    network = armconv.load(file)
    fault(network, *arguments, **details)
    return write_as_is(network, file)
