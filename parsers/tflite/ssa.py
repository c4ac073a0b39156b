"""A subgraph in single-assignment form: each tensor has a unique name and is written once, state included."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import tflite

from armconv.base.errors import ConversionError
from armconv.base.frozen import frozen
from armconv.parsers.source import Node
from armconv.parsers.tflite.op import traits_of
from armconv.parsers.tflite.reader import OperatorRecord, Subgraph
from armconv.parsers.tflite.records import TensorRecord

# A resource variable's container and shared name.
ResourceKey = tuple[bytes, bytes]


@frozen
class NodeRecord:
    """The operator behind a node. The node's last outputs are the new values of the inputs at `state_positions`."""

    operator: OperatorRecord
    state_positions: tuple[int, ...] = ()


@dataclass
class State:
    """A variable tensor, or with a key a resource variable: its names before and after one call."""

    first: str
    last: str
    key: ResourceKey | None = None


class SsaGraph:
    """A subgraph's nodes, in which each write to a variable makes a new tensor."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.records: dict[str, TensorRecord] = {}
        self._taken = {tensor.name for tensor in subgraph.tensors}
        self.names: dict[TensorRecord, str] = {}
        # Inputs and outputs have the first claim to a name that several tensors share.
        for tensor in dict.fromkeys((*subgraph.inputs, *subgraph.outputs, *subgraph.tensors)):
            free = tensor.name and tensor.name not in self.records
            name = tensor.name if free else self._fresh(f"{tensor.name or 'tensor'}_{tensor.index}")
            self.names[tensor] = name
            self.records[name] = tensor
        self.states: dict[TensorRecord | ResourceKey, State] = {}
        self._handles: dict[TensorRecord | None, ResourceKey] = {}
        self.inputs = [self.names[tensor] for tensor in subgraph.inputs]
        self.nodes = list(filter(None, map(self._node, subgraph.operators)))
        self._name_final_states()
        self.outputs = list(map(self._current, subgraph.outputs))

    def drop_unread_states(self, wanted: set[str]) -> None:
        """Spare operators the work of final states that nothing reads."""
        read = wanted | {name for node in self.nodes for name in node.inputs}
        for position, node in enumerate(self.nodes):
            operator = node.record.operator
            count = len(operator.outputs)
            if node.record.state_positions and read.isdisjoint(node.outputs[count:]):
                outputs = node.outputs[:count]
                self.nodes[position] = dataclasses.replace(node, outputs=outputs, record=NodeRecord(operator))

    def _name_final_states(self) -> None:
        """Rename the last value of each state S that changes to S_next."""
        final: dict[str, str] = {}
        for state in self.states.values():
            if state.last != state.first:
                name = self._fresh(f"{state.first}_next")
                final[state.last] = name
                self.records[name] = self.records.pop(state.last)
                state.last = name
        if not final:
            return

        def renamed(names: Sequence[str]) -> list[str]:
            return [final.get(name, name) for name in names]

        for position, node in enumerate(self.nodes):
            self.nodes[position] = dataclasses.replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs))

    def _fresh(self, wish: str) -> str:
        """Take this name, or if it is taken, one with a number after it."""
        name = wish
        number = len(self._taken)
        while name in self._taken:
            name = f"{wish}_{number}"
            number += 1
        self._taken.add(name)
        return name

    def _current(self, tensor: TensorRecord | None) -> str:
        """The name under which the tensor is read at this point."""
        if tensor is None:
            return ""
        name = self.names[tensor]
        return self.states.setdefault(tensor, State(name, name)).last if tensor.is_variable else name

    def _advance(self, state: State) -> str:
        """Give the state a new name, for a write to it."""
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
        traits = traits_of(record)
        writes = traits is None or traits.has_state
        changed = {at: x for at, x in enumerate(record.inputs) if writes and x is not None and x.is_variable}
        outputs += [self._advance(self.states[tensor]) for tensor in changed.values()]
        return Node(record.name, next(iter(outputs), record.name), inputs, outputs, NodeRecord(record, tuple(changed)))

    def _written(self, tensor: TensorRecord) -> str:
        name = self._current(tensor)
        return self._advance(self.states[tensor]) if tensor.is_variable else name

    def _access(self, record: OperatorRecord) -> Node:
        """The node for reading or assigning a resource variable: a copy from or to the variable's current name."""
        key = self._handles[record.inputs[0]]
        reads = record.name == "READ_VARIABLE"
        value = record.outputs[0] if reads else record.inputs[1]
        if value is None:
            raise ConversionError("an ASSIGN_VARIABLE has no value")
        if key not in self.states:
            _, shared_name = key
            wish = shared_name.decode(errors="replace") or "variable"
            # The handle usually has the variable's name, and is no tensor of the converted model.
            handle = self.records.get(wish)
            name = wish if handle and self._handles.get(handle) == key else self._fresh(wish)
            self.states[key] = State(name, name, key)
            self.records[name] = value
        state = self.states[key]
        source = state.last if reads else self._current(value)
        target = self.names[value] if reads else self._advance(state)
        copy = dataclasses.replace(record, inputs=[value], outputs=[value if reads else self.records[target]])
        return Node(record.name, target, [source], [target], NodeRecord(copy))


def resource_key(handle: OperatorRecord) -> ResourceKey:
    """The resource variable that a VAR_HANDLE refers to."""
    options = handle.options(tflite.VarHandleOptions)
    return options.Container() or b"", options.SharedName() or b""
