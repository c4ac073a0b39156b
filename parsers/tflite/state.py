"""What the other subgraphs of a file do with its resource variables."""

from __future__ import annotations

from functools import cached_property

import tflite

from armconv.base.errors import ConversionError
from armconv.ir.lowering import Builder, Tensor
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.tflite.reader import Subgraph, TfliteFile
from armconv.parsers.tflite.ssa import ResourceKey, SsaGraph, State
from armconv.parsers.tflite.subgraphs import Inliner, called_subgraphs

_USE_STATE = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def check_called_subgraphs(file: TfliteFile, main: Subgraph) -> None:
    """Refuse state inside a loop or a branch. It would be lost, since nothing outside depends on it."""
    pending = [main]
    seen = {main.index}
    while pending:
        for record in pending.pop().operators:
            for index in set(called_subgraphs(record)) - seen:
                called = file.subgraph(index)
                uses_resource = any(operator.name in _USE_STATE for operator in called.operators)
                if uses_resource or any(tensor.is_variable for tensor in called.tensors):
                    raise ConversionError(
                        f"a {record.name} keeps state inside subgraph {index}, which cannot be converted; "
                        "export the model with that state as inputs and outputs"
                    )
                seen.add(index)
                pending.append(called)


class Resources:
    """The resource variables of one subgraph, as the file's initializers and other signatures leave them."""

    def __init__(self, file: TfliteFile, main: Subgraph) -> None:
        self._file = file
        self._main = main

    def is_changed(self, state: State) -> bool:
        """Whether any signature assigns it. One that none assigns is just a weight."""
        return state.last != state.first or state.key in self._assigned_by_signatures

    def initial_value(self, state: State, inliner: Inliner) -> Tensor:
        """Lower what the last initializer that assigns the variable stores in it."""
        value = self._initialized(state, inliner)
        if value is None:
            raise ConversionError(
                f"the variable {state.first!r} has no initial value; --expose-state makes it an input"
            )
        return value

    def initial_numbers(self, state: State) -> tuple[float, ...]:
        """The stored values that the state starts with, as a file records them."""
        value = self._initialized(state, Inliner(self._file, Builder()))
        if value is None:
            return ()
        numbers = value.value.ravel()
        return tuple((numbers[:1] if (numbers == numbers[:1]).all() else numbers).tolist())

    def _initialized(self, state: State, inliner: Inliner) -> Tensor | None:
        for graph in reversed(self._initializers):
            known = graph.states.get(state.key) if state.key else None
            if known and known.last != known.first:
                nodes = needed_nodes(producers_of(graph.nodes), [known.last], ())
                (value,) = inliner.evaluate(graph, nodes, {}, [known.last])
                return value
        return None

    @cached_property
    def _initializers(self) -> list[SsaGraph]:
        calls = (
            record.options(tflite.CallOnceOptions) for record in self._main.operators if record.name == "CALL_ONCE"
        )
        return [
            SsaGraph(self._file.subgraph(index)) for index in dict.fromkeys(call.InitSubgraphIndex() for call in calls)
        ]

    @cached_property
    def _assigned_by_signatures(self) -> set[ResourceKey | None]:
        indexes = {signature.subgraph for signature in self._file.signatures.values()}
        graphs = (SsaGraph(self._file.subgraph(index)) for index in indexes)
        return {
            state.key for graph in graphs for state in graph.states.values() if state.key and state.last != state.first
        }
