"""Turns each loop of Enter, Merge, Switch, NextIteration and Exit nodes into one While node and its two functions."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from armconv.base.errors import ConversionError, require
from armconv.parsers.tensorflow.graph_def import Function, NodeDef, split_name

MAX_NESTING = 32
# The names of the loops around a node, the outermost first.
Frame = tuple[str, ...]


def with_functional_loops(nodes: Sequence[NodeDef]) -> list[NodeDef]:
    """The nodes outside every loop. A loop is a While named after its frame, and each Exit an Identity of that.

    The nodes of a malformed loop stay as they are, to be refused if they are needed.
    """
    if not any(node.op == "Enter" for node in nodes):
        return list(nodes)
    frames = _frames(nodes)
    members: dict[Frame, list[NodeDef]] = defaultdict(list)
    for node in nodes:
        members[frames.get(node.name, ())].append(node)
    taken = {node.name for node in nodes}
    for frame in sorted(filter(None, set(frames.values())), key=len, reverse=True):
        name = frame[-1]
        while name in taken:
            name += "_loop"
        taken.add(name)
        try:
            members[frame[:-1]] += _as_while(name, members[frame])
        except ConversionError:
            members[frame[:-1]] += members[frame]
    # The order of the nodes decides that of the outputs.
    places = {node.name: place for place, node in enumerate(nodes)}
    return sorted(members[()], key=lambda node: places.get(node.name, -1))


def _frames(nodes: Sequence[NodeDef]) -> dict[str, Frame]:
    """The frame of each node. An Enter and an Exit count as inside their loop."""
    readers: dict[str, list[NodeDef]] = defaultdict(list)
    for node in nodes:
        for name in (*node.inputs, *node.controls):
            readers[split_name(name)[0]].append(node)
    frames: dict[str, Frame] = {}
    pending: list[tuple[NodeDef, Frame]] = [(node, ()) for node in nodes if not node.inputs and not node.controls]
    while pending:
        node, frame = pending.pop()
        if node.name in frames:
            continue
        if node.op == "Enter":
            frame = (*frame, str(node.attributes.get("frame_name") or "loop"))
            require(len(frame) <= MAX_NESTING, f"the graph's loops nest more than {MAX_NESTING} deep")
        frames[node.name] = frame
        pending += [(reader, frame[:-1] if node.op == "Exit" else frame) for reader in readers[node.name]]
    return frames


def _as_while(name: str, members: Sequence[NodeDef]) -> list[NodeDef]:
    """A While for the nodes of one frame, and after it the Identity nodes that give its results."""
    by_op: dict[str, dict[str, NodeDef]] = defaultdict(dict)
    for node in members:
        by_op[node.op][node.name] = node
    enters = by_op["Enter"]
    edges = (*enters.values(), *by_op["NextIteration"].values(), *by_op["Exit"].values(), *by_op["LoopCond"].values())
    require(len(by_op["LoopCond"]) == 1 and all(len(node.inputs) == 1 for node in edges), "the loop is malformed")
    (predicate,) = by_op["LoopCond"].values()

    # A variable is a Merge of its first value, from an Enter, and its next one.
    first_values: dict[str, str] = {}
    next_values: dict[str, str] = {}
    for merge in by_op["Merge"].values():
        back_edges = [by_op["NextIteration"][each] for each in merge.inputs if each in by_op["NextIteration"]]
        entries = [enters[each] for each in merge.inputs if each in enters]
        if back_edges:
            require(len(back_edges) == len(entries) == 1, "the loop is malformed")
            first_values[merge.name] = entries[0].inputs[0]
            next_values[merge.name] = back_edges[0].inputs[0]
    # A tensor from outside is a variable that never changes.
    for enter in enters.values():
        if enter.attributes.get("is_constant"):
            first_values[enter.name] = enter.inputs[0]
            next_values[enter.name] = enter.name

    variables = list(first_values)
    gates = {node.name: node.inputs[0] for node in by_op["Switch"].values() if node.inputs[1:] == [predicate.name]}
    inner = [
        NodeDef(node.name, "IdentityN", [gates[node.name]] * 2, [], {}) if node.name in gates else node
        for node in members
        if node.name not in first_values and node.op not in ("Enter", "Exit", "NextIteration", "LoopCond")
    ]
    functions = {
        "cond": Function(name, variables, inner, predicate.inputs),
        "body": Function(name, variables, inner, list(next_values.values())),
    }
    controls = [control for enter in enters.values() for control in enter.controls]
    loop = NodeDef(name, "While", list(first_values.values()), controls, functions)

    outputs = {variable: f"{name}:{index}" if index else name for index, variable in enumerate(variables)}
    results = []
    for node in by_op["Exit"].values():
        variable = gates.get(node.inputs[0], "")
        require(variable in outputs, "the loop is malformed")
        results.append(dataclasses.replace(node, op="Identity", inputs=[outputs[variable]], controls=[]))
    return [loop, *results]
