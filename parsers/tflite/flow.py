"""A subgraph as nodes whose tensors have unique names and are written once, state included."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import tflite

from armconv.errors import require
from armconv.parsers.source import Node
from armconv.parsers.tflite.operators import DEFINITIONS
from armconv.parsers.tflite.reader import OperatorRecord, Subgraph
from armconv.parsers.tflite.records import TensorRecord

# A resource variable's container and shared name.
ResourceKey = tuple[bytes, bytes]


@dataclass(frozen=True)
class Step:
    """A node's record. The node's last outputs are the new values of the inputs at these positions."""

    operator: OperatorRecord
    state_positions: tuple[int, ...] = ()


@dataclass
class State:
    """A variable tensor, or with a key a resource variable: its names before and after one call."""

    first: str
    last: str
    key: ResourceKey | None = None


class Flow:
    def __init__(self, subgraph: Subgraph) -> None:
        self.records: dict[str, TensorRecord] = {}
        self._taken = {tensor.name for tensor in subgraph.tensors}
        self.names: dict[TensorRecord, str] = {}
        # Inputs and outputs have the first claim to a name that several tensors share.
        for tensor in dict.fromkeys((*subgraph.inputs, *subgraph.outputs, *subgraph.tensors)):
            free = tensor.name and tensor.name not in self.records
            name = tensor.name if free else self._fresh(f"{tensor.name or 'tensor'}_{tensor.index}")
            self.names[tensor], self.records[name] = name, tensor
        self.states: dict[TensorRecord | ResourceKey, State] = {}
        self._handles: dict[TensorRecord | None, ResourceKey] = {}
        self.inputs = [self.names[tensor] for tensor in subgraph.inputs]
        self.nodes = [node for record in subgraph.operators if (node := self._node(record))]
        self._name_final_states()
        self.outputs = list(map(self._current, subgraph.outputs))

    def drop_unread_states(self, wanted: set[str]) -> None:
        """Spare operators the work of final states that nothing reads."""
        read = wanted | {name for node in self.nodes for name in node.inputs}
        for position, node in enumerate(self.nodes):
            step, count = node.record, len(node.record.operator.outputs)
            if step.state_positions and read.isdisjoint(node.outputs[count:]):
                self.nodes[position] = dataclasses.replace(
                    node, outputs=node.outputs[:count], record=Step(step.operator)
                )

    def _name_final_states(self) -> None:
        final: dict[str, str] = {}
        for state in self.states.values():
            if state.last != state.first:
                name = final[state.last] = self._fresh(f"{state.first}_next")
                self.records[name], state.last = self.records.pop(state.last), name

        def renamed(names: Sequence[str]) -> list[str]:
            return [final.get(name, name) for name in names]

        for position, node in enumerate(self.nodes if final else ()):
            self.nodes[position] = dataclasses.replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs))

    def _fresh(self, wish: str) -> str:
        name, number = wish, len(self._taken)
        while name in self._taken:
            name, number = f"{wish}_{number}", number + 1
        self._taken.add(name)
        return name

    def _current(self, tensor: TensorRecord | None) -> str:
        if tensor is None:
            return ""
        name = self.names[tensor]
        return self.states.setdefault(tensor, State(name, name)).last if tensor.is_variable else name

    def _advance(self, state: State) -> str:
        state.last = self._fresh(f"{state.first}_updated")
        self.records[state.last] = self.records[state.first]
        return state.last

    def _node(self, record: OperatorRecord) -> Node | None:
        if record.name == "VAR_HANDLE" and record.outputs:
            self._handles[record.outputs[0]] = resource_key(record)
        if record.name in ("VAR_HANDLE", "CALL_ONCE"):
            return None
        if record.name in ("READ_VARIABLE", "ASSIGN_VARIABLE") and record.inputs[0] in self._handles:
            return self._access(record)
        inputs = list(map(self._current, record.inputs))
        outputs = [self._written(tensor) for tensor in record.outputs]
        definition = DEFINITIONS.get(record.name)
        writes = definition is None or definition.has_state
        changed = {at: x for at, x in enumerate(record.inputs) if writes and x is not None and x.is_variable}
        outputs += [self._advance(self.states[tensor]) for tensor in changed.values()]
        return Node(record.name, next(iter(outputs), record.name), inputs, outputs, Step(record, tuple(changed)))

    def _written(self, tensor: TensorRecord) -> str:
        name = self._current(tensor)
        return self._advance(self.states[tensor]) if tensor.is_variable else name

    def _access(self, record: OperatorRecord) -> Node:
        """Reading or assigning a resource variable copies a tensor from or to the variable's name of the moment."""
        key, reads = self._handles[record.inputs[0]], record.name == "READ_VARIABLE"
        value = record.outputs[0] if reads else record.inputs[1]
        require(value, "an ASSIGN_VARIABLE has no value")
        assert value is not None
        if key not in self.states:
            wish = key[1].decode(errors="replace") or "variable"
            # The handle usually has the variable's name, and is no tensor of the converted model.
            handle = self.records.get(wish)
            name = wish if handle and self._handles.get(handle) == key else self._fresh(wish)
            self.states[key], self.records[name] = State(name, name, key), value
        state = self.states[key]
        source = state.last if reads else self._current(value)
        target = self.names[value] if reads else self._advance(state)
        step = Step(dataclasses.replace(record, inputs=[value], outputs=[value if reads else self.records[target]]))
        return Node(record.name, target, [source], [target], step)


def resource_key(handle: OperatorRecord) -> ResourceKey:
    options = handle.options(tflite.VarHandleOptions)
    return options.Container() or b"", options.SharedName() or b""
