"""Lowers operators, and in line the subgraphs that they call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

import tflite

from armconv.base.errors import ConversionError, require
from armconv.ir.lowering import Builder, Tensor
from armconv.ir.lowering.recurrent import MAX_STEPS
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import Node
from armconv.parsers.tflite import padded
from armconv.parsers.tflite.encoding import stored_constant
from armconv.parsers.tflite.op import TfliteOp, traits_of
from armconv.parsers.tflite.reader import OperatorRecord, TfliteFile
from armconv.parsers.tflite.records import TensorRecord
from armconv.parsers.tflite.ssa import SsaGraph
from armconv.parsers.tflite.unsupported import unsupported_reason
from armconv.parsers.unrolling import OperatorBudget, is_counter, steering_variables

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
        self.budget = OperatorBudget(MAX_INLINED_OPERATORS)

    def lower(self, node: Node, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Build the outputs of a node that `unsupported_reason` has let pass."""
        operator = node.record.operator
        traits = traits_of(operator)
        assert traits is not None
        states = dict.fromkeys(node.record.state_positions)
        op = TfliteOp(self.builder, operator.name, operator, inputs, traits, self, self._file.subgraph, states)
        with self.builder.integers_of(op.integer_type):
            return padded.lower(op)

    def evaluate(
        self, graph: SsaGraph, nodes: Sequence[Node], given: dict[str, Tensor], wanted: Sequence[str]
    ) -> list[Tensor]:
        """Lower these nodes of a subgraph on the given tensors, and return the wanted ones."""
        self.budget.spend(len(nodes))
        return self._evaluate(graph, nodes, given, wanted)

    def _evaluate(
        self, graph: SsaGraph, nodes: Sequence[Node], given: dict[str, Tensor], wanted: Sequence[str]
    ) -> list[Tensor]:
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
        return graph, _nodes_behind(graph, graph.outputs)

    def run(self, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Lower the subgraph of this index on stored tensors."""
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

    def operator_count(self, index: int) -> int:
        """How many operators one run of a subgraph lowers, without those of the subgraphs that it calls."""
        return len(self._plan(index)[1])

    def count_iterations(self, condition_index: int, body_index: int, variables: Sequence[Tensor]) -> int | None:
        """A loop's iterations, up to one beyond the limit, from running only its counters. None if more decides."""
        condition, test = self._plan(condition_index)
        body, _ = self._plan(body_index)
        fits = len(variables) == len(condition.inputs) == len(body.inputs) == len(body.outputs)
        if not fits or len(condition.outputs) != 1:
            return None
        positions = steering_variables(
            _inputs_behind(condition, condition.outputs),
            lambda needed: _inputs_behind(body, [body.outputs[position] for position in needed]),
        )
        counters = [variables[position] for position in positions]
        results = [body.outputs[position] for position in positions]
        advance = _nodes_behind(body, results)
        if any(called_subgraphs(node.record.operator) for node in (*test, *advance)):
            return None

        def evaluate(graph: SsaGraph, nodes: Sequence[Node], wanted: Sequence[str]) -> list[Tensor]:
            names = [graph.inputs[position] for position in positions]
            return self._evaluate(graph, nodes, dict(zip(names, counters, strict=True)), wanted)

        for iteration in range(MAX_STEPS + 1):
            if not all(map(is_counter, counters)):
                return None
            # Without this, counting alone could take longer than the largest model that is allowed.
            self.budget.foresee(iteration * (len(test) + len(advance)))
            (holds,) = evaluate(condition, test, condition.outputs)
            if not is_counter(holds):
                return None
            if not holds.item():
                return iteration
            counters = evaluate(body, advance, results)
        return MAX_STEPS + 1


def _nodes_behind(graph: SsaGraph, wanted: Sequence[str]) -> list[Node]:
    return needed_nodes(producers_of(graph.nodes), wanted, set(graph.inputs))


def _inputs_behind(graph: SsaGraph, wanted: Sequence[str]) -> set[int]:
    """The positions of the subgraph's inputs that these tensors depend on."""
    read = {*wanted, *(name for node in _nodes_behind(graph, wanted) for name in node.inputs)}
    return {position for position, name in enumerate(graph.inputs) if name in read}
