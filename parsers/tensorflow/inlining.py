"""Lowers the nodes of a function in line, once for each call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from armconv.base.errors import ConversionError, require
from armconv.ir.lowering import Tensor
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.source import Node
from armconv.parsers.tensorflow.frames import MAX_NESTING, with_functional_loops
from armconv.parsers.tensorflow.graph_def import Function, NodeDef, split_name
from armconv.parsers.unrolling import OperatorBudget

MAX_INLINED_NODES = 200_000


class Inliner:
    """Lowers functions into one network, within limits on their nesting and their size in all.

    `as_nodes` lists the outputs of each node, and `lower` builds one or says why not.
    """

    def __init__(
        self,
        as_nodes: Callable[[Sequence[NodeDef], Sequence[str]], list[Node]],
        lower: Callable[[Node, Sequence[Tensor]], Sequence[Tensor | None]],
    ) -> None:
        self._as_nodes = as_nodes
        self._lower = lower
        self._producers = cache(self._find_producers)
        self._plan = cache(self._make_plan)
        # A loop's weights are one layer, however often its body is repeated.
        self._constants: dict[Node, Sequence[Tensor | None]] = {}
        self._depth = 0
        self.budget = OperatorBudget(MAX_INLINED_NODES)

    def call(self, function: Function, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The function's results."""
        require(function.is_defined, f"the graph does not define the function {function.name!r}")
        count = len(function.parameters)
        require(len(arguments) == count, f"{function.name!r} takes {count} inputs, not {len(arguments)}")
        return self.evaluate(function, dict(zip(function.parameters, arguments, strict=True)), function.results)

    def evaluate(self, function: Function, given: Mapping[str, Tensor], wanted: Sequence[str]) -> list[Tensor]:
        """The wanted tensors of a function, from those of its parameters that they depend on."""
        require(self._depth < MAX_NESTING, f"its loops and functions nest more than {MAX_NESTING} deep")
        nodes = self._plan(function, tuple(wanted))
        self.budget.spend(len(nodes))
        # None is a tensor on the side of a tf.cond that is not taken.
        tensors: dict[str, Tensor | None] = dict(given)
        self._depth += 1
        try:
            for node in nodes:
                tensors.update(zip(node.outputs, self._visit(node, tensors), strict=False))
        finally:
            self._depth -= 1
        results = [tensors.get(name) for name in wanted]
        require(None not in results, f"a result of {function.name!r} is not defined")
        return list(filter(None, results))

    def nodes_inside(self, node: Node) -> Iterator[Node]:
        """The nodes of the loops and functions that this node runs, at any depth, but not those of branches."""
        pending = [node]
        seen: set[Function] = set()
        while pending:
            attributes = pending.pop().record.attributes
            for function in (attributes.get(name) for name in ("f", "cond", "body")):
                if isinstance(function, Function) and function not in seen:
                    seen.add(function)
                    inner = self._plan(function, tuple(function.results))
                    pending += inner
                    yield from inner

    def parameters_behind(self, function: Function, wanted: Sequence[str]) -> set[int]:
        """The positions of the parameters that these tensors depend on."""
        read = {*wanted, *(name for node in self._plan(function, tuple(wanted)) for name in node.inputs)}
        return {position for position, name in enumerate(function.parameters) if name in read}

    def operator_count(self, function: Function) -> int:
        """How many nodes one call lowers, without those of the functions that it calls."""
        return len(self._plan(function, tuple(function.results)))

    def _visit(self, node: Node, tensors: Mapping[str, Tensor | None]) -> Sequence[Tensor | None]:
        for name in node.inputs:
            require(name in tensors, f"the tensor {name!r} is not defined")
        inputs = [tensors[name] for name in node.inputs]
        live = list(filter(None, inputs[: len(node.record.inputs)]))
        is_dead = not live if node.operator == "Merge" else None in inputs
        if is_dead:
            return [None] * len(node.outputs)
        try:
            results = self._constants.get(node) or self._lower(node, live)
        except ConversionError as error:
            raise ConversionError(f"it contains {node.operator} {node.name!r}: {error}") from None
        if node.operator == "Const":
            self._constants[node] = results
        return results

    def _find_producers(self, function: Function) -> dict[str, Node]:
        node_defs = with_functional_loops(function.nodes)
        # A node without inputs is tied to its side of a tf.cond by a control input from such an Identity.
        switches = {node.name for node in node_defs if node.op == "Switch"}
        pivots = {
            node.name
            for node in node_defs
            if node.op == "Identity" and any(split_name(name)[0] in switches for name in node.inputs)
        }
        return producers_of(
            dataclasses.replace(node, inputs=[*node.inputs, *(name for name in node.record.controls if name in pivots)])
            for node in self._as_nodes(node_defs, function.results)
        )

    def _make_plan(self, function: Function, wanted: tuple[str, ...]) -> list[Node]:
        return needed_nodes(self._producers(function), wanted, set(function.parameters))
