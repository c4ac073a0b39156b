"""Lowers operators, and in line the subgraphs that they call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import tflite

from armconv.errors import ConversionError, require
from armconv.lowering import Builder, Tensor
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import Node
from armconv.parsers.tflite.call import Call
from armconv.parsers.tflite.encoding import stored_constant
from armconv.parsers.tflite.flow import Flow
from armconv.parsers.tflite.obstacles import obstacle
from armconv.parsers.tflite.reader import OperatorRecord, TfliteFile
from armconv.parsers.tflite.records import TensorRecord

MAX_DEPTH = 16
MAX_INLINED_OPERATORS = 100_000


def called_subgraphs(record: OperatorRecord) -> list[int]:
    match record.name:
        case "WHILE":
            options = record.options(tflite.WhileOptions)
            return [options.CondSubgraphIndex(), options.BodySubgraphIndex()]
        case "IF":
            options = record.options(tflite.IfOptions)
            return [options.ThenSubgraphIndex(), options.ElseSubgraphIndex()]
        case "STABLEHLO_COMPOSITE":
            return [record.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex()]
    return []


class Inliner:
    def __init__(self, file: TfliteFile, builder: Builder) -> None:
        self.builder = builder
        self._file = file
        self._plan = cache(self._make_plan)
        # A loop's weights are one layer, however often its body is repeated.
        self._constant = cache(self._make_constant)
        self._depth = 0
        self._operators = 0

    def lower(self, node: Node, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
        step = node.record
        return Call(step.operator, inputs, self.builder, self._run, dict.fromkeys(step.state_positions)).lower()

    def evaluate(
        self, flow: Flow, nodes: Sequence[Node], given: dict[str, Tensor], wanted: Sequence[str]
    ) -> list[Tensor]:
        self._operators += len(nodes) + 1
        require(
            self._operators <= MAX_INLINED_OPERATORS, f"it unrolls to more than {MAX_INLINED_OPERATORS:,} operators"
        )
        tensors = dict(given)

        def tensor(name: str) -> Tensor:
            return tensors[name] if name in tensors else self._constant(flow.records[name])

        for node in nodes:
            try:
                if reason := obstacle(node.record.operator):
                    raise ConversionError(reason)
                results = self.lower(node, [tensor(name) if name else None for name in node.inputs])
            except ConversionError as error:
                raise ConversionError(f"it contains {node.operator} {node.name!r}: {error}") from None
            tensors |= {name: result for name, result in zip(node.outputs, results, strict=True) if result}
        return list(map(tensor, wanted))

    def _make_constant(self, record: TensorRecord) -> Tensor:
        require(record.is_stored, f"{record} is not defined")
        return stored_constant(record, self.builder)

    def _make_plan(self, index: int) -> tuple[Flow, list[Node]]:
        flow = Flow(self._file.subgraph(index))
        return flow, needed_nodes(producers_of(flow.nodes), flow.outputs, set(flow.inputs))

    def _run(self, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        require(self._depth < MAX_DEPTH, f"its subgraphs nest more than {MAX_DEPTH} deep")
        flow, nodes = self._plan(index)
        require(len(inputs) == len(flow.inputs), f"subgraph {index} takes {len(flow.inputs)} inputs, not {len(inputs)}")
        self._depth += 1
        try:
            return self.evaluate(flow, nodes, dict(zip(flow.inputs, inputs, strict=True)), flow.outputs)
        finally:
            self._depth -= 1
