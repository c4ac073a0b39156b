"""Writes small frozen TensorFlow graphs, without TensorFlow."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from armconv.parsers.tensorflow.graph_def import GRAPH
from tests.caffe.models import random

RECORDING = Path(__file__).with_name("recorded.npz")
QUINT8 = np.dtype([("quint8", np.uint8)])
VARIANT = "DT_VARIANT"
_TYPE_NAMES = {QUINT8.name: "QUINT8", "float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}


def type_name(dtype):
    """A string is TensorFlow's own name already."""
    if isinstance(dtype, str):
        return dtype
    name = np.dtype(dtype).name
    return f"DT_{_TYPE_NAMES.get(name, name.upper())}"


def _set(attribute, value):
    match value:
        case bool():
            attribute.b = value
        case int():
            attribute.i = value
        case float():
            attribute.f = value
        case {"function": name}:
            attribute.func.name = name
        case {"types": types}:
            attribute.list.type.extend(map(type_name, types))
        case str() if not value.startswith("DT_"):
            attribute.s = value.encode()
        case list():
            attribute.list.i.extend(value)
        case tuple():
            _set_shape(attribute.shape, value)
        case np.ndarray():
            attribute.tensor.dtype, attribute.tensor.tensor_content = type_name(value.dtype), value.tobytes()
            _set_shape(attribute.tensor.tensor_shape, value.shape)
        case _:
            attribute.type = type_name(value)


def _set_shape(message, shape):
    message.SetInParent()
    for size in shape:
        message.dim.add(size=size)


class Graph:
    def __init__(self, producer=27):
        self.message = GRAPH.root(text=False)
        self.message.versions.producer = producer

    def add(self, op, name, *inputs, nodes=None, **attributes):
        """Add a node to the graph, or to the `nodes` of a function."""
        node = (self.message.node if nodes is None else nodes).add(name=name, op=op, input=inputs)
        for key, value in attributes.items():
            _set(node.attr.add(key=key).value, value)
        return name

    def placeholder(self, name, shape, dtype=np.float32):
        return self.add("Placeholder", name, dtype=dtype, shape=tuple(shape))

    def constant(self, name, value):
        """Python's numbers become 32-bit ones."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype != bool:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return self.add("Const", name, value=array, dtype=array.dtype)

    def add_text(self, text):
        text_format.Merge(text, self.message)

    def write(self, folder, text=False):
        path = folder / ("graph.pbtxt" if text else "graph.pb")
        path.write_bytes(text_format.MessageToBytes(self.message) if text else self.message.SerializeToString())
        return path


@dataclass
class Fed:
    value: np.ndarray


@functools.cache
def recorded_outputs():
    """TensorFlow's outputs for each case, in order, by the case's key."""
    outputs = {}
    with np.load(RECORDING) as archive:
        for name in archive:
            key, _, _ = name.partition(":")
            outputs.setdefault(key, []).append(archive[name])
    return outputs


class Case:
    """One node. An input is a shape, to be fed at random; a Fed array; or else a constant."""

    def __init__(self, op, *inputs, **attributes):
        self.op = op
        self.inputs = [Fed(random(x, -3, 3, seed)) if isinstance(x, tuple) else x for seed, x in enumerate(inputs)]
        self.attributes = attributes

    def key(self):
        """The operator and a hash of the graph and its feeds, so that a changed case finds no stale outputs."""
        digest = hashlib.sha256(self.add_to(Graph()).message.SerializeToString())
        for value in self.feeds().values():
            digest.update(value.tobytes())
        return f"{self.op}-{digest.hexdigest()[:12]}"

    def expected(self, prefix=""):
        """TensorFlow's outputs, by tensor name."""
        outputs = recorded_outputs().get(self.key())
        if outputs is None:
            raise LookupError(f"this {self.op} case has no recorded outputs; run: python -m tests.tensorflow.record")
        return {f"{prefix}y:{index}".removesuffix(":0"): value for index, value in enumerate(outputs)}

    def feeds(self, prefix=""):
        return {f"{prefix}x{position}": x.value for position, x in enumerate(self.inputs) if isinstance(x, Fed)}

    def add_to(self, graph, prefix=""):
        names = [f"{prefix}x{position}" for position in range(len(self.inputs))]
        for name, x in zip(names, self.inputs, strict=True):
            if isinstance(x, Fed):
                graph.placeholder(name, x.value.shape, x.value.dtype)
            else:
                graph.constant(name, x)
        graph.add(self.op, f"{prefix}y", *names, **self.attributes)
        return graph


class GraphCase(Case):
    """A whole graph, with all its type attributes. Its outputs are those of the node y."""

    def __init__(self, name, graph, feeds):
        self.op = name
        self.graph = graph
        self._feeds = feeds

    def feeds(self):
        return self._feeds

    def add_to(self, graph):
        graph.message.MergeFromString(self.graph.message.SerializeToString())
        return graph
