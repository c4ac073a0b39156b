"""Reads a GraphDef into plain Python values, so that the file's memory can be freed."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import Array, Shape
from armconv.ir.lowering.tensor import MAX_LAYERS, check_size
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
# Inside a function, a tensor is NODE:OUTPUT:INDEX. These are the outputs of the ops that have several of them.
_OUTPUTS = {
    **dict.fromkeys(
        ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"),
        "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
    ),
    "Merge": "output value_index",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
    "Switch": "output_false output_true",
    "TensorArrayConcatV3": "value lengths",
    "TensorArrayV3": "handle flow",
    "TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
    "TopKV2": "values indices",
}

GRAPH = Schema(
    {
        "Graph": "1 node Node*, 2 library Library, 3 version int32, 4 versions Versions, 5 debug_info Opaque",
        "Library": "1 function Function*, 2 gradient Opaque*, 3 registered_gradients Opaque*",
        "Function": """1 signature Signature, 3 node_def Node*, 4 ret Result*, 5 attr Opaque*, 6 control_ret Opaque*,
            7 arg_attr Opaque*, 8 resource_arg_unique_id Opaque*""",
        "Signature": """1 name string, 2 input_arg Argument*, 3 output_arg Argument*, 4 attr Opaque*, 5 summary bytes,
            6 description bytes, 8 deprecation Opaque, 16 is_aggregate bool, 17 is_stateful bool,
            18 is_commutative bool, 19 allows_uninitialized_input bool, 20 control_output bytes*,
            21 is_distributed_communication bool""",
        "Argument": """1 name string, 2 description bytes, 3 type Type, 4 type_attr bytes, 5 number_attr bytes,
            6 type_list_attr bytes, 7 handle_data Opaque*, 16 is_ref bool, 17 experimental_full_type Opaque""",
        "Result": "1 key string, 2 value string",
        "Reference": "1 name string, 2 attr Opaque*",
        "Versions": "1 producer int32, 2 min_consumer int32, 3 bad_consumers int32*",
        "Node": """1 name string, 2 op string, 3 input string*, 4 device bytes, 5 attr Entry*,
            6 experimental_debug_info Opaque, 7 experimental_type Opaque""",
        "Entry": "1 key string, 2 value Value",
        "Value": """1 list List, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type Type, 7 shape Shape,
            8 tensor Tensor, 9 placeholder bytes, 10 func Reference""",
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


@dataclass(eq=False)
class Function:
    """A function of the graph's library, or the condition or the body of a loop. Its tensors are named as a graph's."""

    name: str
    parameters: Sequence[str] = ()
    nodes: Sequence[NodeDef] = ()
    results: Sequence[str] = ()
    is_defined: bool = True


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
    """Read the nodes of a GraphDef file, binary or text. An attribute that names a function holds that function."""
    graph = GRAPH.read(path, "frozen TensorFlow graph")
    require(graph.node, f"{path} has no nodes, so it is no frozen TensorFlow graph")
    count = len(graph.node) + sum(len(function.node_def) for function in graph.library.function)
    require(count <= MAX_LAYERS, f"{path} has more than {MAX_LAYERS:,} nodes")
    unknown = next(unknown_in_text(path, graph), None) if is_text(path) else None
    if unknown is not None:
        raise ConversionError(f"{path} has the field {unknown}, which is unknown in a TensorFlow graph")
    # Functions call each other, so all exist before any is read.
    library = {each.signature.name: Function(each.signature.name) for each in graph.library.function}
    for definition in graph.library.function:
        _define(library[definition.signature.name], definition, library)
    nodes = [_node(node, library) for node in graph.node]
    if graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALARS:
        for node in nodes:
            if node.op == "Placeholder" and node.attributes.get("shape") == []:
                node.attributes["shape"] = None
    return nodes


def _define(function: Function, definition: Any, library: Mapping[str, Function]) -> None:
    """Fill in a function from its FunctionDef."""
    ops = {node.name: node.op for node in definition.node_def}
    # The one output of each other node, or its one list of outputs, under the first name that is met.
    only_outputs: dict[str, str] = {}

    def plain_name(reference: str) -> str:
        """The name of a tensor in a graph's spelling. One that cannot be resolved stays, and so is not defined."""
        node, _, rest = reference.partition(":")
        output, _, index = rest.partition(":")
        if node not in ops or not output:
            return reference
        outputs = _OUTPUTS[ops[node]].split() if ops[node] in _OUTPUTS else [only_outputs.setdefault(node, output)]
        is_known = output in outputs and re.fullmatch("[0-9]{0,6}", index)
        return tensor_name(f"{node}:{outputs.index(output) + int(index or 0)}") if is_known else reference

    nodes = [_node(node, library) for node in definition.node_def]
    returned = {entry.key: entry.value for entry in definition.ret}
    function.parameters = [argument.name for argument in definition.signature.input_arg]
    function.nodes = [dataclasses.replace(node, inputs=list(map(plain_name, node.inputs))) for node in nodes]
    function.results = [plain_name(returned.get(argument.name, "")) for argument in definition.signature.output_arg]


def _node(node: Any, library: Mapping[str, Function]) -> NodeDef:
    inputs = [tensor_name(name) for name in node.input if not name.startswith("^")]
    controls = [name[1:] for name in node.input if name.startswith("^")]
    attributes = {entry.key: _attribute(entry.value, library) for entry in node.attr}
    return NodeDef(node.name, node.op, inputs, controls, attributes)


def _attribute(message: Any, library: Mapping[str, Function]) -> Any:
    for field, value in message.ListFields():
        if field.name == "list":
            return [_plain(kind.name, item) for kind, items in value.ListFields() for item in items]
        if field.name == "func":
            return library.get(value.name) or Function(value.name, is_defined=False)
        return _stored_tensor(value) if field.name == "tensor" else _plain(field.name, value)
    return None


def _plain(kind: str, value: Any) -> Any:
    """A Python value for one field of an attribute. A listed function or tensor gives just the field's name."""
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
