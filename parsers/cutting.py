"""Finds the operators between the chosen inputs and outputs, in an order in which they can run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from armconv.base.errors import ConversionError, UsageError
from armconv.parsers.source import Node

# Up to this many names are all listed as suggestions.
_FEW_NAMES = 8
_MAX_NAMES_COMPARED = 5000
_MAX_SUGGESTIONS = 5


def producers_of(nodes: Iterable[Node]) -> dict[str, Node]:
    """The node that writes each tensor. Refuses a tensor that two nodes write."""
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if producers.setdefault(name, node) is not node:
                raise ConversionError(
                    f"the tensor {name!r} is written by both {producers[name].name!r} and {node.name!r}"
                )
    return producers


def needed_nodes(producers: Mapping[str, Node], outputs: Sequence[str], given: Collection[str]) -> list[Node]:
    """The nodes that the outputs depend on, each after those that it reads, when the `given` tensors are known."""

    def producing(names: Iterable[str]) -> list[Node]:
        return [producers[name] for name in names if name in producers and name not in given]

    done: dict[Node, None] = {}
    entered: set[Node] = set()
    stack = [(node, False) for node in reversed(producing(outputs))]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            done[node] = None
        elif node not in done:
            if node in entered:
                raise ConversionError(f"the graph has a cycle through {node.operator} {node.name!r}")
            entered.add(node)
            stack.append((node, True))
            stack += [(producer, False) for producer in reversed(producing(node.inputs))]
    return list(done)


def check_name(name: str, known: Collection[str], what: str) -> None:
    """Raise UsageError, with suggestions, unless the name is known. `what` is the kind of thing that it names."""
    if name not in known:
        candidates = list(known) if len(known) <= _FEW_NAMES else _closest_names(name, known)
        hint = f"; did you mean {' or '.join(map(repr, candidates))}?" if candidates else ""
        raise UsageError(f"the model has no {what} named {name!r}{hint}")


def _closest_names(name: str, known: Collection[str]) -> list[str]:
    import difflib

    return difflib.get_close_matches(name, list(known)[:_MAX_NAMES_COMPARED], _MAX_SUGGESTIONS)
