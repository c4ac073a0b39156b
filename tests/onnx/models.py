"""Builds small ONNX models, and compares their conversions with ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import armconv
from tests.support.comparing import assert_all_close

OPSET = 21


def floats(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=-9, high=10, seed=0, dtype=np.int64):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(dtype)


def booleans(*shape, seed=0):
    return np.asarray(floats(*shape, seed=seed) > 0)


def node(operator, inputs, outputs="y", **attributes):
    """Names are a list, or one string with spaces. `domain=` is no attribute, and None leaves one out."""
    inputs, outputs = (names.split() if isinstance(names, str) else names for names in (inputs, outputs))
    return helper.make_node(operator, inputs, outputs, **attributes)


def as_array(value):
    """Python's floats are float32, and its integers int64."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == float and not hasattr(value, "dtype") else array


def describe(name, value):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def make_model(nodes, feeds, constants=None, outputs=None, opset=OPSET, functions=()):
    """The outputs are by default those of the last node."""
    graph = helper.make_graph(
        nodes,
        "test",
        [describe(name, as_array(value)) for name, value in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs or nodes[-1].output if name],
        [numpy_helper.from_array(as_array(value), name) for name, value in (constants or {}).items()],
    )
    versions = {each.domain: 1 for each in [*nodes, *functions]} | {"": opset}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def single(operator, *inputs, live=1, outputs=1, opset=OPSET, **attributes):
    """A model of one node, and its feeds: the first `live` inputs. The others are constants, or None if left out."""
    names = ["" if value is None else f"x{position}" for position, value in enumerate(inputs)]
    values = [(name, as_array(value)) for name, value in zip(names, inputs, strict=True) if name]
    feeds, constants = dict(values[:live]), dict(values[live:])
    only = node(operator, names, [f"y{position}" for position in range(outputs)], **attributes)
    return make_model([only], feeds, constants, opset=opset), feeds


def merge(cases):
    """One (model, feeds) of many with the same opset, since every CpuAcc run starts an emulator."""
    merged, feeds = onnx.ModelProto(ir_version=10), {}
    merged.graph.name = "merged"
    for position, (model, case_feeds) in enumerate(cases):
        prefix = f"{position}.{model.graph.node[-1].op_type}."
        merged.graph.MergeFrom(onnx.compose.add_prefix_graph(model.graph, prefix))
        merged.opset_import.extend(entry for entry in model.opset_import if entry not in merged.opset_import)
        feeds |= {prefix + name: value for name, value in case_feeds.items()}
    return merged, feeds


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    results = session.run(None, {name: as_array(value) for name, value in feeds.items()})
    return {output.name: result for output, result in zip(model.graph.output, results, strict=True)}


def run_converted(engine, model, feeds, **options):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx")
        source.write_bytes(model.SerializeToString())
        report = armconv.convert(source, target=engine.release, **options)
        return engine.run(report.output, {name: np.atleast_1d(value) for name, value in feeds.items()})


def check_model(engine, model, feeds, tolerance=1e-5, steps=0, **options):
    assert_all_close(run_converted(engine, model, feeds, **options), run_onnxruntime(model, feeds), tolerance, steps)


def check(engine, operator, *inputs, tolerance=1e-5, steps=0, **details):
    """One node, given as to `single`."""
    check_model(engine, *single(operator, *inputs, **details), tolerance, steps)


def parse(model, **options):
    """The network before any rewrite."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.onnx")
        source.write_bytes(model.SerializeToString())
        return armconv.load(source, **options)


def refusal(model, **options):
    """The message with which the parser refuses the model."""
    with pytest.raises(armconv.ConversionError) as caught:
        parse(model, **options)
    return str(caught.value)
