"""Lowers one node: by a plugin, by its registered function, by expanding its definition, or by computing it."""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs, helper

import armconv.parsers.onnx.operators  # noqa: F401
from armconv.base.errors import ConversionError, require
from armconv.ir.graph import Array, Layer
from armconv.ir.lowering import Builder, Tensor
from armconv.ir.lowering.padded import data_of
from armconv.ir.lowering.padded.tensor import is_constant
from armconv.ir.lowering.padded.tracking import fold_if_fixed
from armconv.parsers.custom_operators import PLUGIN_HINT, CustomCall, CustomOperator, CustomOperators
from armconv.parsers.onnx import padded
from armconv.parsers.onnx.folding import MAX_FOLDED_ELEMENTS, fold
from armconv.parsers.onnx.integer_types import IntegerTypes, arithmetic_type
from armconv.parsers.onnx.integers import widen
from armconv.parsers.onnx.op import CLASSICAL, MICROSOFT, OPERATORS, OnnxOp, Value, call_handler, only_tensors
from armconv.parsers.onnx.schemas import RANDOM_OPERATORS, find_schema, function_body, is_expandable
from armconv.parsers.onnx.structure import domain_of, initializers, opsets_of, qualified_name, subgraphs
from armconv.parsers.onnx.subgraph import Subgraph
from armconv.parsers.onnx.tensors import PACKED_TYPES, SHORT_INTEGERS, Initializer, read_tensor, to_constant, type_name
from armconv.parsers.registry import unknown_attribute
from armconv.parsers.unrolling import OperatorBudget

MAX_NESTING = 32
MAX_EXPANDED_NODES = 200_000
# What an attribute of each type is decoded to. Those that ONNX has no schema for are checked by this.
_DECODED: dict[int, type] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: str,
    AttributeProto.TENSOR: Tensor,
    AttributeProto.GRAPH: Subgraph,
    **dict.fromkeys((AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS), tuple),
}
_PLAIN_ATTRIBUTES = _DECODED.keys() - {AttributeProto.GRAPH}
_DATA_DEPENDENT = ("Unique",)
_NOT_NETWORKS = {
    **dict.fromkeys(
        ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
        "decision trees branch on the data, and Arm NN runs only networks; run this model with ONNX Runtime",
    ),
    **dict.fromkeys(
        ("SVMClassifier", "SVMRegressor"),
        "support vector machines are not converted; a linear one converts as scikit-learn's LinearSVC or LinearSVR",
    ),
    **dict.fromkeys(
        ("MoE", "QMoE"), "a mixture of experts chooses its weights by the data, and Arm NN would have to run them all"
    ),
}
_TAKE_PACKED = ("DequantizeLinear", "GatherBlockQuantized", "Identity", "QuantizeLinear")


def supported_operators() -> list[str]:
    """The operators that have a lowering, and those that ONNX defines as functions."""
    registered = {qualified_name(domain, name) for domain, name in OPERATORS.operators()}
    functions = {schema.name for schema in defs.get_all_schemas() if not schema.domain and is_expandable(schema)}
    return sorted(registered | functions)


class _NestedError(ConversionError):
    """A refusal from inside a function or a subgraph, which already names the innermost operator."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body see."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    # The attributes that the function around them was called with.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def __getitem__(self, name: str) -> Value:
        try:
            return self.values[name] if name else None
        except KeyError:
            raise ConversionError(f"the tensor {name!r} is not defined") from None

    def attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        """The node's attributes, with each reference to an argument replaced by it, or dropped if there is none."""
        found = {}
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            if not reference or reference in self.arguments:
                found[attribute.name] = self.arguments[reference] if reference else attribute
        return found


class NodeLowerer:
    """Lowers the nodes of one model, and with them the functions and subgraphs that they call."""

    def __init__(self, functions: Iterable[FunctionProto], model_file: Path, custom_operators: CustomOperators) -> None:
        self._custom_operators = custom_operators
        self._functions = {(domain_of(function), function.name, function.overload): function for function in functions}
        self._model_file = model_file
        self._expansions: dict[int, int] = {}
        self.reset()

    def reset(self) -> None:
        """Forget what belongs to the network that was built before."""
        self._budget = OperatorBudget(MAX_EXPANDED_NODES)
        self._constants: dict[int, tuple[Initializer, Tensor]] = {}
        self._stored_types: dict[Layer, int] = {}
        self._integer_types = IntegerTypes()

    def custom_operator(self, node: NodeProto) -> CustomOperator | None:
        """The user's function for this node, if there is one."""
        return self._custom_operators.get(("onnx", domain_of(node), node.op_type))

    def constant(self, values: Array, builder: Builder) -> Tensor:
        """A constant for stored values. Its element type is remembered where the constant's own does not show it."""
        tensor = to_constant(builder, values)
        self._integer_types.mark_constant(tensor, values.dtype.name)
        element_type = helper.np_dtype_to_tensor_dtype(values.dtype)
        if element_type in PACKED_TYPES or element_type in SHORT_INTEGERS:
            self._stored_types[tensor.layer] = element_type
        return tensor

    def _read(self, tensor: Initializer, builder: Builder) -> Tensor:
        """A constant for a stored tensor, which is read once however often a loop passes it."""
        if id(tensor) not in self._constants:
            # The message is kept, so that no other gets its id.
            self._constants[id(tensor)] = (tensor, self.constant(read_tensor(tensor, self._model_file), builder))
        return self._constants[id(tensor)][1]

    def local_function(self, node: NodeProto) -> FunctionProto | None:
        """The model's own function that the node calls, unless a plugin takes its place."""
        if not self._functions or self.custom_operator(node):
            return None
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def _expansion(self, function: FunctionProto, depth: int = 0) -> int:
        """The fewest operators that a call expands to, so that an endless one is refused before the work."""
        if id(function) not in self._expansions and depth <= MAX_NESTING:
            self._expansions[id(function)] = 0
            called = filter(None, map(self.local_function, function.node))
            self._expansions[id(function)] = len(function.node) + sum(self._expansion(f, depth + 1) for f in called)
        return self._expansions.get(id(function), 0)

    def unsupported_reason(self, node: NodeProto, scope: Scope, may_be_constant: bool) -> str | None:
        """Why the node cannot be converted, if that shows without its inputs."""
        domain = domain_of(node)
        if self.local_function(node):
            return None
        if domain not in scope.opsets:
            return f"the model imports no opset for the domain {domain!r}"
        attributes = scope.attributes(node)
        if self.custom_operator(node):
            return _attribute_that_no_plugin_takes(attributes)
        opset = scope.opsets[domain]
        schema = find_schema(domain, node.op_type, opset)
        known: dict[str, Any] = schema.attributes if schema and attributes else {}
        for key, attribute in attributes.items():
            if key in known and attribute.type != int(known[key].type):
                found = AttributeProto.AttributeType.Name(attribute.type)
                return f"its attribute {key} must be of the type {known[key].type.name}, not {found}"
        if handler := OPERATORS.find(node.op_type, domain, opset):
            unchecked = {key: _DECODED.get(value.type, object) for key, value in attributes.items() if key not in known}
            return handler.attribute_problem(attributes) or handler.type_problem(unchecked)
        if domain in (CLASSICAL, MICROSOFT) and node.op_type in _NOT_NETWORKS:
            return _NOT_NETWORKS[node.op_type]
        if schema is None:
            return f"armconv knows no such operator in opset {opset} of {domain or 'ai.onnx'!r}; {PLUGIN_HINT}"
        if is_expandable(schema) or (may_be_constant and node.op_type in MAX_FOLDED_ELEMENTS):
            unknown = attributes.keys() - known.keys()
            return unknown_attribute(min(unknown)) if unknown else None
        return _why_no_lowering(domain, node.op_type, opset)

    def inner_reasons(self, node: NodeProto, opsets: Mapping[str, int]) -> Iterator[str]:
        """Why operators in the loops and functions that this node runs cannot be converted, whatever their inputs."""
        pending = [(node, opsets)]
        seen: set[int] = set()
        while pending:
            outer, opsets = pending.pop()
            body = [] if outer.op_type == "If" else [inner for graph in subgraphs(outer) for inner in graph.node]
            if (function := self.local_function(outer)) and id(function) not in seen:
                seen.add(id(function))
                body, opsets = list(function.node), {**opsets, **opsets_of(function)}
            for inner in body:
                pending.append((inner, opsets))
                # An attribute that refers to an argument differs from call to call.
                refers = any(attribute.ref_attr_name for attribute in inner.attribute)
                if not refers and (reason := self.unsupported_reason(inner, Scope(opsets), may_be_constant=True)):
                    yield f"inside it, {inner.op_type!r}: {reason}"

    def lower(self, node: NodeProto, scope: Scope, builder: Builder) -> Sequence[Value]:
        """Build the node's outputs from the values in the scope."""
        inputs = [scope[name] for name in node.input]
        cast_to = scope.attributes(node).get("to") if node.op_type == "Cast" else None
        integer_type = self._integer_types.computed_by(node.op_type, inputs, cast_to.i if cast_to else None)
        with builder.integers_of(arithmetic_type(integer_type)):
            results = self._lower(node, inputs, scope, builder)
            return results if self.local_function(node) else self._integer_types.mark(node, results, integer_type)

    def _lower(self, node: NodeProto, inputs: Sequence[Value], scope: Scope, builder: Builder) -> Sequence[Value]:
        are_constant = all(is_constant(x) for x in inputs if isinstance(x, Tensor))
        if reason := self.unsupported_reason(node, scope, are_constant):
            raise ConversionError(reason)
        attributes = scope.attributes(node)
        if function := self.local_function(node):
            self._budget.foresee(self._expansion(function))
            arguments = {default.name: default for default in function.attribute_proto} | attributes
            return self._call(function, inputs, arguments, scope, builder)
        domain = domain_of(node)
        op = OnnxOp(builder, node.op_type, scope.opsets[domain], list(node.output), self._types_of(node, inputs))
        if custom := self.custom_operator(node):
            return custom.lower(_custom_call(op, node, inputs, self._decode_all(attributes, scope, builder)))
        if handler := OPERATORS.find(op.type, domain, op.opset):
            decoded = self._decode_all(attributes, scope, builder)
            rule = None if domain else padded.RULES.find(op.type, inputs, op.opset)
            results: Sequence[Value]
            if rule:
                tensors = only_tensors(inputs)
                results = [padded.with_padding_marked(op.type, tensors, x) for x in rule(op, tensors, decoded)]
            else:
                results = call_handler(handler, op, inputs, decoded)
            return [fold_if_fixed(result) if isinstance(result, Tensor) else result for result in results]
        bound = _with_attributes(node, attributes)
        schema = find_schema(domain, op.type, op.opset)
        if schema is None or not is_expandable(schema):
            return fold(op, bound, inputs)
        defaults = {key: known.default_value for key, known in schema.attributes.items() if known.default_value.type}
        return self._call(function_body(schema, op.opset, bound, inputs), inputs, defaults | attributes, scope, builder)

    def _decode_all(self, attributes: Mapping[str, AttributeProto], scope: Scope, builder: Builder) -> dict[str, Any]:
        return {name: self._decode(attribute, scope, builder) for name, attribute in attributes.items()}

    def _types_of(self, node: NodeProto, inputs: Sequence[Value]) -> list[int]:
        """The remembered element type of each input, or 0. Refuses a packed type that the operator does not take."""
        types = [self._stored_types.get(data_of(x).layer, 0) if isinstance(x, Tensor) else 0 for x in inputs]
        for packed in PACKED_TYPES.keys() & types:
            require(node.op_type in _TAKE_PACKED, f"{type_name(packed)} is only supported in quantized weights")
        return types

    def _decode(self, attribute: AttributeProto, scope: Scope, builder: Builder) -> Any:
        """An attribute as the value that an operator's function is given."""
        match helper.get_attribute_value(attribute):
            case GraphProto() as graph:
                stored = {name: self._read(tensor, builder) for name, tensor in initializers(graph).items()}
                inner = dataclasses.replace(scope, values=scope.values.new_child(dict(stored)))
                return Subgraph(graph, functools.partial(self._evaluate, inner, builder), self._budget)
            case onnx.TensorProto() | onnx.SparseTensorProto() as tensor:
                return self._read(tensor, builder)
            case bytes() as text:
                return text.decode()
            case list() as items:
                return tuple(item.decode() if isinstance(item, bytes) else item for item in items)
            case other:
                return other

    def _evaluate(
        self,
        scope: Scope,
        builder: Builder,
        nodes: Sequence[NodeProto],
        given: Mapping[str, Value],
        wanted: Sequence[str],
    ) -> list[Value]:
        """Lower nodes of a subgraph on the given tensors, and return the wanted ones."""
        inner = dataclasses.replace(scope, values=scope.values.new_child(dict(given)), depth=scope.depth + 1)
        self._run(nodes, inner, builder)
        return [inner[name] for name in wanted]

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Value],
        arguments: Mapping[str, AttributeProto],
        scope: Scope,
        builder: Builder,
    ) -> list[Value]:
        """Lower a function's body on these inputs and attributes."""
        require(
            len(inputs) <= len(function.input), f"it cannot have {len(inputs)} inputs: it takes {len(function.input)}"
        )
        values: dict[str, Value] = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        inner = Scope({**scope.opsets, **opsets_of(function)}, ChainMap(values), arguments, scope.depth + 1)
        self._budget.spend(len(function.node))
        self._run(function.node, inner, builder)
        return [values.get(name) for name in function.output]

    def _run(self, nodes: Sequence[NodeProto], scope: Scope, builder: Builder) -> None:
        require(scope.depth <= MAX_NESTING, f"functions and subgraphs nest more than {MAX_NESTING} deep")
        for node in nodes:
            try:
                scope.values.update(zip(node.output, self.lower(node, scope, builder), strict=False))
            except _NestedError:
                raise
            except ConversionError as error:
                raise _NestedError(f"inside it, {node.op_type!r}: {error}") from error


def _why_no_lowering(domain: str, op_type: str, opset: int) -> str:
    """The reason for refusing an operator that ONNX has, and that is neither registered nor a function."""
    first = OPERATORS.first_version(op_type, domain)
    if first is not None:
        return f"it is supported from opset {first}, and the model has opset {opset}"
    if op_type in _DATA_DEPENDENT:
        return "the shape of its result depends on the data, and Arm NN's shapes are fixed"
    if op_type in RANDOM_OPERATORS:
        return "Arm NN has no random numbers"
    return f"armconv has no lowering to Arm NN's layers for it; {PLUGIN_HINT}"


def _attribute_that_no_plugin_takes(attributes: Mapping[str, AttributeProto]) -> str | None:
    for name, attribute in attributes.items():
        if attribute.type not in _PLAIN_ATTRIBUTES:
            found = AttributeProto.AttributeType.Name(attribute.type)
            return f"its attribute {name} is of the type {found}, which a plugin cannot be given"
    return None


def _custom_call(op: OnnxOp, node: NodeProto, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> CustomCall:
    domain = domain_of(node)
    schema = find_schema(domain, op.type, op.opset)
    is_builtin = OPERATORS.find(op.type, domain, op.opset) is not None or (schema is not None and is_expandable(schema))
    named_outputs = [position for position, name in enumerate(op.outputs, 1) if name]
    return CustomCall(
        op.builder,
        op.type,
        node.name or "".join(op.outputs[:1]),
        inputs=[None if x is None else widen(x) for x in only_tensors(inputs)],
        attributes=attributes,
        output_count=max(named_outputs, default=0),
        replaces_builtin=is_builtin,
        opset=op.opset,
    )


def _with_attributes(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    """A copy of the node with these attributes, for the onnx package, which knows nothing of the scope."""
    bound = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes.values())
    for attribute, name in zip(bound.attribute, attributes, strict=True):
        attribute.name = name
    return bound
