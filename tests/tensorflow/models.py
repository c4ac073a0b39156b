"""Writes small frozen TensorFlow graphs, without TensorFlow."""

import inspect
from dataclasses import dataclass

import numpy as np
from google.protobuf import text_format

from armconv.parsers.tensorflow.graph_def import GRAPH
from tests.caffe.models import random

QUINT8 = np.dtype([("quint8", np.uint8)])
_TYPE_NAMES = {QUINT8.name: "QUINT8", "float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}


def _type_name(dtype):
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
        case str():
            attribute.s = value.encode()
        case list():
            attribute.list.i.extend(value)
        case tuple():
            _set_shape(attribute.shape, value)
        case np.ndarray():
            attribute.tensor.dtype, attribute.tensor.tensor_content = _type_name(value.dtype), value.tobytes()
            _set_shape(attribute.tensor.tensor_shape, value.shape)
        case _:
            attribute.type = _type_name(value)


def _set_shape(message, shape):
    message.SetInParent()
    for size in shape:
        message.dim.add(size=size)


class Graph:
    def __init__(self, producer=27):
        self.message = GRAPH.root(text=False)
        self.message.versions.producer = producer

    def add(self, op, name, *inputs, **attributes):
        node = self.message.node.add(name=name, op=op, input=inputs)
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


class Case:
    """One node. An input is a shape, to be fed at random; a Fed array; or else a constant.

    `definition` computes the outputs in NumPy from the inputs, of which it may leave the last ones out.
    """

    def __init__(self, op, definition, *inputs, **attributes):
        self.op, self.attributes = op, attributes
        self.inputs = [Fed(random(x, -3, 3, seed)) if isinstance(x, tuple) else x for seed, x in enumerate(inputs)]
        self._definition = definition

    def expected(self, prefix=""):
        code = getattr(self._definition, "__code__", None)
        count = code.co_argcount if code and not code.co_flags & inspect.CO_VARARGS else None
        results = self._definition(*(x.value if isinstance(x, Fed) else np.asarray(x) for x in self.inputs[:count]))
        results = results if isinstance(results, list) else [results]
        return {f"{prefix}y:{index}".removesuffix(":0"): value for index, value in enumerate(results)}

    def feeds(self, prefix=""):
        return {f"{prefix}x{position}": x.value for position, x in enumerate(self.inputs) if isinstance(x, Fed)}

    def add_to(self, graph, prefix=""):
        names = [f"{prefix}x{position}" for position in range(len(self.inputs))]
        for name, x in zip(names, self.inputs, strict=True):
            graph.placeholder(name, x.value.shape, x.value.dtype) if isinstance(x, Fed) else graph.constant(name, x)
        graph.add(self.op, f"{prefix}y", *names, **self.attributes)
        return graph
