"""Reads a GraphDef into plain Python values, so that the file's memory can be freed."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armconv.errors import ConversionError, require
from armconv.graph import Array, Shape
from armconv.lowering.tensor import MAX_LAYERS, check_size
from armconv.parsers.messages import Schema, is_text
from armconv.parsers.text_fields import unknown_in_text

# In the order of their numbers. A reference to a type, which only variables give, is 100 more.
_TYPES = """invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16
    quint16 uint16 complex128 half resource variant uint32 uint64""".split()  # noqa: SIM905
_TYPES += [f"type_{number}" for number in range(len(_TYPES), 100)]
_TYPES += [f"{name}_ref" for name in _TYPES]
# How each type is stored, and the field that lists its values where tensor_content does not hold them.
_STORAGE = {
    "float": ("<f4", "float_val"),
    "double": ("<f8", "double_val"),
    "half": ("<u2", "half_val"),
    "bfloat16": ("<u2", "half_val"),
    "bool": ("?", "bool_val"),
    "uint8": ("u1", "int_val"),
    "quint8": ("u1", "int_val"),
    "int8": ("i1", "int_val"),
    "int32": ("<i4", "int_val"),
    "int64": ("<i8", "int64_val"),
}
# Up to this version of a graph, a placeholder with no dimensions has an unknown shape and is no scalar.
_LAST_VERSION_WITHOUT_SCALARS = 21
_OUTPUT_NAME = re.compile(r"(.+):([0-9]{1,6})", re.DOTALL)

GRAPH = Schema(
    {
        "Graph": "1 node Node*, 2 library Opaque, 3 version int32, 4 versions Versions, 5 debug_info Opaque",
        "Versions": "1 producer int32, 2 min_consumer int32, 3 bad_consumers int32*",
        "Node": """1 name string, 2 op string, 3 input string*, 4 device bytes, 5 attr Entry*,
            6 experimental_debug_info Opaque, 7 experimental_type Opaque""",
        "Entry": "1 key string, 2 value Value",
        "Value": """1 list List, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type Type, 7 shape Shape,
            8 tensor Tensor, 9 placeholder bytes, 10 func Opaque""",
        "List": """2 s bytes*, 3 i int64*, 4 f float*, 5 b bool*, 6 type Type*, 7 shape Shape*, 8 tensor Opaque*,
            9 func Opaque*""",
        "Shape": "2 dim Dimension*, 3 unknown_rank bool",
        "Dimension": "1 size int64, 2 name bytes",
        "Tensor": """1 dtype Type, 2 tensor_shape Shape, 3 version_number int32, 4 tensor_content bytes,
            5 float_val float*, 6 double_val double*, 7 int_val int32*, 8 string_val bytes*, 9 scomplex_val float*,
            10 int64_val int64*, 11 bool_val bool*, 12 dcomplex_val double*, 13 half_val int32*,
            14 resource_handle_val Opaque*, 15 variant_val Opaque*, 16 uint32_val uint32*, 17 uint64_val uint64*""",
    },
    {"Type": " ".join(f"DT_{name.upper()}" for name in _TYPES)},
)


@dataclass(frozen=True)
class NodeDef:
    """A node, with its attributes as plain values.

    A type is its name, such as "float". A shape is a list with None for an unknown size, or None for an unknown rank.
    """

    name: str
    op: str
    inputs: list[str]
    controls: list[str]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class ConstantValue:
    """A tensor that an attribute stores, still encoded."""

    type: str
    shape: Shape
    # The bytes, or a list of values whose last one repeats to the end.
    content: bytes | Array

    def decode(self) -> Array:
        """The values. One repeated value takes no memory."""
        require(self.type in _STORAGE, f"Arm NN has no tensors of the type {self.type}")
        require(min(self.shape, default=0) >= 0, f"a constant has the shape {list(self.shape)}")
        check_size(self.shape)
        size = math.prod(self.shape)
        if isinstance(self.content, bytes):
            storage, _ = _STORAGE[self.type]
            values = np.frombuffer(self.content, storage)
            fits = values.size == size
        else:
            values = self.content
            fits = values.size <= size
        require(fits, f"{values.size} values do not fit the shape {list(self.shape)}")
        if self.type == "half":
            values = values.view("<f2")
        elif self.type == "bfloat16":
            # It is the upper half of a float32.
            values = (values.astype("<u4") << 16).view("<f4")
        if values.size <= 1:
            dtype = np.float32 if values.dtype.kind == "f" else values.dtype
            return np.broadcast_to(np.array(values[0] if values.size else 0, dtype), self.shape)
        if values.size < size:
            values = np.pad(values, (0, size - values.size), "edge")
        return values.reshape(self.shape)


def tensor_name(name: str) -> str:
    """The one spelling of a tensor's name, in which output 0 has just its node's name."""
    return name.removesuffix(":0")


def split_name(name: str) -> tuple[str, int]:
    """The node that a tensor's name refers to, and which of its outputs."""
    match = _OUTPUT_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, 0)


def read_nodes(path: Path) -> list[NodeDef]:
    """Read the nodes of a GraphDef file, binary or text."""
    graph = GRAPH.read(path, "frozen TensorFlow graph")
    require(graph.node, f"{path} has no nodes, so it is no frozen TensorFlow graph")
    require(len(graph.node) <= MAX_LAYERS, f"{path} has more than {MAX_LAYERS:,} nodes")
    unknown = next(unknown_in_text(path, graph), None) if is_text(path) else None
    if unknown is not None:
        raise ConversionError(f"{path} has the field {unknown}, which is unknown in a TensorFlow graph")
    nodes = list(map(_node, graph.node))
    if graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALARS:
        for node in nodes:
            if node.op == "Placeholder" and node.attributes.get("shape") == []:
                node.attributes["shape"] = None
    return nodes


def _node(node: Any) -> NodeDef:
    inputs = [tensor_name(name) for name in node.input if not name.startswith("^")]
    controls = [name[1:] for name in node.input if name.startswith("^")]
    return NodeDef(node.name, node.op, inputs, controls, {entry.key: _attribute(entry.value) for entry in node.attr})


def _attribute(message: Any) -> Any:
    for field, value in message.ListFields():
        if field.name == "list":
            return [_plain(kind.name, item) for kind, items in value.ListFields() for item in items]
        return _stored_tensor(value) if field.name == "tensor" else _plain(field.name, value)
    return None


def _plain(kind: str, value: Any) -> Any:
    """A Python value for one field of an attribute. A function or a listed tensor gives just the field's name."""
    match kind:
        case "s":
            return value.decode(errors="replace")
        case "type":
            return _TYPES[value] if 0 <= value < len(_TYPES) else f"type_{value}"
        case "shape":
            return None if value.unknown_rank else [dim.size if dim.size >= 0 else None for dim in value.dim]
    return value if kind in ("i", "f", "b") else kind


def _stored_tensor(tensor: Any) -> ConstantValue:
    name = _plain("type", tensor.dtype)
    content = tensor.tensor_content
    if not content and name in _STORAGE:
        dtype, field = _STORAGE[name]
        values = getattr(tensor, field)
        listed_as = np.int32 if field in ("int_val", "half_val") else dtype
        content = np.fromiter(values, listed_as, len(values)).astype(dtype)
    return ConstantValue(name, tuple(dim.size for dim in tensor.tensor_shape.dim), content)
