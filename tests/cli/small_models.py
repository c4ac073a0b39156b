"""Small models for the tests of batch, inspect and profile."""

import json

import numpy as np
import onnx
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

from armconv import Network, TensorInfo, layers
from armconv.cli import main
from armconv.serializer import serialize


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def invoke_json(*arguments, status=0):
    result = invoke(*arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def write_as_it_is(network, path, release="23.08"):
    """Without any rewrite, so that a test knows every layer."""
    path.write_bytes(serialize(network, release))
    return path


def classifier(name="conv"):
    """[1, 8, 8, 3] -> convolution [1, 4, 4, 4] -> ReLu -> fully connected [1, 10]."""
    generator, network = np.random.default_rng(0), Network()
    x = network.add_input("image", TensorInfo([1, 8, 8, 3]))
    weights, bias = (network.add_constant(generator.normal(size=shape)) for shape in ((4, 2, 2, 3), (4,)))
    x = network.add(layers.Convolution2d(bias_enabled=True, strides=(2, 2)), x, weights, bias, name=name).output
    x = network.add(layers.Activation(layers.ActivationFunction.ReLu), x, name="relu").output
    x = network.add(layers.FullyConnected(), x, network.add_constant(generator.normal(size=(64, 10))), name="dense")
    network.add_output("scores", x.output)
    return network


def write_onnx(path, seed=0, last="Relu", shape=(1, 4), external=False):
    """x -> MatMul -> product -> `last` -> y."""
    weights = numpy_helper.from_array(np.random.default_rng(seed).normal(size=(4, 3)).astype(np.float32), "w")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], "mm"),
        helper.make_node(last, ["product"], ["y"], "end"),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [*shape[:-1], 3])
    graph = helper.make_graph(nodes, "small", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data", size_threshold=0)
    return path
