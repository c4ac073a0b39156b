"""Removes the side of each tf.cond that a constant predicate never takes, such as the one for training."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from armconv.parsers.tensorflow.graph_def import ConstantValue, NodeDef, split_name

_PASS_ON = ("Identity", "PlaceholderWithDefault", "Squeeze", "Switch")
MAX_PREDICATE_STEPS = 64


def without_dead_branches(nodes: Sequence[NodeDef], fed: Collection[str], fixed: Mapping[str, object]) -> list[NodeDef]:
    """The nodes that can run, with each Merge left with its live inputs.

    `fed` are the user's own inputs, and `fixed` the values of those that are constants.
    """
    by_name = {node.name: node for node in nodes}
    untaken = set()
    for node in nodes:
        if node.op == "Switch" and len(node.inputs) == 2:
            predicate = _constant_predicate(node.inputs[1], by_name, fed, fixed)
            if predicate is not None:
                # A Switch gives its input as output 1 if the predicate is true, and otherwise as output 0.
                untaken.add(node.name if predicate else f"{node.name}:1")
    dead_nodes = _dead_nodes(untaken, nodes)

    def live(name: str) -> bool:
        return name not in untaken and split_name(name)[0] not in dead_nodes

    return [
        dataclasses.replace(node, inputs=list(filter(live, node.inputs))) if node.op == "Merge" else node
        for node in nodes
        if node.name not in dead_nodes
    ]


def _constant_predicate(
    name: str, by_name: dict[str, NodeDef], fed: Collection[str], fixed: Mapping[str, object]
) -> bool | None:
    """The value of a Boolean tensor, if it is a constant that is only passed on."""
    for _ in range(MAX_PREDICATE_STEPS):
        if isinstance(given := fixed.get(name), np.ndarray):
            return bool(given.all())
        node = by_name.get(split_name(name)[0])
        if node is None or name in fed:
            return None
        value = node.attributes.get("value")
        if isinstance(value, ConstantValue) and value.type == "bool":
            return bool(value.decode().all())
        if node.op not in _PASS_ON or not node.inputs:
            return None
        name = node.inputs[0]
    return None


def _dead_nodes(untaken: Collection[str], nodes: Sequence[NodeDef]) -> set[str]:
    """The nodes that never run: those with a dead data or control input, and each Merge with only dead data inputs."""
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
