"""Runs every case on TensorFlow, and stores the outputs in recorded.npz, so that the tests need no TensorFlow.

    python3 -m venv /tmp/tf && /tmp/tf/bin/pip install . tensorflow-cpu==2.22.1
    /tmp/tf/bin/python -m tests.tensorflow.record

TensorFlow gets the graph that armconv gets, plus the type attributes that the cases leave out. The exceptions:

- Stack runs as Pack, for which it is the second name in Arm NN's parser. TensorFlow's own Stack is unrelated.
- DepthToSpace in NCHW has no CPU kernel, so it runs in NHWC between two transposes.
- An operator that TensorFlow has retired runs in a graph of the last version that has it.
- Of FusedBatchNorm only output 0 is stored. The others are for training.
"""

import os

# TensorFlow's default CPU kernels lack NCHW and some dilations. oneDNN's, in its x86-64 build, have them.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import numpy as np
import tensorflow as tf

from tests.tensorflow.cases import RECORDED_CASES
from tests.tensorflow.models import RECORDING, Case, Fed, Graph, GraphCase


def run(case):
    """TensorFlow's outputs for a case."""
    if isinstance(case, GraphCase):
        return run_graph(tf.compat.v1.GraphDef.FromString(case.graph.message.SerializeToString()), case.feeds())
    if case.op == "Stack":
        return run(Case("Pack", *case.inputs, **case.attributes))
    if case.op == "DepthToSpace" and case.attributes.get("data_format") == "NCHW":
        return run_in_nhwc(case)
    outputs = run_graph(complete_graph(case), case.feeds())
    return outputs[:1] if case.op.startswith("FusedBatchNorm") else outputs


def run_in_nhwc(case):
    """The output of an NCHW case that has one input and no attribute with a value for each axis."""
    (x,) = case.inputs
    attributes = case.attributes | {"data_format": "NHWC"}
    (y,) = run(Case(case.op, Fed(x.value.transpose(0, 2, 3, 1)), **attributes))
    return [y.transpose(0, 3, 1, 2)]


def complete_graph(case):
    """The case's GraphDef, as TensorFlow accepts it."""
    graph_def = tf.compat.v1.GraphDef.FromString(case.add_to(Graph()).message.SerializeToString())
    *inputs, node = graph_def.node
    definition = tf.Graph().op_def_for_type(node.op)
    if definition.HasField("deprecation"):
        graph_def.versions.producer = min(graph_def.versions.producer, definition.deprecation.version - 1)
    add_type_attributes(node, definition, [each.attr["dtype"].type for each in inputs])
    return graph_def


def add_type_attributes(node, definition, input_types):
    """Set the attributes that repeat the types and the number of the node's inputs."""
    list_length = len(input_types) - len(definition.input_arg) + 1
    remaining = iter(input_types)
    for argument in definition.input_arg:
        is_list = argument.number_attr or argument.type_list_attr
        types = [next(remaining) for _ in range(list_length if is_list else 1)]
        if argument.number_attr:
            node.attr[argument.number_attr].i = len(types)
        if argument.type_list_attr:
            node.attr[argument.type_list_attr].list.type.extend(types)
        if argument.type_attr and argument.type_attr not in node.attr:
            node.attr[argument.type_attr].type = types[0]


def run_graph(graph_def, feeds):
    """Every output of the node y, computed without TensorFlow's graph optimizer."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        with tf.compat.v1.Session(config=config) as session:
            fed = {f"{name}:0": value for name, value in feeds.items()}
            return session.run(graph.get_operation_by_name("y").outputs, fed)


def main():
    arrays = {f"{case.key()}:{index}": y for case in RECORDED_CASES for index, y in enumerate(run(case))}
    np.savez_compressed(RECORDING, **arrays)


if __name__ == "__main__":
    main()
