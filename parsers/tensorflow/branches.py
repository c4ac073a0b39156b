"""Removes the side of each tf.cond that a constant predicate never takes, such as the one for training."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from armconv.parsers.tensorflow.graph_def import NodeDef, StoredTensor, split_name

_PASS_ON = ("Identity", "PlaceholderWithDefault", "Squeeze", "Switch")
_MAX_PREDICATE_STEPS = 64


def without_dead_branches(nodes: Sequence[NodeDef], fed: Collection[str]) -> list[NodeDef]:
    """A Merge is left with its live inputs. `fed` are the tensors that the user makes inputs."""
    by_name = {node.name: node for node in nodes}
    dead = []
    for node in nodes:
        if (
            node.op == "Switch"
            and len(node.inputs) == 2
            and (taken := _truth(node.inputs[1], by_name, fed)) is not None
        ):
            dead.append(node.name if taken else f"{node.name}:1")
    untaken, dead_nodes = set(dead), _spread(dead, nodes)

    def live(name: str) -> bool:
        return name not in untaken and split_name(name)[0] not in dead_nodes

    return [
        dataclasses.replace(node, inputs=list(filter(live, node.inputs))) if node.op == "Merge" else node
        for node in nodes
        if node.name not in dead_nodes
    ]


def _truth(name: str, by_name: dict[str, NodeDef], fed: Collection[str]) -> bool | None:
    for _ in range(_MAX_PREDICATE_STEPS):
        node = by_name.get(split_name(name)[0])
        if node is None or name in fed:
            return None
        if isinstance(value := node.attributes.get("value"), StoredTensor) and value.type == "bool":
            return bool(value.decode().all())
        if node.op not in _PASS_ON or not node.inputs:
            return None
        name = node.inputs[0]
    return None


def _spread(untaken: Sequence[str], nodes: Sequence[NodeDef]) -> set[str]:
    """A node is dead if any input is, control inputs too. A Merge is dead only if all its data inputs are."""
    readers: dict[str, list[NodeDef]] = defaultdict(list)
    outputs: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        for name in node.inputs + [f"^{name}" for name in node.controls if node.op != "Merge"]:
            readers[name].append(node)
            outputs[split_name(name.removeprefix("^"))[0]].add(name)
    dead: set[str] = set()
    dead_inputs: Counter[str] = Counter()
    pending = list(untaken)
    while pending:
        for node in readers.pop(pending.pop(), ()):
            dead_inputs[node.name] += 1
            if dead_inputs[node.name] == (len(node.inputs) if node.op == "Merge" else 1):
                dead.add(node.name)
                pending += outputs[node.name]
    return dead
