"""A frozen graph as a source model. Output 0 of a node has the node's name, and the others are `NODE:1` and so on."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from armconv.base.errors import ConversionError, require
from armconv.ir.graph import DataType, TensorInfo
from armconv.ir.lowering import Builder, Tensor, arithmetic
from armconv.ir.lowering.padded import data_of
from armconv.parsers.custom_operators import PLUGIN_HINT, CustomCall, CustomOperator
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import Declared, Dimension, Node, ParseOptions, SourceModel
from armconv.parsers.tensorflow import padded
from armconv.parsers.tensorflow.branches import without_dead_branches
from armconv.parsers.tensorflow.detection import OUTPUT_TYPES
from armconv.parsers.tensorflow.elementwise import PREDICATES
from armconv.parsers.tensorflow.frames import with_functional_loops
from armconv.parsers.tensorflow.graph_def import ConstantValue, Function, NodeDef, read_nodes, split_name, tensor_name
from armconv.parsers.tensorflow.inlining import Inliner
from armconv.parsers.tensorflow.op import OPERATORS, TensorflowOp, attributes_for, data_type
from armconv.parsers.tensorflow.tensor_list import TensorList

MAX_TENSORS = 2_000_000
_NEVER_OUTPUTS = ("NoOp", "Assert", "Const", "Placeholder", "PlaceholderWithDefault", "Switch")
_NOT_FROZEN = "the graph is not frozen; turn its variables into constants first"
_LOOP = "its loop is malformed: it needs one LoopCond, and a Merge of an Enter and a NextIteration for each variable"
# The type of an op's output, where no attribute states it and it is not T.
_OUTPUT_TYPES = {
    **dict.fromkeys(("ArgMax", "ArgMin"), "int64"),
    **dict.fromkeys(("Dequantize", "ResizeBilinear"), "float"),
    **dict.fromkeys(("Rank", "Shape", "ShapeN", "Size", "TensorArraySizeV3", "TensorListLength"), "int32"),
}
# The types that are bound as another than they are computed in.
_BOUND_TYPES = {"half": DataType.Float16, "int64": DataType.Signed32}
_REASONS = {
    **dict.fromkeys(("Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", "ResourceGather"), _NOT_FROZEN),
    **dict.fromkeys(("Enter", "Exit", "LoopCond", "NextIteration"), _LOOP),
}


def read(files: Sequence[Path], options: ParseOptions) -> SourceModel:
    """Read a frozen graph, binary or text."""
    return TensorflowModel(files, read_nodes(files[0]), options)


def _result_count(node: NodeDef) -> int:
    """How many outputs are results, as opposed to by-products for training."""
    if node.op in ("IdentityN", "ShapeN", "While", "StatelessWhile"):
        return len(node.inputs)
    if isinstance(called := node.attributes.get("f") or node.attributes.get("then_branch"), Function):
        return len(called.results)
    if node.op in ("Split", "SplitV", "Unpack"):
        return max(int(node.attributes.get("num" if node.op == "Unpack" else "num_split", 1)), 1)
    if node.op in OUTPUT_TYPES:
        return len(OUTPUT_TYPES[node.op])
    return 2 if node.op == "TopKV2" else 1


def _output_names(node: NodeDef, count: int) -> list[str]:
    return [f"{node.name}:{index}" if index else node.name for index in range(count)]


def _as_node(node: NodeDef, output_count: int) -> Node:
    # Without its back edge a loop is reported as malformed, and not as a cycle.
    inputs = [] if node.op == "NextIteration" else node.inputs
    return Node(node.op, node.name, inputs, _output_names(node, output_count), node)


def _as_nodes(node_defs: Sequence[NodeDef], wanted: Sequence[str]) -> list[Node]:
    """The nodes, each with its results and any further output that is read or wanted."""
    counts = {node.name: _result_count(node) for node in node_defs}
    for name in (*wanted, *(name for node in node_defs for name in node.inputs)):
        owner, index = split_name(name)
        counts[owner] = max(counts.get(owner, 0), index + 1)
    require(sum(counts.values()) <= MAX_TENSORS, f"the graph has more than {MAX_TENSORS:,} tensors")
    return [_as_node(node, counts[node.name]) for node in node_defs]


def _integer_type(node: NodeDef) -> str | None:
    """The type of the integers that the node computes with, if it does."""
    stated = node.attributes.get("DstT") or node.attributes.get("T") or node.attributes.get("Tout")
    return stated if stated in ("int32", "int64") else None


def _output_type(node: NodeDef, index: int) -> str:
    """The name of the type of one of the node's outputs."""
    if node.op in PREDICATES:
        return "bool"
    if node.op in OUTPUT_TYPES:
        return OUTPUT_TYPES[node.op][index]
    is_top_k_indices = node.op == "TopKV2" and index > 0
    candidates = [
        *(node.attributes.get(name) for name in ("DstT", "out_type", "output_type", "output_types", "dtype", "Tout")),
        node.attributes.get("element_dtype"),
        "int32" if is_top_k_indices else _OUTPUT_TYPES.get(node.op),
        node.attributes.get("Tparams"),
        node.attributes.get("T"),
    ]
    found = next(filter(None, candidates), "float")
    return str(found[index] if isinstance(found, list) else found)


def _output_shape(node: NodeDef, index: int) -> Sequence[Dimension] | None:
    """The shape of one of the node's outputs, if the graph records it."""
    shape: Sequence[Dimension] | None = node.attributes.get("shape") if node.op.startswith("Placeholder") else None
    recorded = node.attributes.get("_output_shapes") or []
    if shape is None and index < len(recorded):
        shape = recorded[index]
    return shape


def _is_8_bit(x: Tensor) -> bool:
    return data_of(x).dtype in (DataType.QAsymmU8, DataType.QAsymmS8)


def _with_constants(attributes: dict[str, Any], builder: Builder) -> dict[str, Any]:
    """The attributes, with each stored tensor as a constant."""
    return {
        name: builder.constant(value.decode()) if isinstance(value, ConstantValue) else value
        for name, value in attributes.items()
    }


class TensorflowModel(SourceModel):
    """A frozen graph, without the branches that are never taken."""

    def __init__(self, files: Sequence[Path], node_defs: Sequence[NodeDef], options: ParseOptions) -> None:
        self.files = files
        self._options = options
        self._inliners: dict[Builder, Inliner] = {}
        node_defs = with_functional_loops(node_defs)
        fed = set(map(tensor_name, (*options.input_names, *options.input_shapes, *options.input_values)))
        read = {split_name(name)[0] for node in node_defs for name in (*node.inputs, *node.controls)}
        fixed = {tensor_name(name): value for name, value in options.input_values.items()}
        live = without_dead_branches(node_defs, fed, fixed)
        self._node_defs = {node.name: node for node in live}
        for node in live:
            require(self._node_defs[node.name] is node, f"two nodes of the graph have the same name, {node.name!r}")
        self.inputs = [
            node.name
            for node in live
            if node.op == "Placeholder" or (node.op == "PlaceholderWithDefault" and node.name in fed)
        ]
        inputs = set(self.inputs)
        self.nodes = [node for node in _as_nodes(live, [*fed, *options.output_names]) if node.name not in inputs]
        ends = [node for node in live if node.name not in read and node.op not in _NEVER_OUTPUTS]
        self.outputs = [name for node in ends for name in _output_names(node, _result_count(node))]

    def declared(self, name: str) -> Declared | None:
        owner, index = split_name(name)
        node = self._node_defs.get(owner)
        if node is None:
            return None
        stated = _output_type(node, index)
        dtype = _BOUND_TYPES[stated] if stated in _BOUND_TYPES else data_type(stated)
        replaced_type = stated if stated in ("int64", "double", "bfloat16") else ""
        return Declared(_output_shape(node, index), TensorInfo((), dtype), replaced_type)

    def declared_result(self, name: str) -> tuple[Sequence[Dimension] | None, DataType | None]:
        # A graph does not say which attribute holds the output type of an op that armconv does not know.
        owner, index = split_name(name)
        node = self._node_defs.get(owner)
        return None if node is None else _output_shape(node, index), None

    def constant(self, name: str, builder: Builder) -> Tensor | None:
        return None

    def custom_operator(self, node: Node) -> CustomOperator | None:
        return self._options.custom_operators.get(("tensorflow", "", node.operator))

    def unsupported_reason(self, node: Node) -> str | None:
        if self.custom_operator(node):
            return None
        handler = OPERATORS.find(node.operator)
        if handler is None:
            return _REASONS.get(
                node.operator, f"armconv cannot express this operator in Arm NN's layers; {PLUGIN_HINT}"
            )
        attributes = attributes_for(handler, node.record)
        classes = {
            name: Tensor if isinstance(value, ConstantValue) else type(value) for name, value in attributes.items()
        }
        return handler.attribute_problem(attributes) or handler.type_problem(classes)

    def inner_reasons(self, node: Node, builder: Builder) -> Iterator[str]:
        for inner in self._inliner_for(builder).nodes_inside(node):
            if reason := self.unsupported_reason(inner):
                yield f"it contains {inner.operator} {inner.name!r}: {reason}"

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        tensors = [x for x in inputs if x is not None]
        require(len(tensors) == len(inputs), "one of its inputs has no name")
        handler = OPERATORS.find(node.operator)
        takes_lists = handler and handler.traits.takes_lists and not self.custom_operator(node)
        require(takes_lists or not any(isinstance(x, TensorList) for x in tensors), "it cannot take a list of tensors")
        if custom := self.custom_operator(node):
            call = CustomCall(
                builder,
                node.operator,
                node.name,
                inputs=[arithmetic.cast(x, DataType.Signed32) if _is_8_bit(x) else x for x in tensors],
                attributes=_with_constants(attributes_for(custom.handler, node.record), builder),
                output_count=len(node.outputs),
                replaces_builtin=handler is not None,
            )
            with builder.integers_of(_integer_type(node.record)):
                return custom.lower(call)
        assert handler is not None
        has_8_bit = any(map(_is_8_bit, tensors))
        require(handler.traits.takes_8_bit or not has_8_bit, "it computes with 8-bit integers; cast them first")
        attributes = _with_constants(attributes_for(handler, node.record), builder)
        op = TensorflowOp(builder, node.operator, node.name, self._inliner_for(builder))
        with builder.integers_of(_integer_type(node.record)):
            return padded.lower(handler, op, tensors, attributes)

    def _inliner_for(self, builder: Builder) -> Inliner:
        def lower(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor | None]:
            if reason := self.unsupported_reason(node):
                raise ConversionError(reason)
            return self.lower(node, inputs, builder)

        if builder not in self._inliners:
            self._inliners = {builder: Inliner(_as_nodes, lower)}
        return self._inliners[builder]

    def adapt_output(self, name: str, result: Tensor) -> Tensor:
        require(not isinstance(result, TensorList), f"{name!r} is a list of tensors; choose outputs with --output-name")
        return super().adapt_output(name, result)

    def resolve(self, name: str) -> str:
        return tensor_name(name)

    def binding_name(self, name: str, is_input: bool) -> str:
        return tensor_name(name)

    def legacy_binding_id(self, name: str, position: int, is_input: bool) -> int:
        return self._legacy_ids[is_input][name]

    @functools.cached_property
    def _legacy_ids(self) -> dict[bool, dict[str, int]]:
        """The ids of the inputs (True) and outputs (False), in the order of ArmnnConverter's depth-first walk."""
        inputs = dict.fromkeys([*self.inputs, *map(tensor_name, self._options.input_names)])
        outputs = dict.fromkeys(map(tensor_name, self._options.output_names or self.outputs))
        producers = producers_of(self.nodes) | {name: Node("Placeholder", name, [], [name]) for name in inputs}
        met = dict.fromkeys(name for node in needed_nodes(producers, list(outputs), ()) for name in node.outputs)
        return {
            is_input: {name: position for position, name in enumerate(name for name in met if name in bound)}
            for is_input, bound in ((True, inputs), (False, outputs))
        }
