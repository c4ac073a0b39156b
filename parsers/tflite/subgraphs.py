"""Lowers operators, and in line the subgraphs that they call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

import tflite

from armconv.errors import ConversionError, require
from armconv.lowering import Builder, Tensor
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import Node
from armconv.parsers.tflite import padded
from armconv.parsers.tflite.encoding import stored_constant
from armconv.parsers.tflite.op import TfliteOp, traits_of
from armconv.parsers.tflite.reader import OperatorRecord, TfliteFile
from armconv.parsers.tflite.records import TensorRecord
from armconv.parsers.tflite.ssa import SsaGraph
from armconv.parsers.tflite.unsupported import unsupported_reason

MAX_DEPTH = 16
MAX_INLINED_OPERATORS = 100_000
_BRANCHES = ("IF", "STABLEHLO_CASE")


def called_subgraphs(record: OperatorRecord) -> list[int]:
    """The indexes of the subgraphs that a loop, a branch or a composite calls."""
    match record.name:
        case "WHILE":
            options = record.options(tflite.WhileOptions)
            return [options.CondSubgraphIndex(), options.BodySubgraphIndex()]
        case "IF":
            options = record.options(tflite.IfOptions)
            return [options.ThenSubgraphIndex(), options.ElseSubgraphIndex()]
        case "STABLEHLO_COMPOSITE":
            return [record.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex()]
        case "STABLEHLO_CASE":
            return record.branches
    return []


class Inliner:
    """Lowers the operators of one file into one network, inlining the subgraphs that they call."""

    def __init__(self, file: TfliteFile, builder: Builder) -> None:
        self.builder = builder
        self._file = file
        self._plan = cache(self._make_plan)
        # A loop's weights are one layer, however often its body is repeated.
        self._constant = cache(self._make_constant)
        self._depth = 0
        self._operators = 0

    def lower(self, node: Node, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Build the outputs of a node that `unsupported_reason` has let pass."""
        operator = node.record.operator
        traits = traits_of(operator)
        assert traits is not None
        states = dict.fromkeys(node.record.state_positions)
        op = TfliteOp(self.builder, operator.name, operator, inputs, traits, self._run, self._file.subgraph, states)
        return padded.lower(op)

    def evaluate(
        self, graph: SsaGraph, nodes: Sequence[Node], given: dict[str, Tensor], wanted: Sequence[str]
    ) -> list[Tensor]:
        """Lower these nodes of a subgraph on the given tensors, and return the wanted ones."""
        self._operators += len(nodes) + 1
        require(
            self._operators <= MAX_INLINED_OPERATORS, f"it unrolls to more than {MAX_INLINED_OPERATORS:,} operators"
        )
        tensors = dict(given)

        def tensor(name: str) -> Tensor:
            return tensors[name] if name in tensors else self._constant(graph.records[name])

        for node in nodes:
            try:
                if reason := unsupported_reason(node.record.operator):
                    raise ConversionError(reason)
                results = self.lower(node, [tensor(name) if name else None for name in node.inputs])
            except ConversionError as error:
                raise ConversionError(f"it contains {node.operator} {node.name!r}: {error}") from None
            tensors |= {name: result for name, result in zip(node.outputs, results, strict=True) if result}
        return list(map(tensor, wanted))

    def inner_reasons(self, node: Node) -> Iterator[str]:
        """Why operators in the loops and composites that this node runs cannot be converted, whatever their inputs."""
        pending = [node.record.operator]
        seen: set[int] = set()
        while pending:
            outer = pending.pop()
            called = [] if outer.name in _BRANCHES else called_subgraphs(outer)
            for index in [index for index in dict.fromkeys(called) if index not in seen]:
                seen.add(index)
                for inner in self._plan(index)[1]:
                    pending.append(inner.record.operator)
                    if reason := unsupported_reason(inner.record.operator):
                        yield f"it contains {inner.operator} {inner.name!r}: {reason}"

    def _make_constant(self, record: TensorRecord) -> Tensor:
        require(record.is_stored, f"{record} is not defined")
        return stored_constant(record, self.builder)

    def _make_plan(self, index: int) -> tuple[SsaGraph, list[Node]]:
        graph = SsaGraph(self._file.subgraph(index))
        return graph, needed_nodes(producers_of(graph.nodes), graph.outputs, set(graph.inputs))

    def _run(self, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        require(self._depth < MAX_DEPTH, f"its subgraphs nest more than {MAX_DEPTH} deep")
        graph, nodes = self._plan(index)
        require(
            len(inputs) == len(graph.inputs), f"subgraph {index} takes {len(graph.inputs)} inputs, not {len(inputs)}"
        )
        self._depth += 1
        try:
            return self.evaluate(graph, nodes, dict(zip(graph.inputs, inputs, strict=True)), graph.outputs)
        finally:
            self._depth -= 1
