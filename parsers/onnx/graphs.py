"""Lowers one node: by its registered function, by expanding its definition, or by computing it."""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs, helper

import armconv.parsers.onnx.ops  # noqa: F401
from armconv.errors import ConversionError, require
from armconv.graph import Array, Layer
from armconv.lowering import Builder, Tensor
from armconv.parsers.onnx.files import subgraphs
from armconv.parsers.onnx.folding import MAX_FOLDED_ELEMENTS, fold
from armconv.parsers.onnx.registry import HANDLERS, Op, Value, find_handler
from armconv.parsers.onnx.tensors import PACKED_TYPES, SHORT_INTEGERS, StoredTensor, read_tensor, to_constant, type_name

MAX_DEPTH = 32
MAX_EXPANDED_NODES = 200_000
# What an attribute of each type is decoded to. Those that ONNX has no schema for are checked by this.
_DECODED: dict[int, type] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: str,
    AttributeProto.TENSOR: Tensor,
    AttributeProto.GRAPH: functools.partial,
    **dict.fromkeys((AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS), tuple),
}
_DATA_DEPENDENT = ("NonMaxSuppression", "NonZero", "Unique")
_TAKE_PACKED = ("DequantizeLinear", "Identity", "QuantizeLinear")
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def domain_of(item: NodeProto | FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def captured_names(node: NodeProto) -> list[str]:
    """What the node's subgraphs read from around it. Protobuf limits how deep they nest."""
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *initializers(graph), *(value.name for value in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        captured |= dict.fromkeys(name for name in (*read, *(value.name for value in graph.output)) if name not in own)
    return list(captured)


def initializers(graph: GraphProto) -> dict[str, StoredTensor]:
    return {t.name: t for t in graph.initializer if t.name} | {t.values.name: t for t in graph.sparse_initializer}


@functools.lru_cache(1024)
def _schema(domain: str, name: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(name, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def _is_function(schema: defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function) and schema.name not in _RANDOM  # type: ignore[attr-defined]


def supported_operators() -> list[str]:
    """Those with a lowering, and those that ONNX defines as functions. Other domains go before the name."""
    registered = {f"{domain}.{name}".lstrip(".") for domain, name in HANDLERS}
    return sorted(registered | {s.name for s in defs.get_all_schemas() if not s.domain and _is_function(s)})


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body see."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    # The attributes that the function around them was called with.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def __getitem__(self, name: str) -> Value:
        require(not name or name in self.values, f"the tensor {name!r} is not defined")
        return self.values[name] if name else None

    def attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        found = {a.name: self.arguments.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}


class Operators:
    """The operators that one model can use."""

    def __init__(self, functions: Iterable[FunctionProto], model_file: Path) -> None:
        self._functions = {(domain_of(function), function.name, function.overload): function for function in functions}
        self._model_file = model_file
        self._expansions: dict[int, int] = {}
        self.reset()

    def reset(self) -> None:
        """Before each network."""
        self._expanded_nodes = 0
        self._constants: dict[int, tuple[StoredTensor, Tensor]] = {}
        self._stored_types: dict[Layer, int] = {}

    def constant(self, values: Array, builder: Builder) -> Tensor:
        """Remembers the element type, where a quantization needs it and the constant does not show it."""
        tensor, element_type = to_constant(builder, values), helper.np_dtype_to_tensor_dtype(values.dtype)
        if element_type in PACKED_TYPES or element_type in SHORT_INTEGERS:
            self._stored_types[tensor.layer] = element_type
        return tensor

    def _read(self, tensor: StoredTensor, builder: Builder) -> Tensor:
        """Read once, however often a loop passes it. Keeping the message keeps its id."""
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = (tensor, self.constant(read_tensor(tensor, self._model_file), builder))
        return self._constants[id(tensor)][1]

    def local_function(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def _expansion(self, function: FunctionProto, depth: int = 0) -> int:
        """The fewest operators that a call expands to, so that an endless one is refused before the work."""
        if id(function) not in self._expansions and depth <= MAX_DEPTH:
            self._expansions[id(function)] = 0
            called = filter(None, map(self.local_function, function.node))
            self._expansions[id(function)] = len(function.node) + sum(self._expansion(f, depth + 1) for f in called)
        return self._expansions.get(id(function), 0)

    def obstacle(self, node: NodeProto, scope: Scope, may_be_constant: bool) -> str | None:
        domain, name = domain_of(node), node.op_type
        if self.local_function(node):
            return None
        if domain not in scope.opsets:
            return f"the model imports no opset for the domain {domain!r}"
        schema, attributes = _schema(domain, name, scope.opsets[domain]), scope.attributes(node)
        known: dict[str, Any] = schema.attributes if schema and attributes else {}
        for key, attribute in attributes.items():
            if key in known and attribute.type != int(known[key].type):
                return f"the attribute {key!r} must be of the type {known[key].type.name}"
        if handler := find_handler(domain, name, scope.opsets[domain]):
            unchecked = {key: _DECODED.get(value.type, object) for key, value in attributes.items() if key not in known}
            return handler.attribute_problem(attributes) or handler.type_problem(unchecked)
        if schema is None:
            return f"armconv knows no such operator in opset {scope.opsets[domain]} of {domain or 'ai.onnx'!r}"
        if _is_function(schema) or (may_be_constant and name in MAX_FOLDED_ELEMENTS):
            unknown = attributes.keys() - known.keys()
            return f"the attribute {min(unknown)!r} is not supported" if unknown else None
        if versions := HANDLERS.get((domain, name)):
            return f"it is supported from opset {min(versions)}, and the model has opset {scope.opsets[domain]}"
        if name in _DATA_DEPENDENT:
            return "the shape of its result depends on the data, and Arm NN's shapes are fixed"
        return (
            "Arm NN has no random numbers" if name in _RANDOM else "armconv has no lowering to Arm NN's layers for it"
        )

    def lower(self, node: NodeProto, scope: Scope, builder: Builder) -> Sequence[Value]:
        inputs = [scope[name] for name in node.input]
        if reason := self.obstacle(node, scope, all(x.is_constant for x in inputs if isinstance(x, Tensor))):
            raise ConversionError(reason)
        attributes = scope.attributes(node)
        if function := self.local_function(node):
            _check_expansion(self._expansion(function))
            arguments = {default.name: default for default in function.attribute_proto} | attributes
            return self._call(function, inputs, arguments, scope, builder)
        domain = domain_of(node)
        op = Op(builder, node.op_type, scope.opsets[domain], list(node.output), self._types_of(node, inputs))
        if handler := find_handler(domain, op.type, op.opset):
            return handler(op, inputs, {key: self._decode(value, scope, builder) for key, value in attributes.items()})
        bound = _with_attributes(node, attributes)
        schema = _schema(domain, op.type, op.opset)
        if schema is None or not _is_function(schema):
            return fold(op, bound, inputs)
        defaults = {key: known.default_value for key, known in schema.attributes.items() if known.default_value.type}
        return self._call(_definition(schema, op.opset, bound, inputs), inputs, defaults | attributes, scope, builder)

    def _types_of(self, node: NodeProto, inputs: Sequence[Value]) -> list[int]:
        types = [self._stored_types.get(x.layer, 0) if isinstance(x, Tensor) else 0 for x in inputs]
        for packed in PACKED_TYPES.keys() & types:
            require(node.op_type in _TAKE_PACKED, f"{type_name(packed)} is only supported in quantized weights")
        return types

    def _decode(self, attribute: AttributeProto, scope: Scope, builder: Builder) -> Any:
        match helper.get_attribute_value(attribute):
            case GraphProto() as graph:
                stored = {name: self._read(tensor, builder) for name, tensor in initializers(graph).items()}
                inner = dataclasses.replace(scope, values=scope.values.new_child(dict(stored)))
                return functools.partial(self._run_graph, graph, inner, builder)
            case onnx.TensorProto() | onnx.SparseTensorProto() as tensor:
                return self._read(tensor, builder)
            case bytes() as text:
                return text.decode()
            case list() as items:
                return tuple(item.decode() if isinstance(item, bytes) else item for item in items)
            case other:
                return other

    def _run_graph(self, graph: GraphProto, scope: Scope, builder: Builder, inputs: Sequence[Value]) -> list[Value]:
        require(len(inputs) <= len(graph.input), f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        values = scope.values.new_child({value.name: x for value, x in zip(graph.input, inputs, strict=False)})
        inner = dataclasses.replace(scope, values=values, depth=scope.depth + 1)
        self._run(graph.node, inner, builder)
        return [inner[value.name] for value in graph.output]

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Value],
        arguments: Mapping[str, AttributeProto],
        scope: Scope,
        builder: Builder,
    ) -> list[Value]:
        require(len(inputs) <= len(function.input), f"it has {len(inputs)} inputs, which is too many")
        values: dict[str, Value] = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        inner = Scope({**scope.opsets, **opsets_of(function)}, ChainMap(values), arguments, scope.depth + 1)
        self._run(function.node, inner, builder)
        return [values.get(name) for name in function.output]

    def _run(self, nodes: Sequence[NodeProto], scope: Scope, builder: Builder) -> None:
        require(scope.depth <= MAX_DEPTH, f"functions and subgraphs nest more than {MAX_DEPTH} deep")
        self._expanded_nodes += len(nodes) + 1
        _check_expansion(self._expanded_nodes)
        for node in nodes:
            try:
                scope.values.update(zip(node.output, self.lower(node, scope, builder), strict=False))
            except ConversionError as error:
                if error.message.startswith("inside it"):
                    raise
                raise ConversionError(f"inside it, {node.op_type!r}: {error}") from error


def _check_expansion(count: int) -> None:
    too_many = f"the model's loops and functions expand to more than {MAX_EXPANDED_NODES:,} operators"
    require(count <= MAX_EXPANDED_NODES, too_many)


def _with_attributes(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    bound = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes.values())
    for attribute, name in zip(bound.attribute, attributes, strict=True):
        attribute.name = name
    return bound


def _definition(schema: Any, opset: int, node: NodeProto, inputs: Sequence[Value]) -> FunctionProto:
    """The body that ONNX gives the operator, in the nearest opset that has one."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = min(versions, key=lambda candidate: (candidate > opset, abs(candidate - opset)))
    if schema.has_function:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(value).SerializeToString() for value in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
            raise ConversionError(f"ONNX rejects it ({error})") from error
    require(body, "ONNX gives no definition of it for these inputs and attributes")
    function = FunctionProto.FromString(body)
    if schema.domain not in opsets_of(function):
        function.opset_import.add(domain=schema.domain, version=version)
    return function


def _type_of(value: Value) -> onnx.TypeProto:
    if isinstance(value, Tensor):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype.numpy), value.shape)
    return helper.make_sequence_type_proto(_type_of(value[0])) if value else onnx.TypeProto()
