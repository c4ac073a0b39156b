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
