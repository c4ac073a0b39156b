"""A frozen graph as a source model. Output 0 of a node has the node's name, and the others are `NODE:1` and so on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from armconv.errors import require
from armconv.graph import DataType, TensorInfo
from armconv.lowering import Builder, Tensor
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import Declared, Node, ParseOptions, SourceModel
from armconv.parsers.tensorflow.branches import without_dead_branches
from armconv.parsers.tensorflow.elementwise import PREDICATES
from armconv.parsers.tensorflow.graph_def import NodeDef, read_nodes, split_name, tensor_name
from armconv.parsers.tensorflow.op import OPERATORS, TAKE_BYTES, Op, data_type

_MAX_TENSORS = 2_000_000
_NEVER_OUTPUTS = ("NoOp", "Assert", "Const", "Placeholder", "PlaceholderWithDefault", "Switch")
_NOT_FROZEN = "the graph is not frozen; turn its variables into constants first"
_NOT_INLINED = "functions are not read; freeze the graph with convert_variables_to_constants_v2, which inlines them"
_LOOP = "Arm NN has no loops; export the model unrolled"
_REASONS = {
    **dict.fromkeys(("Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", "ResourceGather"), _NOT_FROZEN),
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), _NOT_INLINED),
    **dict.fromkeys(("Enter", "Exit", "LoopCond", "NextIteration", "While", "StatelessWhile"), _LOOP),
}


def read(files: Sequence[Path], options: ParseOptions) -> SourceModel:
    return FrozenGraph(files, read_nodes(files[0]), options)


def _result_count(node: NodeDef) -> int:
    """How many outputs are results, as opposed to by-products for training."""
    if node.op in ("IdentityN", "ShapeN"):
        return len(node.inputs)
    if node.op in ("Split", "SplitV", "Unpack"):
        return max(int(node.attributes.get("num" if node.op == "Unpack" else "num_split", 1)), 1)
    return 2 if node.op == "TopKV2" else 1


def _output_names(node: NodeDef, count: int) -> list[str]:
    return [f"{node.name}:{index}" if index else node.name for index in range(count)]


def _as_node(node: NodeDef, output_count: int) -> Node:
    # Without its back edge a loop is reported as one, and not as a cycle.
    inputs = [] if node.op == "NextIteration" else node.inputs
    return Node(node.op, node.name, inputs, _output_names(node, output_count), node)


def _output_type(node: NodeDef, index: int) -> str:
    if node.op in PREDICATES:
        return "bool"
    default = {"ArgMax": "int64", "ArgMin": "int64", "ResizeBilinear": "float", "Dequantize": "float"}.get(node.op)
    if node.op in ("Shape", "ShapeN", "Size", "Rank") or (node.op == "TopKV2" and index):
        default = "int32"
    stated = [node.attributes.get(name) for name in ("DstT", "out_type", "output_type", "output_types", "dtype")]
    found = next(filter(None, [*stated, default, node.attributes.get("Tparams"), node.attributes.get("T"), "float"]))
    return str(found[index] if isinstance(found, list) else found)


class FrozenGraph(SourceModel):
    def __init__(self, files: Sequence[Path], definitions: Sequence[NodeDef], options: ParseOptions) -> None:
        self.files = files
        self._options = options
        fed = set(map(tensor_name, (*options.input_names, *options.input_shapes)))
        read = {split_name(name)[0] for node in definitions for name in (*node.inputs, *node.controls)}
        live = without_dead_branches(definitions, fed)
        self._definitions = {node.name: node for node in live}
        require(len(self._definitions) == len(live), "two nodes of the graph have the same name")
        counts = {node.name: _result_count(node) for node in live}
        for name in (*fed, *options.output_names, *(name for node in live for name in node.inputs)):
            owner, index = split_name(name)
            counts[owner] = max(counts.get(owner, 0), index + 1)
        require(sum(counts.values()) <= _MAX_TENSORS, f"the graph has more than {_MAX_TENSORS:,} tensors")
        self.inputs = [
            node.name
            for node in live
            if node.op == "Placeholder" or (node.op == "PlaceholderWithDefault" and node.name in fed)
        ]
        inputs = set(self.inputs)
        self.nodes = [_as_node(node, counts[node.name]) for node in live if node.name not in inputs]
        ends = [node for node in live if node.name not in read and node.op not in _NEVER_OUTPUTS]
        self.outputs = [name for node in ends for name in _output_names(node, _result_count(node))]

    def declared(self, name: str) -> Declared | None:
        owner, index = split_name(name)
        if (node := self._definitions.get(owner)) is None:
            return None
        shapes = node.attributes.get("_output_shapes") or []
        shape = node.attributes.get("shape") if node.op.startswith("Placeholder") else None
        if shape is None and index < len(shapes):
            shape = shapes[index]
        stated = _output_type(node, index)
        dtype = DataType.Float16 if stated == "half" else DataType.Signed32 if stated == "int64" else data_type(stated)
        return Declared(shape, TensorInfo((), dtype), stated if stated in ("int64", "double", "bfloat16") else "")

    def constant(self, name: str, builder: Builder) -> Tensor | None:
        return None

    def obstacle(self, node: Node) -> str | None:
        if node.operator not in OPERATORS:
            return _REASONS.get(node.operator, "armconv cannot express this operator in Arm NN's layers")
        return None

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        require(None not in inputs, "one of its inputs has no name")
        has_bytes = any(x and x.dtype in (DataType.QAsymmU8, DataType.QAsymmS8) for x in inputs)
        require(node.operator in TAKE_BYTES or not has_bytes, "it computes with 8-bit integers; cast them first")
        op = Op(node.record, builder)
        results = OPERATORS.lower(node.operator, op, inputs)
        op.check_all_read()
        return results

    def resolve(self, name: str) -> str:
        return tensor_name(name)

    def binding_name(self, name: str, is_input: bool) -> str:
        return tensor_name(name)

    def legacy_binding_id(self, name: str, position: int, is_input: bool) -> int:
        return self._legacy_ids[is_input][name]

    @functools.cached_property
    def _legacy_ids(self) -> dict[bool, dict[str, int]]:
        """ArmnnConverter numbered inputs and outputs as it met them, depth first from each output."""
        inputs = dict.fromkeys([*self.inputs, *map(tensor_name, self._options.input_names)])
        outputs = dict.fromkeys(map(tensor_name, self._options.output_names or self.outputs))
        producers = producers_of(self.nodes) | {name: Node("Placeholder", name, [], [name]) for name in inputs}
        met = dict.fromkeys(name for node in needed_nodes(producers, list(outputs), ()) for name in node.outputs)
        return {
            is_input: {name: position for position, name in enumerate(name for name in met if name in bound)}
            for is_input, bound in ((True, inputs), (False, outputs))
        }
