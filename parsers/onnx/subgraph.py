"""A graph attribute, as an operator's function is given it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from armconv.base.errors import require
from armconv.parsers.onnx.op import Value
from armconv.parsers.onnx.structure import captured_names
from armconv.parsers.unrolling import OperatorBudget


@dataclass(frozen=True)
class Subgraph:
    """A graph in a node's attribute. Calling it lowers the graph on these inputs, and returns its outputs."""

    graph: GraphProto
    # Lowers some of the graph's nodes on the named inputs, and returns the named tensors.
    evaluate: Callable[[Sequence[NodeProto], Mapping[str, Value], Sequence[str]], list[Value]]
    budget: OperatorBudget

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        graph = self.graph
        require(len(inputs) <= len(graph.input), f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        self.budget.spend(len(graph.node))
        given = {value.name: x for value, x in zip(graph.input, inputs, strict=False)}
        return self.evaluate(graph.node, given, [value.name for value in graph.output])

    def repeating(self, iterations: int | None) -> contextlib.AbstractContextManager[None]:
        """The block that calls it as a loop's body. Refuses first if that would make too many operators."""
        return self.budget.repeating(len(self.graph.node), iterations)

    def nodes_behind(self, wanted: Sequence[str]) -> tuple[list[NodeProto], set[str]]:
        """The nodes that these tensors depend on, in order, and every tensor that is read on the way."""
        nodes = []
        read = set(wanted)
        for node in reversed(self.graph.node):
            if not read.isdisjoint(node.output):
                nodes.append(node)
                read.update(filter(None, node.input), captured_names(node))
        return nodes[::-1], read
